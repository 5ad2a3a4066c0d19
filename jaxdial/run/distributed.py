"""Several processes on one sweep. Each takes its share of the runs and saves them itself.

Runs are independent, so the processes tell one another only that a step is done or has failed.
"""

import concurrent.futures
import contextlib
import itertools
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any, TypeVar

import jax

from jaxdial.errors import UsageError, whole_number

T = TypeVar("T")
_POLL_SECONDS = 0.1
_rounds = itertools.count()


def connect(coordinator: str, processes: int, process: int) -> None:
    """Joins this process to the others of a sweep. Call it before anything else uses JAX.

    Args:
        coordinator: HOST:PORT, where process 0 listens. It listens on that address alone.
        processes: how many there are. Start one on each machine.
        process: this one's number, from 0.
    """
    host, _, port = str(coordinator).rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 2**16:
        raise UsageError(f"coordinator must be HOST:PORT, not {coordinator!r}")
    processes = whole_number("processes", processes)
    process = whole_number("process", process, low=0, high=processes - 1)
    # Sweeps need no collectives, and gloo would listen on an address of its own choice.
    jax.config.update("jax_cpu_collectives_implementation", None)
    jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
    jax.distributed.initialize(
        coordinator,
        processes,
        process,
        coordinator_bind_address=coordinator,
        cluster_detection_method="deactivate",
    )


def is_leader() -> bool:
    return jax.process_index() == 0


def share(items: Sequence[T]) -> Sequence[T]:
    """This process's part of what all of them have listed alike."""
    return items[jax.process_index() :: jax.process_count()]


@contextlib.contextmanager
def together(while_waiting: Callable[[], object] = lambda: None) -> Iterator[Callable[[], object]]:
    """A step that ends when every process has done it, and fails if any fails.

    Gives a function that raises at once if another process has failed.
    """
    if jax.process_count() == 1:
        yield lambda: None
        return
    import orbax.checkpoint as ocp

    # The coordinator's notice board: unlike a collective, it can be waited on for hours.
    board, topic = ocp.multihost.get_jax_distributed_client(), f"jaxdial/{next(_rounds)}/"

    def count_done() -> int:
        notices = [notice for _, notice in board.key_value_dir_get(topic)]
        for failure in set(notices) - {"done"}:
            raise UsageError(failure)
        return len(notices)

    own = f"{topic}{jax.process_index()}"
    try:
        yield count_done
    except BaseException as error:
        cause = str(error).partition("\n")[0] or type(error).__name__
        board.key_value_set(own, f"process {jax.process_index()} stopped: {cause}")
        raise
    board.key_value_set(own, "done")
    while count_done() < jax.process_count():
        while_waiting()
        time.sleep(_POLL_SECONDS)


# MERGED: Worker threads that keep the caller's JAX options, and signals that wait for them to save.


class Pool(concurrent.futures.ThreadPoolExecutor):
    """A context such as `jax.default_matmul_precision` holds only on the thread that enters it."""

    def submit(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        options = (each for each in vars(jax).values() if isinstance(each, type(jax.debug_nans)))
        contexts: dict[str, Any] = {option.name: option for option in options}
        contexts["jax_disable_jit"] = jax.disable_jit
        values = jax.config.values

        def call() -> Any:
            with contextlib.ExitStack() as stack:
                for name, own in jax.config.values.items():
                    if name in contexts and own != values[name]:
                        stack.enter_context(contexts[name](values[name]))
                return function(*arguments, **keywords)

        return super().submit(call)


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
