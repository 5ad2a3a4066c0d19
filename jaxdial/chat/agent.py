"""A policy in conversation with a person, or with their language understanding."""

import copy
import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping

import jax
import numpy as np

from jaxdial.agents import dialogues
from jaxdial.agents.policies import ValuePolicy, require_fit
from jaxdial.chat import polarity, ratings, saved
from jaxdial.chat.ratings import Turn
from jaxdial.checks import require_policy
from jaxdial.core import Array, Env, Key, Policy, PyTree, TimeStep, with_defaults
from jaxdial.envs.base import as_dialogue
from jaxdial.envs.speech import NOT_UNDERSTOOD, Act, LiveDefaults, NLUResult, checked_hypotheses
from jaxdial.errors import UsageError, brief, unknown, whole_number
from jaxdial.settings import validated
from jaxdial.workarounds import random
from jaxdial.workarounds.jit import jit_by_class


@dataclasses.dataclass(frozen=True)
class Context:
    """What your own language understanding is told with each line.

    Attributes:
        turns: The dialogue so far. The line answers the last of these.
        beliefs: The likeliest value of each slot that has been heard about, with its chance.
        slots: The values that an act may give each slot. One with none can only be asked for.
        matched: The acts that the built-in word matcher hears in the line.
        doubt: The question that the word matcher would ask about the line, as after "not thai".
    """

    turns: tuple[Turn, ...]
    beliefs: Mapping[str, tuple[str, float]]
    slots: Mapping[str, tuple[str, ...]]
    matched: tuple[Act, ...]
    doubt: Act | None

    @property
    def asked(self) -> Act:
        """The system's last act."""
        return self.turns[-1].act


Understanding = Callable[[str, Context], Act | Iterable[Act] | None]


class Agent:
    """A policy in conversation, with the tracker and the actions that training uses.

    It holds one dialogue at a time, and `turns` lists that dialogue so far. With `save` and
    `restore`, one agent serves many. Its random choices are those of `transcript` with the same
    seed and episode.

    Args:
        env: A task with live dialogues: `zodiac`, a slot-filling task, or one that has `live()`.
        policy: A policy for that task, such as `run.policy` or `rule_policy(env)`.
        seed: Of the random choices.
        understand: Your own language understanding: a function from a line and its `Context` to an
            N-best list of acts. An empty list means not understood, and None leaves the line to
            the built-in word matcher.

    Example:
        >>> env = jd.make("zodiac")
        >>> agent = jd.Agent(env, jd.rule_policy(env))
        >>> agent.reply("hello")
        'What is your zodiac sign?'
        >>> agent.respond(jd.Act("inform", {"sign": "dog"})).action
        'analyse_one'
    """

    def __init__(
        self, env: Env, policy: Policy, seed: int = 0, understand: Understanding | None = None
    ) -> None:
        require_policy(policy)
        if understand is not None and not callable(understand):
            raise UsageError(
                f"understand is a function of a line and its context, not {brief(understand)}"
            )
        self.env, self.policy, self.understand = validated(env), policy, understand
        self._live = as_dialogue(self.env).live()
        require_fit(self.env, policy)
        self._key, self._seed, self._episode = random.key_of(seed), int(seed), -1
        self.reset()
        # A policy for another task is refused now, and not after the person's first line.
        jax.eval_shape(_act, policy, self._key, 0, 0, policy.init(self.timestep), self.timestep)

    def reset(self, episode: int | None = None) -> Turn:
        """Begins a dialogue, and returns the system's first turn.

        Args:
            episode: Its number, which decides the random choices. By default, the next.
        """
        self.turns = [self._open(self._episode + 1 if episode is None else episode)]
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
        line = said if isinstance(said, str) else None
        result = NLUResult(checked_hypotheses(said)) if line is None else self._read(line)
        if result.restarts:
            return self.reset()
        heard = tuple(map(self._spelt_out, result.acts))
        if result.question and not heard:
            turn = self._said(result.question)
        else:
            turn = self._answer(heard, result.question)
        turn = dataclasses.replace(turn, line=line, text=f"{result.remark} {turn.text}".lstrip())
        self.turns.append(turn)
        return turn

    def reply(self, line: str) -> str:
        """The text of the system's turn after a `line` of words."""
        return self.respond(line).text

    def save(self) -> str:
        """The dialogue so far as JSON, for `restore`. It holds no weights and no table."""
        dialogue = saved.Dialogue(self._seed, self._episode, self.turns)
        return saved.dumps(as_dialogue(self.env), dialogue)

    def restore(self, state: str | bytes) -> None:
        """Takes up a saved dialogue, in place of the current one.

        Args:
            state: What `save` returned, from an agent of the same task in any process.

        Raises:
            UsageError: For any other text. The current dialogue then goes on as before.
        """
        seed, episode, turns = saved.loads(as_dialogue(self.env), state)
        agent = copy.copy(self)
        agent._live, agent.turns = as_dialogue(self.env).live(), list(turns)
        agent._key, agent._seed = random.key_of(seed), seed
        for number, turn in enumerate(turns):
            try:
                agent._repeat(turn, episode if number == 0 else None)
            except UsageError as error:
                raise UsageError(f"turn {number} of the saved dialogue: {error}") from error
        vars(self).update(vars(agent))

    def rate(self, file: str | os.PathLike[str], success: bool | None) -> None:
        """Saves the dialogue so far, for `Rated` to learn from.

        Args:
            file: A file of rated dialogues, which gains a line of JSON. It is created if need be.
            success: The rating. None leaves the dialogue unrated.
        """
        ratings.append(file, as_dialogue(self.env).task, self.turns, success)

    def _read(self, line: str) -> NLUResult:
        asked = self.turns[-1].act
        matched = self._live.understand(line, asked)
        if self.understand is None:
            return matched
        doubt = None if matched.remark == NOT_UNDERSTOOD else matched.question
        context = Context(tuple(self.turns), self.beliefs, self._slots, matched.acts, doubt)
        acts = self.understand(line, context)
        if acts is None:
            return matched
        acts = checked_hypotheses(acts, "understand must return an Act, a list of Acts or None")
        return NLUResult(acts) if acts else NLUResult(remark=NOT_UNDERSTOOD, question=asked)

    @property
    def _slots(self) -> Mapping[str, tuple[str, ...]]:
        return with_defaults(self._live, LiveDefaults).slots

    def _spelt_out(self, act: Act) -> Act:
        """A yes or a no as the value that it stands for, where the tracker could not tell.

        The tracker knows neither the questions that the policy did not ask, nor every word for yes.
        """
        last, value = self.turns[-1], None
        if last.act.kind == "confirm" and last.action is None and act.kind == "affirm":
            value = last.act.items[0][1]
        elif last.act.kind == "request" and act.kind in ("affirm", "negate") and not act.items:
            values = self._slots.get(last.act.items[0][0], ()) if last.act.items else ()
            value = polarity.answers(values).get(act.kind == "affirm")
        if value is None:
            return act
        items = dict.fromkeys([(last.act.items[0][0], value), *act.items])
        return Act("inform", list(items), act.confidence)

    def _repeat(self, turn: Turn, episode: int | None) -> None:
        """Takes a saved turn again. It is the first of `episode`, if that is given."""
        if episode is not None:
            act = self._open(episode, turn.action).act
        elif self.is_over:
            raise UsageError("the dialogue was over before it")
        else:
            question = turn.act if turn.action is None else None
            act = (
                turn.act
                if turn.heard is None
                else self._answer(turn.heard, question, turn.action).act
            )
        if act != turn.act:
            raise UsageError(
                f"the system said {turn.act!s:.80} but would now say {act!s:.80}, so the task or "
                "the kind of policy is another"
            )
        if turn.action is None and not self._can_say(act):
            raise UsageError(f"the system cannot have said {act!s:.80}")

    def _can_say(self, act: Act) -> bool:
        try:
            self._live.sentence(act)
        except (LookupError, ValueError):
            return False
        return True

    def _open(self, episode: int, taken: str | None = None) -> Turn:
        self._episode = whole_number("episode", episode, low=0)
        hello = self._live.open()
        self._actions_taken = 0
        return self._said(hello) if hello else self._decide(taken)

    def _answer(
        self, nbest: tuple[Act, ...], question: Act | None, taken: str | None = None
    ) -> Turn:
        self._live.hear(nbest)
        act = Act("bye") if self.is_over else question
        return dataclasses.replace(self._said(act) if act else self._decide(taken), heard=nbest)

    def _decide(self, taken: str | None) -> Turn:
        """`taken` names the action of a saved turn, which holds even if the weights are new."""
        if not self._actions_taken:  # As in training, a carry starts from the user's first act.
            self._carry = self.policy.init(self.timestep)
        self._carry, action, env_key = _act(
            self.policy, self._key, self._episode, self._actions_taken, self._carry, self.timestep
        )
        self._actions_taken += 1
        if taken is not None and taken not in self.env.action_names:
            raise unknown("action", taken, self.env.action_names)
        if taken is not None and isinstance(action, Array):
            action = np.asarray(self.env.action_names.index(taken), action.dtype)
            if isinstance(self.policy, ValuePolicy):
                self._carry = self.policy.took(self._carry, action)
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
