"""A policy in conversation with a person, or with their language understanding."""

import dataclasses
import os
from collections.abc import Iterable
from typing import Any

import jax

from jaxdial.agents import dialogues
from jaxdial.agents.policies import require_fit
from jaxdial.chat import ratings
from jaxdial.chat.ratings import Turn
from jaxdial.core import Key, Policy, PyTree, TimeStep, require_policy
from jaxdial.envs.base import as_dialogue
from jaxdial.envs.speech import Act, checked_hypotheses
from jaxdial.errors import UsageError, whole_number
from jaxdial.settings import validated
from jaxdial.workarounds import random
from jaxdial.workarounds.jit import jit_by_class


class Agent:
    """One dialogue at a time, with the tracker and the actions that training uses.

    Its random choices are those of `transcript` with the same seed and episode.
    """

    def __init__(self, env: Any, policy: Policy, seed: int = 0) -> None:
        require_policy(policy)
        self.env, self.policy = validated(env), policy
        self._live = as_dialogue(self.env).live()
        require_fit(self.env, policy)
        self._key = random.key_of(seed)
        self._episode = -1
        self.reset()
        # A policy for another task is refused now, and not after the person's first line.
        jax.eval_shape(_act, policy, self._key, 0, 0, policy.init(self.timestep), self.timestep)

    def reset(self, episode: int | None = None) -> Turn:
        """Begins a dialogue, by default the next episode. Returns its opening."""
        episode = self._episode + 1 if episode is None else episode
        self._episode = whole_number("episode", episode, low=0)
        self.turns: list[Turn] = []
        hello = self._live.open()
        self._actions_taken = 0
        self.turns.append(self._said(hello) if hello else self._decide())
        return self.turns[0]

    @property
    def opening(self) -> str:
        return self.turns[0].text

    @property
    def is_over(self) -> bool:
        return self._live.is_over

    @property
    def beliefs(self) -> dict[str, tuple[str, float]]:
        """The likeliest value of each slot that the system has heard about, with its chance."""
        return self._live.beliefs

    @property
    def timestep(self) -> TimeStep:
        """What the policy saw when it last chose."""
        return self._live.timestep

    def respond(self, said: str | Act | Iterable[Act]) -> Turn:
        """The system's turn after a line of words, or after hypotheses about one act.

        The confidence that the hypotheses leave over counts as not understood.
        """
        if self.is_over:
            raise UsageError("this dialogue is over; reset() begins another")
        if not isinstance(said, str):
            turn = self._answer(checked_hypotheses(said))
        else:
            reading = self._live.understand(said, self.turns[-1].act)
            if reading.restarts:
                return self.reset()
            turn = self._said(reading.question) if reading.question else self._answer(reading.acts)
            text = f"{reading.remark} {turn.text}".lstrip()
            turn = dataclasses.replace(turn, line=said, text=text)
        self.turns.append(turn)
        return turn

    def reply(self, line: str) -> str:
        return self.respond(line).text

    def rate(self, file: str | os.PathLike[str], success: bool | None) -> None:
        """Adds the dialogue so far to a file, for `Rated` to learn from. None leaves it unrated."""
        ratings.append(file, as_dialogue(self.env).task, self.turns, success)

    def _answer(self, heard: tuple[Act, ...]) -> Turn:
        self._live.hear(heard)
        turn = self._said(Act("bye")) if self.is_over else self._decide()
        return dataclasses.replace(turn, heard=heard)

    def _decide(self) -> Turn:
        if not self._actions_taken:  # As in training, a carry starts from the first thing heard.
            self._carry = self.policy.init(self.timestep)
        self._carry, action, env_key = _act(
            self.policy, self._key, self._episode, self._actions_taken, self._carry, self.timestep
        )
        self._actions_taken += 1
        number, act = self._live.speak(env_key, action)
        return dataclasses.replace(self._said(act), action=self.env.action_names[number])

    def _said(self, act: Act) -> Turn:
        return Turn(self._live.sentence(act), act)


@jit_by_class
def _act(
    policy: Policy, key: Key, episode: int, turn: int, carry: PyTree, timestep: TimeStep
) -> tuple[PyTree, PyTree, Key]:
    policy_key, env_key = dialogues.turn_keys(random.fold_in(key, episode), turn)
    return *policy.act(policy_key, carry, timestep), env_key
