"""Kills, interrupts, full disks and damage. Nothing saved may be lost, and no bit may change."""

import random
import resource
import shutil
import signal
import threading
import time

import children
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toys import QUICK, Drift, assert_same

import jaxdial as jd
from jaxdial.registry.learners import LEARNERS
from jaxdial.run import engine, sweep
from jaxdial.run.placement import Group
from jaxdial.storage import checkpoint
from jaxdial.storage.folder import Folder

KILLS = 20
# A child is killed up to so many seconds after it has printed such a line, up to so many times.
MOMENTS = [
    ("hung", 0, 1),
    ("saved", 0.01, 3),
    ("saving", 0.05, 3),
    ("saved", 0, 3),
    ("starting", 2, 1),
]
EVERY_LEARNER = [pytest.param(name, marks=pytest.mark.slow) for name in LEARNERS]


def saved_bits(path):
    """The progress and every byte of the state, for each stage of each run."""
    folder, found = Folder(path), {}
    folder.scan()
    for job, (newest, *_) in folder._kept.items():
        row = list(newest.progress).index(job)
        arrays = checkpoint._read(newest, "state").items()
        state = {name: array[row].tobytes().rstrip(b"\0") for name, array in arrays}
        found[*folder.manifest()["jobs"][job]] = repr(newest.progress[job]), state
    assert found
    return found


def updates_saved(path):
    folder = Folder(path)
    folder.scan(verify=checkpoint.ITEMS)
    return sum(folder.progress(job).step for job in folder._kept)


@pytest.mark.filterwarnings("error:the checkpoint")
@pytest.mark.parametrize(
    ("name", "kills"),
    [
        pytest.param("relay", 3, marks=pytest.mark.medium),
        *(pytest.param(name, KILLS, marks=pytest.mark.slow) for name in ("relay", *LEARNERS)),
    ],
)
def test_killed_at_random_moments_a_sweep_ends_with_the_same_bits(name, kills, tmp_path):
    cache = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    children.finish(children.start(name, tmp_path / "alone", **cache))
    rng, out, mid_checkpoint, saved = random.Random(0), tmp_path / "killed", 0, [0]
    if kills < KILLS:  # The kills then fall on a folder that is growing.
        children.sweep(name, out, seeds=1)
    for life in range(kills):
        sign, seconds, times = MOMENTS[life % len(MOMENTS)]
        with children.start(name, out, "mortal", **cache) as child:
            try:
                for _ in range(rng.randint(1, times)):
                    assert f"{sign}\n" in child.stdout
                time.sleep(rng.uniform(0, seconds))
            finally:
                child.kill()
        assert child.returncode == -signal.SIGKILL
        mid_checkpoint += any((out / "checkpoints").glob(f"{checkpoint.SCRAP}*"))
        saved.append(updates_saved(out))
    print(f"{name}: {mid_checkpoint} kills inside a checkpoint; updates saved: {saved}")
    assert mid_checkpoint and saved == sorted(saved) and saved[-1] > 0
    children.finish(children.start(name, out, **cache))
    assert saved_bits(out) == saved_bits(tmp_path / "alone")
    assert (out / "metrics.csv").read_text() == (tmp_path / "alone/metrics.csv").read_text()
    assert not any((out / "checkpoints").glob(f"{checkpoint.SCRAP}*"))


@pytest.fixture
def ctrl_c():
    """A shell's background jobs ignore it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("name", ["relay", *EVERY_LEARNER])
def test_one_fault_after_another_changes_nothing(name, tmp_path, monkeypatch, ctrl_c):
    alone, out = children.sweep(name, tmp_path / "alone", 6), tmp_path / "troubled"
    children.save_always(monkeypatch.setattr)

    # Ctrl-C in the third chunk: that chunk ends and is kept, and no other begins.
    advance, chunks, guarded, engines = Group.advance, [], engine.Engine._guarded, []

    def interrupted(*arguments):
        chunks.append(arguments[3:])
        if len(chunks) == 3:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            deadline = time.monotonic() + 60
            while not engines[0].interrupts:
                assert time.monotonic() < deadline
                time.sleep(0.01)
        return advance(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(engine, "CHECKPOINT_SECONDS", 1e9)
        patch.setattr(Group, "advance", interrupted)
        patch.setattr(engine.Engine, "_guarded", lambda *a: engines.append(a[0]) or guarded(*a))
        children.sweep(name, out, 6, workers=1)
    assert (len(chunks), updates_saved(out)) == (3, 3)

    # A disk that takes no more.
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        resource.setrlimit(resource.RLIMIT_FSIZE, (64, limits[1]))
        with pytest.raises(jd.UsageError, match=r"cannot save to .*File too large.* is intact"):
            children.sweep(name, out, 6)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert updates_saved(out) == 3
    assert not [*out.glob(".jaxdial-*"), *out.glob(f"checkpoints/{checkpoint.SCRAP}*")]

    # A damaged newest checkpoint.
    children.sweep(name, out, 6, workers=1)
    (newest,) = out.glob("checkpoints/run0-step6-*")
    max(checkpoint._files(newest / "state"), key=lambda f: f.stat().st_size).write_bytes(b"")
    rows = []
    with pytest.warns(UserWarning, match=f"{newest.name} is damaged: its state fails"):
        resumed = children.sweep(name, out, 6, callback=rows.append)
    assert {row["run"] for row in rows} == {0}
    assert (out / "damaged" / newest.name).is_dir()
    assert_same(resumed, alone)
    assert saved_bits(out) == saved_bits(tmp_path / "alone")
    assert_same(jd.load(out, like=children.learner(name) if name == "relay" else None), alone)


@pytest.fixture(scope="module")
def twice_saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("twice")
    return folder, [jd.sweep(Drift(), budget=n, out=folder, **QUICK) for n in (10, 20)]


@given(data=st.data(), harm=st.sampled_from(["flip", "cut", "delete"]))
def test_any_harm_to_the_newest_checkpoint_leaves_the_one_before(
    twice_saved, tmp_path_factory, data, harm
):
    folder = shutil.copytree(twice_saved[0], tmp_path_factory.mktemp("harmed") / "runs")
    (newest,) = folder.glob("checkpoints/run0-step20-*")
    files = [newest / "record.json", *checkpoint._files(newest / "policy")]
    file = files[data.draw(st.integers(0, 99)) % len(files)]
    content = bytearray(file.read_bytes())
    place = data.draw(st.integers(0, 10**6)) % len(content)
    content[place] ^= 1
    file.write_bytes(content[:place] if harm == "cut" else content)
    if harm == "delete":
        file.unlink()
    with pytest.warns(UserWarning, match="is damaged.* last good checkpoint"):
        results, (before,) = jd.load(folder, like=Drift()), twice_saved[1][0]
    # It is short of the folder's budget again, so it has no final evaluation.
    assert_same(results, jd.Results([before.with_metrics({})]))


def test_a_damaged_manifest_is_named_and_nothing_is_overwritten(twice_saved, tmp_path):
    folder = shutil.copytree(twice_saved[0], tmp_path / "runs")
    (folder / "manifest.json").write_text("{")
    with pytest.raises(jd.UsageError, match=r"manifest\.json is damaged"):
        jd.sweep(Drift(), out=folder, **QUICK)
    assert (folder / "manifest.json").read_text() == "{"


@pytest.mark.parametrize("parallel", [1, 2])
def test_an_error_in_a_callback_keeps_the_work(tmp_path, parallel):
    def fail(row):
        raise OSError("the logger is down")

    options = {"seeds": 3, "parallel": parallel, "workers": 1, **QUICK}
    with pytest.raises(OSError, match="logger is down"):
        jd.sweep(Drift(), out=tmp_path, callback=fail, **options)
    assert [run.spent for run in jd.load(tmp_path)] == [10, 10 * (parallel - 1), 0]
    assert len(pd.read_csv(tmp_path / "metrics.csv")) == parallel
    with pytest.raises(jd.UsageError, match="not finished"):
        jd.train(Drift(), start=jd.load(tmp_path)[0])
    assert_same(jd.sweep(Drift(), out=tmp_path, **options), jd.sweep(Drift(), **options))


@pytest.mark.parametrize(("seeds", "budget"), [(1, 40), (20, 2)])
def test_no_work_waits_ten_seconds_for_its_save(tmp_path, monkeypatch, seeds, budget):
    """By a clock that moves one second with each update, and a disk that takes no time."""
    unsaved, flush = [], engine.Saver.flush

    def flush_now(*arguments):
        (written := flush(*arguments)).result()
        return written

    monkeypatch.setattr(engine.Saver, "flush", flush_now)
    add = engine.Saver.add
    monkeypatch.setattr(
        engine.Saver, "add", lambda saver, *a: add(saver, *a) or saver._writer.submit(int).result()
    )

    def tick(row):
        if not row["final"]:
            unsaved.append(len(unsaved) + 1 - updates_saved(tmp_path))

    monkeypatch.setattr(engine, "time", type("Clock", (), {"monotonic": lambda: len(unsaved)}))
    options = {"eval_every": 1, "workers": 1, "callback": tick, **QUICK}
    jd.sweep(Drift(), seeds=seeds, budget=budget, out=tmp_path, **options)
    assert len(unsaved) == 40 and 5 < max(unsaved) < 10


def test_the_csv_files_are_written_along_the_way(tmp_path, monkeypatch):
    def wait_for_rows(row):
        file, deadline = tmp_path / "metrics.csv", time.monotonic() + 60
        while row["final"] and not (file.exists() and file.read_text()):
            assert time.monotonic() < deadline
            time.sleep(0.05)

    children.save_always(monkeypatch.setattr)
    monkeypatch.setattr(sweep, "TABLE_SECONDS", 0)
    assert jd.train(Drift(), budget=11, out=tmp_path, callback=wait_for_rows, **QUICK).metrics
