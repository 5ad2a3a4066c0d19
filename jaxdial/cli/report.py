"""`jaxdial report`."""

from pathlib import Path

import jaxdial as jd


def report(folder: str, /, out: str | None = None) -> None:
    """Write one HTML page with a sweep's table, curves, samples and settings.

    Args:
        folder: A run folder, finished or not.
        out: The file to write. By default, report.html in the folder. It replaces an earlier
            report, and no other file.
    """
    from jaxdial.files import local_path

    results, path = jd.load(folder), Path(folder).expanduser()
    file = path / "report.html" if out is None else local_path(out)
    results.report(file, title=path.resolve().name)
    print(file)
