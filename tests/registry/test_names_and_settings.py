import subprocess
import sys

import jax
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toys import Corridor

import jaxdial as jd
from jaxdial.errors import whole_number
from jaxdial.run import engine
from jaxdial.settings import TUNED, Configurable, override, setting, validated

ENV = jd.make("zodiac")
DQN = jd.DQN(ENV)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jd.make("zodaic"), "unknown task 'zodaic'; the nearest is 'zodiac'"),
        (lambda: jd.make("zodiac", leave=0.1), "'leave'; the nearest is 'leave_rate'"),
        (lambda: jd.make("zodiac", leave_rate=2), "leave_rate=2.0 is above .* value is 1"),
        (lambda: jd.make("zodiac", leave_rate=np.nan), "leave_rate must be a finite number"),
        (lambda: jd.make("zodiac", masks="maybe"), "masks must be true or false, not 'maybe'"),
        (lambda: jd.make("zodiac", max_turns=2.5), "max_turns must be a whole number, not 2.5"),
        (lambda: jd.DQN(ENV, learnig_rate=1), "the nearest is 'learning_rate'"),
        (lambda: jd.learner("ddqn", "zodiac"), "unknown learner 'ddqn'; the nearest is 'dqn'"),
        (lambda: jd.learner("dqn", "zodiac", "papers"), "the nearest is 'paper'"),
        (lambda: jd.learner("dqn", "zodiac", optimizer="adan"), "the nearest is 'adam'"),
        (lambda: jd.learner("dqn", "zodiac", net="mpl"), "unknown net 'mpl'; the nearest is 'mlp'"),
        (lambda: jd.learner("ppo", "zodiac", net="gnn"), "a GNN needs a task with slots"),
        (lambda: jd.learner("gnn", "restaurant", slot_hidden=[8]), "equally many sizes"),
        (lambda: jd.train(jd.Imitation(Corridor())), "Corridor has no rule policy"),
        (lambda: jd.make("restaurant+zodiac"), "only different slot-filling tasks"),
        (lambda: jd.train(DQN.replace(discount=1.5)), "discount=1.5 is above .* value is 1"),
        (lambda: jd.train(jd.DQN(ENV, net=jd.MLP((0,)))), "net.hidden=0 is below .* value is 1"),
        (lambda: jd.train(DQN, budget=0), "budget=0 is below .* value is 1"),
        (lambda: jd.train(DQN, seed=-1), "seed=-1 is below .* value is 0"),
        (lambda: jd.train(jd.DQN), "expected a learner such as DQN"),
        (lambda: jd.train(jd.DQN("zodiac")), "expected an environment"),
        (lambda: jd.train(jd.DQN(ENV, net=jd.MLP)), "an instance of a linen module"),
        (lambda: jd.train(DQN, seeds=3), "call sweep"),
        (lambda: jd.DQN(ENV, dueling=True), r"pass net=MLP\(dueling=...\)"),
        (lambda: jd.DQN(ENV, **{"net.hidden": 8}), r"pass net=MLP\(hidden=...\)"),
        (lambda: jd.DQN(ENV, leave_rate=0), r"pass env=make\(task, leave_rate=...\)"),
        (lambda: jd.make("zodiac", colour=1), r"^unknown setting 'colour' \(choices: off_topic"),
        (lambda: jd.make("weather"), r"^unknown task 'weather' \(choices: zodiac, .* more\)"),
        (lambda: jd.train(DQN, budget=10**5000), r"budget=1.00e\+5000 is above"),
        (lambda: jd.make("zodiac", step_cost=10**400), "must be a finite number"),
        (lambda: jd.make("zodiac", step_cost=1e300), "must be a finite number"),
        (lambda: jd.train(DQN, budget=np.eye(3)), "must be a whole number"),
        (lambda: jd.train(jd.DQN(Corridor(), rule_probability=0.5)), "would have no effect"),
        (lambda: jd.train(jd.PPO(Corridor(), rule_horizon=9)), "rule_horizon would have no"),
        (lambda: jd.learner("dqn", "zodiac", gamma=0.9), "the nearest is 'discount'"),
        (lambda: jd.learner("dqn", "zodiac", discount="yes"), "must be a finite number"),
        (lambda: jd.evaluate(ENV, "rule"), "expected a policy"),
        (lambda: jd.transcript(jd.rule_policy(ENV), ENV), "expected an environment"),
        (lambda: jd.evaluate(Corridor(), jd.rule_policy(ENV)), "does not fit a task with 3"),
        (lambda: jd.train(ENV), "expected a learner such as DQN"),
        (lambda: jd.sweep(DQN, {"env.leave_rat": [0]}), "the nearest is 'env.leave_rate'"),
        (lambda: jd.sweep(DQN, {"leave_rate": [0, -1]}), "env.leave_rate=-1.0 is below"),
        (lambda: jd.sweep(DQN, {"leave_rate": 0.1}), "needs a list of values for leave_rate"),
        (lambda: jd.sweep(DQN, {"leave_rate": [0, 0.0]}), "holds .* twice"),
        (lambda: jd.sweep(DQN, {"masks": [0], "env.masks": [1]}), "'env.masks' is given twice"),
        (lambda: jd.sweep(DQN, {"gradient_steps": range(999)}, seeds=999), "more than 100,000"),
        (lambda: jd.sweep(DQN, seeds=[1, 1]), "without repeats"),
        (
            lambda: jd.sweep(jd.DQN(ENV, optimizer=optax.sgd(0.1)), {"learning_rate": [0.1, 1]}),
            "learning_rate would have no effect",
        ),
        (lambda: jd.evaluate(ENV.replace(leave_rate=3), jd.rule_policy(ENV)), "leave_rate=3.0"),
        (lambda: jd.evaluate(ENV, jd.rule_policy(ENV), episodes=0), "episodes=0 is below"),
    ],
)
def test_bad_input_gets_one_line_before_any_compiling(call, message, monkeypatch):
    monkeypatch.delattr(engine.Engine, "run")
    with pytest.raises(jd.UsageError, match=message) as error:
        call()
    assert "\n" not in str(error.value)


@given(
    st.fixed_dictionaries(
        {
            "leave_rate": st.floats(0, 1),
            "gradient_steps": st.integers(0, 10**6),
            "double": st.booleans(),
            "net.hidden": st.lists(st.integers(1, 999), max_size=3).map(tuple),
        }
    )
)
def test_a_setting_typed_as_text_equals_the_value(values):
    learner = override(DQN, {name: f" {value} ".lower() for name, value in values.items()})
    read = learner.env.leave_rate, learner.gradient_steps, learner.double, learner.net.hidden
    assert read == tuple(
        values[n] for n in ("leave_rate", "gradient_steps", "double", "net.hidden")
    )
    assert learner == override(DQN, values)


def test_defaults_are_the_tuned_preset():
    assert jd.learner("dqn", "zodiac") == DQN
    assert jd.learner("dqn", "zodiac", "paper") != DQN


def test_every_public_name_imports_but_only_on_demand():
    assert all(getattr(jd, name).__name__.endswith(name) for name in jd.__all__)
    code = "import sys, jaxdial.cli; sys.exit(bool({'jax', 'pandas'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
    code = "import sys, jaxdial; jaxdial.make('zodiac'); sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_arrays_will_do_for_numbers():
    assert whole_number("seeds", np.array(3)) == whole_number("seeds", jax.numpy.int32(3)) == 3
    assert override(DQN, {"hidden": np.array([8, 4])}).net.hidden == (8, 4)


def test_a_tuned_value_fills_a_setting_but_never_a_mapped_leaf():
    class Tuned(Configurable):
        rate: float = setting(TUNED, "a leaf")
        size: int = setting(TUNED, "static", static=True)

        def _tuned(self):
            return {"rate": 0.5, "size": 3}

    assert Tuned() == Tuned(0.5, 3) == Tuned(0.1, 7).replace(rate=TUNED, size=TUNED)
    assert jax.tree.leaves(jax.tree.map(lambda _: None, Tuned())) == []


@pytest.mark.parametrize(("kind", "off"), [(jd.DQN, "rule_probability"), (jd.PPO, "rule_weight")])
def test_a_learner_says_that_it_lacks_a_rule_policy(kind, off, recwarn):
    validated(kind(ENV)), validated(kind(Corridor(), **{off: 0.0}))
    assert not recwarn
    with pytest.warns(UserWarning, match=f"Corridor has no rule_policy.*{off}=0"):
        validated(kind(Corridor()))


def test_a_paper_preset_follows_the_task_and_the_network():
    zodiac, own = DQN.paper(), jd.DQN(Corridor()).paper()
    assert (zodiac.n_step, zodiac.double, zodiac.net.hidden) == (1, True, (256,))
    assert (own.n_step, own.double, own.net.hidden) == (1, False, (300, 100))
    graph = jd.PPO(jd.make("restaurant"), net=jd.GNN()).paper()
    assert (graph.epochs, graph.net.top_k, graph.net.slot_hidden) == (10, 20, (40, 20))
