"""One sweep to a folder, also on shared filesystems whose locks fail or hold on one host only.

A sweep keeps a marker file of its own in the folder, locks it if it can, and touches it every
second. A marker that is neither locked nor touched was left by a killed job.
"""

import contextlib
import os
import platform
import threading
import time
import uuid
from collections.abc import Collection, Iterator
from pathlib import Path

import filelock

from jaxdial.errors import UsageError

TOUCH_SECONDS = 1.0
WATCH_SECONDS = 10.0  # without a touch, after which a marker's sweep counts as dead
_CLOCK_SKEW = 3600.0  # seconds by which hosts may differ; an older marker needs no watching


def require_free(folder: Path, ignored: Collection[Path] = ()) -> list[Path]:
    """Refuses a folder that a sweep is using. Returns the markers that dead ones have left."""
    markers = [marker for marker in folder.glob(".lock*") if marker not in ignored]
    for marker in markers:
        with contextlib.suppress(FileNotFoundError):  # Its sweep has just ended.
            if _is_alive(marker):
                raise UsageError(f"{folder} is in use by another sweep")
    return markers


@contextlib.contextmanager
def held(folder: Path, dead: Collection[Path]) -> Iterator[Path]:
    """Gives this sweep's marker, which is gone once another sweep has taken it for dead."""
    marker, ended = folder / f".lock-{uuid.uuid4().hex}@{platform.node()}", threading.Event()

    def touch() -> None:
        while not ended.wait(TOUCH_SECONDS):
            with contextlib.suppress(OSError):
                os.utime(marker)

    try:
        with marker.open("xb") as stream:
            _locked(stream.fileno())
            threading.Thread(target=touch, daemon=True).start()
            # Of two sweeps that come at once, at least one sees the other's marker.
            for other in [*dead, *require_free(folder, [marker, *dead])]:
                other.unlink(missing_ok=True)
            yield marker
    finally:
        ended.set()
        with contextlib.suppress(OSError):
            marker.unlink()


def _is_alive(marker: Path) -> bool:
    with marker.open("r+b" if os.access(marker, os.W_OK) else "rb") as stream:
        locked = _locked(stream.fileno())
    if locked is False:
        return True
    host = marker.name.partition("@")[2]  # Format 1 has a plain `.lock`, which is never touched.
    if not host or (locked and host == platform.node()):
        return False
    touched, deadline = _touched(marker), time.monotonic() + WATCH_SECONDS
    while time.time() - touched < _CLOCK_SKEW and time.monotonic() < deadline:
        time.sleep(TOUCH_SECONDS / 4)
        if _touched(marker) != touched:
            return True
    return False


def _locked(descriptor: int) -> bool | None:
    """Whether the file could be locked until it is closed. None on a filesystem without locks."""
    try:
        return filelock.lock_descriptor(descriptor, blocking=False)
    except OSError:
        return None


def _touched(marker: Path) -> float:
    with marker.open("rb") as stream:  # NFS answers from its cache unless the file is opened.
        return os.fstat(stream.fileno()).st_mtime
