"""One checkpoint, written and read back."""

from pathlib import Path

import numpy as np
import pytest

import jaxdial as jd
from jaxdial.storage import checkpoint
from jaxdial.storage.checkpoint import Checkpoint, Progress, Snapshot


def written(folder, state):
    return Checkpoint.write(folder, [Snapshot.of(0, Progress(), state=state, policy={})], "sweep")


def test_a_renamed_field_is_restored_under_either_name(tmp_path):
    old = written(tmp_path / "old", {"slow_weights": {"actor": np.arange(3)}})
    for name in ("slow_weights", "target_weights"):
        restored = old.restore(0, "state", {name: {"actor": np.zeros(3, int)}})
        assert restored[name]["actor"].tolist() == [0, 1, 2]
    with pytest.raises(jd.UsageError, match=r"no other_weights\.actor"):
        old.restore(0, "state", {"other_weights": {"actor": np.zeros(3, int)}})


def test_a_state_that_has_both_names_keeps_them_apart(tmp_path):
    state = {"slow_weights": np.array(1), "target_weights": np.array(2)}
    assert written(tmp_path, state).restore(0, "state", state) == state


def test_a_renamed_field_is_restored_from_the_released_format(monkeypatch):
    old = Checkpoint.open(min((Path(__file__).parent / "released/own/checkpoints").glob("run*")))
    saved = {path: array[0] for path, array in checkpoint._read(old, "policy").items()}
    monkeypatch.setitem(checkpoint._STORED_AS, "params_now", "weights")
    like = {path.replace("weights", "params_now"): np.zeros_like(x) for path, x in saved.items()}
    assert like.keys() != saved.keys()
    restored = old.restore(0, "policy", like)
    for path, array in saved.items():
        np.testing.assert_array_equal(restored[path.replace("weights", "params_now")], array)
