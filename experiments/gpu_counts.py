"""Compiles the hot programs for an H100, with no GPU, and counts what the compiler made.

    pip install jax==0.11.2 jax-cuda13-plugin==0.11.2 "nvidia-cuda-nvcc==13.0.*" "nvidia-nvvm==13.0.*"
    python -m experiments.gpu_counts [--dump FOLDER] [PROGRAM ...]

It needs Python 3.12 or later, and no driver. Nothing is run, so these are counts and not speeds.
"""  # noqa: E501

import argparse
import dataclasses
import math
import re
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import pandas as pd
from jax.experimental import topologies

import jaxdial as jd
from jaxdial.run.placement import scratch_bytes
from jaxdial.run.programs import RunBatch
from jaxdial.workarounds.gpu import STEPS_PER_TEST

RESULT = Path(__file__).parent / "results/gpu_counts.csv"
H100 = """platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3"
gpu_device_info {
  cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES }
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98 threads_per_warp: 32
  threads_per_block_limit: 1024 threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472 l2_cache_size: 52428800
  memory_bandwidth: 3352320000000 device_memory_size: 84942979072
  driver_version: "13.0.0" runtime_version: "13.0.0" }"""
WITHOUT_DEVICE = {  # Each of these steps would run something.
    "xla_gpu_autotune_level": 0,
    "xla_gpu_enable_triton_gemm": False,
    "xla_gpu_enable_cub_radix_sort": False,
}
LANES, RUNS = 4_096, 256


# Each program is a jitted function, the shapes of its arguments, and the passes that its open
# loops make, from the outermost in. An open loop is one whose count depends on the data.
def turn(task):
    env = jd.make(task)

    def arguments(key):
        state, timestep = env.reset(key)
        policy = jd.random_policy(env)
        return key, state, policy.act(key, policy.init(timestep), timestep)[1]

    shapes = jax.eval_shape(jax.vmap(arguments), jax.random.split(jax.random.key(0), LANES))
    step = jax.vmap(lambda env, *each: env.step(*each), (None, 0, 0, 0))
    return jax.jit(step), (env, *shapes), ()


def update(name, task, runs, gradient_steps=lambda learner: 0, **settings):
    learner = jd.learner(name, task, **settings)
    batch = RunBatch.of([learner], range(runs), runs, set())
    passes = 1, math.ceil(gradient_steps(learner) / STEPS_PER_TEST) or 1
    return RunBatch.advance, (batch, jax.eval_shape(batch.start, None), 0, 1), passes


def most_ppo_steps(ppo):
    turns = ppo.dialogues_per_update * ppo.env.max_turns
    return math.ceil(ppo.epochs * turns / (ppo.batch_size or turns))


def planned_move():
    learner = jd.learner("likelihood", "negotiation")

    def arguments(key):
        planner = jd.planner("badp", learner.policy(learner.init(key)))
        return planner, key, learner.env.view(learner.env.new_game(key)[0], 0)

    def move(planner, key, timestep):
        return planner.act(key, planner.init(timestep), timestep)

    return jax.jit(move), jax.eval_shape(arguments, jax.random.key(0)), ()


PROGRAMS = {
    "pydial-turn": lambda: turn("pydial/CR/3"),
    "movie-turn": lambda: turn("movie"),
    "multiwoz-turn": lambda: turn("multiwoz"),
    "dqn-update": lambda: update("dqn", "pydial/CR/3", RUNS, lambda dqn: dqn.gradient_steps),
    "gnn-update": lambda: update(
        "dqn", "pydial/CR/3", RUNS, lambda dqn: dqn.gradient_steps, net="gnn"
    ),
    "ppo-update": lambda: update("ppo", "pydial/CR/3", RUNS, most_ppo_steps),
    "likelihood-update": lambda: update("likelihood", "spelling", 1),
    "badp-move": planned_move,
}


@dataclasses.dataclass
class Thunk:
    """One operation of XLA's runtime. A loop has two `parts`, its condition and its body."""

    kind: str
    count: int | None  # of a loop's passes, if that is fixed
    parts: dict[str, list["Thunk"]]


def read_thunks(folder, hlo):
    """The program in a dump, as a tree. Indentation shows what an operation holds."""
    # The second listing, with the CUDA graphs, is written only if there are any.
    listing = max(folder.glob("*.thunk_sequence*.txt"), key=lambda file: len(file.name))
    [metadata] = folder.glob("*.thunk_metadata.txt")
    pairs = re.findall(r'annotation: "(.*)"\s+thunk_id: (\d+)', metadata.read_text())
    names = {int(number): name for name, number in pairs}
    counts = dict(re.findall(r'%(\S+) = .* while\(.*"known_trip_count":{"n":"(\d+)"', hlo))

    root = Thunk("program", None, {})
    holders, label = [(-1, root)], None
    for line in listing.read_text().splitlines():
        if found := re.match(r"( *)(\d+): k(\w+)", line):
            depth, count = len(found[1]), counts.get(names.get(int(found[2])))
            while holders[-1][0] >= depth:
                holders.pop()
            parts, thunk = holders[-1][1].parts, Thunk(found[3], count and int(count), {})
            parts.setdefault(label or next(reversed(parts), ""), []).append(thunk)
            holders.append((depth, thunk))
        label = line.split()[-1] if line.strip().endswith(":") else None
    return root


def cost(thunk, passes, in_graph=False):
    """Launches, waits for the host, and open loops. A branch counts as its dearest side."""
    if not thunk.parts:
        return pd.Series({"launches": int(thunk.kind != "AsyncDone"), "waits": 0, "open_loops": 0})
    in_graph |= thunk.kind == "CommandBuffer"
    is_open = thunk.kind == "While" and thunk.count is None
    parts = {
        label: sum(cost(each, passes[is_open:], in_graph) for each in part)
        for label, part in thunk.parts.items()
    }
    wait = pd.Series({"launches": 0, "waits": int(not in_graph), "open_loops": 0})
    if thunk.kind == "Conditional":
        return pd.DataFrame(parts).max(axis=1) + wait
    if thunk.kind != "While":
        return sum(parts.values())
    test, body = parts.get("condition:", 0), parts["body:"]
    count = (*passes, 1)[0] if is_open else thunk.count
    total = count * body + is_open * (count + 1) * (test + wait)
    total["open_loops"] = body.open_loops + is_open
    return total


def atomic_sums(hlo):
    """Scatters that add floats to places that may repeat, in an order that may vary."""
    adders = set(re.findall(r"^%(\S+) .*{\n(?:  .*\n)*?  ROOT .* = f\d+\[\] add\(", hlo, re.M))
    scatters = re.findall(r" scatter\(.*", hlo)
    shared = (line for line in scatters if "unique_indices=true" not in line)
    return sum(re.search(r"to_apply=%([^,\s]+)", line)[1] in adders for line in shared)


def counted(name, device, folder):
    function, arguments, passes = PROGRAMS[name]()
    sharding = jax.sharding.SingleDeviceSharding(device)
    shapes = jax.tree.map(lambda x: x.update(sharding=sharding), jax.eval_shape(tuple, arguments))
    compiled = function.lower(*shapes).compile(WITHOUT_DEVICE | {"xla_dump_to": str(folder)})
    hlo, memory = compiled.as_text(), compiled.memory_analysis()
    return {
        "program": name,
        **cost(read_thunks(folder, hlo), passes),
        "atomic_sums": atomic_sums(hlo),
        "memory_mb": round((memory.argument_size_in_bytes + scratch_bytes(memory)) / 1e6),
        "jax": jax.__version__,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("programs", nargs="*", choices=PROGRAMS, help="by default, all")
    parser.add_argument("--dump", type=Path, help="a folder in which to keep XLA's own listings")
    arguments = parser.parse_args()

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_compilation_cache", False)  # A cached program leaves no dump.
    jnp.zeros(())  # This loads the CUDA plugin.
    topology = topologies.get_topology_desc(platform="cuda", target_config=H100, topology="1x1x1")
    jax.default_backend = lambda: "gpu"  # jaxdial asks while it is traced.

    rows = pd.read_csv(RESULT).to_dict("records") if RESULT.exists() else []
    rows = {row["program"]: row for row in rows}
    if arguments.dump:
        arguments.dump.mkdir(parents=True, exist_ok=True)
    for name in arguments.programs or PROGRAMS:
        keeps = {"dir": arguments.dump, "delete": not arguments.dump}
        with tempfile.TemporaryDirectory(prefix=f"{name}-", **keeps) as folder:
            rows[name] = counted(name, topology.devices[0], Path(folder))
        table = pd.DataFrame([rows[each] for each in PROGRAMS if each in rows])
        table.to_csv(RESULT, index=False)
    print(table.to_string(index=False))


if __name__ == "__main__":
    main()
