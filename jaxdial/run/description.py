"""A learner as plain data, to tell whether a run folder was written by the same experiment."""

import dataclasses
import functools
import hashlib
import inspect
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jaxdial import settings

_PLAIN = (bool, int, float, str, type(None))


def describe(learner: Any) -> dict[str, Any]:
    """Every field by dotted name: a part as its type, and data or code as a digest."""
    described: dict[str, Any] = {"learner": type_name(type(learner))}
    for name, field, value in settings.walk(learner):
        if dataclasses.is_dataclass(value) and not field.metadata.get("fixed"):
            described[name] = type_name(type(value))
            if isinstance(known_as := settings.shown(field, value), str):
                described[f"{name}.named"] = known_as
            if hasattr(value, "task"):
                described[f"{name}.task"] = value.task
                described[f"{name}.version"] = getattr(value, "version", 1)
        else:
            described[name] = _plain(value)
    return described


def type_name(kind: Any) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def placeless(value: Any) -> Any:
    """The name of one of our classes without its module, which may differ between releases."""
    is_ours = isinstance(value, str) and re.fullmatch(r"jaxdial(\.\w+)+\.[A-Z]\w*", value)
    return f"jaxdial.{value.rpartition('.')[2]}" if is_ours else value


def labelled(owner: Any, names: Iterable[str]) -> dict[str, Any]:
    """These settings under their full names, as cells of a results table."""
    fields = settings.fields_of(owner)
    full_names = (settings.resolve(name, fields) for name in names)
    return {full: _label(settings.shown(*fields[full])) for full in full_names}


def _label(value: Any) -> Any:
    if isinstance(value, _PLAIN):
        return value
    if dataclasses.is_dataclass(value):
        parts = (f"{name}={_label(part)}" for name, (_, part) in settings.fields_of(value).items())
        return f"{type(value).__name__}({', '.join(parts)})"
    plain = _plain(value)
    return (
        str(value) if isinstance(plain, list) else f"{getattr(value, '__name__', '')}{plain[6:15]}"
    )


def digest(value: Any) -> str:
    hasher = hashlib.sha256()
    for piece in _pieces(value, frozenset()):
        hasher.update(piece if isinstance(piece, bytes) else repr(piece).encode())
    return f"sha256:{hasher.hexdigest()}"


def _plain(value: Any) -> Any:
    if type(value) in (tuple, list) and all(isinstance(item, _PLAIN) for item in value):
        return list(value)
    return value if isinstance(value, _PLAIN) else digest(value)


def _pieces(value: Any, enclosing: frozenset[int]) -> Iterator[Any]:
    """What makes `value` what it is. A function is its name, code and captured values."""
    parts: Any = ()
    if isinstance(value, _PLAIN):
        yield value
    elif isinstance(value, np.ndarray | np.generic | jax.Array):
        yield from (value.shape, str(value.dtype), np.asarray(value).tobytes())
    elif isinstance(value, Mapping):
        parts = sorted(value.items(), key=lambda item: str(item[0]))
    elif isinstance(value, tuple) and {*map(type, value)} == {str}:  # A table has millions.
        yield "".join(map(repr, value)).encode()
    elif isinstance(value, tuple | list):
        parts = value
    elif isinstance(value, functools.partial):
        parts = (value.func, value.args, value.keywords)
    elif inspect.iscode(value):
        parts = (value.co_names, value.co_consts)
        yield value.co_code
    elif _is_library_function(value):  # Its code changes with the library's version.
        yield value.__name__
    elif hasattr(value, "__wrapped__"):
        parts = (value.__wrapped__,)
    elif inspect.isfunction(value):
        yield type_name(value)
        captured = inspect.getclosurevars(value)
        constants = {name: v for name, v in captured.globals.items() if isinstance(v, _PLAIN)}
        parts = (value.__code__, value.__defaults__, captured.nonlocals, constants)
    elif isinstance(value, type):
        yield type_name(value)
    else:
        yield placeless(type_name(type(value))), getattr(value, "__name__", None)
        parts = [part for name, _, part in settings.walk(value) if "." not in name]
    if id(value) not in enclosing:
        for part in parts:
            yield from _pieces(part, enclosing | {id(value)})


def _is_library_function(value: Any) -> bool:
    library = str(getattr(value, "__module__", "")).partition(".")[0]
    return library in ("jax", "flax", "optax") and "<" not in getattr(value, "__qualname__", "<")
