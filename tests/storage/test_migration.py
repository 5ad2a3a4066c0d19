"""The release's checkpoints, whose replays hold each observation twice."""

import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from toys import Corridor

import jaxdial as jd
from jaxdial.run.programs import RunBatch
from jaxdial.storage import checkpoint, migration
from jaxdial.storage.folder import Folder
from jaxdial.workarounds import random

RELEASED = Path(__file__).parent / "released"
ITEMS = "state.replay.items."


def learner():
    return jd.learner("dqn", "zodiac", hidden=32, capacity=1000, batch_size=32, leave_rate=0.1)


@pytest.mark.parametrize("job", [0, 2])
def test_a_key_draws_the_transitions_that_it_drew_in_the_release(job):
    saved = checkpoint.Checkpoint.open(next(RELEASED.glob("dqn/checkpoints/*")))
    like = RunBatch.start.eval_shape(RunBatch.of([learner()], [0], 1, set()), None)
    replay = jax.device_put(saved.restore(job, "state", like).state.replay)
    old = {path: rows[job] for path, rows in checkpoint._read(saved, "state").items()}
    assert replay.size == old["state.replay.size"] == 1000

    key = jax.random.key(0)
    rows = replay.draw(key, 5_000).row
    slots = random.index_below(random.uniform(key, (5_000,)), 1000)
    now = replay.at(rows)
    then = replay.at(rows + now.ahead)
    for name in ("obs", "mask", "action", "reward", "discount"):
        np.testing.assert_array_equal(getattr(now, name), old[ITEMS + name][slots])
    for name in ("obs", "mask"):
        np.testing.assert_array_equal(getattr(then, name), old[f"{ITEMS}next_{name}"][slots])


def test_a_large_replay_keeps_what_follows_a_truncation_and_imitations_needs_no_more():
    class Wide(Corridor):
        def timestep(self, state, reward):
            return super().timestep(state, reward).replace(obs=jax.numpy.zeros(2**19))

        def rule_policy(self):
            return jd.random_policy(self)

    # The ring has turned once. From the oldest: 1 2 and a termination, then 5 6 7 and a truncation.
    obs, following, discount = [6, 7, 1, 2, 5], [8, 8, 2, 3, 6], [1, 1, 1, 0, 1]
    for kind in (jd.DQN, jd.Imitation):
        state = jax.eval_shape(kind(Wide(), jd.MLP(()), capacity=5).init, jax.random.key(0))
        wanted = checkpoint._by_path({"state": {"replay": state.replay}})
        old = {p: np.zeros(x.shape, x.dtype) for p, x in migration.as_saved(wanted, ()).items()}
        old["state.replay.size"][...], old["state.replay.cursor"][...] = 5, 2
        old[f"{ITEMS}obs"][:, 0] = obs
        if kind is jd.DQN:
            old[f"{ITEMS}next_obs"][:, 0], old[f"{ITEMS}discount"][:] = following, discount
        replay = jax.tree.unflatten(
            jax.tree.structure(state.replay), migration.upgraded(old, wanted)
        )
        assert (replay.size, replay.items.obs[replay.slots, 0].tolist()) == (5, obs)
        assert replay.next_row == (6 if kind is jd.DQN else 5)
        if kind is jd.DQN:
            ends = replay.slots + replay.items.ahead[replay.slots]
            assert replay.items.obs[ends, 0].tolist() == [8, 8, 2, 2, 6]


@pytest.mark.slow
def test_a_new_metric_is_left_out_of_a_point_that_it_covers_only_in_part(tmp_path, monkeypatch):
    def progress(folder, job, real=Folder.progress):
        """As if run 2 had been stopped between two points of its curve."""
        found = real(folder, job)
        if found.step == 40:
            found.curve.pop()
        return found

    monkeypatch.setattr(Folder, "progress", progress)
    options = {"eval_episodes": 100, "test_episodes": 200, "progress": False, "seeds": 2}
    options["out"] = shutil.copytree(RELEASED / "dqn", tmp_path / "dqn")
    results = jd.sweep(learner(), {"learning_rate": [3e-3, 1e-2]}, budget=1500, **options)
    logged = [run.table.dialogues[run.table.train_q_value.notna()].tolist() for run in results]
    assert logged[:3] == [[1500], [1500], [750, 1000, 1500]]
