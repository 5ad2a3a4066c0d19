"""The command line. Each verb imports JAX only once its arguments are parsed."""

import gc
import os
import signal
import sys
import warnings
from collections.abc import Callable, Sequence

import tyro

from jaxdial.cli import bench, cache, chat, download, evaluate, listing, report, train
from jaxdial.errors import UsageError

_VERBS: dict[str, Callable[..., None]] = {
    "train": train.train,
    "eval": evaluate.evaluate,
    "report": report.report,
    "chat": chat.chat,
    "bench": bench.bench,
    "list": listing.listing,
    "download": download.download,
}
_CACHED = {"train", "eval", "report", "chat"}  # not `bench`, which times the compiler too


def main(arguments: Sequence[str] | None = None) -> int:
    # A scheduler warns with SIGTERM before it kills, so that saves the work as Ctrl-C does.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    warnings.formatwarning = lambda message, *_, **__: f"jaxdial: warning: {message}\n"
    # Only as a process of our own: a program that calls `main` keeps its JAX settings.
    if arguments is None and _CACHED.intersection(sys.argv[1:2]):
        os.environ.update(cache.variables(os.environ))
        gc.set_threshold(50_000)  # Imports and tracing make many objects, and little garbage.
    try:
        tyro.extras.subcommand_cli_from_dict(
            _VERBS,
            prog="jaxdial",
            description="Reinforcement learning for dialogue in JAX.",
            args=arguments,
            config=(tyro.conf.FlagCreatePairsOff,),
        )
    except (UsageError, OSError) as error:
        print(f"jaxdial: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print(
            "jaxdial: stopped; a sweep with --out is saved, and resumes by the same command",
            file=sys.stderr,
        )
        return 130
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 0
