"""Several processes on one sweep. Each takes its share of the runs and saves them itself.

Runs are independent, so the processes tell one another only that a step is done or has failed.
"""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator, Sequence

import jax

from jaxdial.core import T
from jaxdial.errors import UsageError, whole_number

_POLL_SECONDS = 0.1
_rounds = itertools.count()


def connect(coordinator: str, processes: int, process: int) -> None:
    """Joins this process to the others of a sweep. Call it before anything else uses JAX.

    Each process then makes the same call of `sweep`, with an `out` folder that all can reach, and
    trains its share of the runs.

    Args:
        coordinator: HOST:PORT, where process 0 listens. It listens on that address alone.
        processes: how many there are. Start one on each machine.
        process: this one's number, from 0.

    Example:
        >>> jd.connect("first-node:8476", processes=2, process=0)  # doctest: +SKIP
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

    # The coordinator's key-value store: unlike a collective, it can be waited on for hours.
    client, topic = ocp.multihost.get_jax_distributed_client(), f"jaxdial/{next(_rounds)}/"

    def count_done() -> int:
        states = [state for _, state in client.key_value_dir_get(topic)]
        for failure in set(states) - {"done"}:
            raise UsageError(failure)
        return len(states)

    own = f"{topic}{jax.process_index()}"
    try:
        yield count_done
    except BaseException as error:
        cause = str(error).partition("\n")[0] or type(error).__name__
        client.key_value_set(own, f"process {jax.process_index()} stopped: {cause}")
        raise
    client.key_value_set(own, "done")
    while count_done() < jax.process_count():
        while_waiting()
        time.sleep(_POLL_SECONDS)
