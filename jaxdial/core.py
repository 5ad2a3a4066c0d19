"""What tasks, policies and learners promise one another.

All three are frozen pytrees. Numbers are leaves, so they sweep inside one compiled program;
sizes and structure are static. Everything is written for one dialogue or one run.

Axis letters: R runs, B batch, T time, A actions, S slots, V values, G goals.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxdial.errors import UsageError, unknown
from jaxdial.settings import override

if TYPE_CHECKING:
    import pandas as pd

Array = jax.Array
Key = jax.Array
PyTree = Any
Metrics = dict[str, Array]
Layout = tuple[tuple[str, tuple[str, ...]], ...]  # labelled lists of names
TextModel = Callable[[list[str]], Sequence[str]]  # the policy of a corpus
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

    `DialogueTask` declares the optional members, with their defaults.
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


class Conversation(Protocol):
    """A person's talk with a policy."""

    @property
    def opening(self) -> str:
        """What the system says first. Empty if the person begins."""

    @property
    def is_over(self) -> bool: ...

    def reply(self, line: str) -> str:
        """The answer to a line. After a `UsageError`, the conversation goes on as before it."""


class Task:
    """What `make` gives: a dialogue task, a corpus or a negotiation.

    `evaluate`, `transcript`, chat, bench and the command line use these members alone. A family of
    tasks defines the first three methods, and whichever of the others it has a use for.
    """

    if TYPE_CHECKING:  # A subclass gives it as a field, a constant or a property.

        @property
        def task(self) -> str:
            """Its name, as `make` takes it."""

    version: ClassVar[int] = 1  # goes up when its rules or its random draws change
    episode_name: ClassVar[str] = "dialogues"  # what an evaluation counts
    benchmarks: ClassVar[tuple[str, ...]] = ()  # the work that `bench` times, beside its learners'

    def evaluate(self, policy: Any, key: Key, count: int) -> dict[str, float]:
        """The mean of each metric `m` over `count` episodes, and its standard error `m_se`."""
        raise NotImplementedError

    def episodes(self, policy: Any, key: Key, count: int) -> "pd.DataFrame":
        """The same episodes, with a row for each."""
        raise NotImplementedError

    def transcript(self, policy: Any, key: Key, episode: int) -> str:
        """One of those episodes as text."""
        raise NotImplementedError

    def facing(self, policy: Any) -> Self:
        """The task as `policy` meets it, such as a game with the partner that it was trained with."""
        return self

    def episode_count(self, asked: int) -> int:
        """How many episodes an evaluation has if it is `asked` for so many."""
        return asked

    def rule_policy(self) -> Policy | None:
        """Its handcrafted policy, if it has one."""
        return None

    def random_policy(self) -> Policy | None:
        """A policy that acts at random, if that makes sense here."""
        return None

    def player(
        self,
        policy: Any,
        settings: Mapping[str, Any],
        planner: str | None = None,
        preset: str = "tuned",
        meets_person: bool = False,
    ) -> Any:
        """`policy` with its own `settings`, and with a `planner` of some `preset` if one is named."""
        if planner or preset != "tuned":
            raise UsageError("--planner and its --preset are for negotiation tasks")
        for name in settings:
            fields = dataclasses.fields(cast(Any, self))
            raise unknown("setting", name, [f.name for f in fields if not f.metadata.get("fixed")])
        return policy

    def chat(self, policy: Any, seed: int | None) -> Conversation:
        """A person's conversation with `policy`. Without a `seed`, the task chooses one."""
        raise UsageError(f"{self.task} has no live dialogues; zodiac and slot-filling tasks do")

    @property
    def layout(self) -> Layout:
        """The lists of names whose order decides what each of a network's inputs means."""
        return ()

    def summary(self) -> str:
        """How a user's files were read, for the command line to print before it trains."""
        return ""

    def saved(self) -> dict[str, Any] | None:
        """The JSON that a run folder needs to rebuild the task, unless its name is enough."""
        return None

    def as_saved(self, saved: dict[str, Any]) -> Self:
        """This task as that of a run whose folder holds `saved`."""
        return self


class Learner(Protocol):
    """A training method with its environment, network and hyperparameters.

    `LearnerDefaults` declares the optional members.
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
        """The learner whose trials make the final evaluation. It may be this one."""

    def score(self, outcomes: PyTree) -> dict[str, float]:
        """The metrics of a trial. Runs on the host, so it may call any library."""


class LearnerDefaults:
    """The optional members of a `Learner`, and what stands in for each that it lacks."""

    env: Any = None  # its task, for a run's `env` and the samples in a report
    version: int = 1  # for a change that no trace of its code shows
    least_budget: int = 1  # below which it would learn nothing
    test_size: int | None = None  # if given, the final evaluation is one trial of this size

    def paper(self) -> Any:
        """This learner with its `paper` preset, or None if it has none."""
        return None

    def with_settings(self, settings: Mapping[str, Any]) -> Any:
        """This learner with settings by dotted name. It may refuse one that would have no effect."""
        return override(self, settings)

    def stages(self, started: bool) -> Sequence["Stage"]:
        """What to train before this learner. `started` says whether first weights were given."""
        return ()

    def adopt(self, policy: Any) -> PyTree:
        """The first weights that mean here what those of `policy` meant to it. It may refuse."""
        return policy.weights

    def accepts(self, weights: PyTree) -> bool | None:
        """Whether `init` can start from these. None leaves it to a comparison of shapes."""
        return None

    def after(self, policies: Sequence[Any]) -> Any:
        """The learner whose task knows what these first policies were trained on."""
        return self


class PolicyDefaults:
    """The optional members of a `Policy`."""

    weights: PyTree = None  # what `start=` and a later stage take over


def with_defaults(value: object, defaults: type[T]) -> T:
    """The members that `defaults` declares: those of `value`, or the default where it has none."""
    return cast(T, _WithDefaults(value, defaults))


@dataclasses.dataclass(frozen=True)
class _WithDefaults:
    _value: object
    _defaults: type

    def __getattr__(self, name: str) -> Any:
        default = getattr(self._defaults, name)
        bound = functools.partial(default, self._value) if callable(default) else default
        return getattr(self._value, name, bound)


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
