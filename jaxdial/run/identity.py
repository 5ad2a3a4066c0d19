"""Whether a run folder's manifest is that of the sweep that asks for the folder."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxdial.errors import UsageError
from jaxdial.run.description import placeless


def require_same(path: Path, saved: dict[str, Any], asked: dict[str, Any]) -> None:
    for name, old, new in _differences(saved, json.loads(json.dumps(asked))):
        raise UsageError(f"{path} holds a sweep with {name}={old}, not {new}; use another folder")


def continued(saved: dict[str, Any], asked: dict[str, Any]) -> dict[str, Any]:
    """The saved manifest, with the platform and budget of the call that resumes it."""
    is_news = saved["history"][-1:] != asked["history"]
    history = saved["history"] + asked["history"] * is_news
    return saved | {"history": history, "updates": asked["updates"]}


def _differences(old: dict[str, Any], new: dict[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    def essentials(manifest: dict[str, Any]) -> dict[str, Any]:
        count = sum(variant["stage"] is None for variant in manifest["variants"])
        return {"settings": count, **manifest["protocol"]}

    def stages(variant: dict[str, Any]) -> dict[str, Any]:
        return {"stages": [variant[name] for name in ("before", "stage", "budget")]}

    both = list(zip(old["variants"], new["variants"], strict=False))
    pairs = [(essentials(old), essentials(new))]
    pairs += [(a[part], b[part]) for a, b in both for part in ("settings", "labels")]
    # Last, since the setting that changed a stage is the better thing to name.
    pairs += [(stages(a), stages(b)) for a, b in both]
    for before, after in pairs:
        for name in before | after:
            if placeless(before.get(name)) != placeless(after.get(name)):
                yield name, before.get(name), after.get(name)
