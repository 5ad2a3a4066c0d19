"""A learner's settings and data as plain values, for a run folder's manifest."""

import dataclasses
import functools
import hashlib
import re
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jaxdial import settings
from jaxdial.ops import own_code
from jaxdial.ops.own_code import PLAIN

DATA, CODE = "sha256:", "code:"  # begin the values that stand for data, and for users' objects
_OPAQUE = object()
_digests: dict[int, str] = {}  # of the frozen dataclasses that hold a task's data, by id


class Description(dict[str, Any]):
    """Every field by dotted name: a part as its type, data as a digest, and code by its name."""

    def __init__(self) -> None:
        self.parts = {"learner"}
        # Those that have the value which a folder from before they existed implies.
        self.implied: set[str] = set()


def describe(learner: Any) -> Description:
    described = Description()

    def add_version(prefix: str, part: Any) -> None:
        if hasattr(part, "task"):
            described[f"{prefix}task"] = part.task
        if hasattr(part, "task") or hasattr(part, "version"):
            described[f"{prefix}version"] = _plain(getattr(part, "version", 1))

    described["learner"] = type_name(type(learner))
    if not dataclasses.is_dataclass(learner):
        described["leaves"] = digest(jax.tree.leaves(learner))
    for name, field, value in settings.walk(learner):
        if not field.compare:
            continue
        if dataclasses.is_dataclass(value) and not field.metadata.get("fixed"):
            described[name] = type_name(type(value))
            described.parts.add(name)
            if isinstance(known_as := settings.shown(field, value), str):
                described[f"{name}.named"] = known_as
            add_version(f"{name}.", value)
        else:
            described[name] = _plain(value)
        former = field.metadata.get("formerly", field.default)
        if _plain(former) == _plain(settings.shown(field, value)):
            described.implied |= {name, f"{name}.named"}
    if hasattr(learner, "version"):
        add_version("", learner)
    return described


def type_name(kind: Any) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def placeless(value: Any) -> Any:
    """The name of one of our classes without its module, which may differ between releases."""
    is_ours = isinstance(value, str) and re.fullmatch(r"jaxdial(\.\w+)+\.[A-Z]\w*", value)
    return f"jaxdial.{value.rpartition('.')[2]}" if is_ours else value


def class_name(described: Any) -> Any:
    """The same for anyone's class, which moves when a script becomes a module."""
    is_ours = str(described).startswith("jaxdial.")
    return placeless(described) if is_ours else str(described).rpartition(".")[2]


def labelled(owner: Any, names: Iterable[str]) -> dict[str, Any]:
    """These settings under their full names, as cells of a results table."""
    fields = settings.fields_of(owner)
    full_names = (settings.resolve(name, fields) for name in names)
    return {full: _label(settings.shown(*fields[full])) for full in full_names}


def _label(value: Any) -> Any:
    if isinstance(value, PLAIN):
        return value
    if dataclasses.is_dataclass(value):
        parts = [f"{name}={_label(part)}" for name, (_, part) in settings.fields_of(value).items()]
        if leaves := [leaf for leaf in jax.tree.leaves(value) if np.ndim(leaf)]:  # as a partner's
            parts.append(digest(leaves).removeprefix(DATA)[:8])
        return f"{type(value).__name__}({', '.join(parts)})"
    if isinstance(_plain(value), list):
        return str(value)
    return f"{getattr(value, '__name__', '')}:{own_code.digest([value])[:8]}"


def digest(value: Any) -> str:
    """Of data. Whatever else is in it, such as a function, is left to the run's fingerprint."""
    if id(value) in _digests:
        return _digests[id(value)]
    hasher, kind = hashlib.sha256(), DATA
    for piece in _pieces(value):
        if piece is _OPAQUE:
            kind = CODE
        else:
            hasher.update(piece if isinstance(piece, bytes) else repr(piece).encode())
    found = kind + hasher.hexdigest()
    if dataclasses.is_dataclass(value) and own_code.is_library(type(value).__module__):
        _digests[id(value)] = found
        weakref.finalize(value, _digests.pop, id(value), None)
    return found


def _plain(value: Any) -> Any:
    if type(value) in (tuple, list) and all(isinstance(item, PLAIN) for item in value):
        return list(value)
    if isinstance(value, PLAIN):
        return value
    if (found := digest(value)).startswith(DATA):
        return found
    function = value.func if isinstance(value, functools.partial) else value
    name = getattr(function, "__name__", type(function).__name__)
    library = str(getattr(value, "__module__", "")).partition(".")[0]
    if library in ("jax", "flax", "optax") and "<" not in getattr(value, "__qualname__", "<"):
        name = f"{library}.{name}"
    arrays = [x for x in jax.tree.leaves(value) if isinstance(x, (*PLAIN, np.ndarray, jax.Array))]
    return f"{CODE}{name}" + (f" of {digest(arrays)}" if arrays else "")


def _pieces(value: Any) -> Iterator[Any]:
    """Folders hold digests of these, so they must never change."""
    parts: Iterable[Any] = ()
    if isinstance(value, PLAIN):
        yield value
    elif isinstance(value, np.ndarray | np.generic | jax.Array):
        is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
        content = np.asarray(jax.random.key_data(jax.device_put(value)) if is_key else value)
        yield from (value.shape, str(value.dtype), content.tobytes())
    elif isinstance(value, Mapping):
        parts = sorted(value.items(), key=lambda item: str(item[0]))
    elif isinstance(value, tuple) and {*map(type, value)} == {str}:  # A table has millions.
        yield "".join(map(repr, value)).encode()
    elif isinstance(value, tuple | list):
        parts = value
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        yield placeless(type_name(type(value))), None
        fields = settings.walk(value)
        parts = [part for name, field, part in fields if "." not in name and field.compare]
    else:
        yield _OPAQUE
    for part in parts:
        yield from _pieces(part)
