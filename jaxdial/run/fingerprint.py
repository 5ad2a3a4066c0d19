"""What a learner computes, as digests of its traced programs.

A trace holds every constant and every helper that the code reaches, but differs between versions of
JAX and jaxdial. So beside each trace's digest stands one of the source of the users' code in it.
"""

import hashlib
import importlib
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jaxdial.core import Learner, LearnerDefaults, PyTree, Task, with_defaults
from jaxdial.run import programs
from jaxdial.storage.description import digest
from jaxdial.workarounds import jit, own_code, random

Fingerprint = dict[str, Any]
LIBRARIES = ("jaxdial", "jax", "jaxlib", "flax", "optax", "numpy")
_FLAGS = ("jax_enable_x64", "jax_default_matmul_precision", "jax_threefry_partitionable")
_TRIAL_SIZE = 1_000  # the default, so that the sweep itself mostly reuses the trace


def of_learners(learners: Sequence[Learner], trial_size: int = _TRIAL_SIZE) -> list[Fingerprint]:
    """The digests of each one's `training`, `evaluation` and, if users wrote that, `policy`."""
    by_program: dict[Any, Fingerprint] = {}

    def of_learner(learner: Any) -> Fingerprint:
        tested = learner.held_out()
        program = programs.program_of(learner), programs.program_of(tested)
        if program not in by_program:
            by_program[program] = _of_program(learner, tested, trial_size)
        # `held_out` runs on the host, where no trace sees the numbers that it sets.
        trained = {id(leaf) for leaf in jax.tree.leaves(learner)}
        leaves = [leaf for leaf in jax.tree.leaves(tested) if id(leaf) not in trained]
        evaluation = by_program[program]["evaluation"]
        trace = evaluation["trace"] + digest(leaves)
        return by_program[program] | {"evaluation": evaluation | {"trace": _short(trace)}}

    return list(map(of_learner, learners))


def of_policy(learner: Any) -> Fingerprint:
    """Only the `policy`, which neither a changed loss nor a changed reward alters."""
    policy = programs.policy_shapes(learner)
    source, env = _source(policy), with_defaults(learner, LearnerDefaults).env
    if not source or not hasattr(policy, "act") or not hasattr(env, "reset"):
        return {"platform": _platform()}

    def act(policy: Any, timestep: PyTree) -> PyTree:
        return policy.act(random.key_of(0), policy.init(timestep), timestep)

    _, timestep = jax.eval_shape(lambda: env.reset(random.key_of(0)))
    trace = _traced(act, policy, timestep.replace(metrics=dict.fromkeys(timestep.metrics)))
    return {"platform": _platform(), "policy": {"trace": trace, "source": source}}


def computes_alike(first: Learner, second: Learner) -> bool:
    """Whether two learners with equal settings also have equal code."""
    if programs.program_of(first) == programs.program_of(second):
        return True
    one, other = of_learners([first, second])
    return one == other


def _of_program(learner: Learner, tested: Learner, size: int) -> Fingerprint:
    seed, zero = programs.Seed.of(0, None), jax.device_put(np.int32(0))

    def train(learner: Learner) -> PyTree:
        state = programs.init(learner, seed, None)
        return state, learner.policy(state), programs.update(learner, seed, state, zero)

    def evaluate(learners: list[Learner], state: PyTree) -> PyTree:
        keyed = {"purpose": zero, "number": zero}
        return [programs.trial(each, seed, state, **keyed, size=size) for each in learners]

    learners = programs.as_arrays([learner, tested])
    state = jax.eval_shape(lambda learner: programs.init(learner, seed, None), learners[0])
    training, scoring = _traced(train, learners[0]), _of_scoring(learner)
    evaluation = _traced(evaluate, learners, state) + scoring
    source = _source(learner)  # After tracing, which imports what the code imports.
    return of_policy(learner) | {
        "label": _short(training + scoring),  # for tables, which pool evaluations of any size
        "parts": {
            "learner": own_code.digest([type(learner)], by_source=True),
            "env": _source(with_defaults(learner, LearnerDefaults).env),
        },  # for a grid point with another network, whose trace says nothing about these
        "training": {"trace": training, "source": source},
        "evaluation": {"trace": evaluation, "source": source},
    }


def _of_scoring(learner: Learner) -> str:
    """Of the users' code that turns a trial's outcomes into metrics, on the host."""
    task = with_defaults(learner, LearnerDefaults).env
    code = [] if own_code.is_library(learner.score.__module__) else [type(learner).score]
    return "".join(
        _of_jaxpr(each) if isinstance(each, core.ClosedJaxpr) else own_code.digest([each], True)
        for each in (*code, *(task.scoring() if isinstance(task, Task) else ()))
    )


def _traced(function: Callable[..., PyTree], *arguments: PyTree) -> str:
    # A new function each time, or JAX might take one class's trace for another's.
    return _of_jaxpr(jax.make_jaxpr(lambda *given: function(*given))(*arguments))


def _of_jaxpr(program: core.ClosedJaxpr) -> str:
    digests: dict[int, tuple[Any, str]] = {}

    def of_jaxpr(jaxpr: Any) -> str:
        if id(jaxpr) not in digests:
            digests[id(jaxpr)] = jaxpr, _short(repr(list(operations(jaxpr))))
        return digests[id(jaxpr)][1]

    def operations(closed: Any) -> Iterator[Any]:
        jaxpr = getattr(closed, "jaxpr", closed)
        numbers: dict[Any, int] = {}

        def variable(var: Any) -> Any:
            if isinstance(var, core.Literal):
                return own_code.bytes_of(var.val)
            if var not in numbers:
                numbers[var] = len(numbers)
                return str(var.aval)
            return numbers[var]

        yield [_short(own_code.bytes_of(x)) for x in getattr(closed, "consts", ())]
        yield [*map(variable, (*jaxpr.constvars, *jaxpr.invars))]
        for equation in jaxpr.eqns:
            name, options = equation.primitive.name, sorted(equation.params.items())
            # A callback that gives nothing back, such as a logger, cannot change a result.
            is_read = name in ("pure_callback", "io_callback") and bool(equation.outvars)
            yield name, [(k, option(v, is_read)) for k, v in options if k != "name"]
            yield [*map(variable, (*equation.invars, *equation.outvars))]
        yield [*map(variable, jaxpr.outvars)]

    def option(value: Any, is_read: bool) -> Any:
        if isinstance(value, core.Jaxpr | core.ClosedJaxpr):
            return of_jaxpr(value)
        if type(value) in (tuple, list):
            return [option(item, is_read) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(map(repr, value))
        if callable(value) and not isinstance(value, type):  # A trace does not enter callbacks.
            return own_code.digest([value] * is_read, by_source=True)
        return re.sub(r"0x[0-9a-f]+", "", repr(value))

    return of_jaxpr(program)


def _source(tree: PyTree) -> str:
    return own_code.digest(jit.code_in(tree), by_source=True)


def _platform() -> str:
    versions = [importlib.import_module(name).__version__ for name in LIBRARIES]
    flags = [jax.config.values.get(name) for name in _FLAGS]
    return _short(repr((sys.version_info[:2], versions, flags, jax.default_backend())))


def _short(text: str | bytes) -> str:
    return hashlib.sha256(text if isinstance(text, bytes) else text.encode()).hexdigest()[:16]
