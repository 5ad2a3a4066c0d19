"""Runs leave their batch one at a time, trimmed, and are written while training goes on."""

import errno
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from children import save_always
from toys import QUICK, Drift, assert_same

import jaxdial as jd
from jaxdial.run import placement, saving
from jaxdial.storage import checkpoint
from jaxdial.storage.folder import Folder

ROWS = 1_001


class Filling(Drift):
    """Fills `rate` rows of a replay in each update, with a negative zero in the last of them."""

    def init(self, key, weights=None):
        more = {"replay": jnp.zeros((ROWS, 100)), "seen": jnp.zeros(10 * ROWS, bool)}
        return super().init(key, weights) | more | {"keys": jax.random.split(key, 2 * ROWS)}

    def update(self, key, state, step):
        state, metrics = super().update(key, state, step)
        end = jnp.int32(self.rate * (step + 1))
        replay = state["replay"].at[end - 1].set(state["weights"][0]).at[end, 7].set(-0.0)
        return state | {"replay": replay, "seen": state["seen"].at[end].set(True)}, metrics


def states(path):
    (folder := Folder(path)).scan()
    like = jax.eval_shape(Filling().init, jax.random.key(0))
    like = saving.Carry(like, {"move": np.float32(0)})
    found = [folder.restore(job, "state", like) for job in sorted(folder._kept)]
    return [np.asarray(checkpoint.bits_of(x)).tobytes() for x in jax.tree.leaves(found)]


@pytest.mark.parametrize(
    ("parallel", "room"), [(2, 10**9), pytest.param(1, 0, marks=pytest.mark.medium)]
)
def test_an_accelerator_saves_the_same_bits_and_sends_only_used_rows(
    tmp_path, monkeypatch, parallel, room
):
    def sweep(out, budget):
        grid = {"rate": [1, 30, 250]}
        options = {"eval_every": 2, **QUICK}
        return jd.sweep(Filling(), grid, budget=budget, parallel=parallel, out=out, **options)

    expected, sent, of = sweep(tmp_path / "cpu", 4), [], checkpoint.Snapshot.of

    def noted(*arguments, **items):
        sent.append(len(items["state"].state["replay"]))
        return of(*arguments, **items)

    monkeypatch.setattr(checkpoint.Snapshot, "of", noted)
    monkeypatch.setattr(saving, "_shares_memory", lambda: False)
    monkeypatch.setattr(saving, "PIECE_BYTES", 20 * 400)
    monkeypatch.setattr(placement.Resources, "room_to_save", lambda *_: room)
    sweep(tmp_path / "device", 2)
    assert_same(sweep(tmp_path / "device", 4), expected)
    assert states(tmp_path / "device") == states(tmp_path / "cpu")
    assert sorted(sent) == [20, 20, 80, 140, 520, ROWS]


def test_training_goes_on_while_the_disk_is_busy(tmp_path, monkeypatch):
    ended, write, steps = threading.Event(), checkpoint.Checkpoint.write, []

    def slow(parent, snapshots, sweep):
        assert ended.wait(60)
        steps.append(snapshots[0].progress.step)
        # The updates since then have not touched the copy.
        assert snapshots[0].arrays["state"]["state.weights"][0] == steps[-1]
        return write(parent, snapshots, sweep)

    save_always(monkeypatch.setattr)
    monkeypatch.setattr(checkpoint.Checkpoint, "write", slow)
    options = {"callback": lambda row: row["final"] and ended.set(), **QUICK}
    jd.train(Drift(noise=0.0), budget=5, out=tmp_path, **options)
    assert steps == [1, 2, 3, 4, 5] and jd.load(tmp_path)[0].metrics == {"distance": 5}


def test_copies_that_wait_for_the_disk_stay_within_their_room(tmp_path, monkeypatch):
    held, reserve = [], saving.Saver._reserve
    monkeypatch.setattr(
        saving.Saver, "_reserve", lambda s, n: reserve(s, n) or held.append(s._held)
    )
    monkeypatch.setattr(placement.Resources, "room_to_save", lambda *_: 60)
    jd.sweep(Drift(), seeds=30, workers=2, budget=1, out=tmp_path, **QUICK)
    assert len(held) == 30 and max(held) <= 60


def stop(row):
    raise StopIteration


@pytest.mark.parametrize("is_saved", [False, True])
def test_a_callback_stops_a_sweep_which_returns_its_work(tmp_path, capsys, is_saved):
    options = {"seeds": 2, "workers": 1, "out": tmp_path if is_saved else None, **QUICK}
    results = jd.sweep(Drift(noise=0.0), callback=stop, **options)
    assert "StopIteration" in capsys.readouterr().err
    assert [(run.spent, run.metrics) for run in results] == [(10, {}), (0, {})]
    assert results[0].policy.weights[0] == 10
    with pytest.raises(jd.UsageError, match="not been trained|before it began"):  # noqa: RUF043
        _ = results[1].policy
    assert jd.sweep(Drift(noise=0.0), **options).final.distance.tolist() == [20, 20]


def test_a_stop_does_not_hide_a_failed_save(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(checkpoint, "_save_arrays", full)
    with pytest.raises(jd.UsageError, match="No space left"):
        jd.train(Drift(), out=tmp_path, callback=stop, **QUICK)
