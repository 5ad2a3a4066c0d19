"""Which CPU this is. Found without JAX, so that the command line can ask before importing it."""

import hashlib
import platform
from pathlib import Path

_DESCRIPTION = Path("/proc/cpuinfo")
# On x86, then on ARM. The other fields, such as the clock, differ from one reading to the next.
_LASTING = ("model name", "cpu family", "model", "flags", "CPU implementer", "CPU part", "Features")


def name() -> str:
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
