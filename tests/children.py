"""Sweeps in processes of their own, to be killed, starved or joined.

python children.py LEARNER FOLDER [MODE [ARGUMENT...]]
"""

import dataclasses
import itertools
import os
import subprocess
import sys
import time
from unittest import mock

import jax
from toys import QUICK, Corridor, Relay, small_dqn

import jaxdial as jd
from jaxdial.registry import learners, tasks
from jaxdial.run import distributed, engine, grid, saving
from jaxdial.storage import checkpoint

STAGE_UPDATES = 4
SAVES_PER_LIFE = 3


def learner(name):
    """A toy, or a learner of the command line on the first built-in task that suits it."""
    toys = {"relay": Relay, "corridor": lambda: small_dqn(Corridor())}
    if name in toys:
        return toys[name]()
    suited = (
        n for n, task in tasks.TASKS.items() if not task.data and name in learners.suited(task)
    )
    return jd.learner(name, next(suited))


def sweep(name, out, updates=32, seeds=2, **options):
    own, stages_of = learner(name), grid.stages_of

    def short_stages(*arguments, **keywords):
        return [
            dataclasses.replace(stage, budget=STAGE_UPDATES * stage.learner.units_per_update)
            for stage in stages_of(*arguments, **keywords)
        ]

    budget = updates * own.units_per_update
    with mock.patch.object(grid, "stages_of", short_stages):
        return jd.sweep(own, seeds=seeds, budget=budget, out=out, **QUICK | options)


def start(*arguments, **environment):
    return subprocess.Popen(
        [sys.executable, __file__, *map(str, arguments)],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(child, status=0):
    try:
        output, _ = child.communicate(timeout=900)
    finally:
        child.kill()
    assert child.returncode == status, output
    return output


def save_always(patch=setattr):
    patch(engine, "CHUNK_SECONDS", 0)
    patch(engine, "CHECKPOINT_SECONDS", 0)
    patch(engine, "CHECKPOINT_SHARE", float("inf"))


def _be_mortal():
    """Tells of each save, and hangs in the middle of the last, so as never to outrun the killer."""
    write, saves = checkpoint.Checkpoint.write, itertools.count(1)

    def hang(folder):
        print("hung", flush=True)
        time.sleep(900)

    def announced(*arguments):
        if next(saves) > SAVES_PER_LIFE:
            checkpoint._checksum = hang
        print("saving", flush=True)
        written = write(*arguments)
        print("saved", flush=True)
        return written

    save_always()
    checkpoint.Checkpoint.write = announced
    print("starting", flush=True)


def main(name, out, mode="whole", *arguments):
    if mode == "mortal":
        _be_mortal()
    if mode == "joined":
        distributed.connect(arguments[0], 2, int(arguments[1]))
        print("connected", flush=True)
    if mode not in ("joined", "devices"):
        return sweep(name, out)
    rows, swept = [], {"rate" if name == "relay" else "prize": [0.5, 2, 9]}
    if mode == "devices":
        assert jax.device_count() == 4
        # Saved as on an accelerator, and restored run by run.
        with mock.patch.multiple(saving, _shares_memory=lambda: False, PIECE_BYTES=8):
            for updates in (10, 32):
                sweep(name, f"{out}-vmapped", updates, grid=swept, seeds=3, parallel=2)
    # In two sittings, so that a restored state is placed too, and the folder grows.
    sweep(name, out, 10, grid=swept, seeds=2)
    results = sweep(name, out, grid=swept, seeds=3, callback=rows.append)
    print(
        "trained", sum(row["final"] and not row["stage"] for row in rows), "of", len(results.final)
    )
    print("policies", len([run.policy for run in results]))


if __name__ == "__main__":
    main(*sys.argv[1:])
