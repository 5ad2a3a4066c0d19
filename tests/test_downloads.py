import dataclasses
import functools
import gzip
import hashlib
import http.server
import os
import threading
import time

import pytest

import jaxdial as jd
from jaxdial import downloads
from jaxdial.cli import main

CONTENT = b"first\nsecond\n"


class Handler(http.server.SimpleHTTPRequestHandler):
    """Meets each request with the next of its `faults`, and serves the file once they run out."""

    def __init__(self, faults, *arguments, **keywords):
        self.faults = faults
        super().__init__(*arguments, **keywords)

    def do_GET(self):
        fault = self.faults.pop(0) if self.faults else None
        if fault is None:
            super().do_GET()
        elif isinstance(fault, int):
            self.send_response(fault)
            if fault == 429:
                self.send_header("Retry-After", "17")
            self.end_headers()
        elif "midway" in fault:
            self.send_response(200)
            self.send_header("Content-Length", str(len(CONTENT)))
            self.end_headers()
            self.wfile.write(CONTENT[:3])
        if "stall" in str(fault):
            self.rfile.read(1)  # until the client hangs up


@pytest.fixture
def faults():
    return []


@pytest.fixture
def waits(monkeypatch):
    asked = []
    monkeypatch.setattr(time, "sleep", asked.append)
    return asked


@pytest.fixture
def served(tmp_path, monkeypatch, faults):
    """The file of a data set `toy`, which a server on loopback offers."""
    (tmp_path / "server").mkdir()
    file = tmp_path / "server/rows.txt"
    file.write_bytes(CONTENT)
    handler = functools.partial(Handler, faults, directory=file.parent)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        source = downloads.Source(
            credit="A toy",
            licence="CC0",
            url=f"http://127.0.0.1:{server.server_port}/",
            files={"rows.txt": hashlib.sha256(CONTENT).hexdigest()},
        )
        monkeypatch.setitem(downloads.SOURCES, "toy", source)
        monkeypatch.setenv("JAXDIAL_DATA", str(tmp_path / "data"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield file
        server.shutdown()


def test_download_shows_the_licence_and_fetches_once(served, capsys):
    assert main(["download", "toy"]) == 0
    assert "Licence: CC0" in capsys.readouterr().out
    assert downloads.read("toy", "rows.txt") == CONTENT
    served.unlink()
    assert main(["download", "toy"]) == 0


@pytest.mark.parametrize(("content", "cause"), [(b"other", "SHA256"), (None, "404")])
def test_a_failed_download_leaves_nothing(served, content, cause):
    served.write_bytes(content) if content else served.unlink()
    with pytest.raises(jd.UsageError, match=f"could not download .*{cause}"):
        downloads.download("toy")
    assert not list(downloads.folder("toy").glob("*"))


@pytest.mark.parametrize("fault", [500, 503, "drop", "drop midway", "stall", "stall midway"])
def test_a_passing_fault_is_tried_again_after_growing_waits(
    served, faults, waits, fault, monkeypatch
):
    if "stall" in str(fault):
        monkeypatch.setattr(downloads, "_TIMEOUT", 0.3)
    faults += [fault] * 3
    assert (downloads.download("toy") / "rows.txt").read_bytes() == CONTENT
    assert waits[:2] == [2, 4]


def test_a_server_is_given_the_time_that_it_asks_for(served, faults, waits):
    faults.append(429)
    assert (downloads.download("toy") / "rows.txt").read_bytes() == CONTENT
    assert waits == [17]


@pytest.mark.parametrize("fault", [429, "drop", "drop midway"])
def test_parts_outlast_a_failed_call(served, faults, waits, fault, monkeypatch):
    made = {
        "files": {"all.gz": hashlib.sha256(3 * CONTENT).hexdigest()},
        "openings": {"all.gz": ["rows.txt"] * 3},
    }
    monkeypatch.setitem(
        downloads.SOURCES, "toy", dataclasses.replace(downloads.source("toy"), **made)
    )
    faults += [None, None, *[fault] * 20]
    with pytest.raises(jd.UsageError, match="could not download"):
        downloads.download("toy")
    faults[:] = [None, 404]  # Only one part may be asked for now.
    assert [file.name for file in downloads.download("toy").iterdir()] == ["all.gz"]
    assert downloads.read("toy", "all.gz") == 3 * CONTENT


@pytest.mark.skipif(os.name == "nt", reason="needs a umask")
def test_files_take_their_mode_from_the_umask(served):
    before = os.umask(0o002)
    try:
        folder = downloads.download("toy")
    finally:
        os.umask(before)
    assert [path.stat().st_mode & 0o777 for path in (folder, folder / "rows.txt")] == [0o775, 0o664]


def test_line_ends_do_not_matter_and_edits_are_refused_but_kept(served):
    file = downloads.download("toy") / "rows.txt"
    file.write_bytes(CONTENT.replace(b"\n", b"\r\n"))
    assert downloads.read("toy", "rows.txt") == CONTENT
    file.write_bytes(b"edited")
    with pytest.raises(jd.UsageError, match="differs from the published file"):
        downloads.download("toy")
    assert file.read_bytes() == b"edited"


def test_missing_data_names_the_command(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXDIAL_DATA", str(tmp_path))
    with pytest.raises(jd.UsageError, match="run `jaxdial download movie`"):
        jd.make("movie")


def test_a_file_of_openings_is_made_from_its_parts_and_checked(served, monkeypatch):
    served.write_text("é" * 40 + "\nshort\n", "utf-8")
    expected = ("é" * 32 + "\nshort\n").encode() * 2
    made = {
        "files": {"all.gz": hashlib.sha256(expected).hexdigest()},
        "openings": {"all.gz": ["rows.txt"] * 2},
    }
    monkeypatch.setitem(
        downloads.SOURCES, "toy", dataclasses.replace(downloads.source("toy"), **made)
    )
    file = downloads.download("toy") / "all.gz"
    assert gzip.decompress(file.read_bytes()) == downloads.read("toy", "all.gz") == expected
    file.unlink()
    served.write_text("other\n")
    with pytest.raises(jd.UsageError, match="not as published"):
        downloads.download("toy")
    assert not list(downloads.folder("toy").iterdir())
