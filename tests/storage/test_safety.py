"""On any disk and under any signal, a sweep saves its work, or refuses and changes nothing."""

import errno
import fcntl
import json
import os
import platform
import shutil
import signal
import threading
import time
import zlib
from pathlib import Path

import jax
import jax.numpy as jnp
import pandas as pd
import pytest
from toys import QUICK, Drift, Relay, assert_same

import jaxdial as jd
from jaxdial import files
from jaxdial.run import engine
from jaxdial.storage import checkpoint

STORED = Path(__file__).parent / "stored"


def contents(folder):
    return {
        path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")
    }


def drift(out, budget=10, learner=None, **options):
    return jd.sweep(learner or Drift(), budget=budget, out=out, **QUICK | options)


@pytest.fixture
def finished(tmp_path):
    drift(tmp_path / "runs")
    return tmp_path / "runs"


@pytest.fixture(params=["link/../runs", "back\\slash", "[a]* #?%20"])
def odd_path(request, tmp_path):
    (tmp_path / "real/inner").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "real/inner")
    return tmp_path / request.param


def test_weights_are_saved_whatever_the_path(odd_path):
    drift(odd_path)
    assert_same(drift(odd_path, 20), drift(None, 20))
    assert_same(jd.load(odd_path.rename(odd_path.parent / "moved"), like=Drift()), drift(None, 20))


def test_format_1_is_read_whatever_the_path(odd_path):
    shutil.copytree(STORED, odd_path.resolve())
    assert_same(jd.load(odd_path), jd.load(STORED))


def rewrite_records(folder, change):
    """Edits each checkpoint's record, and gives it the name that goes with that."""
    for path in list(folder.glob("checkpoints/run*")):
        record = json.loads((path / "record.json").read_text())
        change(path, record)
        (path / "record.json").write_bytes(text := json.dumps(record).encode())
        path.rename(f"{str(path)[:-8]}{zlib.crc32(text):08x}")


def test_a_checkpoint_of_format_1_without_its_arrays_is_damaged(tmp_path):
    def empty(path, record):
        shutil.rmtree(path / "policy")
        (path / "policy").mkdir()
        record["checksums"]["policy"] = 0

    rewrite_records(folder := shutil.copytree(STORED, tmp_path / "runs"), empty)
    with pytest.warns(UserWarning, match="its policy has no arrays"):
        assert not any(run.spent for run in jd.load(folder))


@pytest.mark.parametrize("further", [0, 1])
def test_of_two_mixed_folders_of_format_1_the_tables_tell_whose_checkpoint_is_whose(
    tmp_path, further
):
    def other_sweep(_, record):
        for _, progress in record["runs"]:
            progress["step"] += further
            progress["curve"][-1]["reward"] += 0.123
            progress["final"]["reward"] = -99.0

    rewrite_records(folder := shutil.copytree(STORED, tmp_path / "runs"), other_sweep)
    shutil.copytree(STORED, folder, dirs_exist_ok=True)
    with pytest.warns(UserWarning, match="of another sweep"):
        pd.testing.assert_frame_equal(jd.load(folder).final, jd.load(STORED).final)


def test_a_folder_copied_over_another_goes_on_from_its_own_checkpoints(tmp_path):
    drift(tmp_path / "a", 15, Drift(rate=-1.0))
    drift(tmp_path / "b")
    shutil.copytree(tmp_path / "b", tmp_path / "a", dirs_exist_ok=True)
    with pytest.warns(UserWarning, match="of another sweep"):
        assert_same(drift(tmp_path / "a", 20), drift(None, 20))
    assert len(list(tmp_path.glob("a/damaged/run0-step15-*"))) == 1


@pytest.mark.parametrize("harm", ["deleted", "replaced", "overwritten", "taken over"])
def test_a_sweep_writes_nothing_to_a_folder_that_is_no_longer_its_own(finished, tmp_path, harm):
    out, left = tmp_path / "out", []

    def meddle(row):
        if row["final"]:
            if harm in ("deleted", "replaced"):
                shutil.rmtree(out)
            if harm in ("replaced", "overwritten"):
                shutil.copytree(finished, out, dirs_exist_ok=True)
            if harm == "taken over":
                next(out.glob(".lock-*")).unlink()
            left.append({k: v for k, v in contents(tmp_path).items() if ".lock" not in k.name})

    with pytest.raises(jd.UsageError, match="deleted, replaced or taken over"):
        drift(out, 20, callback=meddle)
    assert [contents(tmp_path)] == left


class Fragile(Drift):
    """A test changes what it does, and not what it is."""

    def init(self, key, weights=None):
        return super().init(key, weights) | dict.fromkeys(os.environ.get("MORE", ""), jnp.zeros(1))

    def update(self, key, state, step):
        assert not os.environ.get("BROKEN"), "cannot be traced"
        return super().update(key, state, step)


@pytest.mark.parametrize(
    ("options", "variable", "message"),
    [
        ({"budget": 1_000, "memory": 1e-9}, "UNUSED", "GB of memory"),
        ({"budget": 1_000, "start": "runs"}, "UNUSED", "start takes a run"),
        ({"budget": 1_000}, "BROKEN", "cannot be traced"),
        ({"budget": 1_000}, "MORE", "runs"),
        ({"budget": 5}, "UNUSED", "passed this budget"),
        ({"budget": 1_000, "seeds": 2, "test_episodes": 9}, "UNUSED", "test_episodes="),
        ({"budget": 1_000, "seeds": 2}, "BROKEN", "cannot be traced"),
    ],
)
def test_a_refusal_changes_nothing(tmp_path, monkeypatch, options, variable, message):
    drift(out := tmp_path / "runs", learner=Fragile())
    (out / "checkpoints" / f"{checkpoint.SCRAP}left").mkdir()
    before = contents(tmp_path)
    monkeypatch.setenv(variable, "x")
    learner = type("Fragile", (Fragile,), {"__module__": Fragile.__module__})()  # traced anew
    is_about_folder = message in ("runs", "passed this budget", "test_episodes=")
    for folder in [out] if is_about_folder else [out, tmp_path / "new/runs"]:
        with pytest.raises((jd.UsageError, AssertionError), match=message):
            drift(folder, learner=learner, **options)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("url", ["gs://bucket/run", Path("s3://b/r"), "git+ssh://h/r", "a::b://c"])
def test_a_url_is_refused(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(jd.UsageError, match="is a URL"):
        drift(url)
    assert not contents(tmp_path)


def test_a_folder_with_only_hidden_files_counts_as_empty(tmp_path):
    names = (".gitkeep", ".DS_Store", "._final.csv", "Thumbs.db", ".lock-notes")
    for name in names:
        (tmp_path / name).write_text("x")
    assert_same(drift(tmp_path), drift(None))
    assert all((tmp_path / name).read_text() == "x" for name in names)


@pytest.mark.filterwarnings("error")
def test_a_repeat_says_that_it_trained_nothing_and_writes_nothing(tmp_path, capsys, monkeypatch):
    first = drift(tmp_path, learner=Relay())
    assert not capsys.readouterr().err
    times = {path: path.stat().st_mtime_ns for path in [tmp_path, *tmp_path.rglob("*")]}
    assert_same(drift(tmp_path, learner=Relay()), first)
    assert "nothing was trained" in capsys.readouterr().err
    assert times == {path: path.stat().st_mtime_ns for path in times}

    def read_only(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    (tmp_path / "summary.csv").unlink()
    monkeypatch.setattr(Path, "mkdir", read_only)
    assert_same(drift(tmp_path, learner=Relay()), first)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["metrics.csv", "final.csv", "final-10.csv"])
def test_a_table_that_cannot_be_replaced_stops_nothing(finished, monkeypatch, capsys, name):
    replace, earlier = os.replace, (finished / "final.csv").read_text()

    def open_in_excel(source, target):
        if Path(target).name == name:
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", open_in_excel)
        results = drift(finished, 20)
    assert f"{name}: Access is denied" in capsys.readouterr().err
    assert earlier in [file.read_text() for file in finished.glob("final*")]
    assert_same(jd.load(finished, like=Drift()), results)
    drift(finished, 20)
    for table, expected in {"metrics": results.table, "final": results.final}.items():
        pd.testing.assert_frame_equal(pd.read_csv(finished / f"{table}.csv"), expected)


@pytest.fixture(params=[errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, "on one host"])
def poor_locks(request, monkeypatch):
    def flock(*_):
        if request.param != "on one host":
            raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(files, "TOUCH_SECONDS", 0.01)


def test_without_locks_a_live_sweep_keeps_its_folder(finished, poor_locks, monkeypatch):
    with files.held(finished, []), pytest.raises(jd.UsageError, match="in use"):
        monkeypatch.setattr(platform, "node", lambda: "elsewhere")
        drift(finished, 20)


def test_without_locks_a_killed_sweep_is_resumed(finished, poor_locks, monkeypatch):
    monkeypatch.setattr(files, "WATCH_SECONDS", 0.05)
    for name in (".lock", ".lock-0@elsewhere", f".lock-1@{platform.node()}"):
        (finished / name).write_text("1\nelsewhere\n")
    assert_same(drift(finished, 20), drift(None, 20))
    assert not list(finished.glob(".lock*"))


def test_a_sweep_that_ran_while_this_one_compiled_is_left_alone(finished, tmp_path, monkeypatch):
    monkeypatch.setattr(
        engine.Engine, "plan", lambda *_: shutil.copytree(finished, tmp_path / "out")
    )
    with pytest.raises(jd.UsageError, match="another sweep"):
        drift(tmp_path / "out", 20)
    assert contents(tmp_path / "out") == contents(finished)


@pytest.mark.parametrize(
    ("number", "handler", "raised"),
    [
        (signal.SIGINT, signal.default_int_handler, KeyboardInterrupt),
        (signal.SIGTERM, signal.SIG_DFL, SystemExit),
    ],
)
def test_no_number_of_signals_loses_the_save(tmp_path, monkeypatch, number, handler, raised):
    save = checkpoint._save_arrays

    def signal_thrice(*_):
        for _ in range(3):
            assert signal.getsignal(number) != signal.SIG_DFL
            signal.pthread_kill(threading.main_thread().ident, number)
            time.sleep(0.02)

    monkeypatch.setattr(checkpoint, "_save_arrays", lambda *a: signal_thrice() or save(*a))
    before = signal.signal(number, handler)
    try:
        with pytest.raises(raised, match="is saved in"):
            drift(tmp_path, 10**9, callback=signal_thrice)
        assert signal.getsignal(number) == handler
    finally:
        signal.signal(number, before)
    assert jd.load(tmp_path)[0].spent == pd.read_csv(tmp_path / "metrics.csv").updates.max() >= 10


def test_a_closed_pipe_under_the_progress_bar_stops_nothing(tmp_path, monkeypatch):
    class Closing:
        is_closed = False

        def write(self, text):
            if self.is_closed:
                raise BrokenPipeError

        def isatty(self):
            return True

        def flush(self):
            pass

    def close(row):
        pipe.is_closed = True
        time.sleep(0.25)  # so that the bar is due

    monkeypatch.setattr("sys.stderr", pipe := Closing())
    assert_same(drift(tmp_path, 11, progress=True, callback=close), drift(None, 11))


def test_a_context_of_jax_holds_inside_a_sweep():
    class Telling(Drift):
        def update(self, key, state, step):
            return state, {"exact": float(jax.config.jax_default_matmul_precision == "highest")}

    with jax.default_matmul_precision("highest"):
        assert drift(None, learner=Telling()).table.train_exact.tolist() == [1]
    assert drift(None, learner=Telling()).table.train_exact.tolist() == [0]


def test_a_sweep_can_be_stepped_through_without_jit():
    steps = []

    class Watched(Drift):
        def update(self, key, state, step):
            if not isinstance(step, jax.core.Tracer):
                steps.append(int(step))
            return super().update(key, state, step)

    with jax.disable_jit():
        drift(None, 3, Watched())
    assert steps[-3:] == [0, 1, 2]
