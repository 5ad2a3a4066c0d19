"""This machine's CPU and free memory. Found without JAX, which the command line imports late."""

import contextlib
import hashlib
import os
import platform
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

_DESCRIPTION = Path("/proc/cpuinfo")
# On x86, then on ARM. The other fields, such as the clock, differ from one reading to the next.
_LASTING = ("model name", "cpu family", "model", "flags", "CPU implementer", "CPU part", "Features")
_MEMBERSHIPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By controller, which is "" in version 2: the files of limits and usage, and the prefix of totals.
_CGROUP_NAMES = {
    "": (("memory.max", "memory.high"), "memory.current", ""),
    "memory": (("memory.limit_in_bytes",), "memory.usage_in_bytes", "total_"),
}


def name() -> str:
    """The CPU's, as a benchmark records it."""
    fields = _fields()
    if {"model name", "cpu family", "model"} <= fields.keys():  # A virtual machine's name is vague.
        return f"{fields['model name']} (family {fields['cpu family']}, model {fields['model']})"
    return fields.get("model name") or platform.processor() or platform.machine()


def fingerprint() -> str:
    """Equal on machines that can run one another's machine code."""
    identity = platform.system(), platform.machine(), _fields() or platform.node()
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:16]


def _fields() -> dict[str, str]:
    try:
        first_core = _DESCRIPTION.read_text().partition("\n\n")[0]
    except OSError:
        return {}
    lines = (line.partition(":") for line in first_core.splitlines())
    return {key.strip(): value.strip() for key, _, value in lines if key.strip() in _LASTING}


def free_bytes() -> float:
    """The least that the machine, a container and a scheduler have left."""
    return max(min(psutil.virtual_memory().available, *_cgroup_room(), *_process_room()), 0)


def _cgroup_room() -> Iterator[int]:
    """A limit may be set on any group above this process's, and a container sees only the top."""
    for line in _MEMBERSHIPS.read_text().splitlines() if _MEMBERSHIPS.exists() else ():
        _, controllers, own = line.split(":", 2)
        for controller in _CGROUP_NAMES.keys() & controllers.split(","):
            limits, usage, total = _CGROUP_NAMES[controller]
            path = PurePosixPath(own.lstrip("/"))
            for group in (_CGROUPS / controller / each for each in (path, *path.parents)):
                for limit in limits:
                    with contextlib.suppress(OSError, ValueError):  # no such limit, or "max"
                        room = int((group / limit).read_text()) - int((group / usage).read_text())
                        yield room + _cached_bytes(group / "memory.stat", total)


def _cached_bytes(file: Path, prefix: str) -> int:
    """Cached files count as used, but give way."""
    counts = dict(map(str.split, file.read_text().splitlines())) if file.exists() else {}
    return sum(int(counts.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))


def _process_room() -> Iterator[float]:
    """Schedulers without cgroups set resource limits, or watch the job and kill it."""
    process = psutil.Process()
    used = process.memory_info()
    yield (_slurm_megabytes() * 2**20 or float("inf")) - used.rss
    if psutil.LINUX:
        kinds = {psutil.RLIMIT_AS: used.vms, psutil.RLIMIT_DATA: used.data}
        for kind, taken in (kinds | {psutil.RLIMIT_RSS: used.rss}).items():
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                yield limit - taken


def _slurm_megabytes() -> int:
    def number(name: str) -> int:
        return int(text) if (text := os.environ.get(f"SLURM_{name}", "")).isdecimal() else 0

    return number("MEM_PER_NODE") or number("MEM_PER_CPU") * number("CPUS_ON_NODE")
