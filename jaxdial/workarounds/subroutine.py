"""Methods that `linker` may compile once, apart from the programs that call them.

XLA inlines every function, so each program that plays dialogues would compile the simulator again.
A subroutine stays one equation of its caller's trace. Under plain `jax.jit` it is inlined as usual.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from jaxdial.core import Array, PyTree
from jaxdial.workarounds.jit import F, jit_by_class
from jaxdial.workarounds.packing import Shapes

Axes = tuple[tuple[bool, ...], ...]  # for each vmap, innermost first: which operands it maps


@dataclasses.dataclass(frozen=True)
class Signature:
    """The leaves of a method's `self`, of each of its arguments, and of each of its results."""

    shared: Shapes
    arguments: tuple[Shapes, ...]
    results: tuple[Shapes, ...]


def subroutine(method: F) -> F:
    """Marks a method of a pytree. It takes pytrees by position, and gives one or a tuple of them.

    It is cheapest to pass each of those on whole, as one argument of the next call. No element
    may have more than 32 bits, so call it within `in_default_modes`.

    No result should be a bare product of floats. Inlined, XLA may fuse that with the caller's sum,
    and round otherwise than when it is linked. A result from `select` is safe.
    """
    return jit_by_class(method, run=_call)


def _call(jitted: Any, arguments: PyTree, **static: Any) -> PyTree:
    # On a mesh, types say how values vary between devices, which `_shape` would lose.
    if jax.config.values["jax_disable_jit"] or not jax.sharding.get_abstract_mesh().empty:
        return jitted(arguments, **static)
    traced = jitted.trace(jax.tree.map(_shape, arguments), **static)
    results = traced.out_info
    shared, *others = map(_shapes, arguments[0])
    parts = map(_shapes, results if type(results) is tuple else [results])
    signature = Signature(shared, tuple(others), tuple(parts))
    leaves = call_p.bind(
        *jax.tree.leaves(arguments), jaxpr=traced.jaxpr, signature=signature, axes=()
    )
    return jax.tree.unflatten(jax.tree.structure(results), leaves)


def _shape(leaf: Any) -> jax.ShapeDtypeStruct:
    """Never weakly typed, so that a Python number and an array share one program."""
    kind = jax.typeof(leaf)
    return jax.ShapeDtypeStruct(kind.shape, kind.dtype)


def _shapes(tree: PyTree) -> Shapes:
    return tuple(map(_shape, jax.tree.leaves(tree)))


def _inlined(*operands: Array, jaxpr: Any, signature: Signature, axes: Axes) -> Sequence[Array]:
    function: Callable[..., Sequence[Array]] = core.jaxpr_as_fun(jaxpr)
    for mapped in axes:
        function = jax.vmap(function, tuple(0 if each else None for each in mapped))
    return function(*operands)


def batch_shape(operands: Sequence[Any], axes: Axes) -> tuple[int, ...]:
    """The leading axes of a call's results."""
    shapes, sizes = [list(operand.shape) for operand in operands], []
    for mapped in reversed(axes):
        sizes.append(max(shape.pop(0) for shape in itertools.compress(shapes, mapped)))
    return tuple(sizes)


def _result_types(*operands: Any, jaxpr: Any, signature: Signature, axes: Axes) -> list[Any]:
    batch = batch_shape(operands, axes)
    return [jax.core.ShapedArray((*batch, *x.shape), x.dtype) for x in jaxpr.out_avals]


def _batched(operands: Sequence[Array], places: Sequence[Any], *, axes: Axes, **rest: Any) -> Any:
    pairs = zip(operands, places, strict=True)
    moved = [x if place is None else jnp.moveaxis(x, place, 0) for x, place in pairs]
    mapped = tuple(place is not None for place in places)
    results = call_p.bind(*moved, axes=(*axes, mapped), **rest)
    return results, [0] * len(results)


def _differentiated(primals: Sequence[Array], tangents: Sequence[Any], **parameters: Any) -> Any:
    tangents = tuple(map(ad.instantiate_zeros, tangents))
    return jax.jvp(functools.partial(_inlined, **parameters), tuple(primals), tangents)


call_p = core.Primitive("subroutine")
call_p.multiple_results = True
call_p.def_impl(_inlined)
call_p.to_lojax = _inlined  # type: ignore[method-assign]  # JAX 0.12 may inline before it lowers.
call_p.def_effectful_abstract_eval(lambda *xs, **p: (_result_types(*xs, **p), p["jaxpr"].effects))
batching.primitive_batchers[call_p] = _batched
ad.primitive_jvps[call_p] = _differentiated
mlir.register_lowering(call_p, mlir.lower_fun(_inlined, multiple_results=True))
