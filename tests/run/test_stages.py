import numpy as np
import pytest
from toys import QUICK, Drift, Relay, weights_of

import jaxdial as jd
from jaxdial.core import Stage


def test_stages_hand_over_weights_and_the_budget_covers_the_last(tmp_path):
    grid = {"rate": [1, 2], "walk_budget": [3, 4]}
    trained = jd.sweep(Relay(noise=0.0), grid, budget=5, out=tmp_path, **QUICK)
    for results in (trained, jd.load(tmp_path, like=Relay())):
        assert results.final.distance.tolist() == [235, 245, 240, 250]
        assert list(results.stages) == ["run", "walk"]
        walk = results.stages["walk"].table
        assert walk[["walk_budget", "updates", "distance"]].to_numpy().tolist() == 2 * [
            [3, 3, 230],
            [4, 4, 240],
        ]
        assert weights_of(results[3].stages["run"]).tolist() == [200] * 3
    longer = jd.sweep(Relay(noise=0.0), grid, budget=6, out=tmp_path, **QUICK)
    assert longer.final.distance.tolist() == [236, 246, 242, 252]


def test_equal_stages_are_trained_once_for_each_seed():
    scored = []

    class Noted(Drift):
        def score(self, outcomes):
            scored.append(self.rate)
            return super().score(outcomes)

    class Staged(Drift):
        def stages(self, started):
            return [Stage("first", Noted(7.0), 1)]

    results = jd.sweep(Staged(), {"rate": [1, 2, 3]}, seeds=2, **QUICK)
    assert len(scored) == 2 * 2  # a point of the curve and a final evaluation for each seed
    assert results.stages["first"].final.groupby("seed").distance.first().nunique() == 2


def test_each_stage_has_its_own_keys_and_the_last_has_the_usual_ones():
    run = jd.train(Relay(rate=0.0, walk_budget=2), budget=2, **QUICK)
    moves = [each.table.train_move[0] for each in (*run.stages.values(), run)]
    noises = np.subtract(moves, [100, 10, 0])
    assert np.diff(np.sort(noises)).min() > 1e-3
    assert moves[2] == jd.train(Drift(rate=0.0), budget=2, **QUICK).table.train_move[0]


def test_start_goes_to_the_first_stage_that_remains():
    first = jd.train(Drift(noise=0.0), budget=7, **QUICK)
    run = jd.train(Relay(noise=0.0), budget=1, start=first, **QUICK)
    assert (list(run.stages), run.metrics["distance"]) == (["walk"], 38)


def test_accepts_replaces_the_check_of_shapes():
    class Cutting(Drift):
        def accepts(self, weights):
            return len(weights) > self.size

        def init(self, key, weights=None):
            return super().init(key, None if weights is None else weights[: self.size])

    first = jd.train(Drift(noise=0.0), budget=7, **QUICK)
    assert weights_of(jd.train(Cutting(0.0, 0.0, size=2), start=first, **QUICK)).tolist() == [7, 7]
    with pytest.raises(jd.UsageError, match="do not fit"):
        jd.train(Cutting(size=3), start=first)


def test_a_run_counts_as_diverged_if_an_earlier_stage_did():
    class Recovering(Drift):
        def stages(self, started):
            return [Stage("first", Drift(1e38), 5)]

        def init(self, key, weights=None):
            return super().init(key)

    with pytest.warns(UserWarning, match="diverged in stage first"):
        results = jd.sweep(Recovering(), **QUICK)
    assert results.summary().diverged.tolist() == [1]


def test_stages_need_distinct_names():
    class Twice(Drift):
        def stages(self, started):
            return [Stage("same", Drift(), 1)] * 2

    with pytest.raises(jd.UsageError, match="a name of its own"):
        jd.train(Twice())


def test_a_policy_without_weights_cannot_be_handed_over():
    class Bare(Drift):
        def policy(self, state):
            return state["weights"]

        def trial(self, key, policy, size):
            return policy[0] + np.zeros(size)

    class Staged(Drift):
        def stages(self, started):
            return [Stage("first", Bare(), 1)]

    with pytest.raises(jd.UsageError, match="stage 'first' has no `weights`"):
        jd.train(Staged(), **QUICK)
    with pytest.raises(jd.UsageError, match="start has no `weights`"):
        jd.train(Drift(), start=jd.train(Bare(), **QUICK), **QUICK)
