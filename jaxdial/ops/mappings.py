"""Keeping a long process below Linux's limit on memory mappings.

On a CPU, each compiled kernel takes a few. A dozen sweeps of slot-filling tasks reach the limit,
and the compiler then aborts the process.
"""

import contextlib
import gc
from pathlib import Path

import jax

_MAPPINGS, _LIMIT = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")
_kept = 0  # mappings that were left the last time, and so are not JAX's to give up


def make_room(share: float = 0.5) -> None:
    """Forgets JAX's compiled programs once they take that share of the room for mappings.

    Call it while a program is traced, so that a repeated call never loses its own.
    """
    global _kept
    with contextlib.suppress(OSError):  # Other systems have neither file.
        if _taken() - _kept > share * (int(_LIMIT.read_text()) - _kept):
            jax.clear_caches()
            gc.collect()
            _kept = _taken()


def _taken() -> int:
    return _MAPPINGS.read_bytes().count(b"\n")
