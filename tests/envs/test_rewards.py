"""Every dialogue task takes its rewards and its turn limit as settings."""

import jax
import pytest

import jaxdial as jd
from jaxdial.envs.slot_filling import summary_actions, tracker
from jaxdial.envs.slot_filling.multi_domain import Mixture
from jaxdial.envs.zodiac import Zodiac
from jaxdial.run.programs import program_of
from jaxdial.workarounds.random import CounterRNG

CHANGED = {"step_cost": 2, "success_reward": 33, "max_turns": 6}


@pytest.fixture
def inns(tmp_path):
    rows = [f"no {n},{('north', 'south')[n % 2]},{('cheap', 'dear')[n // 4]}" for n in range(8)]
    for name in ("inns", "shops"):
        (tmp_path / f"{name}.csv").write_text("\n".join(["name,area,price", *rows]))
    return str(tmp_path / "inns.csv")


def test_the_defaults_are_the_benchmarks_and_rewards_share_a_program(inns, movie):
    assert (movie.step_cost, movie.success_reward, movie.max_turns) == (1, 80, 21)
    for task in ("restaurant", inns, f"restaurant+{inns}"):
        env, other = jd.make(task), jd.make(task, step_cost=2, success_reward=40)
        assert (env.step_cost, env.success_reward, env.max_turns) == (1, 20, 25)
        assert program_of(env) == program_of(other) != program_of(jd.make(task, max_turns=15))


@pytest.mark.medium
def test_movie_pays_what_it_is_set_to(movie):
    for limit, wins in ((8, False), (9, True)):  # The rule needs eight actions, and one to spare.
        env = jd.make("movie", **CHANGED | {"max_turns": limit, "failure_cost": 5})
        rows = jd.evaluate(env, jd.rule_policy(env), 100, per_episode=True)
        assert rows.success.any() == wins
        assert rows.reward.tolist() == [-14 + (33 if won else -5) for won in rows.success]


@pytest.mark.parametrize(
    "task",
    [
        pytest.param("{}", marks=pytest.mark.medium),
        pytest.param("{}+{}", marks=pytest.mark.slow),
    ],
)
def test_slot_filling_pays_what_it_is_set_to(task, inns):
    env = jd.make(task.format(inns, inns.replace("inns.csv", "shops.csv")), **CHANGED)
    rows = jd.evaluate(env, jd.rule_policy(env), 50, per_episode=True)
    assert rows.turns.max() == 6 and 0 < rows.success.mean() < 1
    assert rows.reward.tolist() == (33 * rows.success - 2 * rows.turns).tolist()


def test_a_subclass_gives_a_setting_another_default():
    class Short(Zodiac):
        max_turns = 3
        step_cost: float = 2.0

    class Shorter(Short):
        max_turns: int = 2

    assert (Short().max_turns, Short(max_turns=4).max_turns) == (3, 4)
    scores = jd.evaluate(Shorter(leave_rate=0), jd.rule_policy(Short()), 2)
    assert (scores["turns"], scores["reward"]) == (2, -4)


def test_a_mixture_does_not_drop_the_reward_of_a_part(inns):
    env = Mixture((jd.make("restaurant", step_cost=3), jd.make(inns)), "both")
    with pytest.raises(jd.UsageError, match="set step_cost on the mixture"):
        jd.random_policy(env)


def test_a_full_act_is_numbered_as_the_action_that_it_came_from(inns):
    env = jd.make(inns)

    @jax.jit
    @jax.vmap
    def round_trip(action):
        timestep = env.view(tracker.begin(env.domain))
        move = summary_actions.move_of(env.domain, timestep.info, action)
        rng = CounterRNG.of(jax.random.key(0))
        act = summary_actions.compose(env.domain, rng, timestep.info, move)
        return env.action_number(act, timestep)

    names = env.action_names
    found = [names[number] for number in round_trip(jax.numpy.arange(len(names)))]
    # A full act does not say which kind of inform it was, and `repeat` has none of its own.
    others = {"inform_byname": "inform", "inform_alternatives": "inform", "repeat": "restart"}
    assert found == [others.get(name, name) for name in names]
