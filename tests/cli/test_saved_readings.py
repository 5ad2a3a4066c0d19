"""`eval` and `train --start` read a user's files as the saved run did."""

import io
import json
from pathlib import Path

import pytest

import jaxdial as jd
from jaxdial.cli import main

SMALL = {"net.embedding": 4, "net.encoder": 4, "net.hidden": 8, "batch_size": 8}


@pytest.mark.medium
def test_each_run_of_a_folder_keeps_its_own_reading(tmp_path, capsys):
    file, folder = tmp_path / "pairs.csv", tmp_path / "runs"
    file.write_text("a,b\n" + "".join(f"{n},x{n % 7}y{n}\n" for n in range(100, 200)))
    learners = {c: jd.learner("likelihood", file, columns=c, **SMALL) for c in ("a,b", "b,a")}
    results = jd.sweep(learners, budget=2, out=folder, progress=False)
    assert main(["eval", str(file), "--policy", str(folder), "--json"]) == 0
    metric, rows = results.metric_names[0], json.loads(capsys.readouterr().out)
    assert [row[metric] for row in rows] == pytest.approx(results.final[metric].tolist())

    settings = " ".join(f"{name}={value}" for name, value in SMALL.items())
    command = f"--learner likelihood --budget 2 --json --set {settings}".split()
    more = ["--start", f"{folder}:1", "--out", str(tmp_path / "more")]
    assert main(["train", str(file), *more, *command]) == 0
    assert jd.load(tmp_path / "more")[0].description["env.reading.columns"] == "b,a"


@pytest.mark.medium
def test_a_released_run_on_its_own_files_gets_no_note_and_chats_without_them(capsys, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[1] / "storage" / "released")
    assert main(["eval", "capitals.csv", "--policy", "actor-critic", "--set", "beam=2"]) == 0
    printed = capsys.readouterr()
    assert "beam" in printed.out and "note" not in printed.err

    monkeypatch.setattr("sys.stdin", io.StringIO("abc\n"))
    assert main(["chat", "gone.csv", "--policy", "actor-critic"]) == 0
    assert capsys.readouterr().out == jd.load("actor-critic")[0].policy("abc") + "\n"

    assert main(["eval", "capitals.csv", "--policy", "dqn"]) == 2
    assert len(capsys.readouterr().err.splitlines()) == 1
