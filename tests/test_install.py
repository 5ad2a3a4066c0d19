"""The main job runs outside the checkout, with only the declared dependencies from pip."""

import json
import os
import shutil
import subprocess
import tomllib
import venv
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parent.parent.resolve()
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a Git checkout"),
]


def fresh_environment(home):
    """What runs a program of a new virtual environment, in the folder `home`."""
    venv.create(home / "venv", with_pip=True)
    programs = home / "venv" / ("Scripts" if os.name == "nt" else "bin")
    own = {n: v for n, v in os.environ.items() if not n.startswith(("PYTHON", "JAXDIAL"))}
    own.setdefault("JAX_COMPILATION_CACHE_DIR", str(home / "cache"))

    def run(program, *arguments, typed=""):
        command = [programs / program, *map(str, arguments)]
        done = subprocess.run(
            command, cwd=home, env=own, input=typed, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return fresh_environment(tmp_path_factory.mktemp("outside"))


def wheel(run, folder):
    """From a copy of the tracked files, so that nothing left over in `build/` gets in."""
    listing = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True)
    for name in filter(lambda name: (ROOT / name).is_file(), listing.split("\0")):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    run("pip", "wheel", "--no-deps", "--wheel-dir", folder / "dist", folder)
    return next(folder.glob("dist/jaxdial-*.whl"))


def git_url(run, folder):
    """Of the last commit."""
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=ROOT, text=True).strip()
    return f"git+{ROOT.as_uri()}@{commit}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_trains_reports_and_chats(source, run, tmp_path):
    run("pip", "uninstall", "--yes", "jaxdial")
    run("pip", "install", "--no-compile", source(run, tmp_path / "copy"))
    assert "site-packages" in run("python", "-c", "import jaxdial; print(jaxdial.__file__)")

    folder = tmp_path / "run"
    (row,) = json.loads(run("jaxdial", "train", "zodiac", "--out", folder, "--json"))
    assert row["success"] > 0.85
    run("jaxdial", "report", folder)
    assert "system: " in (folder / "report.html").read_text("utf-8")
    assert "The ox is" in run("jaxdial", "chat", "zodiac", "--policy", folder, typed="hi\nox\n")


IMPORT_ALL = """
import importlib.metadata, pkgutil, jaxdial
for module in pkgutil.walk_packages(jaxdial.__path__, "jaxdial."):
    if module.name != "jaxdial.__main__":
        importlib.import_module(module.name)
assert importlib.metadata.version("jaxdial") == jaxdial.__version__
"""


def test_the_lower_bounds_train_save_and_load(tmp_path):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    needs = project["dependencies"] + project["optional-dependencies"]["gymnasium"]
    assert all(">=" in need for need in needs)
    run = fresh_environment(tmp_path)
    pins = [need.replace(">=", "==") for need in needs]
    run("pip", "install", "--no-compile", wheel(run, tmp_path / "copy"), *pins)
    run("python", "-c", IMPORT_ALL)

    run("jaxdial", "train", "zodiac", "--seeds", 2, "--budget", 300, "--out", "new")
    run("jaxdial", "report", "new")
    assert "system: " in (tmp_path / "new/report.html").read_text("utf-8")
    assert "The ox is" in run("jaxdial", "chat", "zodiac", "--policy", "new", typed="hi\nox\n")

    shutil.copytree(ROOT / "tests/storage/released/negotiator", tmp_path / "released")
    arguments = "negotiation", "--policy", "released", "--episodes", 8, "--json"
    (row,) = json.loads(run("jaxdial", "eval", *arguments))
    stored = pd.read_csv(tmp_path / "released/final.csv").perplexity.item()
    assert row["perplexity"] == pytest.approx(stored, rel=1e-4)
