"""A digest of users' code, with the globals, captured values and attributes that it reads.

JAX knows a function or a class by its identity, so it reuses a program after a global has changed.
This digest does change, and takes microseconds where tracing again would take seconds.
"""

import argparse
import contextlib
import dataclasses
import dis
import functools
import hashlib
import inspect
import re
import sys
import sysconfig
import textwrap
import types
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import linen, struct

from jaxdial.core import Stage
from jaxdial.settings import is_as_formerly

PLAIN = (bool, int, float, str, type(None))
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
# What flax and Python add to a class differs between their versions.
_GENERATED = {
    name
    for kind in (type("A", (linen.Module,), {}), type("B", (struct.PyTreeNode,), {}))
    for name in vars(kind)
} | {*vars(NamedTuple("C", [])), "_abc_impl", "_tuned_names", "_is_protocol"}
_NAMESPACES = types.SimpleNamespace, argparse.Namespace
_remembered: dict[int, Any] = {}  # digests of values that cannot change, by id, while they live


def found_in(nodes: Iterable[Any]) -> list[Any]:
    """The users' classes and functions among the nodes of a pytree and in their static fields."""
    found = []
    for node in nodes:
        kind: type = type(node)
        if isinstance(node, struct.PyTreeNode):
            own, inherited = ([getattr(node, name) for name in n] for n in _static_names(kind))
        else:
            structure: Any = jax.tree.structure(node)
            own, inherited = [structure.node_data()[1]], []
        if is_library(kind.__module__):
            found += [code for value in own + inherited for code in _code_in(value)]
        else:  # Inherited fields change with the library's version, so only their code counts.
            found += [kind, *own, *(code for value in inherited for code in _code_in(value))]
    return found


def digest(values: list[Any], by_source: bool = False) -> str:
    """Empty for no values. `by_source` avoids bytecode, which differs between Pythons."""
    hasher = hashlib.sha256()
    for piece in _pieces(values, {}):
        if isinstance(piece, types.CodeType):
            piece = (by_source and _source(piece)) or _bytecode(piece)
        hasher.update(piece if isinstance(piece, bytes) else repr(piece).encode())
    return hasher.hexdigest()[:16] if values else ""


@functools.cache
def is_library(module: str | None) -> bool:
    package = str(module).partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    is_installed = file.startswith(_INSTALLED) or "site-packages" in file
    return package != "__main__" and (
        is_installed or package == "jaxdial" or package in sys.stdlib_module_names
    )


@functools.lru_cache(maxsize=1024)
def _static_names(kind: type) -> tuple[list[str], list[str]]:
    """Of the static fields that users declared, and of those that a library did."""
    names = [f.name for f in dataclasses.fields(kind) if not f.metadata.get("pytree_node", True)]
    ours = (base for base in kind.__mro__ if is_library(base.__module__))
    inherited = {name for base in ours for name in inspect.get_annotations(base)}
    return [n for n in names if n not in inherited], [n for n in names if n in inherited]


def _code_in(value: Any) -> Iterator[Any]:
    """Looks through the libraries' own objects, but not through their tables of data."""
    if isinstance(value, PLAIN):
        return
    if not is_library(type(value).__module__):
        yield value
    elif dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            if field.repr and field.hash is not False:
                yield from _code_in(getattr(value, field.name))
    elif isinstance(value, tuple):
        if any(map(callable, value[:8])):
            yield value
    elif callable(value):
        yield value


def _pieces(value: Any, seen: dict[int, Any]) -> Iterator[Any]:
    parts: Iterable[Any] = ()
    if isinstance(value, (*PLAIN, bytes, complex)):
        yield value
    elif isinstance(value, jax.core.Tracer):
        pass
    elif isinstance(value, jax.Array):
        yield _once(value, _array_digest)
    elif isinstance(value, np.ndarray | np.generic):
        yield _array_digest(value)
    elif _is_data(value) and value.__dataclass_params__.frozen:
        yield _once(
            value, lambda data: digest([getattr(data, f.name) for f in dataclasses.fields(data)])
        )
    elif isinstance(value, tuple | list | set | frozenset):
        items = sorted(value, key=repr) if isinstance(value, set | frozenset) else value
        yield len(items)
        parts = items if isinstance(value, tuple) or _is_new(value, seen) else ()
    elif not _is_new(value, seen):
        yield getattr(value, "__name__", None) if callable(value) else None
    elif isinstance(value, Mapping):
        parts = list(value.items())
    elif isinstance(value, types.ModuleType):
        pass  # Functions name what they read of it.
    elif isinstance(value, functools.partial):
        parts = value.func, value.args, value.keywords
    elif isinstance(value, types.MethodType):
        parts = value.__func__, value.__self__
    elif isinstance(value, type):
        yield value.__name__
        parts = [m for kind in value.__mro__ if not is_library(kind.__module__) for m in _own(kind)]
    elif inspect.isfunction(value) and not is_library(value.__globals__.get("__name__")):
        yield value.__code__
        parts = value.__defaults__, value.__kwdefaults__, _captured(value), _globals_read(value)
    elif (inner := _wrapped(value)) is not None:
        parts = (inner,)
    elif inspect.isfunction(value):
        # A library's code changes with its version, and new options come switched off.
        yield value.__qualname__.partition(".")[0]
        parts = [each for each in _captured(value) if each is not None and each is not False]
    elif dataclasses.is_dataclass(value):
        fields = (f for f in dataclasses.fields(value) if f.name not in ("parent", "name"))
        values = ((f, getattr(value, f.name, None)) for f in fields)
        parts = type(value), *(part for field, part in values if not is_as_formerly(field, part))
    elif not is_library(type(value).__module__) or isinstance(value, _NAMESPACES):
        slots = [getattr(value, name, None) for name in getattr(value, "__slots__", ())]
        parts = type(value), getattr(value, "__dict__", None), slots
    elif callable(value):
        yield getattr(value, "__name__", None)
    elif hasattr(type(value), "__array__"):  # such as a table of pandas
        yield _array_digest(np.asarray(value))
    else:
        yield re.sub(r"0x[0-9a-f]+", "", repr(value))
    for part in parts:
        yield from _pieces(part, seen)


def _is_new(value: Any, seen: dict[int, Any]) -> bool:
    is_new = id(value) not in seen
    seen[id(value)] = value  # Kept, so that no later value takes its id.
    return is_new


def _once(value: Any, digest_of: Callable[[Any], Any]) -> Any:
    """The digest of a value that cannot change. It may be a whole model or a large table."""
    if id(value) not in _remembered:
        _remembered[id(value)] = digest_of(value)
        weakref.finalize(value, _remembered.pop, id(value), None)
    return _remembered[id(value)]


def _array_digest(array: Any) -> bytes:
    is_gone = isinstance(array, jax.Array) and array.is_deleted()
    return b"" if is_gone else hashlib.sha256(bytes_of(array)).digest()


def _is_data(value: Any) -> bool:
    """Whether it is one of our frozen dataclasses of words, such as an ontology or a vocabulary."""
    is_ours = type(value).__module__.startswith("jaxdial.") and dataclasses.is_dataclass(value)
    return is_ours and not isinstance(value, struct.PyTreeNode | linen.Module | Stage)


def bytes_of(array: Any) -> bytes:
    """An array's shape, type and content."""
    if jax.dtypes.issubdtype(getattr(array, "dtype", float), jax.dtypes.prng_key):
        with jax.ensure_compile_time_eval():
            array = jax.random.key_data(array)
    array = np.asarray(array)
    content = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
    return f"{array.dtype}{array.shape}".encode() + content


def _own(kind: type) -> Iterator[tuple[str, Any]]:
    """The members that a class's author wrote."""
    for name, member in sorted(vars(kind).items()):
        function = member
        while (inner := _wrapped(function)) is not None:
            function = inner
        code = getattr(function, "__code__", None)
        is_written = code is not None and code.co_qualname.startswith(f"{kind.__qualname__}.")
        if is_written or not (name.startswith("__") or name in _GENERATED):
            yield name, member


def _wrapped(value: Any) -> Any:
    """What a decorator or a descriptor stands in front of."""
    for name in ("__wrapped__", "fget", "func", "fun", "wrapped"):
        if inspect.getattr_static(value, name, None) is not None:
            return getattr(value, name)
    return None


def _captured(function: Any) -> list[Any]:
    values = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # A cell is empty until its name is assigned.
            values.append(cell.cell_contents)
    return values


def _globals_read(function: Any) -> list[Any]:
    """With the attributes that it may read of users' modules, as in `config.weight`."""
    names, attributes = _names(function.__code__)
    values = [function.__globals__.get(name, sys.modules.get(name)) for name in names]
    for value in values:  # The list grows, so that `package.config.weight` is followed too.
        if isinstance(value, types.ModuleType) and not is_library(value.__name__):
            members = (vars(value)[name] for name in attributes if name in vars(value))
            values += [new for new in members if all(new is not old for old in values)]
    return values


@functools.lru_cache(maxsize=4096)
def _names(code: types.CodeType) -> tuple[list[str], list[str]]:
    """The globals and modules that it loads, and all of its names, with its inner functions'."""
    inner = [_names(each) for each in code.co_consts if isinstance(each, types.CodeType)]
    steps = dis.get_instructions(code)
    loads = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "IMPORT_NAME")}
    return (
        sorted(loads.union(*(each[0] for each in inner))),
        sorted({*code.co_names}.union(*(each[1] for each in inner))),
    )


@functools.lru_cache(maxsize=4096)
def _bytecode(code: types.CodeType) -> bytes:
    def constant(value: Any) -> Any:
        if isinstance(value, types.CodeType):
            return _bytecode(value)
        return sorted(value, key=repr) if isinstance(value, frozenset) else value

    return repr((code.co_code, code.co_names, [*map(constant, code.co_consts)])).encode()


@functools.lru_cache(maxsize=4096)
def _source(code: types.CodeType) -> str:
    """Without comments and blank lines. Empty for code that has no file, as from `exec`."""
    if code.co_filename == "<string>":  # Python 3.13 would give the text of `python -c` for it.
        return ""
    try:
        text = textwrap.dedent(inspect.getsource(code))
    except (OSError, SyntaxError):
        return ""
    return "\n".join(filter(None, (re.sub(r"\s*(#.*)?$", "", x) for x in text.splitlines())))
