"""Actions that are sets of bits, and the settings that a task brings."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from toys import QUICK, Corridor

import jaxdial as jd
from jaxdial.agents.policies import BehaviourPolicy
from jaxdial.ops.actions import Bits
from jaxdial.registry import learners, tasks

MASK = np.array([True, True, True, False])


class Echo(struct.PyTreeNode):
    def init(self, timestep):
        return None

    def act(self, key, carry, timestep):
        return None, timestep.obs & MASK


class Order(jd.DialogueTask):
    """Twice, a user asks for some items. A right bit pays 1, and the masked one a bribe of 5."""

    action_names = ("tea", "milk", "sugar", "bribe")
    action_kind, max_turns, learners = "bits", 2, ("ppo", "a2c", "imitation")

    def reset(self, key):
        state = {"asked": jax.random.bernoulli(key, 0.5, (4,)), "turn": jnp.int32(0)}
        state |= {"right": jnp.float32(0)}
        return state, self.timestep(state, jnp.float32(0))

    def step(self, key, state, action):
        right = (action == state["asked"])[:3].sum(dtype=jnp.float32)
        moved = self.reset(key)[0] | {"turn": state["turn"] + 1, "right": state["right"] + right}
        state, reward = jd.hold_finished(state["turn"] == 2, state, moved, right + 5 * action[3])
        return state, self.timestep(state, reward)

    def timestep(self, state, reward):
        over, metrics = state["turn"] == 2, {"success": jnp.float32(state["right"] == 6)}
        return jd.TimeStep(state["asked"], jnp.array(MASK), reward, over, jnp.bool_(False), metrics)

    def rule_policy(self):
        return Echo()

    def learner_settings(self, learner):
        tuned = {"net.hidden": (16,), "learning_rate": 0.004, "dialogues_per_update": 8}
        return tuned | ({} if learner == "imitation" else {"rule_weight": 0.0, "reward_scale": 1.0})


def test_the_distribution_equals_an_enumeration_of_all_sets():
    logits = np.float32([0.3, -2, 1.5, 9])
    chances = np.where(MASK, 1 / (1 + np.exp(-logits)), 0)
    sets = np.array([(*bits, False) for bits in itertools.product([False, True], repeat=3)])
    expected = np.where(sets, chances, 1 - chances).prod(1)
    policy = Bits(logits, MASK)
    np.testing.assert_allclose(np.exp(jax.vmap(policy.log_probability)(sets)), expected, rtol=1e-5)
    assert policy.entropy() == pytest.approx(-expected @ np.log(expected), rel=1e-5)


@pytest.mark.parametrize(
    ("temperature", "epsilon", "chances"),
    [(0.5, 0.0, [1 / (1 + np.exp(2))] * 3 + [0]), (0.0, 0.6, [0.2, 0.2, 0.2, 0])],
)
def test_bits_are_drawn_by_their_sigmoids_and_epsilon_flips_one(temperature, epsilon, chances):
    learner, key = jd.PPO(Order(), jd.MLP((), output_bias=-1.0)), jax.random.key(0)
    behaviour = BehaviourPolicy(learner.policy(learner.init(key)), epsilon, temperature)
    timestep = Order().reset(key)[1].replace(obs=jnp.zeros(4, bool))
    act = jax.vmap(lambda key: behaviour.act(key, behaviour.init(timestep), timestep)[1])
    drawn = jax.jit(act)(jax.random.split(key, 10_000))
    assert drawn.mean(0).tolist() == pytest.approx(chances, abs=0.012)


@pytest.mark.medium
@pytest.mark.parametrize(
    "kind", [jd.PPO, jd.Imitation, pytest.param(jd.A2C, marks=pytest.mark.slow)]
)
def test_it_learns_the_best_set_and_never_sets_a_masked_bit(kind):
    run = jd.train(kind(Order()), budget=2_000, eval_every=2_000, **QUICK)
    assert (run.metrics["success"], run.metrics["reward"]) == (1, 6)


@pytest.mark.medium
def test_the_task_passes_its_check_and_its_policies_play():
    env = Order()
    jd.testing.check_env(env, episodes=8)
    assert jd.evaluate(env, jd.random_policy(env), 2_000)["reward"] == pytest.approx(3, abs=0.1)
    lines = [jd.transcript(env, Echo(), episode=number).splitlines()[0] for number in range(30)]
    assert {"system: ", "system: tea, sugar"} <= set(lines)

    class Numbered(Order):
        def teacher(self):
            return jd.random_policy(Corridor())

    with pytest.raises(AssertionError, match="not a bool for each action name"):
        jd.testing.check_env(Numbered())


@pytest.mark.parametrize("kind", [jd.DQN, jd.Rated])
def test_a_learner_of_single_actions_refuses(kind):
    with pytest.raises(jd.UsageError, match="cannot learn Order, whose action_kind is 'bits'; PPO"):
        kind(Order()).check()


def test_a_class_in_place_of_a_task_is_refused():
    with pytest.raises(jd.UsageError, match="expected an environment"):
        jd.PPO(Order).check()


def test_a_task_brings_its_default_learner_and_settings(monkeypatch):
    monkeypatch.setitem(tasks.TASKS, "order", tasks.Entry("", Order, Order))
    assert learners.default("order") == "ppo"
    with pytest.raises(jd.UsageError, match="action_kind"):
        jd.learner("dqn", "order")

    class Own(jd.PPO):
        reward_scale: float = 3.0

    for learner in (jd.learner("ppo", "order"), jd.PPO(Order()), Own(Order())):
        assert (learner.net.hidden, learner.learning_rate, learner.clip) == ((16,), 0.004, 0.2)
    assert (jd.PPO(Order()).reward_scale, Own(Order()).reward_scale) == (1, 3)
    given = jd.PPO(Order(), jd.MLP(), learning_rate=1e-3)
    for learner in (given, jax.tree.map(lambda x: x, given), given.replace(clip=0.1)):
        assert (learner.net, learner.learning_rate, learner.rule_weight) == (jd.MLP(), 1e-3, 0)
