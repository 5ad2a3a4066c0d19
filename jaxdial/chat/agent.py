"""A policy in conversation with a person, or with their language understanding."""

import dataclasses
import os
from collections.abc import Iterable

import jax

from jaxdial.agents import dialogues
from jaxdial.agents.policies import require_fit
from jaxdial.chat import ratings
from jaxdial.chat.ratings import Turn
from jaxdial.core import Env, Key, Policy, PyTree, TimeStep, require_policy
from jaxdial.envs.base import as_dialogue
from jaxdial.envs.speech import Act, checked_hypotheses
from jaxdial.errors import UsageError, whole_number
from jaxdial.settings import validated
from jaxdial.workarounds import random
from jaxdial.workarounds.jit import jit_by_class


class Agent:
    """A policy in conversation, with the tracker and the actions that training uses.

    It holds one dialogue at a time, and `turns` lists that dialogue so far. Its random choices are
    those of `transcript` with the same seed and episode.

    Args:
        env: A task with live dialogues: `zodiac`, a slot-filling task, or one that has `live()`.
        policy: A policy for that task, such as `run.policy` or `rule_policy(env)`.
        seed: Of the random choices.

    Example:
        >>> env = jd.make("zodiac")
        >>> agent = jd.Agent(env, jd.rule_policy(env))
        >>> agent.reply("hello")
        'What is your zodiac sign?'
        >>> agent.respond(jd.Act("inform", {"sign": "dog"})).action
        'analyse_one'
    """

    def __init__(self, env: Env, policy: Policy, seed: int = 0) -> None:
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
        """Begins a dialogue, and returns the system's first turn.

        Args:
            episode: Its number, which decides the random choices. By default, the next.
        """
        episode = self._episode + 1 if episode is None else episode
        self._episode = whole_number("episode", episode, low=0)
        self.turns: list[Turn] = []
        hello = self._live.open()
        self._actions_taken = 0
        self.turns.append(self._said(hello) if hello else self._decide())
        return self.turns[0]

    @property
    def opening(self) -> str:
        """What the system said first."""
        return self.turns[0].text

    @property
    def is_over(self) -> bool:
        """Whether either side has ended the dialogue."""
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
        """The system's turn after the user's.

        Args:
            said: A line of words, an `Act`, or an N-best list of them. The confidence that the
                acts leave over counts as not understood.

        Raises:
            UsageError: For an unknown act, slot or value. The dialogue then goes on as before.
        """
        if self.is_over:
            raise UsageError("this dialogue is over; reset() begins another")
        if not isinstance(said, str):
            turn = self._answer(checked_hypotheses(said))
        else:
            result = self._live.understand(said, self.turns[-1].act)
            if result.restarts:
                return self.reset()
            turn = self._said(result.question) if result.question else self._answer(result.acts)
            text = f"{result.remark} {turn.text}".lstrip()
            turn = dataclasses.replace(turn, line=said, text=text)
        self.turns.append(turn)
        return turn

    def reply(self, line: str) -> str:
        """The text of the system's turn after a `line` of words."""
        return self.respond(line).text

    def rate(self, file: str | os.PathLike[str], success: bool | None) -> None:
        """Saves the dialogue so far, for `Rated` to learn from.

        Args:
            file: A file of rated dialogues, which gains a line of JSON. It is created if need be.
            success: The rating. None leaves the dialogue unrated.
        """
        ratings.append(file, as_dialogue(self.env).task, self.turns, success)

    def _answer(self, nbest: tuple[Act, ...]) -> Turn:
        self._live.hear(nbest)
        turn = self._said(Act("bye")) if self.is_over else self._decide()
        return dataclasses.replace(turn, heard=nbest)

    def _decide(self) -> Turn:
        if not self._actions_taken:  # As in training, a carry starts from the user's first act.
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
