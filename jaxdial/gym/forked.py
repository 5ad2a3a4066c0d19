"""An environment for a forked process, such as a worker of Gymnasium's `AsyncVectorEnv`.

JAX's threads do not survive a fork, so compiling there would hang. A fresh Python does the work.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
from typing import Any

import gymnasium
from jax._src import xla_bridge

from jaxdial.errors import UsageError

_forks: list[bool] = []  # whether JAX was running at each fork that led to this process
if sys.platform != "win32":
    os.register_at_fork(
        before=lambda: _forks.append(xla_bridge.backends_are_initialized()),
        after_in_parent=_forks.pop,
    )


def is_forked() -> bool:
    return any(_forks)


class Remote(gymnasium.Env):
    """Stands in for `kind(*arguments, **settings)`, which lives in a process of its own."""

    def __init__(self, kind: type, *arguments: Any, **settings: Any) -> None:
        self._process: Any = subprocess.Popen(
            [sys.executable, "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        )
        self._ask(kind, arguments, settings)
        for name in ("metadata", "render_mode", "observation_space", "action_space"):
            setattr(self, name, self._ask(name, None, None))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        return self._ask("reset", (), {"seed": seed, "options": options})

    def step(self, action: Any) -> Any:
        return self._ask("step", (action,), {})

    def render(self) -> Any:
        return self._ask("render", (), {})

    def action_masks(self) -> Any:
        return self._ask("action_masks", (), {})

    def close(self) -> None:
        if self._process.returncode is None:
            self._process.communicate()

    def _ask(self, *request: Any) -> Any:
        pickle.dump(request, self._process.stdin)
        self._process.stdin.flush()
        answer = pickle.load(self._process.stdout)
        if isinstance(answer, Exception):
            raise answer
        return answer


def serve() -> None:
    """Builds the environment, then calls or reads its members until the requests end."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    answers, env = os.fdopen(os.dup(1), "wb"), None
    os.dup2(2, 1)  # What a task prints must not mix with the answers.
    requests: Any = sys.stdin.buffer
    with contextlib.suppress(BrokenPipeError):
        while requests.peek(1):
            try:
                name, arguments, keywords = _request()
                if env is None:
                    env, answer = name(*arguments, **keywords), None
                else:
                    member = getattr(env, name)
                    answer = member if arguments is None else member(*arguments, **keywords)
            except Exception as error:
                answer = error
            pickle.dump(answer, answers)
            answers.flush()
            if env is None:
                return


def _request() -> Any:
    try:
        return pickle.load(sys.stdin.buffer)
    except AttributeError as error:
        raise UsageError(
            "a task for vectorization_mode='async' must be defined in a module that can be "
            "imported; make_vec's default mode takes any, and is faster"
        ) from error
