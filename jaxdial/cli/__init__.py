"""The command line. Each verb imports JAX only once its arguments are parsed."""

import sys
from collections.abc import Callable, Sequence

import tyro

from jaxdial.cli import bench, download, evaluate, listing, train
from jaxdial.errors import UsageError

_VERBS: dict[str, Callable[..., None]] = {
    "train": train.train,
    "eval": evaluate.evaluate,
    "bench": bench.bench,
    "list": listing.listing,
    "download": download.download,
}


def main(arguments: Sequence[str] | None = None) -> int:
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
    return 0
