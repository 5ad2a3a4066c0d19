"""The negotiation game, against a partner that is a policy like any other."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax
import jax.numpy as jnp
from flax import struct

from jaxdial.agents import evaluation as dialogue_evaluation
from jaxdial.core import (
    Array,
    Conversation,
    Key,
    PyTree,
    Task,
    TimeStep,
    hold_finished,
    require_policy,
    select,
)
from jaxdial.errors import MAX_SEED, UsageError
from jaxdial.negotiation import rules
from jaxdial.negotiation.corpus import SPLITS, NegotiationCorpus
from jaxdial.negotiation.rules import GameState
from jaxdial.settings import Configurable, fixed, override, setting
from jaxdial.text import tokens
from jaxdial.text.trainer import Bucket
from jaxdial.text.vocabulary import Vocabulary
from jaxdial.workarounds import random
from jaxdial.workarounds.jit import in_default_modes

if TYPE_CHECKING:
    import pandas as pd


class State(struct.PyTreeNode):
    table: GameState
    scenario: Array  # its number
    partner_carry: PyTree
    shares: Array  # [2, 3], once chosen
    done: Array


class _Watched(struct.PyTreeNode):
    """Marks a partner whose values our side is shown."""

    partner: Any


def is_oracle(policy: Any) -> bool:
    """Whether a policy asks to be shown the other side's values."""
    asks = getattr(policy, "is_oracle", False)
    if isinstance(asks, jax.core.Tracer):
        raise UsageError("is_oracle must be static: drop its annotation or set pytree_node=False")
    return bool(asks)


class Negotiation(Task, Configurable):
    """An action is [max_words] numbers: an utterance padded with zeros or, once `obs.choosing`,
    one's share in its first three places.

    Only a policy with `is_oracle = True` gets the other side's values, as `timestep.info`.
    """

    corpus: NegotiationCorpus = fixed()
    task: str = fixed(static=True)
    partner: Any = setting(None, "a policy; by default, the player's own likelihood model")
    partner_temperature: float = setting(0.5, "at which the partner speaks", low=0.01)
    split: str = setting("test", "the scenarios to evaluate on", choices=SPLITS, static=True)
    scenarios: int = setting(0, "play only the first so many of them; 0 for all", low=0)
    max_utterances: int = setting(20, "after which both must choose", low=1, high=200, static=True)
    max_words: int = setting(32, "of an utterance, with its end", low=4, high=512, static=True)
    other_split: Array | None = fixed(default=None)  # a place in SPLITS that overrides `split`

    benchmarks: ClassVar[tuple[str, ...]] = ("self-play", "search", "rollouts")

    def evaluate(self, policy: Any, key: Key, count: int) -> dict[str, float]:
        from jaxdial.negotiation import evaluation

        return evaluation.summarise(evaluation.outcomes(self, policy, key, count))

    def episodes(self, policy: Any, key: Key, count: int) -> "pd.DataFrame":
        from jaxdial.negotiation import evaluation

        outcomes = evaluation.outcomes(self, policy, key, count)
        return dialogue_evaluation.table(evaluation.games(outcomes))

    def transcript(self, policy: Any, key: Key, episode: int) -> str:
        game = self.facing(policy)
        return dialogue_evaluation.transcript(game, policy, key, episode, self.narrate)

    def player(
        self,
        policy: Any,
        settings: Mapping[str, Any],
        planner: str | None = None,
        preset: str = "tuned",
        meets_person: bool = False,
    ) -> Any:
        from jaxdial.negotiation.planner import player

        built = player(policy, planner, preset, settings)
        if meets_person and planner and not any("assumed_temperature" in n for n in settings):
            # A person is far less predictable than a model at its usual temperature.
            return override(built, {"assumed_temperature": 1.0})
        return built

    def chat(self, policy: Any, seed: int | None) -> Conversation:
        from jaxdial.negotiation.chat import Bargain

        return Bargain(self, policy, secrets.randbelow(MAX_SEED) if seed is None else seed)

    @property
    def vocabulary(self) -> Vocabulary:
        return self.corpus.vocabulary

    @property
    def buckets(self) -> tuple[Bucket, ...]:
        return self.corpus.buckets

    @property
    def action_names(self) -> tuple[str, ...]:
        return self.vocabulary.tokens

    @property
    def max_turns(self) -> int:
        return (self.max_utterances + 1) // 2 + 1

    @property
    def split_number(self) -> Array | int:
        return SPLITS.index(self.split) if self.other_split is None else self.other_split

    def on(self, split: str, unless: Array | bool = False) -> Self:
        """The same game on all of another split. `unless` may be traced, to share one program."""
        return self.replace(
            other_split=jnp.where(unless, self.split_number, SPLITS.index(split)),
            scenarios=self.scenarios * unless,
        )

    def facing(self, policy: Any) -> Self:
        """The game as `policy` meets it. If that is an oracle, it is shown the partner's values.

        If no partner was set, it is the likelihood model that `policy` started from.
        """
        self.require_words(policy)
        partner = self._given_partner
        if partner is None:
            partner = getattr(policy, "likelihood_model", None)
        return self.replace(partner=_Watched(partner) if is_oracle(policy) else partner)

    def check(self) -> None:
        if (partner := self._given_partner) is not None:
            require_policy(partner)
            self.require_words(partner)
            heat = self.partner_temperature
            is_changed = isinstance(heat, float) and heat != Negotiation.partner_temperature
            if is_changed and not hasattr(partner, "temperature"):
                raise UsageError(
                    f"partner_temperature={heat} has no effect on a {type(partner).__name__}, "
                    f"which has no temperature; leave it at {Negotiation.partner_temperature}"
                )

    def require_words(self, policy: Any) -> None:
        if getattr(policy, "vocabulary", self.vocabulary) != self.vocabulary:
            raise UsageError(f"this negotiator was trained on another corpus than {self.task}")

    @in_default_modes
    def deal(self, key: Key) -> tuple[GameState, Array]:
        """A fresh table, and the number of its scenario."""
        first, size = self.corpus.spans[self.split_number]
        size = jnp.where(self.scenarios > 0, jnp.minimum(size, self.scenarios), size)
        row, speaker = jnp.divmod(jax.random.randint(key, (), 0, 2 * size), 2)
        limits = self.max_utterances, self.max_words
        table = GameState.of(self.corpus.scenarios[first + row], speaker, *limits)
        return table, self.corpus.numbers[first + row]

    def view(self, table: GameState, side: int, idle: Array | bool = False) -> TimeStep:
        """What a side's policy is shown. It is `idle` when its action will not be read."""
        may_look = is_oracle(self._given_partner) if side else isinstance(self.partner, _Watched)
        return TimeStep(
            obs=table.seen_by(side),
            action_mask=jnp.arange(len(self.vocabulary)) != tokens.UNKNOWN,
            reward=jnp.float32(0),
            terminated=jnp.asarray(idle),
            truncated=jnp.bool_(False),
            metrics={},
            info=table.values[1 - side] if may_look else None,
        )

    @in_default_modes
    def reset(self, key: Key) -> tuple[State, TimeStep]:
        table_key, partner_key = random.split(key)
        table, scenario = self.deal(table_key)
        carry = self._partner.init(self.view(table, 1))
        state = State(table, scenario, carry, jnp.stack([rules.WALK_AWAY] * 2), jnp.bool_(False))
        state = self._partner_acts(partner_key, state, idle=table.speaker == 0)
        return state, self._timestep(state, jnp.float32(0))

    @in_default_modes
    def step(self, key: Key, state: State, action: Array) -> tuple[State, TimeStep]:
        action = jnp.asarray(action)
        if action.shape != (self.max_words,) or not jnp.issubdtype(action.dtype, jnp.integer):
            raise UsageError(
                f"an action is {self.max_words} whole numbers, such as env.utterance('deal'); "
                f"not {action.dtype} of shape {action.shape}"
            )
        is_choice = state.table.turns_left == 0
        after = self._acted(state, 0, action)
        # If our utterance ends the talk, the partner hears it when both choose.
        waits = (after.table.turns_left == 0) & ~is_choice
        after = self._partner_acts(key, after, idle=waits | state.done).replace(done=is_choice)
        points = rules.scores(after.table.counts, after.table.values, after.shares)[1]
        state, reward = hold_finished(state.done, state, after, points[0])
        return state, self._timestep(state, reward)

    def utterance(self, line: str) -> Array:
        """A line of text as an action. `<selection>` ends the talk."""
        return jnp.asarray(rules.encode(self.vocabulary, line, self.max_words))

    def narrate(self, states: Sequence[State], actions: Sequence[Array]) -> Iterator[str]:
        table = states[0].table
        for name, values in zip(rules.SIDES, table.values, strict=True):
            yield f"{name} sees {rules.pool(table.counts, values)}"
        for state, action in zip(states, actions, strict=False):
            if (obs := state.table.seen_by(0)).heard_length:
                yield f"{rules.SIDES[1]}: {self.vocabulary.decode(obs.heard)}"
            if not obs.choosing:
                words = rules.well_formed(action, len(self.vocabulary))
                yield f"{rules.SIDES[0]}: {self.vocabulary.decode(words)}"
        yield from rules.ending(rules.SIDES, table, states[-1].shares)

    @property
    def _given_partner(self) -> Any:
        return self.partner.partner if isinstance(self.partner, _Watched) else self.partner

    @property
    def _partner(self) -> Any:
        if (partner := self._given_partner) is None:
            raise UsageError(
                "this game needs a partner, unless the policy was trained on it: "
                f"make({self.task!r}, partner=run.policy)"
            )
        if hasattr(partner, "temperature"):
            return partner.replace(temperature=self.partner_temperature)
        return partner

    def _partner_acts(self, key: Key, state: State, idle: Array) -> State:
        seen = self.view(state.table, 1, idle)
        carry, action = self._partner.act(key, state.partner_carry, seen)
        return select(idle, state, self._acted(state, 1, action).replace(partner_carry=carry))

    def _acted(self, state: State, side: int, action: Array) -> State:
        action = jnp.asarray(action, jnp.int32)
        said = state.table.after(rules.well_formed(action, len(self.vocabulary)))
        chosen = state.replace(shares=state.shares.at[side].set(action[:3]))
        return select(state.table.turns_left == 0, chosen, state.replace(table=said))

    def _timestep(self, state: State, reward: Array) -> TimeStep:
        metrics = rules.outcome(state.table.counts, state.table.values, state.shares)
        # The scenario's number would give the partner's values away, so it waits for the end.
        scenario = jnp.where(state.done, state.scenario, -1)
        metrics |= {"success": metrics["agreed"], "scenario": scenario}
        return self.view(state.table, 0, state.done).replace(reward=reward, metrics=metrics)
