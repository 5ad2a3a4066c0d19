"""Data sets of dialogues, and learning from them."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from flax import linen as nn
from toys import QUICK, Corridor, Recall

import jaxdial as jd
from jaxdial.storage.description import digest

ENV, EYE = Corridor(prize=8.0), np.eye(4)
# One dialogue walks to the prize, and three stop at each of the places.
WALKS = {
    "obs": EYE[[[0, 1, 2]] * 4],
    "actions": [[0, 0, 0], [1, -1, -1], [0, 1, -1], [0, 0, 1]],
    "turns": [3, 1, 2, 3],
    "rewards": [[0, 0, 8], [1, np.nan, np.nan], [0, 1, np.nan], [0, 0, 1]],
    "action_mask": np.broadcast_to([True, True, False], (4, 3, 3)),
}
DATA = jd.Dataset.of(ENV, **WALKS)
EXACT = {"discount": 0.5, "reward_scale": 1.0, "action_gap": 0.0, "weight_decay": 0.0}


class Table(nn.Module):
    @nn.compact
    def __call__(self, obs):
        return obs @ self.param("values", lambda _: jnp.tile(jnp.array([0.0, 0.0, 9.0]), (4, 1)))


@pytest.mark.medium
def test_it_collects_the_dialogues_of_evaluate():
    policy = jd.random_policy(ENV)
    data, table = (
        jd.collect(ENV, policy, 150, 3),
        jd.evaluate(ENV, policy, 150, 3, per_episode=True),
    )
    pd.testing.assert_frame_equal(pd.DataFrame(data.metrics).rename_axis("episode"), table)
    np.testing.assert_array_equal(data.rewards.sum(1), table.reward)
    for obs, actions, turns in zip(data.obs, data.actions, data.turns, strict=True):
        walked = np.cumsum([0, *(actions[:turns] == 0)])
        np.testing.assert_array_equal(obs[: turns + 1], EYE[walked])
        assert not actions[turns:].any()


def test_every_real_turn_is_drawn_equally_often():
    rows = jax.jit(lambda data: data.at(data.draw(jax.random.key(0), 9_000).row))(DATA)
    seen = np.column_stack([rows.obs.argmax(1), rows.action, rows.reward, rows.terminates])
    kinds, counts = np.unique(seen, axis=0, return_counts=True)
    expected = {(0, 0, 0, 0): 3, (0, 1, 1, 1): 1, (1, 0, 0, 0): 2, (1, 1, 1, 1): 1}
    expected |= {(2, 0, 8, 1): 1, (2, 1, 1, 1): 1}
    assert dict(zip(map(tuple, kinds), counts / 1_000, strict=True)) == pytest.approx(
        expected, abs=0.1
    )


@pytest.mark.medium
def test_offline_dqn_finds_the_exact_values_and_its_folder_knows_its_data(tmp_path):
    def train(data, budget):
        learner = jd.DQN(ENV, Table(), learning_rate=0.01, data=data, **EXACT)
        return jd.train(learner, budget, eval_every=50, out=tmp_path / "run", **QUICK)

    train(DATA, 50)
    with pytest.raises(jd.UsageError, match="with data="):
        train(DATA.replace(rewards=2 * DATA.rewards), 100)
    DATA.save(tmp_path / "walks.npz")
    run = train(jd.Dataset.load(tmp_path / "walks.npz", ENV), 100)
    values = run.policy.weights["params"]["values"]
    np.testing.assert_allclose(values[:3], [[2, 1, 9], [4, 1, 9], [8, 1, 9]], atol=0.03)
    assert run.table.updates.tolist() == [50, 100]


@pytest.mark.slow
def test_imitation_finds_the_frequencies_of_the_data_and_starts_ppo():
    exact = {"temperature": 1.0, "weight_decay": 0.0, "learning_rate": 0.003, "batch_size": 512}
    run = jd.train(jd.Imitation(ENV, Table(), data=DATA, **exact), 100, **QUICK)
    chances = jax.nn.softmax(run.policy.weights["params"]["values"][:3, :2])[:, 0]
    np.testing.assert_allclose(chances, [3 / 4, 2 / 3, 1 / 2], atol=0.02)
    still = jd.PPO(ENV, Table(), learning_rate=0.0, rule_weight=0.0)
    chex.assert_trees_all_close(jd.train(still, 10, start=run, **QUICK).policy, run.policy)


@pytest.mark.slow
def test_a_slot_filling_teacher_is_cloned_from_a_file_and_the_policy_loads_without_it(tmp_path):
    env, file = jd.make("restaurant"), tmp_path / "teacher.npz"
    with pytest.raises(jd.UsageError, match=r"collect from env.teacher\(\)"):
        jd.learner("imitation", "restaurant", data=jd.collect(env, jd.rule_policy(env), 5))
    jd.collect(env, env.teacher(), 300).save(file)
    learner = jd.learner("imitation", "restaurant", data=file, net="gnn")
    run = jd.train(learner, 50, eval_every=50, out=tmp_path / "run", **QUICK)
    assert run.metrics["success"] > 0.8
    chex.assert_trees_all_equal(jd.load(tmp_path / "run")[0].policy, run.policy)


def test_flat_observations_take_the_tasks_structure_and_survive_a_file(tmp_path):
    flat = np.arange(2 * 4 * 10).reshape(2, 4, 10)
    data = jd.Dataset.of(Recall(), flat, np.full((2, 4), 3))
    np.testing.assert_array_equal(np.concatenate([*data.obs.slots, data.obs.shared], -1), flat)
    data.save(file := tmp_path / "recall")
    assert digest(jd.Dataset.load(file, Recall())) == digest(data) != digest(data[::-1])
    with pytest.raises(jd.UsageError, match="have 'walk' where the data has 'soup'"):
        jd.Dataset.load(file, ENV)
    for content in (file.read_bytes()[:-40], b"", b"name,area"):
        (other := tmp_path / "other").write_bytes(content)
        with pytest.raises(jd.UsageError, match="damaged, or is not from"):
            jd.Dataset.load(other, Recall())
    with pytest.raises(jd.UsageError, match="is not a jaxdial data set"):
        data.save(other)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"obs": np.zeros((4, 3, 5))}, r"obs must be \[dialogues, turns, 4\]"),
        ({"obs": np.full((4, 3, 4), np.nan)}, "obs must hold finite"),
        ({"actions": np.full((4, 3), 3)}, "actions must be from 0 to 2"),
        ({"actions": np.full((4, 3), 0.5)}, "values of type int32"),
        ({"actions": [[0], [0, 1]]}, "padded alike"),
        ({"turns": [3, 1, 2, 4]}, "turns must be from 1 to 3"),
        ({"rewards": np.zeros(4)}, r"rewards must have shape \(4, 3\)"),
        ({"terminated": [True, True, True, False]}, r"must have shape \(4, 4, 3\)"),
    ],
)
def test_arrays_that_do_not_fit_are_refused(change, cause):
    with pytest.raises(jd.UsageError, match=cause):
        jd.Dataset.of(ENV, **WALKS | change)


@pytest.mark.parametrize(
    ("learner", "cause"),
    [
        (jd.PPO(ENV, data=DATA), "PPO cannot learn from data"),
        (jd.DQN(ENV, data=DATA.replace(rewards=None)), "needs data with rewards"),
        (jd.DQN(ENV, data=DATA, n_step=3), "n_step would have no effect"),
        (jd.Imitation(ENV, data=DATA, epsilon=0.2), "epsilon would have no effect"),
        (jd.Imitation(ENV, data=DATA[:0]), "no dialogues"),
        (jd.Imitation(ENV, data=WALKS), "data must come from jd.collect"),
        (jd.Imitation(Recall(), data=DATA), "does not fit the task"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_a_learner_cannot_honour_with_data_is_refused(learner, cause):
    with pytest.raises(jd.UsageError, match=cause):
        learner.check()


class Changed(jd.Wrapper):
    bonus: float = 1.0
    scale: float = 2.0

    def reward(self, before, action, after):
        return after.reward + self.paid()

    def paid(self):
        return self.bonus

    def observation(self, obs):
        return self.scale * obs


@pytest.mark.filterwarnings("ignore:.*rule_policy")
def test_data_is_refused_where_a_wrapper_or_a_reward_would_not_reach_it(tmp_path, monkeypatch):
    env = Changed(ENV)
    jd.collect(env, jd.random_policy(env), 2).save(tmp_path / "data.npz")
    data = jd.Dataset.load(tmp_path / "data.npz", env)[:1]
    jd.DQN(jd.Wrapper(Changed(ENV, bonus=1)), data=data).check()
    jd.Imitation(Changed(ENV, bonus=3.0), data=data).check()

    def refuse(learner, cause):
        with pytest.raises(jd.UsageError, match=f"this data has the {cause}"):
            learner.check()

    refuse(jd.Imitation(env, data=DATA), "observations of the bare task, not of Changed")
    refuse(jd.Imitation(Changed(ENV, scale=3.0), data=data), r"observations of Changed\(scale=2")
    refuse(jd.DQN(Changed(ENV, bonus=3.0), data=data), r"rewards of Changed\(bonus=1")
    monkeypatch.setattr(Changed, "paid", lambda self: -self.bonus)
    refuse(jd.DQN(env, data=data), "rewards")

    zodiac = jd.make("zodiac", step_cost=1)
    size = jax.eval_shape(zodiac.reset, jax.random.key(0))[1].obs.size
    data = jd.Dataset.of(zodiac, np.zeros((1, 1, size)), [[0]], rewards=[[-1]])
    refuse(jd.DQN(zodiac.replace(step_cost=2.0), data=data), "rewards of step_cost=1")
