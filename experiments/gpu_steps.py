"""The steps of `gpu_run.py`, in order of importance. JAX is imported only in a step's process."""

import collections
import dataclasses
import functools
import hashlib
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent
OPTIONS = {
    "": "",
    # Loops run inside CUDA graphs too, so that none waits for the host.
    "graphs": "--xla_gpu_graph_min_graph_size=1 --xla_gpu_enable_command_buffer="
    "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,DYNAMIC_SLICE_FUSION,CONDITIONAL,WHILE",
    "deterministic": "--xla_gpu_deterministic_ops=true",
}
DETAILS = ["budget", "per_second_se", "repeats", "warm_up_cpu_seconds"]  # saved, but not printed
SEED_UPDATES = 20


class Step:
    """`run(wait_for_quiet)` gives a row of its `table`. One with an "error" is tried again."""

    option = ""  # of OPTIONS
    gigabytes = 1.0  # that it may take on the device

    @property
    def name(self):
        fields = ((k, v) for k, v in dataclasses.asdict(self).items() if v)
        words = (v if isinstance(v, str) else f"{k}={v}" for k, v in fields)
        return " ".join([type(self).__name__.lower(), *words])

    @property
    def flags(self):
        return OPTIONS[self.option]


@dataclasses.dataclass(frozen=True)
class Probe(Step):
    def run(self, wait_for_quiet):
        import jax

        device = jax.devices()[0]
        limit = (device.memory_stats() or {}).get("bytes_limit", float("inf"))
        return {"device": device.device_kind, "jax": jax.__version__, "gigabytes": limit / 1e9}


@dataclasses.dataclass(frozen=True)
class Parity(Step):
    tests: str
    table = "parity"

    def run(self, wait_for_quiet):
        import pytest

        counts = collections.Counter(passed=0, failed=0, skipped=0)

        class Count:
            def pytest_runtest_logreport(self, report):
                counts[report.outcome] += report.when == "call" or not report.passed

        options = ["-q", "-m", "not slow", "-p", "no:cacheprovider"]
        status = pytest.main([str(ROOT / self.tests), *options], plugins=[Count()])
        has_passed = status == 0 and not counts["skipped"]
        return {**counts} | ({} if has_passed else {"error": "not all passed; see log.txt"})


@dataclasses.dataclass(frozen=True)
class Seeds(Step):
    """Trains the same seeds twice. Another `process` compiles anew, and may pick other kernels."""

    task: str
    learner: str
    width: int
    process: int
    option: str = ""
    table = "seeds"
    gigabytes = 2.0

    def run(self, wait_for_quiet):
        import jax
        import numpy as np

        import jaxdial as jd
        from jaxdial.run.programs import RunBatch

        learner = jd.learner(self.learner, self.task)
        batch = RunBatch.of([learner], range(self.width), self.width, set())

        def digest():
            carry = batch.advance(batch.start(None), 0, SEED_UPDATES)
            leaves = jax.tree.leaves((batch.policies(carry).weights, carry.totals))
            return hashlib.sha256(b"".join(np.asarray(x).tobytes() for x in leaves)).hexdigest()

        return {"first": digest(), "second": digest()}


@dataclasses.dataclass(frozen=True)
class Speed(Step):
    """A row of `jaxdial bench`."""

    benchmark: str
    batch: int | None = None
    width: int | None = None
    budget: int | None = None
    option: str = ""
    table = "speed"

    @property
    def gigabytes(self):
        """Roughly. A replay takes most of a run's memory."""
        per_run = 0.12 if ":dqn" in self.benchmark else 0.06
        return 1 + per_run * (self.width or 0) + 2e-5 * (self.batch or 0)

    def run(self, wait_for_quiet):
        from jaxdial.bench import suite, workloads

        sizes = ([size] if size else [] for size in (self.batch, self.width))
        [benchmark], row = suite.choose([self.benchmark], *sizes, budget=self.budget), {}
        work = benchmark.kind.work(benchmark.case)

        def run(seed):
            units = work.run(seed)
            if not row:  # The first call compiles, and is not timed.
                row["warm_up_cpu_seconds"] = round(time.process_time())
                wait_for_quiet()
            return units

        measured = workloads.measure(dataclasses.replace(work, run=run))
        kept = "per_second", "unit", "per_second_se", "slowest", "fastest", "repeats", "peak_mb"
        return {"batch": work.batch} | {name: measured[name] for name in kept} | row


@dataclasses.dataclass(frozen=True)
class Names(Step):
    """Finds a mistake in the plan before a GPU is at hand. It passes over tasks with no data."""

    table = "plan"

    def run(self, wait_for_quiet):
        from jaxdial import downloads
        from jaxdial.bench import suite
        from jaxdial.registry.tasks import TASKS

        def has_data(task):
            return not TASKS[task].data or downloads.is_present(TASKS[task].data)

        kinds_of = functools.cache(suite.kinds_of)
        for step in PLAN:
            if isinstance(step, Seeds) and has_data(step.task):
                assert step.learner in kinds_of(step.task), step
            if isinstance(step, Speed) and step.benchmark != suite.PEAK:
                task, work = step.benchmark.split(":")
                sizes = {axis for axis in ("batch", "width") if getattr(step, axis)}
                assert not has_data(task) or sizes <= {*kinds_of(task)[work].axes}, step
        return {"steps": len(PLAN)}


def seeds(task, learner, width=4, option=""):
    return [Seeds(task, learner, width, process, option) for process in (1, 2)]


def over_batches(benchmark, *batches, **rest):
    return [Speed(benchmark, batch, **rest) for batch in batches]


def over_widths(benchmark, *widths, budget=300, **rest):
    return [Speed(benchmark, width=width, budget=budget, **rest) for width in widths]


CR, LAP = "pydial/CR/3", "pydial/LAP/3"
PLAN = [
    *(Parity(str(file.relative_to(ROOT))) for file in sorted(ROOT.glob("tests/**/test_parity.py"))),
    *over_widths(f"{CR}:dqn", 256, 1),
    *over_batches(f"{CR}:rule", 16_384, 131_072),
    *seeds(CR, "dqn"),
    *over_widths(f"{CR}:gnn", 256, 1),
    Speed("dealornodeal:search", 512),
    Speed("multi30k:likelihood"),
    Speed("movie:rule", 16_384),
    Speed("multiwoz:rule", 16_384),
    Speed("matmul"),
    # Whether the options are worth setting, and the other systems.
    *over_widths(f"{CR}:dqn", 256, 1, option="graphs"),
    Speed(f"{CR}:rule", 16_384, option="graphs"),
    *seeds(CR, "gnn"),
    Parity("tests/run/test_saving.py"),  # Runs leave an accelerator by a path of their own.
    *over_widths("multiwoz:ppo", 1, budget=None),
    *seeds("multi30k", "likelihood", width=1),
    *over_widths(f"{CR}:ppo", 256, 1),
    Speed("spelling:actor-critic"),
    Speed("spelling:beam", 4_096),
    Speed("negotiation:self-play", 4_096),
    Speed("dealornodeal:likelihood"),
    Speed("dealornodeal:search", 512, option="graphs"),
    Speed("zodiac:rule", 16_384),
    Speed(f"{LAP}:rule", 16_384),
    *seeds("multi30k", "likelihood", width=1, option="deterministic"),
    Speed("multi30k:likelihood", option="deterministic"),
    # The curves between and beyond those sizes.
    Speed(f"{CR}:rule", 1_024),
    *over_widths(f"{CR}:dqn", 16),
    *over_widths(f"{CR}:gnn", 16),
    *over_widths("movie:dqn", 1, 64),
    *over_widths("multiwoz:ppo", 16, budget=None),
    *over_widths("zodiac:dqn", 1, 256),
    *over_batches("movie:rule", 1_024, 131_072),
    *over_batches("zodiac:rule", 1_024, 131_072),
    *over_batches("multi30k:likelihood", 256),
    *over_widths("spelling:likelihood", 1, 16, budget=None),
    Speed("spelling:beam", 4_096, option="graphs"),
    Speed("dealornodeal:search", 64),
    Speed("pydial/SFR/3:rule", 16_384),
    # Whole sweeps, with their evaluations. 30 runs are a domain's part of the GNN's table.
    *over_widths(f"{CR}:dqn-run", 1, 256, budget=1_000),
    *over_widths(f"{LAP}:gnn-run", 30, budget=4_000),
]
REHEARSAL = [
    Speed("zodiac:rule", 8, option="graphs"),
    Parity("tests/workarounds/test_random.py::test_draws_are_those_of_jax_bit_for_bit"),
    *seeds("zodiac", "imitation", width=2, option="deterministic"),
    Names(),
]


def tables(rows):
    """From each table's rows. The two processes of a check of seeds become one row."""
    import pandas as pd

    def verdict(processes):
        done = processes.dropna(subset="first")
        in_one = (done["first"] == done["second"]).all() if len(done) else None
        across = done["first"].nunique() == 1 if len(done) > 1 else None
        error = "; ".join(processes.error.dropna())
        return pd.Series({"repeat_in_process": in_one, "repeat_across": across, "error": error})

    found = {name: pd.DataFrame(own) for name, own in rows.items()}
    if "seeds" in found:
        keys = ["task", "learner", "width", "option"]
        checks = found["seeds"].reindex(columns=[*keys, "first", "second", "error"])
        found["seeds"] = checks.groupby(keys, sort=False).apply(verdict).reset_index()
    if "speed" in found:
        sizes = dict.fromkeys(["batch", "width", "budget"], "Int64")
        found["speed"] = found["speed"].astype(sizes).sort_values(["benchmark", "option", *sizes])
    return found
