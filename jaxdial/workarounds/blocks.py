"""A trace cut into straight runs of operations, between its loops and its calls of subroutines.

`cut` is the front half of a small compiler, and `linker` is the back half. It inlines what
encloses a call, drops what nothing reads, and decides which values travel packed.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core

from jaxdial.core import Array
from jaxdial.workarounds import packing, subroutine
from jaxdial.workarounds.packing import Shapes
from jaxdial.workarounds.subroutine import Signature

# A subroutine is compiled for this many rows. A call for 16 would take two thirds as long.
ROWS = 128
# With more numbers than this in its task, a row costs too much to compute spare ones.
MOST_SHARED = 3_000_000


@dataclasses.dataclass(eq=False)
class Value:
    """An array, or a packed pytree. Each call from the host costs microseconds for each array."""

    shape: jax.ShapeDtypeStruct
    source: "Operation | None" = None  # recomputes it wherever it is read: a literal, or a leaf
    packed: "tuple[Value, int] | None" = None  # the pytree that holds it, and its place there
    leaves: Shapes = ()  # of one row, if this is packed
    batch: tuple[int, ...] = ()  # the axes that its rows stand for


@dataclasses.dataclass
class Operation:
    function: Callable[..., Sequence[Any]]
    inputs: list[Value]
    outputs: list[Value]
    has_effects: bool = False


@dataclasses.dataclass
class Call:
    """Its inputs and outputs are leaves at first. `cut` gives packed ones, but for the shared."""

    jaxpr: Any
    signature: Signature
    batch: tuple[int, ...]
    inputs: list[Value]
    outputs: list[Value]


@dataclasses.dataclass
class Loop:
    """`outputs` start as the `inputs`. While the first is true, `body` makes them its `nexts`."""

    inputs: list[Value]
    outputs: list[Value]
    body: list["Statement"]
    nexts: list[Value]


Statement = Operation | Call | Loop


class UncuttableError(Exception):
    """A trace holds a value that cannot pass from one program to the next."""


def has_calls(jaxpr: Any) -> bool:
    """Whether a subroutine can be cut out of it. Under `scan` or `cond`, one stays inlined."""
    return any(_is_call(each) or any(map(has_calls, _entered(each))) for each in jaxpr.jaxpr.eqns)


def cut(jaxpr: Any) -> tuple[list[Value], dict[Value, Any], list[Statement], list[Value]]:
    """The inputs, constants, statements and outputs of a closed jaxpr."""
    inputs = [*map(_value, jaxpr.in_avals)]
    constants, statements = dict[Value, Any](), list[Statement]()
    results = _flatten(jaxpr, inputs, constants, statements)
    outputs = [_copy(result, statements) for result in results]
    return inputs, constants, _packed(_pruned(statements, set(outputs))), outputs


def _is_call(equation: Any) -> bool:
    if equation.primitive is not subroutine.call_p or equation.effects:
        return False
    axes, shared = equation.params["axes"], len(equation.params["signature"].shared)
    batch = subroutine.batch_shape([x.aval for x in equation.invars], axes)
    is_shared = not any(any(mapped[:shared]) for mapped in axes)
    is_small = sum(leaf.size for leaf in equation.params["signature"].shared) <= MOST_SHARED
    return is_shared and is_small and len(batch) <= 1 and 0 < math.prod(batch) <= ROWS


def _entered(equation: Any) -> list[Any]:
    if equation.primitive is core.primitives.while_p:
        test = equation.params["cond_jaxpr"]
        return [] if test.out_avals[0].shape else [test, equation.params["body_jaxpr"]]
    return [equation.params["jaxpr"]] if equation.primitive is core.primitives.jit_p else []


def _value(like: Any) -> Value:
    # Such as a `jax.Ref`, or 64 bits from within `jax.enable_x64`.
    if not isinstance(like, jax.core.ShapedArray | jax.ShapeDtypeStruct) or (
        like.dtype != jax.dtypes.canonicalize_dtype(like.dtype, allow_extended_dtype=True)
    ):
        raise UncuttableError
    return Value(jax.ShapeDtypeStruct(like.shape, like.dtype))


def _flatten(
    closed: Any, inputs: Sequence[Value], constants: dict[Value, Any], into: list[Statement]
) -> list[Value]:
    jaxpr = closed.jaxpr
    variables = [*jaxpr.constvars, *jaxpr.invars[len(jaxpr.invars) - len(inputs) :]]
    known = [_value(variable.aval) for variable in jaxpr.constvars]
    constants.update(zip(known, closed.consts, strict=True))
    values = dict(zip(variables, [*known, *inputs], strict=True))

    def read(atom: Any) -> Value:
        if not isinstance(atom, core.Literal):
            return values[atom]
        value = _value(atom.aval)
        value.source = Operation(lambda: [jnp.asarray(atom.val, value.shape.dtype)], [], [value])
        return value

    for equation in jaxpr.eqns:
        given, options = [*map(read, equation.invars)], equation.params
        results = [_value(variable.aval) for variable in equation.outvars]
        if _is_call(equation):
            batch = subroutine.batch_shape([x.shape for x in given], options["axes"])
            into.append(Call(options["jaxpr"], options["signature"], batch, given, results))
        elif not any(map(has_calls, _entered(equation))):
            given = [values[x] for x in _variables(equation)]
            function = functools.partial(_evaluate, jaxpr, equation)
            into.append(Operation(function, given, results, bool(equation.effects)))
        elif equation.primitive is core.primitives.jit_p:
            results = _flatten(options["jaxpr"], given, constants, into)
        else:
            test, step = _entered(equation)
            counts = options["cond_nconsts"], options["body_nconsts"], len(results)
            tested, stepped, first = _split(given, counts)
            body: list[Statement] = []
            nexts = _flatten(step, [*stepped, *results], constants, body)
            # The test comes last in each pass, so that it shares a program with the pass's end.
            nexts = [*_flatten(test, [*tested, *nexts], constants, body), *nexts]
            first = [*_flatten(test, [*tested, *first], constants, into), *first]
            into.append(Loop(first, [_value(first[0].shape), *results], body, nexts))
        values.update(zip(equation.outvars, results, strict=True))
    return [*map(read, jaxpr.outvars)]


def _variables(equation: Any) -> list[Any]:
    return [*dict.fromkeys(x for x in equation.invars if not isinstance(x, core.Literal))]


def _evaluate(jaxpr: Any, equation: Any, *operands: Array) -> Sequence[Array]:
    ends = {"constvars": [], "invars": _variables(equation), "outvars": equation.outvars}
    alone = jaxpr.replace(**ends, eqns=[equation], effects=equation.effects)
    return jax.core.eval_jaxpr(alone, [], *operands)


def _split(values: Iterable[Any], counts: Iterable[int]) -> list[list[Any]]:
    rest = iter(values)
    return [list(itertools.islice(rest, count)) for count in counts]


def _pruned(statements: Sequence[Statement], live: set[Value]) -> list[Statement]:
    """Those that the `live` values depend on. `live` gains what they read."""
    kept: list[Statement] = []
    for statement in reversed(statements):
        if isinstance(statement, Loop):
            kept.append(_pruned_loop(statement, live))
        elif not live.isdisjoint(statement.outputs) or (
            isinstance(statement, Operation) and statement.has_effects
        ):
            kept.append(statement)
        else:
            continue
        live.update(kept[-1].inputs)
    return kept[::-1]


def _pruned_loop(loop: Loop, live: set[Value]) -> Loop:
    live.add(loop.outputs[0])
    while True:
        places = [place for place, value in enumerate(loop.outputs) if value in live]
        live.update(loop.nexts[place] for place in places)
        body = _pruned(loop.body, live)
        if len(places) == len(live.intersection(loop.outputs)):
            lists = loop.inputs, loop.outputs, loop.nexts
            inputs, outputs, nexts = ([each[place] for place in places] for each in lists)
            return Loop(inputs, outputs, body, nexts)


def _packed(statements: Sequence[Statement]) -> list[Statement]:
    """The same, with the subroutines' values packed. They stay so from one call to the next."""
    _place_leaves(statements)
    return _with_packing(statements)


def _place_leaves(statements: Sequence[Statement]) -> None:
    """A call's results are packed, and so is what a loop carries of them."""
    for statement in statements:
        if isinstance(statement, Call):
            shapes = statement.signature.results
            for leaves, own in zip(
                shapes, _split(statement.outputs, map(len, shapes)), strict=True
            ):
                whole = _packed_value(leaves, statement.batch)
                for place, value in enumerate(own):
                    _place(value, whole, place)
        elif isinstance(statement, Loop):
            _place_leaves(statement.body)
            carried: dict[Value, Value] = {}
            free = {value.packed for value in statement.nexts[1:]}
            for value, after in zip(statement.outputs[1:], statement.nexts[1:], strict=True):
                if after.packed and after.packed in free:
                    free.remove(after.packed)
                    whole, place = after.packed
                    _place(value, carried.setdefault(whole, dataclasses.replace(whole)), place)


def _place(value: Value, whole: Value, place: int) -> None:
    def leaf(rows: Array) -> list[Array]:
        own = packing.leaf_of(rows[: math.prod(whole.batch)], whole.leaves, place)
        return [own.reshape(value.shape.shape)]

    value.packed, value.source = (whole, place), Operation(leaf, [whole], [value])


def _with_packing(statements: Sequence[Statement]) -> list[Statement]:
    into: list[Statement] = []
    for statement in statements:
        if isinstance(statement, Call):
            signature, batch = statement.signature, statement.batch
            counts = map(len, (signature.shared, *signature.arguments))
            shared, *arguments = _split(statement.inputs, counts)
            inputs = [_copy(value, into) if value.source else value for value in shared]
            for leaves, own in zip(signature.arguments, arguments, strict=True):
                inputs.append(_pack(_packed_value(leaves, batch), dict(enumerate(own)), into))
            results = _split(statement.outputs, map(len, signature.results))
            outputs = [_whole(own[0]) if own else _packed_value((), batch) for own in results]
            statement = dataclasses.replace(statement, inputs=inputs, outputs=outputs)
        elif isinstance(statement, Loop):
            body, outputs = _with_packing(statement.body), statement.outputs
            inputs = _carried(outputs, statement.inputs, into)
            nexts = _carried(outputs, statement.nexts, body)
            statement = Loop(inputs, [*dict.fromkeys(map(_whole, outputs))], body, nexts)
        into.append(statement)
    return into


def _whole(value: Value) -> Value:
    return value.packed[0] if value.packed else value


def _carried(
    variables: Sequence[Value], values: Sequence[Value], into: list[Statement]
) -> list[Value]:
    """`values` in the form of a loop's `variables`."""
    parts: dict[Value, dict[int, Value]] = {}
    for variable, value in zip(variables, values, strict=True):
        whole, place = variable.packed or (variable, 0)
        parts.setdefault(whole, {})[place] = value
    return [_pack(w, own, into) if w.leaves else _copy(own[0], into) for w, own in parts.items()]


def _copy(value: Value, into: list[Statement]) -> Value:
    """An array that nothing else refers to, so that it can be overwritten. XLA seldom copies."""
    into.append(Operation(lambda same: [same], [value], [copy := Value(value.shape)]))
    return copy


def _pack(like: Value, leaves: dict[int, Value], into: list[Statement]) -> Value:
    """A packed value that holds `leaves`, by place. Nothing may read its other places."""
    for whole in {_whole(value) for value in leaves.values()}:
        is_alike = (whole.leaves, whole.batch) == (like.leaves, like.batch)
        if is_alike and all(value.packed == (whole, place) for place, value in leaves.items()):
            return whole

    def pack(*arrays: Array) -> list[Array]:
        given, count = dict(zip(leaves, arrays, strict=True)), math.prod(like.batch)
        parts = [
            jnp.broadcast_to(given.get(place, jnp.zeros((), leaf.dtype)), (count, *leaf.shape))
            for place, leaf in enumerate(like.leaves)
        ]
        # Spare rows repeat the last, since a simulator's loops may not end on made-up values.
        return [jnp.pad(packing.rows_of(parts, count), ((0, ROWS - count), (0, 0)), mode="edge")]

    into.append(Operation(pack, [*leaves.values()], [whole := dataclasses.replace(like)]))
    return whole


def _packed_value(leaves: Shapes, batch: tuple[int, ...]) -> Value:
    return Value(packing.shape_of(leaves, ROWS), leaves=leaves, batch=batch)
