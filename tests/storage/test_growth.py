"""A folder takes further seeds, grid points and learners, and trains only those."""

import functools
import shutil
from pathlib import Path

import jax.numpy as jnp
import optax
import pandas as pd
import pytest
from flax import struct
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import QUICK, Corridor, Drift, Relay, assert_same, small_dqn

import jaxdial as jd
from jaxdial.run import engine

RELEASED = Path(__file__).parent / "released"
OPTIONS = {"budget": 4, **QUICK}


@pytest.fixture
def trained(monkeypatch):
    """The stage and seed of each job that is trained."""
    found, run_batch = [], engine.Engine._run_batch

    def noted(self, group, jobs):
        found.extend((job.stage, job.seed) for job in jobs)
        run_batch(self, group, jobs)

    monkeypatch.setattr(engine.Engine, "_run_batch", noted)
    return found


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_five_seeds_become_ten_for_the_work_of_five(tmp_path, trained):
    grid, out = {"rate": [1.0, 2.0]}, tmp_path / "grown"
    whole = jd.sweep(Relay(), grid, seeds=10, out=tmp_path / "whole", **OPTIONS)
    jd.sweep(Relay(), grid, seeds=5, out=out, **OPTIONS)
    trained.clear()
    assert_same(jd.sweep(Relay(), grid, seeds=10, out=out, **OPTIONS), whole)
    assert sorted(seed for _, seed in trained) == sorted([5, 6, 7, 8, 9] * 4)
    assert_same(jd.load(out, like=Relay()), whole)
    tables = [{f.name: f.read_text() for f in each.glob("*.csv")} for each in tmp_path.iterdir()]
    assert tables[0] == tables[1]


def test_a_new_point_or_learner_reuses_the_stages_that_are_there(tmp_path, trained):
    learners, grid = {"new": Drift(), "relay": Relay()}, {"rate": [0.5, 1.0]}
    whole = jd.sweep(learners, grid, **OPTIONS)
    jd.sweep(Relay(), out=tmp_path, **OPTIONS)
    trained.clear()
    assert_same(jd.sweep(learners, grid, out=tmp_path, **OPTIONS), whole)
    assert trained == [(None, 0)] * 3
    assert_same(jd.load(tmp_path, like=learners), whole)
    with pytest.raises(jd.UsageError, match="the nearest is 'relay'"):
        jd.load(tmp_path, like={"relai": Relay()})


def test_asking_for_fewer_gives_those_and_changes_nothing(tmp_path):
    jd.sweep({"a": Relay(), "b": Drift()}, {"rate": [1, 2]}, seeds=3, out=tmp_path, **OPTIONS)
    before, part = contents(tmp_path), {"learner": {"c": Relay(rate=2.0)}, "seeds": [2, 0]}
    assert_same(jd.sweep(**part, out=tmp_path, **OPTIONS), jd.sweep(**part, **OPTIONS))
    assert contents(tmp_path) == before


CALLS = st.tuples(
    st.sampled_from("ab"),
    st.lists(st.sampled_from([1.0, 2.0, 3.0]), min_size=1, unique=True),
    st.lists(st.integers(0, 2), min_size=1, unique=True),
    st.booleans(),
)


@pytest.fixture(scope="module")
def every_run():
    learners = {"a": Relay(), "b": Relay(walk_budget=1)}
    return learners, jd.sweep(learners, {"rate": [1, 2, 3]}, seeds=3, **OPTIONS)


@pytest.mark.medium
@settings(max_examples=10)
@given(calls=st.lists(CALLS, min_size=2, max_size=4))
def test_after_any_calls_and_stops_a_folder_holds_all_that_they_asked_for(
    every_run, tmp_path_factory, calls
):
    def stop(row):
        raise StopIteration

    (learners, whole), out = every_run, tmp_path_factory.mktemp("grown")
    options = {"out": out, "workers": 1, **OPTIONS}
    for may_stop in (True, False):
        for name, rates, seeds, stops in calls:
            learner, callback = {name: learners[name]}, stop if stops and may_stop else None
            jd.sweep(learner, {"rate": rates}, seeds=seeds, callback=callback, **options)
    found = [(*run.settings.values(), run.seed, run.metrics) for run in jd.load(out)]
    asked = {(name, r, s) for name, rates, seeds, _ in calls for r in rates for s in seeds}
    expected = [(*run.settings.values(), run.seed, run.metrics) for run in whole]
    assert sorted(found) == [row for row in expected if row[:3] in asked]


def test_some_runs_go_further_and_no_earlier_score_is_lost(tmp_path):
    options = {"out": tmp_path, **QUICK}
    first = jd.sweep(Drift(), seeds=3, budget=4, **options)
    jd.sweep(Drift(), seeds=2, budget=6, **options)
    assert jd.load(tmp_path).summary()[["updates", "seeds"]].to_numpy().tolist() == [[6, 2], [4, 1]]
    jd.sweep(Drift(), seeds=4, budget=6, **options)
    assert jd.load(tmp_path).final.equals(jd.sweep(Drift(), seeds=4, budget=6, **QUICK).final)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "final-4.csv"), first.final)


def test_seeds_grow_with_those_of_their_start_and_with_no_other(tmp_path):
    start, other = (jd.sweep(Drift(rate), seeds=3, **OPTIONS) for rate in (1.0, 2.0))
    for seeds in ([0], [2, 1], 3):
        results = jd.sweep(Relay(), seeds=seeds, start=start, out=tmp_path, **OPTIONS)
    assert_same(results, jd.sweep(Relay(), seeds=3, start=start, **OPTIONS))
    for wrong in (other, None):
        with pytest.raises(jd.UsageError, match="with start="):
            jd.sweep(Relay(), seeds=[1], start=wrong, out=tmp_path, **OPTIONS)


def scaled(scale):
    class Scaled(Drift):
        def update(self, key, state, step):
            return state | {"weights": scale * state["weights"]}, {}

    return Scaled()


@pytest.mark.parametrize(
    ("learner", "grid", "message"),
    [
        ({"mine": scaled(2).replace(noise=3.0)}, {"rate": [5]}, "noise=1.0, not 3.0"),
        (scaled(2).replace(noise=3.0), {}, "noise=1.0, not 3.0"),
        ({"mine": scaled(3)}, {"rate": [5]}, "ran other code"),
        ({"mine": scaled(3)}, {"size": [5]}, "ran other code"),
        ({"mine": Drift()}, {"rate": [1]}, "with learner="),
    ],
)
def test_a_changed_experiment_is_no_new_grid_point(tmp_path, learner, grid, message):
    jd.sweep({"mine": scaled(2)}, {"rate": [1]}, out=tmp_path, **OPTIONS)
    before = contents(tmp_path)
    with pytest.raises(jd.UsageError, match=message):
        jd.sweep(learner, grid, out=tmp_path, **OPTIONS)
    assert contents(tmp_path) == before
    jd.sweep({"mine": scaled(2)}, {"size": [5]}, out=tmp_path, **OPTIONS)
    labels = [{"name": "mine", "rate": 1, "size": size} for size in (3, 5)]
    assert [run.settings for run in jd.load(tmp_path)] == labels


def test_copies_that_grew_apart_never_take_each_others_runs(tmp_path):
    jd.sweep(Drift(), out=tmp_path / "a", **OPTIONS)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    jd.sweep(Drift(), seeds=[0, 1], out=tmp_path / "a", **OPTIONS | {"budget": 5})
    jd.sweep(Drift(), seeds=[0, 2], out=tmp_path / "b", **OPTIONS)
    shutil.copytree(tmp_path / "b", tmp_path / "a", dirs_exist_ok=True)
    with pytest.warns(UserWarning, match="of another sweep"):
        assert_same(jd.load(tmp_path / "a", like=Drift()), jd.load(tmp_path / "b", like=Drift()))


@pytest.mark.medium
def test_a_released_folder_grows_unless_the_code_has_changed(tmp_path, trained):
    out = shutil.copytree(RELEASED / "own", tmp_path / "own")
    options = {"budget": 50, "eval_episodes": 100, "test_episodes": 200, "progress": False}

    def sweep(optimizer, **more):
        learner = small_dqn(Corridor(), optimizer=optimizer, learning_rate=0.1)
        return jd.sweep(learner, seeds=[7], **more, **options)

    with pytest.raises(jd.UsageError, match="ran other code"):
        sweep(lambda rate: optax.sgd(10 * rate), out=out)
    grown = sweep(optax.sgd, out=out)
    assert trained == [(None, 7)]
    assert_same(grown, sweep(optax.sgd))
    runs = [*jd.load(RELEASED / "own"), *grown]
    assert [run.metrics for run in jd.load(out)] == [run.metrics for run in runs]
    assert jd.load(out).summary().seeds.tolist() == [2]


@pytest.mark.medium
def test_an_unfinished_released_sweep_takes_a_seed_and_a_point(tmp_path, trained):
    out, before = shutil.copytree(RELEASED / "dqn", tmp_path / "dqn"), jd.load(RELEASED / "dqn")
    learner = jd.learner("dqn", "zodiac", hidden=32, capacity=1000, batch_size=32, leave_rate=0.1)
    options = {"budget": 1000, "eval_episodes": 100, "test_episodes": 200, "progress": False}
    jd.sweep(learner, {"learning_rate": [1e-3, 3e-3]}, seeds=[1, 2], out=out, **options)
    assert sorted(seed for _, seed in trained) == [1, 2, 2]
    results = jd.load(out)
    assert [run.spent for run in results] == [1000, 1000, 1000, 400, 0, 1000, 1000]
    assert_same(jd.Results(list(results)[:2]), jd.Results(list(before)[:2]))


@pytest.mark.slow
def test_a_released_folder_with_stages_lends_them_to_a_new_point(tmp_path, monkeypatch, trained):
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "copy"))
    (run,) = jd.load("actor-critic")
    learner, rates = run.learner.replace(env=jd.make("capitals.csv")), {"learning_rate": [0.0]}
    options = {"budget": run.spent, "eval_episodes": 100, "test_episodes": 200, "progress": False}
    jd.sweep(learner, rates, seeds=[run.seed], out="actor-critic", **options)
    assert (None, run.seed) in trained and ("likelihood", run.seed) not in trained
    old, new = jd.load("actor-critic")
    assert old.metrics == run.metrics and new.settings["learning_rate"] == 0 and new.metrics
    assert new.stages["likelihood"].table.cer.equals(run.stages["likelihood"].table.cer)
    assert len(new.policy(["abc"])) == 1


def test_edited_code_is_no_new_grid_point_of_a_setting_that_is_code(tmp_path):
    def learner(scale):
        class Own(Drift):
            squash: object = struct.field(pytree_node=False, default=jnp.tanh)

            def update(self, key, state, step):
                return state | {"weights": scale * self.squash(state["weights"])}, {}

        return Own()

    jd.sweep(learner(2), {"squash": [jnp.sin]}, out=tmp_path, **OPTIONS)
    clipped = {"squash": [functools.partial(jnp.clip, min=0)]}
    with pytest.raises(jd.UsageError, match="whose learner ran other code"):
        jd.sweep(learner(3), clipped, out=tmp_path, **OPTIONS)
    jd.sweep(learner(2), clipped, out=tmp_path, **OPTIONS)
    assert [run.settings["squash"][:-9] for run in jd.load(tmp_path)] == ["sin", "clip(min=0)"]
