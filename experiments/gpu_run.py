"""Everything that should be known about a GPU, in under nine minutes.

    python -m experiments.gpu_run FOLDER

It runs the parity tests, checks whether seeds repeat, and times every system over batch sizes and
sweep widths. FOLDER gets parity.csv, seeds.csv and speed.csv, which grow by a row as each step
ends, and log.txt. The most important steps start first. The same command goes on with any that are
left, and ends with status 0 once every step has passed.

Each step is a process, so that all cores compile at once. While one is timed, the rest are paused.
"""

import argparse
import collections
import contextlib
import dataclasses
import hashlib
import json
import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import time
import traceback
from pathlib import Path

import joblib
import psutil

from experiments import gpu_steps

ROOT = Path(__file__).parent.parent
SECONDS = 520  # which leaves time to start Python, and to write the tables
TIMING_SECONDS = 60  # the most for which one step may hold up the others
HOST_BYTES = 4e9  # for each process


def work(step, pipe, log):
    """A step's whole process. It sends "ready" before it is timed, and in the end its row."""
    with log.open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The steps share the device.
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {step.flags}".strip()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent.

    def wait_for_quiet():
        pipe.send("ready")
        pipe.recv()

    try:
        row = step.run(wait_for_quiet)
    except Exception as error:
        print(f"{step.name} failed:\n{traceback.format_exc()}")
        row = {"error": f"{type(error).__name__}: {error}".partition("\n")[0]}
    sys.stdout.flush()
    pipe.send(row)


class Worker:
    def __init__(self, step, folder):
        context = multiprocessing.get_context("spawn")
        self.step, (self.pipe, theirs) = step, context.Pipe()
        self.process = context.Process(target=work, args=(step, theirs, folder / "log.txt"))
        self.process.start()
        theirs.close()

    def message(self, seconds):
        if not self.pipe.poll(max(seconds, 0)):
            return {"error": "out of time"}
        try:
            return self.pipe.recv()
        except (EOFError, ConnectionError):
            self.process.join(1)
            return {"error": f"its process ended with status {self.process.exitcode}"}

    def signal(self, number):
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.process.pid, number)

    def end(self):
        self.process.kill()
        self.process.join(5)  # Its memory is free once it has gone.


def rows_of(steps, folder, workers, gigabytes, deadline):
    """Runs `steps`, as many at once as there are cores and memory, and yields each with its row."""
    waiting, running = list(steps), []
    try:
        while (waiting or running) and time.monotonic() < deadline:
            for step in list(waiting):
                taken = sum(worker.step.gigabytes for worker in running)
                if not running or (len(running) < workers and taken + step.gigabytes <= gigabytes):
                    waiting.remove(step)
                    running.append(Worker(step, folder))
            pipes = {worker.pipe: worker for worker in running}
            for pipe in multiprocessing.connection.wait(pipes, deadline - time.monotonic())[:1]:
                worker = pipes[pipe]
                if (row := worker.message(0)) == "ready":
                    row = timed_alone(worker, running, deadline)
                worker.end()
                running.remove(worker)
                if row != {"error": "out of time"} or time.monotonic() < deadline:
                    yield worker.step, row
    finally:
        for worker in running:
            worker.signal(signal.SIGKILL)


def timed_alone(worker, running, deadline):
    others = [each for each in running if each is not worker]
    for other in others:
        other.signal(signal.SIGSTOP)
    with contextlib.suppress(ConnectionError):  # `message` says how it ended.
        worker.pipe.send("go")
    row = worker.message(min(TIMING_SECONDS, deadline - time.monotonic()))
    for other in others:
        other.signal(signal.SIGCONT)
    return row


def source_digest():
    files = sorted(ROOT.glob("jaxdial/**/*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]


def replace(file, text):
    """A kill leaves the old file or the new one."""
    draft = file.with_suffix(".draft")
    draft.write_text(text)
    draft.replace(file)


def save(folder, setup, steps, rows):
    replace(folder / "rows.json", json.dumps({"setup": setup, "rows": rows}, indent=1))
    by_table = collections.defaultdict(list)
    for step in steps:
        if step.name in rows:
            by_table[step.table].append(dataclasses.asdict(step) | rows[step.name])
    tables = gpu_steps.tables(by_table)
    for name, table in tables.items():
        replace(folder / f"{name}.csv", table.assign(**setup).to_csv(index=False))
    return tables


def main():
    began = time.monotonic()
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seconds", type=float, default=SECONDS, help="when to stop")
    parser.add_argument("--only", default="", help="run just the steps with this in their names")
    parser.add_argument("--rehearse", action="store_true", help="a few small steps, on any device")
    arguments = parser.parse_args()
    folder, deadline = arguments.folder.resolve(), began + arguments.seconds
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # which ends the workers too

    steps = gpu_steps.REHEARSAL if arguments.rehearse else gpu_steps.PLAN
    if not (chosen := [step for step in steps if arguments.only in step.name]):
        parser.error(f"no step has {arguments.only} in its name")
    is_begun = (folder / "rows.json").exists()
    if not is_begun and any(file.name != "log.txt" for file in folder.glob("*")):
        parser.error(f"{folder} holds other files")
    folder.mkdir(parents=True, exist_ok=True)

    probe = Worker(gpu_steps.Probe(), folder)
    try:
        setup = probe.message(deadline - time.monotonic())
    finally:
        probe.end()
    if "error" in setup:
        parser.error(f"JAX did not start: {setup['error']}")
    if setup["device"] == "cpu" and not arguments.rehearse:
        parser.error("JAX finds no GPU; use --rehearse to try the command on a CPU")
    gigabytes, setup = setup.pop("gigabytes"), setup | {"source": source_digest()}
    saved = json.loads((folder / "rows.json").read_text()) if is_begun else {"setup": setup}
    if changed := [name for name in setup if saved["setup"][name] != setup[name]]:
        parser.error(f"the rows in {folder} are for another {changed[0]}; name a new folder")

    rows = saved.get("rows", {})

    def left():
        """New steps come before those that failed, so that a second try gets further."""
        failed = [step for step in chosen if "error" in rows.get(step.name, ())]
        return [step for step in chosen if step.name not in rows] + failed

    workers = min(joblib.cpu_count(), psutil.virtual_memory().available // HOST_BYTES)
    tables = save(folder, setup, steps, rows)
    with contextlib.closing(rows_of(left(), folder, workers, gigabytes, deadline)) as results:
        for step, row in results:
            rows[step.name] = row
            tables = save(folder, setup, steps, rows)
            verdict = row.get("error", "done")
            print(f"{time.monotonic() - began:3.0f} s  {step.name}: {verdict}", flush=True)

    for table in tables.values():
        shown = table.drop(columns=gpu_steps.DETAILS, errors="ignore").astype(object).fillna("")
        print(f"\n{shown.to_string(index=False, float_format='{:.4g}'.format)}")
    print(
        f"\n{len(chosen) - len(left())} of {len(chosen)} steps have passed, on {setup['device']}."
    )
    return 1 if left() else 0


if __name__ == "__main__":
    sys.exit(main())
