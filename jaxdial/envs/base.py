"""Dialogue tasks with numbered actions: their optional members, and how they are evaluated."""

import dataclasses
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax
import numpy as np

from jaxdial.agents import evaluation
from jaxdial.agents.datasets import Dataset
from jaxdial.agents.policies import Random, ValuePolicy
from jaxdial.checks import require_env
from jaxdial.core import Array, Env, Key, Policy, PyTree, Task, TimeStep
from jaxdial.envs import hooks
from jaxdial.envs.speech import Live
from jaxdial.errors import UsageError
from jaxdial.settings import Configurable, fields_of
from jaxdial.workarounds import random

if TYPE_CHECKING:
    import pandas as pd


class DialogueTask(Task, Configurable):
    """An `Env` with a default for each optional member. The built-in ones derive from it.

    Any other `Env` may define the members from `default_budget` to `live`, and needs no base class.

    Example:
        >>> isinstance(jd.make("zodiac"), jd.DialogueTask)
        True
    """

    benchmarks: ClassVar[tuple[str, ...]] = ("rule", "random")
    chats_as_trained: ClassVar[bool] = True
    origin: ClassVar[str] = "pydial"  # the system whose DQN is the `paper` preset on this task
    action_kind: ClassVar[str] = "choice"  # of one action name; or "bits", a bool for each of them

    if TYPE_CHECKING:  # Subclasses give these as fields, constants or properties.

        @property
        def action_names(self) -> tuple[str, ...]: ...

        @property
        def max_turns(self) -> int: ...

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "__getattr__" in vars(cls):
            raise UsageError(
                f"the defaults of DialogueTask would hide what {cls.__name__} forwards by "
                "__getattr__; derive it from flax.struct.PyTreeNode instead"
            )
        if "task" not in (*dir(cls), *cls.__dataclass_fields__):
            cls.task = cls.__name__  # type: ignore[assignment,method-assign]

    def reset(self, key: Key) -> tuple[Any, TimeStep]:
        """The first state and timestep of the dialogue that `key` draws."""
        raise NotImplementedError

    def step(self, key: Key, state: Any, action: Any) -> tuple[Any, TimeStep]:
        """The state and timestep after `action`. The user's choices are drawn from `key`."""
        raise NotImplementedError

    @property
    def default_budget(self) -> int:
        """The dialogues to train on when no budget is given."""
        return 4_000

    @property
    def action_slots(self) -> tuple[int | None, ...]:
        """For each action, its slot's place in `obs.slots`, or None. A `GNN` needs them."""
        return ()

    @property
    def ratios(self) -> Mapping[str, tuple[str, str]]:
        """Scores that are one metric's total over another's, reported in place of those two."""
        return {}

    def learner_settings(self, learner: str) -> Mapping[str, Any]:
        """Defaults for the `learner` of this name, such as "ppo", that were tuned on this task."""
        return {}

    def teacher(self) -> Policy | None:
        """What a learner follows at first, in actions of `action_kind`. By default, the rule."""
        return self.rule_policy()

    def action_number(self, action: Any, timestep: TimeStep) -> Array:
        """An `action` at `timestep` as a learner would give it, if `step` takes other forms too."""
        return action

    def corpus(self) -> Dataset:
        """People's dialogues on this task, which `data="corpus"` learns from. Most have none."""
        raise UsageError(f"{self.task} has no corpus of human dialogues; multiwoz does")

    def held_out(self) -> Self:
        """The task of a run's final evaluation. By default, this one."""
        return self

    def narrate(self, states: Sequence[Any], actions: Sequence[Array]) -> Iterator[str]:
        """The lines of a transcript, from a dialogue's T + 1 `states` and T `actions`."""
        names = np.array(self.action_names)
        return (f"system: {', '.join(np.atleast_1d(names[action]))}" for action in actions)

    def live(self) -> Live:
        """The system's half of a dialogue with a person. By default, it refuses."""
        raise UsageError(f"{self.task} has no live dialogues; zodiac and slot-filling tasks do")

    @property
    def as_given(self) -> Env:
        """The environment as its user gave it."""
        return self

    def sources_of(self, part: str) -> tuple[str, ...]:
        names = ("step_cost", "success_reward") * (part == "reward")
        settings = fields_of(self.as_given)
        return tuple(hooks.shown_numbers((n, settings[n][1]) for n in names if n in settings))

    def random_policy(self) -> Policy:
        return Random(self.action_kind)

    def accepts(self, policy: Policy) -> bool:
        return isinstance(policy, ValuePolicy) and not policy.misfit(self)

    def evaluate(self, policy: Policy, key: Key, count: int) -> dict[str, float]:
        outcomes = evaluation.outcomes(self.as_given, policy, key, count)
        return evaluation.summarise(outcomes, self.ratios)

    def episodes(self, policy: Policy, key: Key, count: int) -> "pd.DataFrame":
        return evaluation.table(evaluation.outcomes(self.as_given, policy, key, count), self.ratios)

    def transcript(self, policy: Policy, key: Key, episode: int) -> str:
        return evaluation.transcript(self.as_given, policy, key, episode, self.narrate)


class OwnEnv(DialogueTask):
    """A user's `Env` as a `DialogueTask`. This is the one place that looks for optional members.

    A wrapper may forward those to the task inside it by `__getattr__`. That task knows nothing of
    the wrapper, so what it gives is fitted to the wrapper, or refused.
    """

    env: Any

    @property
    def task(self) -> str:
        name = getattr(self.env, "task", None)
        return name if isinstance(name, str) else type(self.env).__name__

    @property
    def action_names(self) -> tuple[str, ...]:
        return tuple(self.env.action_names)

    @property
    def max_turns(self) -> int:
        return self.env.max_turns

    def reset(self, key: Key) -> tuple[Any, TimeStep]:
        return self.env.reset(key)

    def step(self, key: Key, state: Any, action: Any) -> tuple[Any, TimeStep]:
        return self.env.step(key, state, action)

    @property
    def as_given(self) -> Env:
        return self.env

    @property
    def origin(self) -> str:  # type: ignore[override]
        nodes = jax.tree.leaves(self.env, is_leaf=lambda node: isinstance(node, DialogueTask))
        return next((n.origin for n in nodes if isinstance(n, DialogueTask)), DialogueTask.origin)

    @property
    def action_kind(self) -> str:  # type: ignore[override]
        return getattr(self.env, "action_kind", DialogueTask.action_kind)

    @property
    def ratios(self) -> Mapping[str, tuple[str, str]]:
        return getattr(self.env, "ratios", {})

    def learner_settings(self, learner: str) -> Mapping[str, Any]:
        return self._method("learner_settings")(learner)

    @property
    def default_budget(self) -> int:
        return getattr(self.env, "default_budget", super().default_budget)

    @property
    def action_slots(self) -> tuple[int | None, ...]:
        return getattr(self.env, "action_slots", ())

    def rule_policy(self) -> Policy | None:
        return self._method("rule_policy")()

    def teacher(self) -> Policy | None:
        return self._method("teacher")()

    def action_number(self, action: Any, timestep: TimeStep) -> Array:
        return self._method("action_number")(action, timestep)

    def corpus(self) -> Dataset:
        if self._forwarded("corpus"):
            raise UsageError(
                f"the corpus would bypass {type(self.env).__name__}, which only forwards corpus(); "
                "give it a corpus() of its own"
            )
        return self._method("corpus")()

    def held_out(self) -> Self:
        if inner := self._forwarded("held_out"):
            tested = {name: task.held_out().as_given for name, task in inner.items()}
            return self.replace(env=dataclasses.replace(self.env, **tested))
        tested = self._method("held_out")()
        return self if tested is self else self.replace(env=tested)

    def narrate(self, states: Sequence[Any], actions: Sequence[Array]) -> Iterator[str]:
        for task in self._forwarded("narrate").values():
            form = jax.tree.structure(jax.eval_shape(lambda t=task: t.reset(random.key_of(0))[0]))
            found = [_subtrees(state, form) for state in states]
            if all(len(own) == 1 for own in found):
                return task.narrate([own[0] for own in found], actions)
            return super().narrate(states, actions)
        return self._method("narrate")(states, actions)

    def live(self) -> Live:
        if self._forwarded("live"):
            raise UsageError(
                f"a live dialogue would bypass {type(self.env).__name__}, which only forwards "
                "live(); give it a live() of its own, or talk to the task inside it"
            )
        return self._method("live")()

    def _method(self, name: str) -> Any:
        own = getattr(self.env, name, None)
        return own if callable(own) else getattr(super(), name)

    def _forwarded(self, name: str) -> dict[str, DialogueTask]:
        """The task, under the name of its field, to which the environment forwards this method."""
        method = getattr(self.env, name, None)
        if not callable(method) or inspect.getattr_static(self.env, name, None) is not None:
            return {}
        for field, (_, inner) in fields_of(self.env).items():
            if "." not in field and getattr(inner, name, None) == method:
                return {field: as_dialogue(inner)}
        raise UsageError(
            f"{type(self.env).__name__} forwards {name}() to a task that is none of its fields; "
            f"define {name} on it"
        )


def as_dialogue(env: Env) -> DialogueTask:
    """`env` with all of the optional members."""
    if isinstance(env, DialogueTask):
        return env
    if isinstance(env, Task):
        raise UsageError(f"expected a task with numbered actions, such as zodiac, not {env.task}")
    require_env(env)
    return OwnEnv(env)


def _subtrees(tree: PyTree, form: Any) -> list[PyTree]:
    def fits(node: PyTree) -> bool:
        return jax.tree.structure(node) == form

    return list(filter(fits, jax.tree.leaves(tree, is_leaf=fits)))
