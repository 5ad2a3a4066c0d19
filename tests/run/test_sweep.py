import chex
import jax
import numpy as np
import pandas as pd
import pytest
from toys import QUICK, Corridor, Drift, Relay, small_dqn, weights_of

import jaxdial as jd
from jaxdial.run import engine
from jaxdial.run.programs import RunBatch, policy_shapes

LEARNER = small_dqn(jd.make("zodiac"))
GRID = {"learning_rate": [3e-4, 1e-3], "env.off_topic_rate": [0, 0.4]}
OPTIONS = {"budget": 60, "eval_every": 20, **QUICK}


@pytest.fixture(scope="module")
def results():
    return jd.sweep(LEARNER, GRID, seeds=2, **OPTIONS)


def test_a_run_in_a_vmapped_sweep_matches_the_same_run_alone():
    # Eight runs in batches of three, so that the last batch is padded.
    for run in jd.sweep(LEARNER, GRID, seeds=2, parallel=3, **OPTIONS):
        env = jd.make("zodiac", off_topic_rate=run.settings["env.off_topic_rate"])
        learner = small_dqn(env, learning_rate=run.settings["learning_rate"])
        alone = jd.train(learner, seed=run.seed, **OPTIONS)
        chex.assert_trees_all_close(weights_of(run), weights_of(alone), atol=2e-5)
        columns = list(alone.table.columns.drop("run"))
        pd.testing.assert_frame_equal(run.table[columns], alone.table[columns], rtol=1e-3)


def test_a_seed_repeats_exactly_whatever_the_chunks_and_evaluations(results, monkeypatch):
    again = jd.sweep(LEARNER, GRID, seeds=2, **OPTIONS)
    pd.testing.assert_frame_equal(results.table, again.table, check_exact=True)
    monkeypatch.setattr(engine, "CHUNK_SECONDS", 0)
    other = jd.sweep(LEARNER, GRID, seeds=2, **OPTIONS | {"eval_every": 50})
    chex.assert_trees_all_equal(*([weights_of(run) for run in each] for each in (results, other)))
    pd.testing.assert_frame_equal(results.final, other.final, check_exact=True)
    assert results.table.groupby("run").train_loss.last().nunique() == 8


@pytest.mark.parametrize("parallel", [None, 4])
def test_a_sweep_over_numbers_traces_once(parallel):
    class Counted(jd.DQN):
        @chex.assert_max_traces(n=1)
        def update(self, key, state, step):
            return super().update(key, state, step)

    chex.clear_trace_counter()
    learner = Counted(Corridor(), net=jd.MLP((4,)), capacity=100)
    compiled = RunBatch.advance._cache_size()
    for prizes in ([0, 2.5], [3, 7]):
        grid = {"prize": prizes, "learning_rate": [1e-3, 1e-2], "gradient_steps": [1, 2]}
        results = jd.sweep(learner, grid, seeds=2, parallel=parallel, **OPTIONS)
        assert len(results.final) == 16
    assert RunBatch.advance._cache_size() == compiled + 1


def test_a_subclass_with_the_same_fields_gets_a_program_of_its_own():
    class Backward(Drift):
        def update(self, key, state, step):
            return {**state, "weights": state["weights"] - self.rate}, {}

    results = jd.sweep({"on": Drift(noise=0.0), "back": Backward(noise=0.0)}, **QUICK)
    assert results.final.distance.tolist() == [20, -20]


def test_a_hundred_subclasses_never_meet_one_anothers_traces():
    """JAX confuses two of them only now and then, as their hashes happen to fall."""
    for number in range(100):
        members = {
            "init": lambda self, key, weights=None: None,
            "update": lambda self, key, state, step, number=number: (state, {number: 0.0}),
            "policy": lambda self, state, number=number: np.zeros(number),
        }
        learner = type("Subclass", (Drift,), members)()
        assert policy_shapes(learner).shape == (number,)
        assert list(
            RunBatch.start.eval_shape(RunBatch.of([learner], [0], 1, set()), None).totals
        ) == [number]


def test_the_replay_is_updated_in_place():
    batch = RunBatch.of([small_dqn(jd.make("zodiac"), capacity=500_000)] * 2, [0, 1], 2, set())
    memory = (
        RunBatch.advance.lower(batch, jax.eval_shape(batch.start, None), 0, 1)
        .compile()
        .memory_analysis()
    )
    assert memory.temp_size_in_bytes < memory.argument_size_in_bytes / 50


def test_tables(results):
    assert results[5].settings == {"learning_rate": 1e-3, "env.off_topic_rate": 0.0}
    assert results[5].seed == 1
    assert results.table.dialogues.tolist() == [20, 40, 60] * 8
    summary = results.summary()
    rewards = np.reshape([run.metrics["reward"] for run in results], (4, 2))
    np.testing.assert_allclose(summary.reward, rewards.mean(1))
    floor = np.hypot(*np.reshape([run.metrics["reward_se"] for run in results], (4, 2)).T)
    expected = np.maximum(abs(rewards[:, 0] - rewards[:, 1]), floor) / 2
    np.testing.assert_allclose(summary.reward_se, expected)
    assert summary.seeds.tolist() == [2] * 4
    assert jd.Results([results[0]]).summary().reward_se[0] == results[0].metrics["reward_se"]


@pytest.mark.parametrize("metric", ["success", "reward", "reward_per_turn", "train_reward"])
def test_a_plot_has_a_line_of_means_per_value(results, metric):
    axes = results.plot(metric, by="off_topic_rate")
    means = results.table.groupby(["env.off_topic_rate", "dialogues"])[metric].mean()
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["0.0", "0.4"]
    np.testing.assert_allclose(axes.lines[1].get_ydata(), means[0.4])
    assert len(results.plot(metric).lines) == 4


def test_named_learners_lists_of_points_and_static_settings():
    points = [{"n_step": 1}, {"learning_rate": 0.5}]
    learners = {"$plain_{$": LEARNER, "slow": LEARNER.replace(learning_rate=0.0)}
    results = jd.sweep(learners, points, seeds=[7], **OPTIONS)
    assert results.summary()[["name", "n_step", "learning_rate"]].to_numpy().tolist() == [
        ["$plain_{$", 1, LEARNER.learning_rate],
        ["$plain_{$", LEARNER.n_step, 0.5],
        ["slow", 1, 0.0],
        ["slow", LEARNER.n_step, 0.5],
    ]
    chex.assert_trees_all_equal(weights_of(results[1]), weights_of(results[3]))
    results.plot().figure.canvas.draw()


def test_named_learners_have_grids_of_their_own():
    rows, learners = [], {"plain": Drift(noise=0.0), "relay": Relay(noise=0.0), "rate": Drift()}
    grid = {"plain": {"noise": [0, 1]}, "relay": [{"walk_budget": 1}], "rate": iter([1, 2])}
    results = jd.sweep(learners, grid, budget=1, callback=rows.append, **QUICK)
    table = results.final[["name", "noise", "rate", "walk_budget"]].fillna(-1)
    assert table.to_numpy().tolist() == [
        *(["plain", noise, rate, -1] for noise in (0, 1) for rate in (1, 2)),
        *(["relay", 0, rate, 1] for rate in (1, 2)),
        *(["rate", 1, rate, -1] for rate in (1, 2)),
    ]
    assert results.where(name="relay").final.distance.tolist() == [211, 212]
    assert all(row.keys() >= {*table} for row in rows)
    with pytest.raises(jd.UsageError, match="the nearest is 'plain'"):
        jd.sweep(learners, {"plane": {"rate": [1]}})
    with pytest.raises(jd.UsageError, match="own grid and the shared one"):
        jd.sweep(learners, {"plain": {"noise": [1]}, "noise": [2]})


def test_start_hands_weights_over_seed_by_seed():
    first = jd.sweep(LEARNER, seeds=2, **OPTIONS)
    frozen = LEARNER.replace(learning_rate=0.0)
    for run in jd.sweep(frozen, seeds=[1, 0], start=first, **OPTIONS):
        chex.assert_trees_all_close(weights_of(run), weights_of(first[run.seed]), atol=1e-6)
    with pytest.raises(jd.UsageError, match="one run with seed 2"):
        jd.sweep(frozen, seeds=3, start=first)
    with pytest.raises(jd.UsageError, match="do not fit"):
        jd.train(small_dqn(Corridor()), start=first[0])


def test_a_run_that_diverges_is_flagged_and_counted_while_the_others_go_on(results, tmp_path):
    with pytest.warns(UserWarning, match=r"run [23] \(seed [01]\) diverged") as caught:
        grid = {"learning_rate": [1e-3, 1e30], "env.off_topic_rate": [0]}
        mixed = jd.sweep(LEARNER, grid, seeds=2, out=tmp_path, **OPTIONS)
    assert len(caught) == 2
    for each in (mixed, jd.load(tmp_path)):
        assert each.final.diverged.tolist() == [False, False, True, True]
        assert each.summary()[["seeds", "diverged"]].to_numpy().tolist() == [[2, 0], [2, 2]]
        assert [run.metrics for run in each.where(diverged=False)] == [
            results[4].metrics,
            results[5].metrics,
        ]


def test_weights_that_overflow_are_flagged_from_then_on_and_spare_their_batch():
    with pytest.warns(UserWarning, match="run 1 .* after 4 updates"):
        grid, options = {"rate": [1, 1e38]}, {**QUICK, "eval_episodes": 1, "test_episodes": 1}
        results = jd.sweep(Drift(noise=0.0), grid, budget=5, eval_every=1, parallel=2, **options)
    assert results.table.diverged.tolist() == [False] * 8 + [True] * 2
    assert results[0].metrics == {"distance": 5}


def test_a_callback_gets_each_row_of_each_run_and_stage():
    rows = []
    options = {"seeds": 2, "budget": 4, "eval_every": 2, "callback": rows.append, **QUICK}
    results = jd.sweep(Relay(), {"rate": [1, 2]}, parallel=3, **options)
    for name, stage in (results.stages | {None: results}).items():
        for final, table in {False: stage.table, True: stage.final}.items():
            own = [row for row in rows if (row["stage"], row["final"]) == (name, final)]
            seen = pd.DataFrame(own).sort_values("run", kind="stable", ignore_index=True)
            pd.testing.assert_frame_equal(seen.drop(columns=["stage", "final"]), table)


def test_a_finite_test_split_is_tried_once_in_full():
    class Split(Drift):
        test_size = 77

        def score(self, outcomes):
            return {"size": len(outcomes), "distinct": len(set(outcomes))}

    run = jd.train(Split(), **QUICK)
    assert (run.metrics, run.table["size"].max()) == ({"size": 77, "distinct": 77}, 50)
    assert run.plot().get_ylabel() == "size"


def test_the_final_evaluation_is_held_out_and_of_the_size_asked():
    class Split(Corridor):
        def held_out(self):
            return self.replace(prize=self.prize + 100)

    class Counting(jd.DQN):
        def score(self, outcomes):
            return {**super().score(outcomes), "size": len(outcomes["reward"])}

    learner = Counting(Split(), net=jd.MLP((16,)), capacity=500, epsilon_start=0.5)
    options = {**OPTIONS, "budget": 300, "test_episodes": 120, "parallel": 2}
    results = jd.sweep(learner, {"prize": [40, 60]}, **options)
    assert results.table.groupby("run").reward.last().tolist() == [40, 60]
    assert results.final[["reward", "size"]].to_numpy().tolist() == [[140, 120], [160, 120]]
