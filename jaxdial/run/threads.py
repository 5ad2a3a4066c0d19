"""Worker threads that keep the caller's JAX options, and signals that wait for them to save."""

import concurrent.futures
import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any

import jax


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
