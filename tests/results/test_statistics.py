import dataclasses
import itertools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from interval_coverage import coverage
from matplotlib import pyplot as plt
from scipy import stats
from toys import QUICK, Drift, Relay

import jaxdial as jd
from jaxdial.cli import main
from jaxdial.results import statistics

RELEASED = Path(__file__).parents[1] / "storage/released"


@pytest.fixture(scope="module", autouse=True)
def closed_figures():
    yield
    plt.close("all")


def scores(tasks=None):
    shapes = st.tuples(st.just(tasks) if tasks else st.integers(1, 4), st.integers(2, 9))
    return arrays(float, shapes, elements=st.integers(-5, 5))


@given(scores())
def test_the_statistics_are_scipys_and_lie_within_their_intervals(table):
    expected = {
        statistics.mean: table.mean(),
        statistics.interquartile_mean: stats.trim_mean(table, 0.25, axis=None),
    }
    for statistic, truth in expected.items():
        value, low, high = statistic(table)
        assert value == pytest.approx(truth)
        assert low < value < high or np.isnan([low, high]).all()


@given(scores(3), scores(3))
def test_the_probability_of_improvement_is_mann_and_whitneys(ours, theirs):
    wins = stats.mannwhitneyu(ours, theirs, axis=1, method="asymptotic").statistic
    value = statistics.improvement(ours, theirs).value
    assert value == pytest.approx(wins.mean() / ours.shape[1] / theirs.shape[1])
    assert value + statistics.improvement(theirs, ours).value == pytest.approx(1)


def test_the_interval_is_students_with_room_for_skew_that_vanishes_with_more_seeds():
    def reach(sample):
        """Each side of the interval, in units of Student's."""
        exact = stats.ttest_1samp(sample, 0).confidence_interval()
        value, low, high = statistics.mean(np.array([sample]))
        return np.array([value - low, high - value]) / (exact.high - value)

    # At 95%, the second-order term for a skew of 1.2 is 1.2 ** 2 * 19.44 / 18 = 1.555, over n.
    for seeds in (2, 5, 1_000):
        assert reach(np.arange(seeds)) == pytest.approx([1 + 1.555 / seeds] * 2, rel=1e-3)
    below, above = reach([1.0, 1, 2, 3, 9])
    assert below == pytest.approx(1 + 1.555 / 5, rel=1e-3) and above > below + 0.5
    exact = stats.ttest_1samp([1.0, 4], 0).confidence_interval(0.9)
    assert statistics.interquartile_mean(np.array([[1.0, 4]]), 0.9)[1:] == pytest.approx(exact)


def test_on_one_task_the_interval_of_improvement_is_wilsons():
    ours, theirs = np.array([[1.0, 5, 6, 7, 8]]), np.array([[2.0, 3, 4, 2, 3, 4]])
    exact = stats.binomtest(4, 5).proportion_ci(method="wilson")
    assert statistics.improvement(ours, theirs) == pytest.approx((0.8, *exact))


@pytest.mark.medium
@pytest.mark.parametrize(
    ("kind", "tasks"),
    [("normal", 1), ("normal", 6), ("success near 1", 1), ("shared examples", 1), ("skewed", 1)],
)
def test_intervals_hold_the_truth_as_often_as_they_say(kind, tasks):
    for seeds in (2, 3, 4, 5, 10):
        found = coverage(kind, tasks, seeds, trials=1_000)
        names = ("mean", "iqm", "improvement", "difference")
        assert min(found[name] for name in names) >= 0.93, found
        assert found["false_wins"] <= 0.07, found


@pytest.mark.parametrize("seeds", [2, 3, 4, 5])
def test_equal_learners_are_seldom_separated_whatever_their_order(seeds):
    """Every ranking is equally likely, so this counts them all; the tasks rank alike."""
    separated = []
    for chosen in itertools.combinations(range(2 * seeds), seeds):
        sides = [chosen], [sorted({*range(2 * seeds)} - {*chosen})]
        _, low, high = statistics.improvement(*(np.repeat(side, 3, 0) for side in sides))
        separated.append(not low <= 0.5 <= high)
    assert np.mean(separated) <= 0.05 and any(separated) == (seeds > 3)


def test_ties_give_no_false_certainty():
    tied = np.full((1, 3), 0.1)
    assert np.isnan([statistics.mean(tied)[1:], statistics.interquartile_mean(tied)[1:]]).all()
    _, low, high = statistics.improvement(tied, tied)
    assert low < 0.2 and high > 0.8


def test_many_independent_tasks_separate_learners_with_three_seeds():
    ours, theirs = np.random.default_rng(0).normal(size=(2, 18, 3))
    assert statistics.improvement(ours + 1, theirs).low > 0.5


def test_copies_of_a_task_add_no_certainty():
    task = np.random.default_rng(3).normal(size=(1, 8))
    assert statistics.mean(task.repeat(5, 0)) == pytest.approx(statistics.mean(task))


def test_one_seed_has_no_interval_and_a_missing_score_is_never_hidden():
    np.testing.assert_equal(tuple(statistics.mean(np.ones((3, 1)))), (1, np.nan, np.nan))
    broken = np.array([[1, 2, 3, np.nan]])
    assert np.isnan([statistics.mean(broken), statistics.interquartile_mean(broken)]).all()
    assert statistics.improvement(broken, np.zeros((1, 2))).value == 0.75


@pytest.fixture(scope="module")
def results():
    return jd.sweep(Drift(), {"rate": [0, 0.2], "noise": [1, 2, 3]}, seeds=8, **QUICK)


def test_intervals_by_setting_and_across_tasks(results):
    table = results.final.distance.to_numpy().reshape(2, 3, 8)
    np.testing.assert_allclose(results.intervals()["mean"], results.summary().distance)
    across = results.intervals("distance", by="rate")
    assert across[["rate", "tasks", "seeds"]].to_numpy().tolist() == [[0, 3, 8], [0.2, 3, 8]]
    np.testing.assert_allclose(across.iqm, stats.trim_mean(table.reshape(2, -1), 0.25, axis=1))
    assert (across.mean_low[1], across.mean_high[1]) == statistics.mean(table[1])[1:]
    assert results.intervals(by="learner").tasks.tolist() == [6]


def test_one_setting_beats_another(results):
    slow, fast = results.final.distance.to_numpy().reshape(2, 3, 8)
    wins = (fast[:, :, None] > slow[:, None]).mean((1, 2))
    ours, theirs = results.where(rate=0.2), results.where(rate=0)
    higher = {"lower_is_better": False}
    one = ours.where(noise=2).beats(theirs.where(noise=2), **higher)
    assert one.value == pytest.approx(wins[1])
    shuffled = jd.Results(list(theirs)[::-1])
    assert ours.beats(shuffled, across="noise", **higher).value == pytest.approx(wins.mean())
    lower = ours.beats(theirs, across="noise", lower_is_better=True)
    assert lower.value == pytest.approx(1 - wins.mean())


@pytest.mark.parametrize(
    "metric", ["cer", "perplexity", "turns", "mistakes", "user_left", "overflow", "critic_loss"]
)
def test_a_metric_carries_its_direction(results, metric):
    a, b = (jd.Results([results[0].with_metrics({metric: x, "bleu": x})]) for x in (0.1, 0.2))
    assert (a.beats(b, metric).value, a.beats(b, "bleu").value) == (1, 0)


def test_a_difference_is_paired_by_seed(results):
    slow, fast = results.final.distance.to_numpy().reshape(2, 3, 8)
    ours, theirs = results.where(rate=0.2), results.where(rate=0)
    # Both rates meet the same noise, which pairing cancels: 20 updates of 0.2 remain.
    shuffled = jd.Results([run for run in list(theirs)[::-1] if run.seed])
    assert ours.difference(shuffled, across="noise") == pytest.approx((4, 4, 4), abs=1e-4)
    value, low, high = ours.where(noise=3).difference(theirs.where(noise=1), confidence=0.9)
    exact = stats.ttest_rel(fast[2], slow[0]).confidence_interval(0.9)
    assert value == pytest.approx(np.mean(exact)) and low < exact.low and exact.high < high
    assert high - low < 1.5 * (exact.high - exact.low)
    with pytest.raises(jd.UsageError, match="no seed has finished in all"):
        ours.where(noise=1, seed=0).difference(theirs.where(noise=1, seed=1))


def test_a_bare_runs_reward_is_its_task_reward_beside_a_shaped_run(results):
    shaped = results[0].with_metrics({"reward": 9.0, "task_reward": 3.0})
    bare = results[-8].with_metrics({"reward": 2.0})
    assert jd.Results([shaped, bare]).summary().task_reward.tolist() == [3, 2]
    assert jd.Results([shaped]).difference(jd.Results([bare]), "task_reward").value == 1
    assert bare.metrics == {"reward": 2}


def test_every_metric_of_the_released_folders_has_a_direction():
    for name in ("dqn", "gnn", "negotiator", "actor-critic"):
        saved = jd.load(RELEASED / name)
        assert {saved.beats(saved, metric).value for metric in saved.metric_names} == {0.5}
    saved = jd.load(RELEASED / "dqn")  # Its users left 0.40 of seed 0's dialogues, and 0.42.
    assert saved.where(seed=0).beats(saved.where(seed=1), "user_left").value == 1


def seeds_of(run, metric, scores, error):
    """Copies of a saved run, as seeds with these final scores."""
    finals = ({metric: score, f"{metric}_se": error} for score in scores)
    saved = (dataclasses.replace(run._progress, final=final) for final in finals)
    return jd.Results([dataclasses.replace(run, seed=s, _progress=p) for s, p in enumerate(saved)])


@pytest.mark.parametrize(
    ("folder", "metric", "scores", "expected"),
    [
        ("dqn", "success", (0.5, 0.58), 0.04),  # Each seed has dialogues of its own.
        ("dqn", "success", (0.5, 0.5), 0.03 / 2**0.5),
        ("actor-critic", "cer", (0.5, 0.58), 0.05),
        ("actor-critic", "cer", (0.5, 0.5), 0.03),
        ("negotiator", "perplexity", (5, 5.08), 0.05),
    ],
)
def test_an_error_counts_seeds_and_examples_once_each(folder, metric, scores, expected):
    results = seeds_of(jd.load(RELEASED / folder)[0], metric, scores, 0.03)
    assert results.summary()[f"{metric}_se"].item() == pytest.approx(expected)
    interval = results.intervals(metric).iloc[0]
    assert interval.mean_high - interval["mean"] >= 1.959 * expected


def test_a_lead_within_the_error_of_a_shared_test_split_separates_nothing():
    run, jitter = jd.load(RELEASED / "actor-critic")[0], np.arange(8) / 1e4
    best, near, far = (seeds_of(run, "cer", cer + jitter, 0.03) for cer in (0.3, 0.32, 0.5))
    assert best.beats(near).low < 0.5 < best.beats(far).low
    assert best.difference(far).high < 0 < best.difference(near).high


@pytest.mark.medium
def test_eval_of_a_folder_counts_the_dialogues_that_its_seeds_share(capsys):
    folder = Path(__file__).parents[1] / "storage/stored"
    command = ["eval", "zodiac", "--policy", str(folder), "--episodes", "100"]
    assert main([*command, "--json"]) == 0
    row = json.loads(capsys.readouterr().out)[0]
    runs = list(jd.load(folder))[:2]
    own = pd.DataFrame([jd.evaluate(jd.make("zodiac"), run.policy, 100) for run in runs])
    assert row["reward_se"] == pytest.approx(np.hypot(own.reward.sem(), own.reward_se.mean()))
    assert main(command) == 0
    assert "over seeds and dialogues" in capsys.readouterr().out


def test_settings_pooled_in_a_plot_are_not_more_seeds():
    copies = jd.sweep({name: Drift() for name in "abcd"}, seeds=3, **QUICK)
    pooled, alone = copies.plot(by=[]), copies.where(name="a").plot()
    np.testing.assert_allclose(
        *(ax.collections[0].get_paths()[0].vertices for ax in (pooled, alone))
    )


class Other(Drift):
    extra: float = 2.0


@pytest.mark.parametrize("seed", [0, 2])
@pytest.mark.parametrize(
    ("learner", "budget", "changes", "column"),
    [
        (Other(rate=3.0), 20, {}, "learner"),
        (Drift(rate=3.0), 20, {}, "rate"),
        (Drift(), 30, {}, "budget"),
        (Drift(), 20, {"code": "abc"}, "own_code"),
        (Drift(), 20, {"started": True}, "started"),
    ],
)
def test_joined_runs_have_a_row_for_what_differs(tmp_path, learner, budget, changes, column, seed):
    first = jd.sweep(Drift(), seeds=2, budget=20, **QUICK)
    second = jd.sweep(learner, seeds=2, seed=seed, budget=budget, **QUICK)
    joined = jd.Results([*first, *(dataclasses.replace(run, **changes) for run in second)])
    joined.to_csv(tmp_path)
    for table in (joined.summary(), joined.intervals(), pd.read_csv(tmp_path / "summary.csv")):
        assert table.columns[0] == column and table.seeds.tolist() == [2, 2]
    assert joined.summary().distance.tolist() == [r.summary().distance[0] for r in (first, second)]
    assert set(joined.curves().seeds) == {2} and len(joined.plot().lines) == 2
    assert joined.final.run.is_unique
    assert len(joined.where(**{column: joined.summary()[column].tolist()[1]})) == 2


def test_joined_folders_are_labelled_by_learner_and_task():
    names = ("dqn", "gnn", "negotiator", "actor-critic", "own")
    joined = jd.Results([run for name in names for run in jd.load(RELEASED / name)])
    summary = joined.summary()
    assert summary.seeds.tolist() == [2, 1, 1, 1, 1]
    assert list(summary)[:4] == ["learning_rate", "learner", "env.task", "dialogues"]
    assert summary.learner.tolist()[:3] == ["DQN", "DQN", "NegotiationReinforce"]
    assert len(joined.plot("success").lines) == 6  # One setting was stopped early.


def test_a_run_with_no_name_is_labelled_beside_named_ones():
    runs = jd.train({"mine": Drift(rate=2.0)}, **QUICK), jd.train(Drift(rate=3.0), **QUICK)
    assert jd.Results(runs).summary().rate.tolist() == [2, 3]


def test_seeds_of_one_setting_join_and_a_repeated_run_counts_once():
    whole = jd.sweep(Relay(), {"rate": [1.0, 2.0]}, seeds=3, **QUICK)
    part = jd.sweep(Relay(), {"rate": [1.0, 2.0]}, seeds=2, **QUICK)
    more = [jd.train(Relay(rate=rate), seed=2, **QUICK) for rate in (1.0, 2.0)]
    joined = jd.Results([*part, *more, part[0], jd.train(Relay(), **QUICK)])
    pd.testing.assert_frame_equal(joined.summary(), whole.summary())
    pd.testing.assert_frame_equal(joined.stages["walk"].curves(), whole.stages["walk"].curves())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r: r.where(rate=5), r"no run has rate=5; there are \[0.0, 0.2\]"),
        (lambda r: r.intervals("distanse"), "the nearest is 'distance'"),
        (lambda r: r.intervals(confidence=95), "between 0 and 1"),
        (lambda r: r.where(rate=0).beats(r.where(rate=0.2)), "several settings"),
        (lambda r: r.where(rate=0).beats(r.where(rate=0, noise=1), across="noise"), "only one"),
        (lambda r: jd.Results([*r, r[0].with_metrics({"distance": 0})]).summary(), "repeat a seed"),
        (lambda r: r.where(rate=0).beats(r.where(rate=0.2), across="noise"), "lower_is_better"),
    ],
)
def test_a_comparison_that_would_mislead_is_refused(results, call, message):
    with pytest.raises(jd.UsageError, match=message):
        call(results)
