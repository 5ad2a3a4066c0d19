"""What can be known of accelerators without one, from programs that are lowered and never run."""

import contextlib
import functools
import re
import tempfile
from unittest import mock

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdial as jd
from jaxdial.agents import dialogues
from jaxdial.bench.workloads import equations
from jaxdial.gym.stepper import BatchedStepper
from jaxdial.nets.nodes import Nodes
from jaxdial.registry import learners, tasks
from jaxdial.run.grid import stages_of
from jaxdial.run.programs import RunBatch

# Where a product may round as an accelerator does by default: in networks and their optimizers.
# Every layer of a dialogue network is called by way of `_dropout_if`.
MAY_ROUND = (
    r"/optax/|/jaxdial/(nets/|text/rnn|(seq2seq|negotiation)/model|seq2seq/reinforce"
    r"|workarounds/loops.py:(?!ragged_while_loop)|agents/networks.py:_dropout_if)"
)
# Under vmap, all in this loop is traced to it. A test of one game looks inside.
IN_RAGGED_LOOP = r"/jaxdial/workarounds/loops.py:ragged_while_loop"


def first_update(batch):
    # A program with compiler options of its own cannot be traced inside another.
    return RunBatch.advance.__wrapped__(batch, batch.start(None), 0, 1)


def programs(learner):
    """Starting, updating and testing two vmapped runs, which is all that a sweep compiles."""

    def run(batch, tested):
        carry = first_update(batch)
        return batch.policies(carry), tested.trial(carry, 0, 0, size=4)

    return run, *(RunBatch.of([own], [0, 1], 2, set()) for own in (learner, learner.held_out()))


def learning(task, name, preset="tuned"):
    return programs(jd.learner(name, task, preset))


def rated(task):
    learner = jd.learner("dqn", task)
    agent = jd.Agent(learner.env, jd.rule_policy(learner.env))
    agent.respond("hello")
    with tempfile.TemporaryDirectory() as folder:
        agent.rate(f"{folder}/rated.jsonl", True)
        return programs(jd.Rated.of(learner, f"{folder}/rated.jsonl"))


def gymnasium(task):
    stepper = BatchedStepper(jd.make(task), 2)
    return stepper._program, stepper._env, stepper._states, stepper._inputs


def stages(task, name):
    def run(batches):
        return list(map(first_update, batches))

    earlier = stages_of(jd.learner(name, task), started=False)
    return run, [RunBatch.of([stage.learner], [0, 1], 2, set()) for stage in earlier]


def replaying(task, name):
    def run(learner, key):
        return learner.learn(key, learner.init(key), 0)

    return run, jd.learner(name, task), jax.random.key(0)


def playing(task):
    env = jd.make(task)
    play = functools.partial(dialogues.play, count=2)
    return play, env, jd.rule_policy(env), jax.random.key(0)


def case(build, task, *arguments, slow=False):
    """`build(task, *arguments)` gives a function, and then the arguments to trace it with."""
    name = "-".join([build.__name__, task, *arguments])
    return pytest.param(build, task, arguments, id=name, marks=[pytest.mark.slow] * slow)


# Each simulator and network once. The slow cases pair every task with each of its learners.
QUICK = [
    case(learning, "zodiac", "ppo"),
    case(learning, "zodiac", "dqn"),
    case(playing, "restaurant"),
    case(replaying, "restaurant", "gnn"),
    case(playing, "movie"),
    case(gymnasium, "zodiac"),
    case(learning, "spelling", "actor-critic"),
    pytest.param(learning, "negotiation", ("badp",), marks=pytest.mark.medium),
]
FAMILIES = {task.data or name: name for name, task in tasks.TASKS.items()}.values()
SLOW = [
    case(rated, "zodiac", slow=True),
    case(playing, "pydial/LAP/3", slow=True),
    case(stages, "spelling", "actor-critic", slow=True),
    case(stages, "spelling", "reinforce", slow=True),
    *(
        case(learning, task, name, preset, slow=True)
        for task in FAMILIES
        for name in learners.suited(tasks.TASKS[task])
        for preset in ("tuned", "paper")
    ),
]


@contextlib.contextmanager
def as_on_a_gpu():
    """JAX keeps the traces under a default device apart, so no other test meets these."""
    with mock.patch.object(jax, "default_backend", lambda: "gpu"), jax.default_device("cpu"):
        yield


def traced(function, *arguments):
    return equations(jax.jit(function).trace(*arguments).jaxpr)


def host_calls(function, *arguments):
    names = {equation.primitive.name for equation in traced(function, *arguments)}
    if found := [name for name in names if re.search("callback|debug", name)]:
        return found
    # A callback may also come in with a platform's own lowering.
    exported = jax.export.export(jax.jit(function), platforms=["cuda", "tpu"])(*arguments)
    return re.findall(r"@\w*callback|hlo\.(?:send|recv|infeed|outfeed)", exported.mlir_module())


def rounding_products(function, *arguments):
    """Where a float product runs at the default precision, other than in `MAY_ROUND`."""
    places = set()
    for equation in traced(function, *arguments):
        is_product = equation.primitive.name in ("dot_general", "conv_general_dilated")
        if not is_product or not jnp.issubdtype(equation.outvars[0].aval.dtype, jnp.floating):
            continue
        if equation.params["precision"] != (jax.lax.Precision.HIGHEST,) * 2:
            frames = equation.source_info.traceback.frames
            frame = next(f for f in frames if not re.search("/(jax|flax)/", f.file_name))
            places.add(f"{frame.file_name}:{frame.function_name}:{frame.line_num}")
    return {place for place in places if not re.search(MAY_ROUND, place)}


@pytest.mark.parametrize(("build", "task", "arguments"), QUICK + SLOW)
def test_it_stays_on_the_device_and_only_networks_round(build, task, arguments, needs_data):
    if data := tasks.TASKS[task].data:
        needs_data(data)
    program = build(task, *arguments)
    with as_on_a_gpu():
        assert all(re.search(IN_RAGGED_LOOP, place) for place in rounding_products(*program))
        assert not host_calls(*program)


def recording(task):
    env = jd.make(task)
    keys = jax.random.split(jax.random.key(0), 200)
    return lambda *each: dialogues.record(*each), env, jd.random_policy(env), keys


def test_slot_filling_dialogues_have_no_open_loop_and_no_atomic_sum():
    with as_on_a_gpu():
        found = list(traced(*recording("restaurant")))
    names = {equation.primitive.name for equation in found}
    assert "scan" in names and not {"while", "scatter-add"} & names


@pytest.mark.parametrize("task", ["zodiac", pytest.param("restaurant", marks=pytest.mark.slow)])
def test_a_gpus_loops_give_the_same_dialogues(task):
    def played():
        function, *arguments = recording(task)
        history, actions = jax.jit(function)(*arguments)
        return history.replace(key=None), actions

    with as_on_a_gpu():
        other = played()
    chex.assert_trees_all_equal(played(), other)


def test_a_graph_network_has_the_same_gradient_with_no_atomic_sum():
    sizes = {"slot_hidden": (4, 4), "global_hidden": (4, 4), "slot_outputs": 3, "global_outputs": 7}
    net, rng = jd.GNN(graph="full", aggregate="attention", **sizes), np.random.default_rng(0)
    nodes = Nodes(rng.random((3, 5), np.float32), rng.random(6, np.float32), np.arange(3) < 2)
    shapes = jax.eval_shape(net.init, jax.random.key(0), nodes)
    weights = jax.tree.map(lambda x: rng.uniform(-0.5, 1, x.shape).astype(np.float32), shapes)

    def gradient():
        function = jax.value_and_grad(lambda weights: jnp.sin(net.apply(weights, nodes)).sum())
        names = {equation.primitive.name for equation in traced(function, weights)}
        return "scatter-add" in names, jax.jit(function)(weights)

    with as_on_a_gpu():
        has_scatter, found = gradient()
    had_scatter, expected = gradient()
    assert had_scatter and not has_scatter
    chex.assert_trees_all_close(found, expected, rtol=1e-3, atol=1e-4)


def test_only_networks_round_within_a_planned_turn():
    def turn(learner, key):
        planner = jd.planner("badp", learner.policy(learner.init(key)))
        timestep = learner.env.view(learner.env.new_game(key)[0], 0)
        return planner.act(key, planner.init(timestep), timestep)

    assert not rounding_products(turn, jd.learner("likelihood", "negotiation"), jax.random.key(0))


def test_both_checks_see_inside_loops():
    def looped(body):
        return lambda x: jax.lax.fori_loop(0, 2, lambda _, x: body(x), x), jnp.eye(2)

    assert host_calls(*looped(lambda x: jax.pure_callback(abs, x, x)))
    assert host_calls(*looped(lambda x: jax.debug.print("{}", x) or x))
    assert rounding_products(*looped(lambda x: jnp.einsum("ij,jk", x, x)))
    exact = looped(lambda x: jnp.matmul(x, x, precision="highest"))
    assert not host_calls(*exact) and not rounding_products(*exact)
