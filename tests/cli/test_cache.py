import os
import subprocess
import sys
from pathlib import Path

import pytest

from jaxdial import cache, machine

FOLDER = "JAX_COMPILATION_CACHE_DIR"
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="moves the cache by XDG_CACHE_HOME")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for name in [name for name in os.environ if name.startswith("JAX_") and "CACHE" in name]:
        monkeypatch.delenv(name)
    return tmp_path


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)


def test_a_second_command_reads_what_the_first_compiled(home, monkeypatch):
    monkeypatch.setenv("JAX_LOG_COMPILES", "1")
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    command = "-m", "jaxdial", "eval", "zodiac", "--policy", "rule"
    first = python(*command)
    programs = sorted(home.rglob("*-cache"), key=lambda file: file.stat().st_size)
    assert "cache hit" not in first.stderr

    # As a kill in the middle of writing leaves it.
    cut, whole = programs[0], programs[0].read_bytes()
    cut.write_bytes(whole[:10])
    cut.with_name(cut.name.replace("-cache", "-atime")).unlink()
    second = python(*command)
    assert second.stdout == first.stdout
    assert second.stderr.count("cache hit") == len(programs) - 1 > 0
    assert "Error" not in second.stderr
    assert cut.stat().st_size > 10


@pytest.mark.medium
def test_one_call_keeps_a_scripts_programs_even_after_jax_has_compiled(monkeypatch):
    monkeypatch.setenv("JAX_LOG_COMPILES", "1")
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    script = "import jax, jaxdial; jax.numpy.sin(1); jaxdial.enable_cache(); jax.numpy.cos(1)"
    assert [python("-c", script).stderr.count("cache hit") for _ in range(2)] == [0, 1]


def test_help_imports_no_jax_and_the_library_changes_no_jax_setting(home):
    script = """
import contextlib, sys
from jaxdial.cli import main
with contextlib.suppress(SystemExit):
    main()
assert "jax" not in sys.modules
import jax
before = dict(jax.config.values)
from jaxdial import *
assert before.items() <= jax.config.values.items() and not jax.config.jax_compilation_cache_dir
"""
    assert "train" in python("-c", script, "--help").stdout
    assert not (home / "jaxdial").exists()


def test_the_folder_is_private_and_bounded(home):
    chosen = cache.variables({})
    assert Path(chosen[FOLDER]).is_relative_to(home)
    assert Path(chosen[FOLDER]).stat().st_mode & 0o777 == 0o700
    assert chosen["JAX_COMPILATION_CACHE_MAX_SIZE"] == "1000000000"


def test_the_users_own_settings_stand(home):
    for own in ({FOLDER: "mine"}, {FOLDER: ""}, {"JAX_ENABLE_COMPILATION_CACHE": "False"}):
        assert cache.variables(own) == {}
    assert not any(home.iterdir())
    size = "JAX_COMPILATION_CACHE_MAX_SIZE"
    assert size not in cache.variables({size: "5"})


def test_each_kind_of_cpu_has_its_folder(home, monkeypatch):
    def folder(flags, clock):
        (home / "cpu").write_text(f"model name\t: A\ncpu MHz\t: {clock}\nflags\t: {flags}\n")
        return cache.variables({})[FOLDER]

    monkeypatch.setattr(machine, "_DESCRIPTION", home / "cpu")
    assert folder("avx2", 2000) == folder("avx2", 3000) != folder("avx2 avx512f", 2000)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda folder, patch: folder.chmod(0o777), "other users can write"),
        (lambda folder, patch: folder.parent.chmod(0o770), "other users can write"),
        (lambda folder, patch: patch(os, "getuid", lambda: -1), "other users can write"),
        (lambda folder, patch: patch(os, "access", lambda *_: False), "read-only"),
        (lambda folder, patch: folder.rmdir() or folder.touch(), "File exists"),
    ],
)
def test_an_unfit_folder_is_done_without(spoil, cause, monkeypatch):
    spoil(Path(cache.variables({})[FOLDER]), monkeypatch.setattr)
    with pytest.warns(UserWarning, match=cause):
        assert cache.variables({}) == {}
