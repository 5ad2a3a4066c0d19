"""The command line. Each verb imports JAX only once its arguments are parsed."""

import contextlib
import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import tyro

from jaxdial import cache
from jaxdial.cli import bench, chat, evaluate, listing, train
from jaxdial.errors import UsageError

_VERBS: dict[str, Callable[..., None]] = {
    "train": train.train,
    "eval": evaluate.evaluate,
    "report": evaluate.report,
    "chat": chat.chat,
    "bench": bench.bench,
    "list": listing.listing,
    "download": listing.download,
}
_CACHED = {"train", "eval", "report", "chat"}  # not `bench`, which times the compiler too
_TEXT_AS_TYPED = tyro.constructors.ConstructorRegistry()


@_TEXT_AS_TYPED.primitive_rule
def _optional_text(
    info: tyro.constructors.PrimitiveTypeInfo,
) -> tyro.constructors.PrimitiveConstructorSpec | None:
    """`--out None` names a folder. tyro would take it for no `--out` at all."""
    if info.type != str | None:
        return None
    return tyro.constructors.PrimitiveConstructorSpec(
        nargs=1,
        metavar="STR",
        instance_from_str=lambda words: words[0],
        is_instance=lambda value: isinstance(value, str | None),
        str_from_instance=lambda value: [str(value)],
    )


def main(arguments: Sequence[str] | None = None) -> int:
    is_own_process = arguments is None  # A program that calls `main` keeps its settings.
    # A scheduler warns with SIGTERM before it kills, so that saves the work as Ctrl-C does.
    handlers = {signal.SIGTERM: signal.signal(signal.SIGTERM, _interrupt)}
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        handlers[signal.SIGINT] = signal.signal(signal.SIGINT, _interrupt)
    warnings.formatwarning = lambda message, *_, **__: f"jaxdial: warning: {message}\n"
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack a task's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    if is_own_process and _CACHED.intersection(sys.argv[1:2]):
        os.environ.update(cache.variables(os.environ))
        gc.set_threshold(50_000)  # Imports and tracing make many objects, and little garbage.
    try:
        tyro.extras.subcommand_cli_from_dict(
            _VERBS,
            prog="jaxdial",
            description="Reinforcement learning for dialogue in JAX.",
            args=arguments,
            config=(tyro.conf.FlagCreatePairsOff,),
            registry=_TEXT_AS_TYPED,
        )
        sys.stdout.flush()
    except BrokenPipeError:  # The reader has all that it wants, as with `| head`.
        return 141
    except (UsageError, OSError) as error:
        _tell(str(error))
        return 2
    except KeyboardInterrupt as interrupt:
        if is_own_process:  # More signals could only spoil the exit.
            handlers = dict.fromkeys(handlers, signal.SIG_IGN)
            _restore(handlers)
        _tell("; ".join(["stopped", *getattr(interrupt, "__notes__", ())]))
        return 130
    finally:
        _restore(handlers)
        for stream in (sys.stdout, sys.stderr):
            try:
                stream.flush()
            except OSError:  # Python would try again on its way out, and complain.
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    return 0


def _interrupt(*_: object) -> None:
    if not isinstance(sys.exception(), KeyboardInterrupt):  # or the command is stopping already
        raise KeyboardInterrupt


def _restore(handlers: dict[signal.Signals, Any]) -> None:
    for number, handler in handlers.items():
        signal.signal(number, handler)


def _tell(text: str) -> None:
    with contextlib.suppress(OSError):
        print(f"jaxdial: {text}", file=sys.stderr)
