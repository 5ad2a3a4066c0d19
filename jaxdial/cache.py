"""JAX's persistent compilation cache, so that each program is compiled only once."""

import os
import stat
import warnings
from collections.abc import Mapping
from pathlib import Path

import platformdirs

from jaxdial import machine

MAX_BYTES = 10**9  # JAX then drops the programs that were used longest ago.
_LEAST_SECONDS = 0.1  # of compiling, for a program to be worth a file
_FALSE = ("0", "false", "f", "no", "n", "off")  # as JAX reads them


def enable_cache() -> None:
    """Keeps compiled programs on disk, so that a new notebook or script starts in seconds.

    It uses the command line's folder, `jaxdial/compiled` in your cache folder, and keeps that under
    1 GB. A cache that you have set up through JAX's own settings is left as it is.

    Example:
        >>> jd.enable_cache()  # doctest: +SKIP
    """
    import jax
    from jax.experimental.compilation_cache import compilation_cache

    if jax.config.values["jax_compilation_cache_dir"] is None:
        for name, value in _settings(os.environ).items():
            jax.config.update(name.lower(), value)
        compilation_cache.reset_cache()  # JAX looks for a cache once, when it first compiles.


def variables(given: Mapping[str, str]) -> dict[str, str]:
    """The same, as what to add to the environment variables `given` before JAX is imported."""
    return {name: str(value) for name, value in _settings(given).items()}


def _settings(given: Mapping[str, str]) -> dict[str, str | float]:
    """Whatever the user has set stands, and a folder of their own is left wholly to JAX."""
    is_off = given.get("JAX_ENABLE_COMPILATION_CACHE", "").lower() in _FALSE
    if is_off or "JAX_COMPILATION_CACHE_DIR" in given:
        return {}
    # The files hold machine code, and machines that share a home may differ in their CPU.
    folder = platformdirs.user_cache_path("jaxdial") / "compiled" / machine.fingerprint()
    try:
        for level in (folder.parent, folder):
            _make_private(level)
        _drop_unfinished(folder)
    except OSError as error:
        warnings.warn(f"compiled programs are not kept: {error}", stacklevel=1)
        return {}
    ours: dict[str, str | float] = {
        "JAX_COMPILATION_CACHE_DIR": str(folder),
        "JAX_COMPILATION_CACHE_MAX_SIZE": MAX_BYTES,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": _LEAST_SECONDS,
    }
    return {name: value for name, value in ours.items() if name not in given}


def _make_private(folder: Path) -> None:
    """Whoever can write to the cache can make us run their code."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = folder.stat()
    is_open = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    if os.name == "posix" and (status.st_uid != os.getuid() or is_open):
        raise PermissionError(f"other users can write to {folder}")
    if not os.access(folder, os.W_OK):
        raise PermissionError(f"{folder} is read-only")


def _drop_unfinished(folder: Path) -> None:
    """Removes what a kill or a full disk cut short, which JAX would stumble on for ever.

    JAX writes a program first and its time of use second.
    """
    for program in folder.glob("*-cache"):
        if not program.with_name(program.name.removesuffix("cache") + "atime").exists():
            program.unlink(missing_ok=True)
