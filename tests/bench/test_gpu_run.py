"""The command for a machine with a GPU, rehearsed on a CPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.medium


def run(*arguments):
    command = [sys.executable, "-m", "experiments.gpu_run", *map(str, arguments)]
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def test_a_rehearsal_resumes_and_writes_every_table(tmp_path):
    first = run(tmp_path, "--rehearse", "--only", "zodiac:rule")
    assert first.returncode == 0, first
    speed = pd.read_csv(tmp_path / "speed.csv")
    assert speed[["benchmark", "batch", "unit"]].values.tolist() == [["zodiac:rule", 8, "turns"]]
    assert 0 < speed.slowest.item() <= speed.per_second.item() <= speed.fastest.item()

    second = run(tmp_path, "--rehearse")
    assert second.returncode == 0, (second, (tmp_path / "log.txt").read_text())
    assert pd.read_csv(tmp_path / "speed.csv").equals(speed)
    assert pd.read_csv(tmp_path / "parity.csv").eval("passed > failed == skipped == 0").item()
    assert pd.read_csv(tmp_path / "seeds.csv").eval("repeat_in_process & repeat_across").item()

    saved = json.loads((tmp_path / "rows.json").read_text())
    saved["setup"]["device"] = "another"
    (tmp_path / "rows.json").write_text(json.dumps(saved))
    assert "are for another device" in run(tmp_path, "--rehearse").stderr
    assert json.loads((tmp_path / "rows.json").read_text()) == saved


def test_it_refuses_a_cpu_and_a_folder_of_other_files_and_keeps_its_deadline(tmp_path):
    assert "finds no GPU" in run(tmp_path).stderr
    assert "out of time" in run(tmp_path, "--rehearse", "--seconds", 0).stderr
    (tmp_path / "speed.csv").write_text("mine")
    assert "holds other files" in run(tmp_path, "--rehearse").stderr
    assert (tmp_path / "speed.csv").read_text() == "mine"
