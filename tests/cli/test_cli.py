import io
import json
import os
import shlex
import signal
import subprocess
import sys

import pytest
from toys import Corridor, Drift, Relay

import jaxdial as jd
from jaxdial import cli
from jaxdial.cli import main

SMALL = "--budget 4e1 --set hidden=16 capacity=500 --set gradient_steps=5 batch_size=16"


@pytest.fixture
def run(capsys):
    def run(line, status=0):
        assert main(shlex.split(line)) == status
        printed = capsys.readouterr()
        return (
            printed.err if status else json.loads(printed.out) if "--json" in line else printed.out
        )

    return run


def test_train_equals_python_and_its_runs_can_be_evaluated(run, tmp_path, capsys):
    rows = run(f"train zodiac {SMALL} --seeds 2 --grid leave_rate=0,0.3 --out {tmp_path} --json")
    small = {"hidden": [16], "capacity": 500, "gradient_steps": 5, "batch_size": 16}
    learner = jd.learner("dqn", "zodiac", **small)
    results = jd.sweep(learner, {"env.leave_rate": [0, 0.3]}, seeds=2, budget=40)
    for row, expected in zip(rows, results.summary().to_dict("records"), strict=True):
        assert (
            row.items()
            >= {"task": "zodiac", "preset": "tuned", "capacity": 500, **expected}.items()
        )

    (row,) = run(f"eval zodiac --policy {tmp_path}:3 --seed 5 --set env.masks=on --json")
    score = jd.evaluate(jd.make("zodiac", masks=True), results[3].policy, seed=5)
    assert row.items() >= score.items()
    pooled = run(f"eval zodiac --policy {tmp_path} --json")
    assert [(row["trained.env.leave_rate"], row["seeds"]) for row in pooled] == [(0, 2), (0.3, 2)]
    assert main(["eval", "zodiac", "--policy", f"{tmp_path}:3"]) == 0
    assert "trained with leave_rate=0.3, evaluated with 0.02" in capsys.readouterr().err
    assert "nearest valid value is 3" in run(f"eval zodiac --policy {tmp_path}:4", status=2)


def test_train_prints_a_curve_dialogues_and_a_score(run):
    text = run(f"train zodiac {SMALL}")
    for part in ("Learning curve", "reward_per_turn", "\n40 ", "system: ", "Final evaluation"):
        assert part in text


@pytest.mark.medium
def test_the_paper_preset_runs_on_the_train_goals_and_fits_no_other_task(run, movie, tmp_path):
    (row,) = run(
        f"train movie --preset paper --budget 100 --set split=train --out {tmp_path} --json"
    )
    assert (row["dialogues"], row["env.split"]) == (100, "train")
    assert "does not fit" in run(f"eval zodiac --policy {tmp_path}", status=2)


def test_a_learner_of_another_unit_and_metric_prints_its_stages(run, monkeypatch):
    class Reading(Relay):
        env: Corridor = Corridor()

    monkeypatch.setattr(jd, "learner", lambda *_: Reading(noise=0.0), raising=False)
    monkeypatch.setattr(jd, "transcript", lambda *_, episode: f"sample {episode}", raising=False)
    text = run("train zodiac --budget 5")
    for part in ("Stage walk\nupdates  distance\n3        230.00", "sample 1", "over examples"):
        assert part in text


def test_sigterm_saves_as_ctrl_c_does(run, monkeypatch, tmp_path):
    class Signalling(Drift):
        def score(self, outcomes):
            if outcomes[0] == 10:
                signal.raise_signal(signal.SIGTERM)
            return super().score(outcomes)

    monkeypatch.setattr(jd, "learner", lambda *_: Signalling(noise=0.0), raising=False)
    assert "is saved" in run(f"train zodiac --budget 1e9 --out {tmp_path}", status=130)
    assert jd.load(tmp_path)[0].spent >= 10


def test_json_has_null_for_an_undefined_error(run):
    assert run("eval zodiac --policy rule --episodes 1 --json")[0]["success_se"] is None


def test_list(run):
    assert "built in" in run("list")
    assert "env.off_topic_rate" in run("list zodiac")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train moive", "unknown task 'moive'; the nearest is 'movie'"),
        ("train zodiac --set leave_rat=0.1", "the nearest is 'env.leave_rate'"),
        ("train zodiac --set leave_rate=20%", "env.leave_rate must be a finite number, not '20%'"),
        ("train zodiac --set leave_rate", "expected name=value"),
        ("train zodiac --set masks=1 --set masks=0", "given twice"),
        ("train zodiac --set masks=1 --grid env.masks=0,1", "in both --set and --grid"),
        ("train zodiac --grid hidden=[8,8],[0]", "net.hidden=0 is below"),
        ("train zodiac --set preset=paper", "use --preset"),
        ("train zodiac --seeds 0", "seeds=0 is below"),
        ("train zodiac --memory 0", "memory must be a number of GB"),
        ("train zodiac --processes 2", "need --coordinator"),
        ("report no/such", "not a jaxdial run folder"),
        ("eval zodiac --policy rules", "the nearest is 'rule'"),
        ("eval zodiac --policy no/such", "not a jaxdial run folder"),
        ("bench zodiac:rul", "the nearest is 'zodiac:rule'"),
        ("bench zodiac:rule --widths 2", "--widths does not apply to zodiac:rule"),
        ("bench zodiac:rule --batches 0", "batch=0 is below"),
        ("bench zodiac --set double=0", "unknown setting 'double'"),
        ("bench zodiac:rule --plot speed.png", "needs several --batches or --widths"),
        ("bench zodiac:rule --batches 1 2 --plot speed.txt", "unknown kind of picture"),
        ("bench zodiac:rule --batches 1 2 --plot no/such.png", "no folder no"),
        ("download movies", "the nearest is 'movie'"),
    ],
)
def test_bad_input_gets_one_line(run, line, message):
    (printed,) = run(line, status=2).splitlines()
    assert message in printed


def test_a_path_named_none_is_a_path(run, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(jd, "learner", lambda *_: Drift(), raising=False)
    assert "None is not a jaxdial run folder" in run("train zodiac --start None", status=2)
    assert "is a URL" in run("train zodiac --out gs://bucket/run", status=2)
    run("train zodiac --out None --json")
    assert [path.name for path in tmp_path.iterdir()] == ["None"]
    assert jd.load("None")[0].spent == 20


def test_an_interrupt_with_no_folder_does_not_speak_of_a_save(run, monkeypatch):
    monkeypatch.setattr(jd, "learner", lambda *_: signal.raise_signal(signal.SIGTERM))
    assert run("train zodiac --out never", status=130) == "jaxdial: stopped\n"


def test_letters_that_the_output_cannot_encode_are_escaped(monkeypatch):
    monkeypatch.setitem(cli._VERBS, "list", lambda: print("é 茶"))
    monkeypatch.setattr("sys.stdout", stream := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert main(["list"]) == 0
    assert stream.buffer.getvalue() == b"\xe9 \\u8336\n"


def test_a_reader_that_has_left_gets_no_error():
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "jaxdial", "download", "zodiac"]
    ended = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (ended.returncode, ended.stderr) == (141, b"")


def test_a_bad_byte_does_not_end_a_piped_chat(run, monkeypatch):
    replies = []
    for byte in (b"", b"\xff"):
        lines = b"hello " + byte + b"\nI was born on 3 May\n"
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(lines), "utf-8"))
        replies.append(run("chat zodiac --policy rule --seed 0"))
    assert replies[0] == replies[1] and replies[0].count("\n") >= 2
