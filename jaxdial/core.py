"""What environments, policies and learners promise one another.

All three are frozen pytrees. Numbers are leaves, so they sweep inside one compiled program;
sizes and structure are static. Everything is written for one dialogue or one run.

Axis letters: R runs, B batch, T time, A actions, S slots, V values, G goals.
"""

import dataclasses
from typing import Any, Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxdial.errors import UsageError

Array = jax.Array
Key = jax.Array
PyTree = Any
Metrics = dict[str, Array]
Layout = tuple[tuple[str, tuple[str, ...]], ...]  # labelled lists of names
T = TypeVar("T")


class TimeStep(struct.PyTreeNode):
    """What the system sees after a reset or a step."""

    obs: PyTree
    action_mask: Array  # [A], true where legal, never empty
    reward: Array  # []
    terminated: Array  # [], the task ended the dialogue; a turn limit scored as failure counts
    truncated: Array  # [], the dialogue was cut short, so its value goes on
    metrics: Metrics  # [] each, about the dialogue so far; includes "success"
    info: PyTree = None  # what the task's own policies may read beside `obs`; learners do not

    @property
    def done(self) -> Array:
        return self.terminated | self.truncated


class Env(Protocol):
    """A dialogue task. It never resets itself: a finished dialogue stays put with zero reward.

    Optional members: `rule_policy()`, `teacher()` if that policy's actions are not numbers,
    `narrate(states, actions)` for transcripts, `live()` for talking to a person (see
    `envs.speech.Live`), `held_out()` for the environment of the final
    evaluation, `default_budget`, `saved()` for the plain JSON data that a run folder needs to
    rebuild the task, `facing(policy)` for the task as that policy meets it, `layout` for the lists
    of names whose order decides what each input means, and `version` (1 if absent), which goes up
    when its rules change.
    """

    @property
    def action_names(self) -> tuple[str, ...]: ...

    @property
    def max_turns(self) -> int:
        """Every dialogue is done after this many actions."""

    def reset(self, key: Key) -> tuple[PyTree, TimeStep]: ...

    def step(self, key: Key, state: PyTree, action: PyTree) -> tuple[PyTree, TimeStep]: ...


class Policy(Protocol):
    """Chooses actions. It holds its weights as leaves, and its memory in the carry."""

    def init(self, timestep: TimeStep) -> PyTree: ...

    def act(self, key: Key, carry: PyTree, timestep: TimeStep) -> tuple[PyTree, PyTree]: ...


class Learner(Protocol):
    """A training method with its environment, network and hyperparameters.

    Optional members: `stages(started)` gives the `Stage`s to train before this learner, where
    `started` says whether first weights were given; `adopt(policy)` gives the first weights that
    mean here what that policy's meant to it, or refuses; `accepts(weights)` says whether such
    weights will do, in place of a comparison of shapes; `after(policies)` gives the learner whose
    task knows what those first policies were trained on; `least_budget` is that below which it
    would learn nothing.
    """

    @property
    def unit(self) -> str:
        """What a budget counts, such as "dialogues"."""

    @property
    def units_per_update(self) -> int: ...

    @property
    def default_budget(self) -> int: ...

    def init(self, key: Key, weights: PyTree = None) -> PyTree: ...

    def update(self, key: Key, state: PyTree, step: Array) -> tuple[PyTree, Metrics]:
        """Gathers data, then learns. `step` counts the earlier updates and is never batched.

        A metric that is not finite marks the run as diverged.
        """

    def policy(self, state: PyTree) -> Policy: ...

    def trial(self, key: Key, policy: Policy, size: int) -> PyTree:
        """The outcomes [size, ...] of `policy` on fresh examples. Runs on the device."""

    def held_out(self) -> "Learner":
        """The learner whose trials make the final evaluation. It may be this one.

        If it has a `test_size`, that evaluation is a single trial of that size.
        """

    def score(self, outcomes: PyTree) -> dict[str, float]:
        """The metrics of a trial. Runs on the host, so it may call any library."""


@dataclasses.dataclass(frozen=True)
class Stage:
    """Training that comes first. Its policy's `weights` go to the `init` of the next learner."""

    name: str  # unique among a learner's stages; the stage's keys derive from it
    learner: Learner  # whose own `stages` are not asked for
    budget: int  # in that learner's unit; 0 leaves the stage out


def require_env(env: Any) -> None:
    """Refuses, on the host, what compiled code could not take as an environment."""
    require(
        env, "an environment such as make('zodiac')", "reset", "step", "action_names", "max_turns"
    )
    if any(
        path[0] == jax.tree_util.GetAttrKey("max_turns")
        for path, _ in jax.tree.leaves_with_path(env)
    ):
        raise UsageError("max_turns must be static: drop its annotation or set pytree_node=False")


def require_policy(policy: Any) -> None:
    require(policy, "a policy such as run.policy or rule_policy(env)", "init", "act")


def require_actions(timestep: TimeStep, count: int) -> None:
    if len(timestep.action_mask) != count:
        raise UsageError(
            f"this policy does not fit a task with {len(timestep.action_mask)} actions"
        )


def require(value: Any, kind: str, *members: str) -> None:
    """Refuses what lacks these members, or is no pytree of numbers."""
    if isinstance(value, type) or not all(hasattr(value, member) for member in members):
        raise UsageError(f"expected {kind}, with {', '.join(members)}; not {value!r:.40}")
    for path, leaf in jax.tree.leaves_with_path(value):
        if not isinstance(leaf, int | float | np.generic | np.ndarray | jax.Array):
            raise UsageError(
                f"{type(value).__name__}{jax.tree_util.keystr(path)} is not a pytree of numbers; "
                "use flax.struct.PyTreeNode, with pytree_node=False on other fields"
            )


def select(condition: Array, if_true: T, if_false: T) -> T:
    """`jnp.where` over two pytrees, with a scalar condition."""
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(condition, a, b), if_true, if_false)


def hold_finished(done: Array, state: T, next_state: T, reward: Array) -> tuple[T, Array]:
    """The state and reward after a step: the old state and zero if the dialogue was `done`."""
    return select(done, state, next_state), jnp.where(done, 0, reward).astype(jnp.float32)
