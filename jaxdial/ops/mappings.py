"""Keeping a long process below Linux's limit on memory mappings.

On a CPU, each compiled kernel takes a few. A dozen sweeps of slot-filling tasks reach the limit,
and the compiler then aborts the process.
"""

import contextlib
import gc
from pathlib import Path

import jax

_MAPPINGS, _LIMIT = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")


def make_room(share: float = 0.5) -> None:
    """Forgets JAX's compiled programs once that share of the mappings is taken."""
    with contextlib.suppress(OSError):  # Other systems have neither file.
        if _MAPPINGS.read_bytes().count(b"\n") > share * int(_LIMIT.read_text()):
            jax.clear_caches()
            gc.collect()
