"""Keeping JAX from running a program that was compiled for other code.

JAX 0.10 finds the treedefs of two dataclasses equal if their fields are alike, and `jax.jit` then
sometimes reuses the wrong trace. Nor does it see a changed global. Any jitted function of a user's
policy, task or learner needs `jit_by_class`.
"""

import contextlib
import functools
import gc
import operator
from collections.abc import Callable, Sequence
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple, Self, TypeVar, cast

import jax

from jaxdial.core import PyTree
from jaxdial.workarounds import own_code

F = TypeVar("F", bound=Callable[..., Any])
_before_tracing: dict[str, str] = {}  # the digests of code that writes to its globals as it runs
_MAPPINGS, _LIMIT = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")
_kept = 0  # mappings that were left the last time, and so are not JAX's to give up


class Structure(NamedTuple):
    """All that decides what a function of a pytree traces to, but for the shapes of its leaves."""

    treedef: Any
    classes: tuple[type, ...]
    methods: tuple[Any, ...]  # of those, since a notebook may assign others to a library's class
    code: tuple[str, ...]  # digests of the users' code in it

    @classmethod
    def of(cls, tree: PyTree) -> Self:
        nodes, treedef = _nodes(tree)
        digests = (own_code.digest([each]) for each in own_code.found_in(nodes))
        code = tuple(_before_tracing.get(digest, digest) for digest in digests)
        classes = tuple(map(type, nodes))
        bases = dict.fromkeys(base for kind in dict.fromkeys(classes) for base in kind.__mro__[:-2])
        methods = (m for base in bases for m in vars(base).values() if type(m) is FunctionType)
        return cls(treedef, classes, tuple(methods), code)


def code_in(tree: PyTree) -> list[Any]:
    """The users' classes and functions that a pytree holds."""
    return own_code.found_in(_nodes(tree)[0])


def jit_by_class(
    function: F, static: Sequence[str] = (), run: Callable[..., PyTree] = operator.call
) -> F:
    """`jax.jit` whose cache goes by `Structure`. The keyword arguments in `static` are static.

    `run` calls the jitted function. It may be `linker.run`.
    """

    @functools.partial(jax.jit, static_argnames=("structure", "fixed"))
    def jitted(arguments: PyTree, structure: Structure, fixed: tuple[Any, ...]) -> PyTree:
        make_room()
        result = function(*arguments[0], **arguments[1], **dict(fixed))
        if structure.code:
            pairs = zip(Structure.of(arguments).code, structure.code, strict=True)
            _before_tracing.update((after, before) for after, before in pairs if after != before)
        return result

    @functools.wraps(function)
    def call(*positional: PyTree, **keywords: PyTree) -> PyTree:
        fixed = tuple((name, keywords.pop(name)) for name in static if name in keywords)
        arguments = positional, keywords
        return run(jitted, arguments, structure=Structure.of(arguments), fixed=fixed)

    return cast(F, call)


def _nodes(tree: PyTree) -> tuple[list[Any], Any]:
    """The dataclasses and other custom nodes of a tree, and its treedef."""
    nodes = []

    def note(node: object) -> bool:
        kind: type = type(node)
        if _is_custom(kind):
            nodes.append(node)
        return False

    return nodes, jax.tree.structure(tree, note)


@functools.lru_cache(maxsize=1024)
def _is_custom(kind: type) -> bool:
    is_container = jax.tree_util.is_tree_node(kind) or issubclass(kind, tuple)
    return is_container and kind.__module__ != "builtins"


def make_room(share: float = 0.5) -> None:
    """Forgets JAX's compiled programs once they take that share of the room for mappings.

    On a CPU, each compiled kernel takes a few of Linux's memory mappings. A dozen sweeps of
    slot-filling tasks reach the limit, and the compiler then aborts the process.

    Call it while a program is traced, so that a repeated call never loses its own.
    """
    global _kept
    with contextlib.suppress(OSError):  # Other systems have neither file.
        if _taken() - _kept > share * (int(_LIMIT.read_text()) - _kept):
            jax.clear_caches()
            gc.collect()
            _kept = _taken()


def _taken() -> int:
    return _MAPPINGS.read_bytes().count(b"\n")
