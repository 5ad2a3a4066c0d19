"""What all learners of a dialogue task have in common, whether or not they have a network."""

import dataclasses
import warnings
from typing import Any, ClassVar, Self

import jax

from jaxdial.agents import dialogues, evaluation
from jaxdial.core import Array, Env, Key, Metrics, Policy, with_defaults
from jaxdial.envs.base import DialogueTask, as_dialogue
from jaxdial.errors import UsageError
from jaxdial.ops import actions
from jaxdial.settings import Configurable, override
from jaxdial.workarounds import random


class Playing(Configurable):
    """A learner that plays the dialogue task `env`, and whose policy is scored on it."""

    env: Env

    action_kinds: ClassVar[tuple[str, ...]] = ("choice",)  # that it can learn
    tuned_as: ClassVar[str] = ""  # the name under which a task may have `learner_settings` for it

    def __new__(cls, *args: Any, **keywords: Any) -> Self:
        self = super().__new__(cls, *args, **keywords)
        names = [field.name for field in dataclasses.fields(cls) if not field.kw_only]
        vars(self)["_left_out"] = set(names[len(args) :]) - keywords.keys()
        return self

    def __post_init__(self) -> None:
        """A setting that was left out takes the task's tuned value, if it has one."""
        super().__post_init__()
        if (left_out := vars(self).pop("_left_out", None)) and not isinstance(self.env, type):
            tuned = self._task_settings().items()
            own = {name: value for name, value in tuned if name.partition(".")[0] in left_out}
            vars(self).update(vars(override(self, own)))

    def _task_settings(self) -> dict[str, Any]:
        """Without those to which a subclass gives defaults of its own."""
        owner: Any = next(kind for kind in type(self).__mro__ if "tuned_as" in vars(kind))
        fields = owner.__dataclass_fields__.items()
        redefined = {name for name, field in fields if self.__dataclass_fields__[name] is not field}
        tuned = with_defaults(self.env, DialogueTask).learner_settings(self.tuned_as)
        return {n: value for n, value in tuned.items() if n.partition(".")[0] not in redefined}

    def _is_changed(self, name: str) -> bool:
        """Whether a setting differs from its default on this task."""
        default = self._task_settings().get(name, getattr(type(self), name))
        return getattr(self, name) != default

    def check(self) -> None:
        """Refuses settings that do not go together, or that do not suit the task."""
        self._task.check()
        if self._kind not in map(actions.kind, self.action_kinds):
            raise UsageError(
                f"{type(self).__name__} cannot learn {self._task.task}, whose action_kind is "
                f"{self._task.action_kind!r}; PPO, A2C and imitation can"
            )

    def trial(self, key: Key, policy: Policy, size: int) -> Metrics:
        """The outcomes of `size` dialogues of `policy`, drawn from `key`."""
        return dialogues.play(self.env, policy, key, size)

    def held_out(self) -> Self:
        """This learner with the task of its final evaluation."""
        return self.replace(env=self._task.held_out().as_given)

    def score(self, outcomes: Metrics) -> dict[str, float]:
        """The mean and standard error of each of a trial's `outcomes`."""
        return evaluation.summarise(outcomes, self._task.ratios)

    def _recorded(
        self, key: Key, policy: Policy, count: int
    ) -> tuple[dialogues.Dialogue, Array, Metrics]:
        """The histories [B, T + 1], actions [B, T] and mean outcome of `count` dialogues."""
        history, taken = dialogues.record(self.env, policy, random.split(key, count))
        return history, taken, jax.tree.map(lambda x: x[:, -1].mean(), history.outcome())

    @property
    def _task(self) -> DialogueTask:
        return as_dialogue(self.env)

    @property
    def _kind(self) -> actions.Kind:
        return actions.kind(self._task.action_kind)

    @property
    def _teacher(self) -> Policy | None:
        return self._task.teacher()

    def _check_cold_start(self, strength: str) -> None:
        """Says if there is no teacher, unless the setting named `strength` is zero."""
        value = getattr(self, strength)
        if isinstance(value, jax.core.Tracer) or not value or self._teacher is not None:
            return
        lack = f"{type(self.env).__name__} has no rule_policy()"
        for name in (strength, "rule_horizon"):
            if self._is_changed(name):
                raise UsageError(f"{name} would have no effect: {lack}; set {strength}=0")
        warnings.warn(
            f"{lack} to start from, so {type(self).__name__} may never find a success; "
            f"give it one, or set {strength}=0 if exploring will do",
            stacklevel=1,
        )
