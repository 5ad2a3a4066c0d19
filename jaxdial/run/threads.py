"""Worker threads that keep the caller's JAX options, and signals that wait for them to save."""

import concurrent.futures
import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any

import jax


def pool(workers: int) -> concurrent.futures.ThreadPoolExecutor:
    """A context such as `jax.default_matmul_precision` holds only on the thread that enters it."""
    options = [each for each in vars(jax).values() if isinstance(each, type(jax.debug_nans))]
    values, entered = [option.value for option in options], []

    def enter() -> None:
        for option, value in zip(options, values, strict=True):
            if option.value != value:
                entered.append(context := option(value))  # It lasts as long as the thread.
                context.__enter__()

    return concurrent.futures.ThreadPoolExecutor(workers, initializer=enter)


@contextlib.contextmanager
def deferred_signals(interrupts: list[BaseException]) -> Iterator[None]:
    """Adds to `interrupts` what Ctrl-C and SIGTERM would raise, and raises the first on leaving.

    An error outranks it, since all would else seem saved.
    """
    handlers: dict[int, Any] = {n: signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM)}
    is_main = threading.current_thread() is threading.main_thread()  # Others get no signals.
    handlers = {n: h for n, h in handlers.items() if is_main and h not in (None, signal.SIG_IGN)}

    def defer(number: int, frame: FrameType | None) -> None:
        try:
            if handlers[number] == signal.SIG_DFL:
                raise SystemExit(128 + number)
            handlers[number](number, frame)
        except BaseException as interrupt:
            interrupts.append(interrupt)

    with contextlib.ExitStack() as stack:
        for number, handler in handlers.items():
            stack.callback(signal.signal, number, handler)
            signal.signal(number, defer)
        yield
    if interrupts:
        raise interrupts[0]
