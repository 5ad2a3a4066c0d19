import ipaddress
import socket
import time

import chex
import children
import jax
import psutil
import pytest
from toys import QUICK, Drift, assert_same, weights_of

import jaxdial as jd
from jaxdial import machine
from jaxdial.run import distributed, engine, placement

MB = 10**6


@pytest.fixture
def planned(monkeypatch):
    """Plans a sweep without running it, and gives its runs per device and workers."""
    plans = []
    monkeypatch.setattr(
        engine.Engine,
        "_run_level",
        lambda _, groups, n, __: plans.append((groups[0].runs_per_device, n)),
    )
    monkeypatch.setattr(machine, "free_bytes", lambda: 100_000 * MB)

    def plan(learner, **options):
        jd.sweep(learner, **QUICK, **options)
        return plans.pop()

    return plan


def test_every_core_is_used_as_far_as_the_runs_fit(planned, monkeypatch):
    monkeypatch.setattr(placement.joblib, "cpu_count", lambda: 64)
    assert planned(Drift(), seeds=100) == (1, 64)
    assert planned(Drift(), seeds=5) == (1, 5)
    large = Drift(noise=0.0, size=10 * MB)
    need = placement.Group([engine.Job(0, large, 0, 1, [1])], 1, 1, 50).device_bytes
    assert 40 * MB <= need < 400 * MB
    assert planned(large, seeds=100) == (1, 64)
    monkeypatch.setattr(machine, "free_bytes", lambda: 8_000 * MB)
    assert planned(large, seeds=100) == (1, (6_000 - 4_000) * MB // need)
    # The 100 policies of 40 MB take 4 GB of the 8.
    assert planned(large, seeds=100, memory=8) == (1, 4_000 * MB // need)


def test_the_estimate_counts_what_an_update_needs_beside_the_state(planned):
    class Greedy(Drift):
        def update(self, key, state, step):
            scratch = Drift(size=500 * MB).init(key)["weights"].sort()
            return state, {"middle": scratch[step]}

    assert planned(Drift(), memory=1) == (1, 1)
    with pytest.raises(jd.UsageError, match=r"one run at a time .* needs \d+\S* GB .* has 1 GB"):
        planned(Greedy(), memory=1)


def test_a_sweep_that_cannot_fit_says_so_before_any_of_it_starts(tmp_path):
    rows = []
    with pytest.raises(jd.UsageError, match=r"needs \d{3,}\S* GB of memory.*lower parallel"):
        options = {"seeds": 500, "parallel": 500, "callback": rows.append, **QUICK}
        jd.sweep(Drift(), {"size": [3, 500 * MB]}, out=tmp_path, **options)
    assert not rows
    assert jd.train(Drift(), out=tmp_path, **QUICK).metrics  # The folder is still free.


def test_on_an_accelerator_batches_are_as_wide_as_fit(planned, monkeypatch):
    monkeypatch.setattr(placement, "_on_cpu", lambda: False)
    monkeypatch.setattr(placement, "_device_bytes", lambda: 1_000 * MB)
    assert planned(Drift(), seeds=100) == (100, 1)
    large = Drift(size=5 * MB)
    width, _ = planned(large, seeds=100)
    jobs = [engine.Job(0, large, 0, 1, [1])]
    need, twice = (placement.Group(jobs, n, 1, 50).device_bytes for n in (width, 2 * width))
    assert need <= 850 * MB < twice
    with pytest.raises(jd.UsageError, match=r"100 runs at a time .* each device, but has 0.85 GB"):
        planned(large, seeds=100, parallel=100)


def test_on_an_accelerator_only_the_width_that_trains_is_compiled(request, monkeypatch, tmp_path):
    jd.sweep(Drift(), seeds=5, out=tmp_path, **QUICK)
    planned = request.getfixturevalue("planned")
    monkeypatch.setattr(placement, "_on_cpu", lambda: False)
    monkeypatch.setattr(placement, "_device_bytes", lambda: 1_000 * MB)
    compiled = set()
    sized = property(lambda group: compiled.add(group.width) or placement.nbytes(group.carry))
    monkeypatch.setattr(placement.Group, "device_bytes", sized)
    assert planned(Drift(), seeds=100) == (100, 1)
    assert planned(Drift(size=5 * MB), seeds=100) == (34, 1)
    assert planned(Drift(), seeds=8, out=tmp_path) == (3, 1)  # Five were there.
    assert planned(Drift(), seeds=8, out=tmp_path) == (3, 1)  # and so when it resumes
    assert compiled == {100, 34, 3}


@pytest.fixture(scope="module", params=["relay", pytest.param("corridor", marks=pytest.mark.slow)])
def on_one_device(request):
    """Nine runs, which neither four devices nor two processes divide."""
    name = request.param
    grid = {"rate" if name == "relay" else "prize": [0.5, 2, 9]}
    return name, children.sweep(name, None, grid=grid, seeds=3)


def test_four_devices_give_the_results_of_one(on_one_device, tmp_path):
    name, expected = on_one_device
    children.finish(children.start(name, tmp_path / "out", "devices", JAX_NUM_CPU_DEVICES="4"))
    results = jd.load(tmp_path / "out", like=children.learner(name))
    assert results.history[0]["devices"] == 4
    assert results.table.groupby("run").size().min() > 1
    assert_same(results, expected)
    vmapped = jd.load(tmp_path / "out-vmapped", like=children.learner(name))
    chex.assert_trees_all_close(*([*map(weights_of, r)] for r in (vmapped, expected)), atol=1e-3)


def loopback_address():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"127.0.0.1:{free.getsockname()[1]}"


def test_two_processes_give_the_results_of_one_and_listen_on_loopback(on_one_device, tmp_path):
    (name, expected), address = on_one_device, loopback_address()
    pair = [children.start(name, tmp_path, "joined", address, process) for process in range(2)]
    listening = set()
    try:
        assert "connected\n" in pair[0].stdout
        while not (tmp_path / "checkpoints").exists() and pair[0].poll() is None:
            for child in pair:
                sockets = psutil.Process(child.pid).net_connections()
                listening |= {each.laddr.ip for each in sockets if each.status == "LISTEN"}
            time.sleep(0.1)
        outputs = [children.finish(child) for child in pair]
    finally:
        for child in pair:
            child.kill()
    addresses = {ipaddress.ip_address(ip.removeprefix("::ffff:")) for ip in listening}
    assert addresses and all(each.is_loopback for each in addresses)
    assert "trained 5 of 9\npolicies 9" in outputs[0]
    assert "trained 4 of 9\npolicies 9" in outputs[1]
    assert_same(jd.load(tmp_path, like=children.learner(name)), expected)


@pytest.mark.slow
def test_a_process_that_fails_stops_the_other_with_its_reason(tmp_path):
    address = loopback_address()
    pair = [children.start("relay", tmp_path / str(n), "joined", address, n) for n in range(2)]
    outputs = [children.finish(child, status=1) for child in pair]
    assert f"process 1 stopped: {tmp_path / '1'} is not a jaxdial run folder" in outputs[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(("127.0.0.1", 2, 0), "HOST:PORT"), (("127.0.0.1:9", 2, 2), "process=2 is above")],
)
def test_a_bad_place_in_a_cluster_is_refused(arguments, message, monkeypatch):
    monkeypatch.delattr("jax.distributed.initialize")
    with pytest.raises(jd.UsageError, match=message):
        distributed.connect(*arguments)


@pytest.mark.parametrize("stats", [None, {}])
def test_an_accelerator_that_does_not_tell_its_memory_is_still_used(planned, monkeypatch, stats):
    monkeypatch.setattr(placement, "_on_cpu", lambda: False)
    monkeypatch.setattr(type(jax.devices()[0]), "memory_stats", lambda _: stats)
    assert planned(Drift(), seeds=100) == (100, 1)
    monkeypatch.setattr(placement, "_UNKNOWN_DEVICE_BYTES", 1)
    assert planned(Drift(), seeds=100) == (1, 1)
    assert planned(Drift(), seeds=100, memory=1) == (100, 1)


V2 = {"memory.max": 900, "memory.current": 500, "memory.stat": "anon 9\ninactive_file 100"}
V1 = {
    "memory.limit_in_bytes": 900,
    "memory.usage_in_bytes": 500,
    "memory.stat": "inactive_file 7\ntotal_inactive_file 60\ntotal_active_file 40",
}


@pytest.mark.parametrize(
    ("memberships", "groups"),
    [
        ("0::/", {"": V2}),
        ("0::/job/step", {"job": V2, "job/step": V2 | {"memory.max": "max"}}),
        ("0::/job", {"job": V2 | {"memory.max": 2_000, "memory.high": 900}}),
        ("5:cpu,cpuacct:/\n4:memory:/docker/unseen\n0::/", {"memory": V1}),
        ("4:memory:/job", {"memory/job": V1, "memory": V1 | {"memory.limit_in_bytes": 2**63}}),
    ],
)
def test_the_limit_of_a_container_is_seen(tmp_path, monkeypatch, memberships, groups):
    for group, files in groups.items():
        (tmp_path / group).mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (tmp_path / group / name).write_text(f"{text}\n")
    (tmp_path / "own").write_text(memberships)
    monkeypatch.setattr(machine, "_MEMBERSHIPS", tmp_path / "own")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    assert machine.free_bytes() == 900 - 500 + 100


@pytest.mark.parametrize("limit", ["node", "cpu", "ulimit"])
def test_the_limit_of_a_scheduler_is_seen(monkeypatch, limit):
    megabytes = psutil.Process().memory_info().rss // 2**20 + 100
    if limit == "ulimit":
        limits = {psutil.RLIMIT_RSS: (megabytes * 2**20, -1)}
        monkeypatch.setattr(psutil.Process, "rlimit", lambda _, kind: limits.get(kind, (-1, -1)))
    elif limit == "node":
        monkeypatch.setenv("SLURM_MEM_PER_NODE", str(megabytes))
    else:
        monkeypatch.setenv("SLURM_MEM_PER_CPU", str(megabytes // 4))
        monkeypatch.setenv("SLURM_CPUS_ON_NODE", "4")
    assert machine.free_bytes() == pytest.approx(100 * 2**20, rel=0.1)
