import shutil
import signal
import threading

import chex
import optax
import pandas as pd
import pytest
from flax import linen as nn
from toys import QUICK, Corridor, small_dqn, weights_of

import jaxdial as jd
from jaxdial.run import engine, store
from jaxdial.run.description import digest

LEARNER = small_dqn(jd.make("zodiac", leave_rate=0.1))
GRID = {"learning_rate": [3e-4, 1e-3]}
OPTIONS = {"budget": 60, "eval_every": 20, **QUICK}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    return folder, jd.sweep(LEARNER, GRID, out=folder, **OPTIONS)


@pytest.fixture
def copy(saved, tmp_path):
    return shutil.copytree(saved[0], tmp_path / "moved é")


def assert_same(results, expected):
    pd.testing.assert_frame_equal(results.table, expected.table, check_exact=True)
    pd.testing.assert_frame_equal(results.final, expected.final, check_exact=True)
    chex.assert_trees_all_equal(
        *([weights_of(run) for run in each] for each in (results, expected))
    )


def test_a_moved_folder_loads_and_the_same_call_trains_nothing(saved, copy, monkeypatch):
    assert_same(jd.load(copy), saved[1])
    monkeypatch.delattr(engine.Wave, "advance")
    assert_same(jd.sweep(LEARNER, GRID, out=copy, **OPTIONS), saved[1])


def test_a_larger_budget_extends_to_the_same_bits(copy):
    longer = OPTIONS | {"budget": 100}
    programs = engine.Wave.advance._cache_size()
    assert_same(jd.sweep(LEARNER, GRID, out=copy, **longer), jd.sweep(LEARNER, GRID, **longer))
    assert engine.Wave.advance._cache_size() == programs
    assert sorted(entry.name for entry in (copy / "runs/0").iterdir()) == ["10", "progress.json"]


def test_ctrl_c_keeps_the_work(saved, tmp_path, monkeypatch):
    validate = engine.Engine._validate

    def interrupt(self, *arguments):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        self._stopping.wait(60)
        return validate(self, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(engine.Engine, "_validate", interrupt)
        jd.sweep(LEARNER, GRID, out=tmp_path, workers=1, **OPTIONS)
    assert [run.spent for run in jd.load(tmp_path)] == [20, 0]
    with pytest.raises(jd.UsageError, match="not finished"):
        jd.train(LEARNER, start=jd.load(tmp_path)[0])
    assert_same(jd.sweep(LEARNER, GRID, out=tmp_path, **OPTIONS), saved[1])


def test_functions_are_told_apart_and_an_equal_one_is_recognised():
    def rates():
        return lambda rate: optax.adam(rate * 10), lambda rate: optax.adam(rate / 10)

    functions = [nn.tanh, nn.silu, nn.sigmoid, nn.relu, nn.relu6, optax.adam, optax.sgd, *rates()]
    assert len(set(map(digest, functions))) == len(functions)
    assert digest(rates()) == digest(rates())


@pytest.mark.parametrize("parallel", [None, 2])
def test_a_sweep_stopped_inside_a_save_resumes_to_the_same_bits(tmp_path, monkeypatch, parallel):
    write, writes = store._write, iter(range(99))

    def fail_later(file, content):
        if next(writes) >= 4:
            raise KeyboardInterrupt
        write(file, content)

    options = {**OPTIONS, "parallel": parallel}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(engine, "CHUNK_SECONDS", 0)
        patch.setattr(engine, "CHECKPOINT_SECONDS", 0)
        patch.setattr(store, "_write", fail_later)
        jd.sweep(LEARNER, GRID, out=tmp_path, **options)
    assert jd.load(tmp_path).final.empty
    assert store.Folder(tmp_path).progress(0).step + store.Folder(tmp_path).progress(1).step > 0
    resumed = jd.sweep(LEARNER, GRID, out=tmp_path, **options)
    assert_same(resumed, jd.sweep(LEARNER, GRID, **options))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"learner": small_dqn(jd.make("zodiac"))}, "env.leave_rate=0.1, not 0.02"),
        ({"learner": LEARNER.replace(net=jd.MLP((8,)))}, r"net.hidden=\[16\], not \[8\]"),
        ({"grid": {"learning_rate": [3e-4, 5e-3]}}, "learning_rate=0.001, not 0.005"),
        ({"seeds": 2}, r"seeds=\[0\], not \[0, 1\]"),
        ({"budget": 30}, "ask for 60 or more"),
    ],
)
def test_a_different_sweep_is_refused_by_name(saved, change, message):
    with pytest.raises(jd.UsageError, match=message):
        jd.sweep(**{"learner": LEARNER, "grid": GRID, "out": saved[0], **OPTIONS, **change})


def test_a_foreign_folder_is_left_alone(tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "mine"}')
    with pytest.raises(jd.UsageError, match="not a jaxdial run folder"):
        jd.train(LEARNER, out=tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ['{"name": "mine"}']


def test_a_folder_in_use_is_refused(copy):
    folder = store.Folder(copy)
    with folder.claim(folder.manifest()), pytest.raises(jd.UsageError, match="in use"):
        jd.sweep(LEARNER, GRID, out=copy, **OPTIONS)


def test_damage_is_named(copy):
    shutil.rmtree(copy / "runs/1/6/policy")
    with pytest.raises(jd.UsageError, match=r"cannot read the checkpoint .*policy"):
        weights_of(jd.load(copy)[1])
    (copy / "runs/0/progress.json").write_text("{")
    with pytest.raises(jd.UsageError, match=r"progress\.json is damaged"):
        jd.load(copy)


def test_own_parts_load_with_like_and_a_changed_optimizer_is_noticed(tmp_path):
    class Wide(nn.Module):
        width: int = 4
        squash: object = nn.tanh

        @nn.compact
        def __call__(self, obs):
            return nn.Dense(3)(self.squash(nn.Dense(self.width)(obs)))

    def learner(rate):
        optimizer = optax.chain(optax.clip(1.0), optax.adam(rate))
        return small_dqn(Corridor(), net=Wide(), optimizer=optimizer)

    results = jd.sweep(learner(1e-2), {"width": [6]}, out=tmp_path, **OPTIONS)
    assert len(jd.load(tmp_path).table) == 3
    with pytest.raises(jd.UsageError, match="pass like="):
        weights_of(jd.load(tmp_path)[0])
    with pytest.raises(jd.UsageError, match=r"another net\.squash"):
        weights_of(jd.load(tmp_path, like=learner(1e-2).replace(net=Wide(squash=nn.relu)))[0])
    assert_same(jd.load(tmp_path, like=learner(1e-2)), results)
    assert_same(jd.sweep(learner(1e-2), {"width": [6]}, out=tmp_path, **OPTIONS), results)
    with pytest.raises(jd.UsageError, match="with optimizer="):
        jd.sweep(learner(1e-3), {"width": [6]}, out=tmp_path, **OPTIONS)
