"""Paths to save to."""

import os
import re
from pathlib import Path

from jaxdial.errors import UsageError


def local_path(path: str | os.PathLike[str]) -> Path:
    """Refuses a URL, which would else become a local folder with a name such as `gs:`."""
    # `Path` leaves one of a URL's two slashes. A single letter is a drive.
    if re.match(r"[A-Za-z][\w+.:-]+:[/\\]", os.fspath(path)):
        raise UsageError(f"{path} is a URL; give a path on a local or mounted disk")
    return Path(path).expanduser()
