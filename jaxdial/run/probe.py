"""Checking a folder from other library versions, by computing its first results again."""

from collections.abc import Sequence
from typing import Any

from jaxdial.run.jobs import Job
from jaxdial.run.store import Folder


def require_same_results(
    folder: Folder, manifest: dict[str, Any], jobs: Sequence[Job], eval_size: int
) -> None:
    pass
