"""Files that the user named: reading them, and writing them with no loss of one that was there."""

import contextlib
import os
import re
import tempfile
import unicodedata
from collections.abc import Mapping
from pathlib import Path

from jaxdial.errors import UsageError

MAX_BYTES = 256 * 2**20  # of a file that is read


def check_file(path: Path) -> None:
    if not path.is_file():
        raise UsageError(f"{path} is not a file")
    if path.stat().st_size > MAX_BYTES:
        raise UsageError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MB")


def read_text(path: Path) -> str:
    """A UTF-8 file, with or without a byte-order mark, with composed accents and Unix line ends."""
    check_file(path)
    with contextlib.suppress(UnicodeDecodeError):
        text = path.read_text("utf-8-sig")
        if "\0" not in text:
            return unicodedata.normalize("NFC", text)
    raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8 (in a spreadsheet, 'CSV UTF-8')")


def local_path(path: str | os.PathLike[str]) -> Path:
    """Refuses a URL, which would else become a local folder with a name such as `gs:`."""
    # `Path` leaves one of a URL's two slashes. A single letter is a drive.
    if re.match(r"[A-Za-z][\w+.:-]+:[/\\]", os.fspath(path)):
        raise UsageError(f"{path} is a URL; give a path on a local or mounted disk")
    return Path(path).expanduser()


# MERGED: Writing files that the user named, with no loss of one that was there.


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
    """No file is put in its place until all are written."""
    with tempfile.TemporaryDirectory(dir=folder, prefix=".jaxdial-") as drafts:
        for name, text in texts.items():
            Path(drafts, name).write_text(text, "utf-8", "backslashreplace", newline="")
        for name in texts:
            Path(drafts, name).replace(folder / name)
