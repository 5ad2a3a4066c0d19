import json

import jax
import jax.numpy as jnp
import pytest
from flax import struct
from toys import Corridor, Drift

from jaxdial.bench import suite, workloads
from jaxdial.bench.suite import Case, kinds_of
from jaxdial.cli import main
from jaxdial.registry import learners, tasks


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(workloads, "REPEAT_SECONDS", 0)
    monkeypatch.setattr(jax, "clear_caches", lambda: None)  # Other tests share their programs.


def measured(seconds):
    """Work of ten units a call, on a clock that each call moves by the next of `seconds`."""
    spent = []

    def run(seed):
        spent.append(seconds[seed])
        return 10

    return workloads.measure(workloads.Work("units", run), clock=lambda: sum(spent))


def test_compiling_is_kept_apart_from_the_median():
    row = measured([7.5, 0.5, 0.25, 2, 0.5, 1])
    assert (row["per_second"], row["slowest"], row["fastest"]) == (20, 5, 40)
    assert (row["compile_seconds"], row["repeats"]) == (7, 5)


def test_slow_work_has_fewer_repeats_and_quick_work_more_calls(monkeypatch):
    assert measured([60] * 4)["repeats"] == 3
    monkeypatch.setattr(workloads, "REPEAT_SECONDS", 0.5)
    row = measured([1, *[0.125, 0.375] * 5])
    assert row["slowest"] == row["fastest"] == 40


def test_memory_is_that_of_the_works_own_programs():
    large, small = (workloads.measure(workloads.products(n))["peak_mb"] for n in (201, 51))
    assert 2 <= large * 1e6 / (4 * 201**2) < 5
    assert 2 <= small * 1e6 / (4 * 51**2) < 5


class Stop(struct.PyTreeNode):
    def init(self, timestep):
        return None

    def act(self, key, carry, timestep):
        return None, jnp.int32(1)


def test_simulation_counts_real_turns_and_reads_every_observation():
    class Poisoned(Corridor):
        def timestep(self, state, reward):
            timestep = super().timestep(state, reward)
            return timestep.replace(obs=(timestep.obs, jnp.array([0, -jnp.inf])))

    # Stopping takes one turn of the three. Only a reader of the last number would walk on.
    assert workloads.simulation(Corridor(), Stop(), 4).run(0) == 4 * workloads.ROUNDS
    assert workloads.simulation(Poisoned(), Stop(), 4).run(0) == 3 * 4 * workloads.ROUNDS


def test_learners_count_all_their_runs():
    class Reader(Drift):
        batch_size = 1

        def update(self, key, state, step):
            return state, {"tokens": step.astype(float)}

    assert workloads.training(Drift(), width=3, budget=7).run(0) == 21
    work = workloads.reading(Reader(), width=2)
    assert [work.run(0), work.run(1)] == [2 * sum(range(10)), 2 * sum(range(10, 20))]


def test_a_gradient_step_has_the_products_worked_by_hand():
    case = Case("zodiac", settings={"hidden": 16, "capacity": 50}, batch=8)
    first, second = 2 * 8 * 12 * 16, 2 * 8 * 16 * 7
    # Three forward passes, the gradients of both matrices, and that of the hidden layer.
    products, norm = 4 * (first + second) + second, 2 * (13 * 16 + 17 * 7)  # of the gradient
    assert kinds_of("zodiac")["dqn-step"].work(case).flops == products + norm


def test_sizes_apply_where_they_mean_something():
    names = ["zodiac:rule", "zodiac:dqn-run", "zodiac:ppo", "zodiac:rule"]
    cases = [each.case for each in suite.choose(names, batches=[8, 4], widths=[2])]
    assert [(c.batch, c.width) for c in cases] == [(4, 1), (8, 1), (None, 2), (4, 2), (8, 2)]


def test_the_default_selection_needs_no_data(monkeypatch, tmp_path):
    monkeypatch.setenv("JAXDIAL_DATA", str(tmp_path))
    chosen = suite.choose()
    assert {each.name for each in chosen} == suite.DEFAULT.keys()
    assert len(chosen) > len(suite.DEFAULT)


def test_the_command_writes_json_a_table_a_plot_and_traces(tmp_path, capsys):
    files = "--plot", str(tmp_path / "speed.svg"), "--trace", str(tmp_path / "traces")
    assert main(["bench", "matmul", "--batches", "8", "16", "--json", *files]) == 0
    rows = json.loads(capsys.readouterr().out)
    assert [(row["batch"], row["unit"]) for row in rows] == [(8, "FLOP"), (16, "FLOP")]
    assert all(row["slowest"] <= row["per_second"] <= row["fastest"] for row in rows)
    assert "FLOP a second" in (tmp_path / "speed.svg").read_text()
    assert len(list(tmp_path.rglob("perfetto_trace.json.gz"))) == 2

    assert main(["bench", "matmul", "--batches", "8", "--cpu-time"]) == 0
    table = capsys.readouterr().out
    assert all(part in table for part in ("matmul", "GFLOP/s", "cpu clock", rows[0]["processor"]))


@pytest.mark.slow
@pytest.mark.parametrize("task", [name for name, task in tasks.TASKS.items() if not task.data])
def test_every_kind_of_work_runs(task):
    for name, kind in kinds_of(task).items():
        if not name.endswith("-run") or kind.learner == learners.default(task):
            assert kind.work(Case(task, budget=2, batch=2)).run(0) > 0, name
