"""One checkpoint, written and read back."""

from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxdial as jd
from jaxdial.storage import checkpoint
from jaxdial.storage.checkpoint import Checkpoint, Progress, Snapshot


def written(folder, state):
    return Checkpoint.write(folder, [Snapshot.of(0, Progress(), state=state, policy={})], "sweep")


@given(
    used=st.lists(st.integers(0, 3_000), min_size=1, max_size=3),
    dtype=st.sampled_from(
        [np.float32, np.bool_, np.uint8, jax.numpy.bfloat16, jax.numpy.float8_e5m2]
    ),
)
def test_arrays_come_back_bit_for_bit(tmp_path_factory, used, dtype):
    def tree(rows):
        replay = np.zeros((3_000, 200), dtype)
        replay[: rows // 2] = 1
        replay[max(rows - 1, 0) : rows, -1] = 1 if dtype in (np.bool_, np.uint8) else -0.0
        return {
            "replay": replay,
            "file": np.zeros(0),
            "allow_pickle": np.True_,
            "a.b": np.int32(rows),
            "a": {"b": np.float32("nan")},
        }

    snapshots = [
        checkpoint.Snapshot.of(job, checkpoint.Progress(1), state=tree(rows), policy=None)
        for job, rows in enumerate(used)
    ]
    assert snapshots[0].nbytes < tree(0)["replay"][: used[0] + 1].nbytes + 2**18 + 9
    written = checkpoint.Checkpoint.write(tmp_path_factory.mktemp("arrays"), snapshots, "id")
    for job, rows in enumerate(used):
        trees = written.restore(job, "state", tree(0)), tree(rows)
        restored, expected = ([x.tobytes() for x in jax.tree.leaves(each)] for each in trees)
        assert restored == expected


@pytest.mark.parametrize("share", [0, 0.1, 1])
@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.complex128, jax.numpy.bfloat16])
def test_an_array_takes_room_only_for_what_is_not_zero(tmp_path, share, dtype):
    rng, shape = np.random.default_rng(0), (1_001, 201)
    array = (rng.normal(0, 1e6, shape) * (rng.random(shape) < share) + 0.0).astype(dtype).T
    checkpoint._save_arrays(file := tmp_path / "arrays.npz", {"a": array})
    (loaded,) = checkpoint._load_arrays(file).values()
    assert (loaded.shape, loaded.tobytes()) == (array.shape, array.tobytes())
    assert file.stat().st_size < share * array.nbytes + array.size / 2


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
