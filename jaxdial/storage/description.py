"""A learner's settings and data as plain values, and whether a folder's manifest has the same."""

import dataclasses
import functools
import hashlib
import json
import re
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jaxdial import settings
from jaxdial.core import Task, with_defaults
from jaxdial.workarounds import own_code
from jaxdial.workarounds.own_code import PLAIN

Manifest = dict[str, Any]
DATA, CODE = "sha256:", "code:"  # begin the values that stand for data, and for users' objects
# Classes that have been renamed since a release, which wrote the other name into digests.
_STORED_AS = {
    "DialogueBatch": "Views",
    "PairOptions": "Reading",
    "TableOptions": "Reading",
    "UserParams": "Habits",
}
# The digests of the data say what these say, however a path is spelt or wherever it has moved.
_PATHS = ("task", "family", "read_with", "reading.database", "reading.test", "reading.validation")
_OPAQUE = object()
_digests: dict[int, str] = {}  # of the frozen dataclasses that hold a task's data, by id


class _IdentityDefaults:
    """What a `Task` has, and a learner, a network or a plain environment may have."""

    task: object = None
    version: object = 1
    wrapper_hooks: tuple[str, ...] | None = None


def describe(learner: Any) -> dict[str, Any]:
    """Every field by dotted name: a part as its type, data as a digest, and code by its name."""
    described = {"learner": type_name(type(learner))}
    if not dataclasses.is_dataclass(learner):
        described["leaves"] = digest(jax.tree.leaves(learner))
    for name, field, value in settings.walk(learner):
        if field.compare and _is_part(field, value):
            described[name] = type_name(type(value))
            if isinstance(known_as := settings.shown(field, value), str):
                described[f"{name}.named"] = known_as
            described |= _identity(value, f"{name}.")
        elif field.compare:
            described[name] = _plain(value)
    return described | _identity(learner)


def parts(learner: Any) -> set[str]:
    """The names under which `describe` gives a type."""
    fields = settings.walk(learner)
    return {"learner", *(name for name, field, value in fields if _is_part(field, value))}


def _is_part(field: dataclasses.Field, value: Any) -> bool:
    return dataclasses.is_dataclass(value) and not field.metadata.get("fixed")


def _identity(part: Any, prefix: str = "") -> dict[str, Any]:
    """Version 1 is written only for a named task, as it was by release 0.1.0."""
    own = with_defaults(part, _IdentityDefaults)
    version = {f"{prefix}version": _plain(own.version)}
    if prefix and isinstance(own.task, str):
        hooks = own.wrapper_hooks if isinstance(part, Task) else None  # not if forwarded
        wrapper = {} if hooks is None else {f"{prefix}wrapper_hooks": list(hooks)}
        return {f"{prefix}task": own.task} | version | wrapper
    return {} if _plain(own.version) == 1 else version


def type_name(kind: Any) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def short_class_name(value: Any) -> Any:
    """The name of one of our classes without its module, which may differ between releases."""
    is_ours = isinstance(value, str) and re.fullmatch(r"jaxdial(\.\w+)+\.[A-Z]\w*", value)
    if not is_ours:
        return value
    name = value.rpartition(".")[2]
    return f"jaxdial.{_STORED_AS.get(name, name)}"


def class_name(described: Any) -> Any:
    """The same for anyone's class, which moves when a script becomes a module."""
    is_ours = str(described).startswith("jaxdial.")
    return short_class_name(described) if is_ours else str(described).rpartition(".")[2]


def labelled(owner: Any, names: Iterable[str]) -> dict[str, Any]:
    """These settings under their full names, as a results table shows them."""
    fields = settings.fields_of(owner)
    full_names = (settings.resolve(name, fields) for name in names)
    return {full: _label(settings.shown(*fields[full])) for full in full_names}


def _label(value: Any) -> Any:
    if isinstance(value, PLAIN):
        return value
    if dataclasses.is_dataclass(value):
        shown = [f"{name}={_label(part)}" for name, (_, part) in settings.fields_of(value).items()]
        if leaves := [leaf for leaf in jax.tree.leaves(value) if np.ndim(leaf)]:  # as a partner's
            shown.append(digest(leaves).removeprefix(DATA)[:8])
        return f"{type(value).__name__}({', '.join(shown)})"
    if isinstance(_plain(value), list):
        return str(value)
    return f"{_name(value)}:{own_code.digest([value])[:8]}"


def _name(code: Any) -> str:
    if not isinstance(code, functools.partial):
        return getattr(code, "__name__", "")
    given = (f"{name}={x}" for name, x in code.keywords.items() if isinstance(x, PLAIN))
    return f"{_name(code.func)}({', '.join(given)})"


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
    inner: Iterable[Any] = ()
    if isinstance(value, PLAIN):
        yield value
    elif isinstance(value, np.ndarray | np.generic | jax.Array):
        is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
        content = np.asarray(jax.random.key_data(jax.device_put(value)) if is_key else value)
        yield from (value.shape, str(value.dtype), content.tobytes())
    elif isinstance(value, Mapping):
        inner = sorted(value.items(), key=lambda item: str(item[0]))
    elif isinstance(value, tuple) and {*map(type, value)} == {str}:  # A table has millions.
        yield "".join(map(repr, value)).encode()
    elif isinstance(value, tuple | list):
        inner = value
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        yield short_class_name(type_name(type(value))), None
        fields = settings.walk(value)
        inner = [
            part
            for name, field, part in fields
            if "." not in name and field.compare and not settings.is_as_formerly(field, part)
        ]
    else:
        yield _OPAQUE
    for part in inner:
        yield from _pieces(part)


def other_settings(saved: dict[str, Any], learner: Any) -> Iterator[tuple[str, Any]]:
    """The names in which a learner differs from a saved variant, with the saved values.

    A setting that the folder lacks differs unless it has the value that keeps the old behaviour.
    """
    old, types, is_released = saved["settings"], parts(learner), "fingerprint" not in saved
    skipped = [f"env.{name}" for name in _PATHS if saved["saved_task"] is not None]
    versions = {name: 1 for name in old if name.rpartition(".")[2] == "version"}
    for name, new in (versions | as_json(describe(learner))).items():
        if outside_wrappers(name) in skipped:
            continue
        then = old.get(name, "its earlier default")
        if name in old and name in types:
            is_same = class_name(then) == class_name(new)
        elif name in old:
            is_same = then == new or (is_released and _may_be(then, new))
        elif name.rpartition(".")[2] in ("version", "leaves"):  # which 0.1.0 did not always record
            then, is_same = 1, new == 1 or is_released
        else:
            is_same = name.removesuffix(".named") in as_formerly(learner)
        if not is_same:
            yield name, then


def outside_wrappers(name: str) -> str:
    """The name that a setting of a wrapped task has where that task is bare."""
    return re.sub(r"^env(\.env\b)+", "env", name)


def without_reward_wrappers(described: dict[str, Any]) -> dict[str, Any]:
    """A description less the wrappers that leave the observation alone. Its policy is the same."""
    place = "env"
    while (hooks := described.get(f"{place}.wrapper_hooks")) is not None:
        inner = f"{place}.env"
        if "observation" in hooks:
            place = inner
            continue
        described = {
            name.replace(inner, place, 1): value
            for name, value in described.items()
            if f"{name}.".startswith(f"{inner}.") or not f"{name}.".startswith(f"{place}.")
        }
    return described


def as_formerly(learner: Any) -> Iterator[str]:
    """The settings that have the value which a folder from before they existed implies."""
    for name, field, value in settings.walk(learner):
        former = field.metadata.get("formerly", field.default)
        if field.compare and former is not dataclasses.MISSING and _plain(former) == _plain(value):
            yield name


def _may_be(hashed: Any, described: Any) -> bool:
    """Release 0.1.0 hashed a library's function by name, and any other by its bytecode."""
    if not str(hashed).startswith(DATA) or not str(described).startswith(CODE):
        return False
    _, is_library, name = described.partition(".")
    return not is_library or hashed == digest(name)


def as_json(value: Any) -> Any:
    return json.loads(json.dumps(value))


def changed_code(saved: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """The parts of a fingerprint that are known to compute something else now."""
    is_upgraded = saved.get("platform") != now.get("platform")
    return [
        part
        for part in untraced(saved, now)
        if part in saved and not (is_upgraded and saved[part]["source"] == now[part]["source"])
    ]


def untraced(saved: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """The parts that are not known to have the same trace."""
    traced = (part for part in ("policy", "training", "evaluation") if part in now)
    return [part for part in traced if saved.get(part, {}).get("trace") != now[part]["trace"]]
