"""Users' files and folders: reading them, writing with no loss of what was there, and locking."""

import contextlib
import os
import platform
import re
import tempfile
import threading
import time
import unicodedata
import uuid
import warnings
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import filelock

from jaxdial.errors import UsageError

MAX_BYTES = 256 * 2**20  # of a file that is read
# With more code pages than these, chardet takes small Western tables for Polish, Greek or Thai.
_DETECTED = (
    "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32",
    "cp1252", "latin-1", "cp1251", "gb18030", "big5", "cp932", "euc-jp", "cp949",
)  # fmt: skip
_ASCII = bytes(range(128)).decode()
TOUCH_SECONDS = 1.0
WATCH_SECONDS = 10.0  # without a touch, after which a marker's sweep counts as dead
_CLOCK_SKEW = 3600.0  # seconds by which hosts may differ; an older marker needs no watching


def check_file(path: Path) -> None:
    if not path.is_file():
        raise UsageError(f"{path} is not a file")
    if path.stat().st_size > MAX_BYTES:
        raise UsageError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MB")


def read_text(path: Path, encoding: str = "auto") -> str:
    """A text file, with composed accents and Unix line ends, and without a byte-order mark."""
    import chardet  # It is slow to import.

    check_file(path)
    content, name = path.read_bytes(), str(encoding)
    if encoding == "auto":
        name = (
            chardet.detect(
                content, max_bytes=MAX_BYTES, include_encodings=_DETECTED, prefer_superset=True
            )["encoding"]
            or ""
        )
    try:
        text = content.decode(name).removeprefix("\ufeff").replace("\0", "")
    except (LookupError, UnicodeError) as error:
        cause = "is not text" if encoding == "auto" else f"cannot be read as {encoding} ({error})"
        raise UsageError(f"{path} {cause}; set encoding, as in encoding=utf-8") from error
    if encoding == "auto" and not name.lower().startswith("utf") and not text.isascii():
        place = len(text) - len(text.lstrip(_ASCII))
        guess = f"{path} is read as {name}; if {text[max(place - 9, 0) : place + 9]!r} is misspelt"
        warnings.warn(f"{guess}, set encoding", stacklevel=1)
    # A carriage return by itself ends a line only in a file where that is the rule.
    text = text.replace("\r\n", "\n")
    text = text.replace("\r", "\n" if text.count("\r") > text.count("\n") else " ")
    return unicodedata.normalize("NFC", text)


def local_path(path: str | os.PathLike[str]) -> Path:
    """Refuses a URL, which would else become a local folder with a name such as `gs:`."""
    # `Path` leaves one of a URL's two slashes. A single letter is a drive.
    if re.match(r"[A-Za-z][\w+.:-]+:[/\\]", os.fspath(path)):
        raise UsageError(f"{path} is a URL; give a path on a local or mounted disk")
    return Path(path).expanduser()


def require_replaceable(file: Path, kind: str, *marks: bytes) -> None:
    """`file` must be new, or an earlier one of its `kind`, which holds all the `marks`."""
    if file.is_dir():
        raise UsageError(f"{file} is a folder; name a file for the {kind}")
    if not file.parent.is_dir():
        raise UsageError(f"there is no folder {file.parent} for the {kind}")
    if os.path.lexists(file):
        is_small = file.is_file() and file.stat().st_size < 10**9
        content = file.read_bytes() if is_small else b""
        if not all(mark in content for mark in marks):
            raise UsageError(f"{file} exists and is not a jaxdial {kind}; name another file")


def write_all(folder: Path, texts: Mapping[str, str]) -> None:
    """Whatever happens, each file is as it was or whole. None is replaced until all are written."""
    with tempfile.TemporaryDirectory(dir=folder, prefix=".jaxdial-") as drafts:
        for name, text in texts.items():
            with Path(drafts, name).open("wb") as stream:
                stream.write(text.encode(errors="backslashreplace"))
                stream.flush()
                os.fsync(stream.fileno())
        for name in texts:
            Path(drafts, name).replace(folder / name)


def require_free(folder: Path, ignored: Collection[Path] = ()) -> list[Path]:
    """Refuses a folder that a sweep is using. Returns the markers that dead ones have left."""
    found = (*folder.glob(".lock-*@*"), *folder.glob(".lock"))
    markers = [marker for marker in found if marker not in ignored]
    for marker in markers:
        with contextlib.suppress(FileNotFoundError):  # Its sweep has just ended.
            if _is_alive(marker):
                raise UsageError(f"{folder} is in use by another sweep")
    return markers


@contextlib.contextmanager
def held(folder: Path, dead: Collection[Path]) -> Iterator[Path]:
    """Keeps other sweeps out, also on shared filesystems whose locks fail or hold on one host only.

    A sweep keeps a marker file of its own in the folder, locks it if it can, and touches it every
    second. A marker that is neither locked nor touched was left by a killed job. Gives this sweep's
    marker, which is gone once another sweep has taken it for `dead`.
    """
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
