"""Whether a run folder's manifest is that of the sweep that asks for the folder."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxdial.errors import UsageError
from jaxdial.run import fingerprint
from jaxdial.run.description import CODE, DATA, class_name, digest

# The digests of the data say what these say, however a path is spelt or wherever it has moved.
_PATHS = ("task", "family", "read_with", "reading.database", "reading.test", "reading.validation")


def require_same(path: Path, saved: dict[str, Any], asked: dict[str, Any]) -> None:
    for difference in _differences(saved, asked):
        raise UsageError(f"{path} holds a sweep {difference}; use another folder")


def continued(saved: dict[str, Any], asked: dict[str, Any]) -> dict[str, Any]:
    """The manifest of a folder once a call has resumed it."""
    is_news = saved["history"][-1:] != asked["history"]
    own = {name: _as_json(asked[name]) for name in ("updates", "variants")}
    return saved | own | {"history": saved["history"] + asked["history"] * is_news}


def other_settings(saved: dict[str, Any], settings: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """The names in which a description differs from that of a saved variant, with the saved values.

    A setting that the folder lacks differs unless it has the value that keeps the old behaviour.
    """
    old, parts = saved["settings"], getattr(settings, "parts", ())
    skipped = [f"env.{name}" for name in _PATHS if saved["saved_task"] is not None]
    versions = {name: 1 for name in old if name.rpartition(".")[2] == "version"}
    for name, new in (versions | _as_json(settings)).items():
        if name in skipped:
            continue
        if name in old and name in parts:
            is_same = class_name(old[name]) == class_name(new)
        elif name in old:
            is_same = old[name] == new or ("fingerprint" not in saved and _may_be(old[name], new))
        elif name.rpartition(".")[2] in ("version", "leaves"):  # which it did not always record
            is_same = new == 1 or "fingerprint" not in saved
        else:
            is_same = name in getattr(settings, "implied", ())
        if not is_same:
            yield name, old.get(name, "its earlier default")


def _may_be(hashed: Any, described: Any) -> bool:
    """Release 0.1.0 hashed a library's function by name, and any other by its bytecode."""
    if not str(hashed).startswith(DATA) or not str(described).startswith(CODE):
        return False
    _, is_library, name = described.partition(".")
    return not is_library or hashed == digest(name)


def _differences(saved: dict[str, Any], asked: dict[str, Any]) -> Iterator[str]:
    def essentials(manifest: dict[str, Any]) -> dict[str, Any]:
        count = sum(variant["stage"] is None for variant in manifest["variants"])
        return {"settings": count, **manifest["protocol"]}

    before, after = essentials(saved), _as_json(essentials(asked))
    for name in (name for name in after if before.get(name) != after[name]):
        yield f"with {name}={before.get(name)}, not {after[name]}"
    pairs = list(zip(saved["variants"], asked["variants"], strict=False))
    for old, new in pairs:
        for name, value in other_settings(old, new["settings"]):
            yield f"with {name}={value}, not {new['settings'].get(name, 1)}"
    for old, new in pairs:
        for part in fingerprint.changed(old.get("fingerprint", {}), new.get("fingerprint", {})):
            yield f"whose {part} ran other code, or read other constants"
        # Last, since the setting that changed a stage is the better thing to name.
        for name in ("stage", "before", "budget", "unit", "units_per_update"):
            if old[name] != new[name]:
                yield f"with {name}={old[name]} in its stages, not {new[name]}"


def _as_json(value: Any) -> Any:
    return json.loads(json.dumps(value))
