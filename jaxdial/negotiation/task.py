"""A negotiation as `make` gives it: evaluating a player, and a person's game against one."""

import secrets
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import jax.numpy as jnp

from jaxdial.agents.evaluation import table, transcript
from jaxdial.checks import require_policy
from jaxdial.core import Array, Key, Metrics, Policy, PyTree, Task
from jaxdial.errors import MAX_SEED, UsageError
from jaxdial.negotiation import evaluation, rules
from jaxdial.negotiation import planner as planners
from jaxdial.negotiation.corpus import MARKS, SELECTION
from jaxdial.negotiation.env import NegotiationEnv, require_negotiation
from jaxdial.settings import override, validated
from jaxdial.workarounds import random
from jaxdial.workarounds.jit import jit_by_class

if TYPE_CHECKING:
    import pandas as pd

_DONE = ("/done", MARKS[SELECTION])
_QUESTION = "What do you take? For example: 1 book and the hats, nothing, or no deal."
_TYPED_WORDS = 128  # of a person's line, with its end
_trial = jit_by_class(evaluation.trial, static=["count"])
_act = jit_by_class(lambda policy, *arguments: policy.act(*arguments))


class Negotiation(NegotiationEnv, Task):
    """Deal or No Deal (Lewis et al. 2017): two players divide books, hats and balls by talking."""

    benchmarks: ClassVar[tuple[str, ...]] = ("self-play", "search", "rollouts")

    def evaluate(self, policy: Policy, key: Key, count: int) -> dict[str, float]:
        return evaluation.summarise(self._outcomes(policy, key, count))

    def episodes(self, policy: Policy, key: Key, count: int) -> "pd.DataFrame":
        outcomes = self._outcomes(policy, key, count)
        return table({n: x for n, x in outcomes.items() if n not in evaluation.PERPLEXITY})

    def transcript(self, policy: Policy, key: Key, episode: int) -> str:
        return transcript(self.facing(policy), policy, key, episode, self.narrate)

    def player(
        self,
        policy: Policy,
        settings: Mapping[str, Any],
        planner: str | None = None,
        preset: str = "tuned",
        meets_person: bool = False,
    ) -> Policy:
        if planner is None:
            if preset != "tuned":
                raise UsageError("--preset is a planner's; add --planner badp")
            return validated(override(policy, settings)) if settings else policy
        built = planners.planner(planner, policy, preset, **settings)
        if meets_person and not any(name.endswith("assumed_temperature") for name in settings):
            # A person is far less predictable than a model at its usual temperature.
            return override(built, {"assumed_temperature": 1.0})
        return built

    def chat(self, policy: Policy, seed: int | None) -> "Bargain":
        return Bargain(self, policy, secrets.randbelow(MAX_SEED) if seed is None else seed)

    def _outcomes(self, policy: Policy, key: Key, count: int) -> Metrics:
        require_policy(policy)
        self.facing(policy)  # Its checks need settings that are not yet traced.
        return jax.device_get(_trial(self, policy, key, count=count))


class Bargain:
    """A negotiation between a policy and a person, who takes the partner's side.

    Show the person `opening`, then give `reply` each line until `is_over`.

    Args:
        env: a negotiation task.
        policy: a trained negotiator, or a planner.
        seed: picks the pool and who begins.

    Attributes:
        opening: the pool as the person sees it, and the policy's first turn if it begins.
        is_over: whether both sides have chosen.
        carry: the policy's. A planner's holds its `log_belief` and its last `candidates`.

    Example:
        >>> chat = jd.Bargain(run.env, jd.planner("badp", run.policy))  # doctest: +SKIP
        >>> print(chat.opening, chat.reply("i want the hats"))  # doctest: +SKIP
    """

    def __init__(self, env: Negotiation, policy: Policy, seed: int = 0) -> None:
        require_negotiation(env)
        require_policy(policy)
        env = validated(env).facing(policy)
        game_key, self._key = random.split(random.key_of(seed))
        self._env, self._policy, self.is_over = env, policy, False
        self._game = env.new_game(game_key)[0]
        self.carry: PyTree = policy.init(env.view(self._game, 0))
        pool = rules.pool(self._game.counts, self._game.values[1])
        turns = int(self._game.turns_left)
        first = self._answer() if self._game.speaker == 0 else "You begin."
        if env.partner_reservation:
            pool += f". You need {env.partner_reservation} points, within {turns} turns of talk"
        self.opening = f"You see {pool}. Type {_DONE[0]} to end the talk.\n{first}"

    def reply(self, line: str) -> str:
        """The answer to a person's line.

        Args:
            line: up to 127 words, or `/done` to end the talk. After the talk, the person's share,
                such as `1 book and the hats`.
        """
        if not (line := line.strip()) or self.is_over:
            return ""
        if self._game.turns_left == 0:
            return self._ending(self._share(line))
        line = _DONE[1] if line.lower() in _DONE else line
        self._game = self._game.after(self._utterance(line))
        if line != _DONE[1]:
            self._env.vocabulary.warn_of_unknown(line)
        return self._answer() if self._game.turns_left else _QUESTION

    def _share(self, line: str) -> list[int]:
        share, least = rules.share(line, self._game.counts.tolist()), self._env.partner_reservation
        if min(share) >= 0 and (points := (jnp.array(share) * self._game.values[1]).sum()) < least:
            raise UsageError(f"that is worth {points} to you; take at least {least}, or no deal")
        return share

    def _utterance(self, line: str) -> Array:
        """People write longer lines than models. Only such a line widens `obs.heard`."""
        vocabulary, width = self._env.vocabulary, self._env.max_words
        if width == Negotiation.max_words and len(vocabulary.split(line)) >= width:
            width = _TYPED_WORDS
        return jnp.asarray(rules.encode(vocabulary, line, width))

    def _action(self) -> Array:
        self._key, key = random.split(self._key)
        self.carry, action = _act(self._policy, key, self.carry, self._env.view(self._game, 0))
        return action

    def _answer(self) -> str:
        utterance = rules.well_formed(self._action(), len(self._env.vocabulary))
        self._game = self._game.after(utterance)
        said = self._env.vocabulary.decode(utterance).replace(_DONE[1], "(ends the talk)")
        return said if self._game.turns_left else f"{said} {_QUESTION}"

    def _ending(self, share: list[int]) -> str:
        shares, self.is_over = jnp.stack([self._action()[:3], jnp.array(share)]), True
        pool = rules.pool(self._game.counts, self._game.values[0])
        lines = rules.ending(("The system", "You"), self._game, shares)
        agreed, points = rules.scores(self._game.counts, self._game.values, shares)
        verdict = "It is a deal" if agreed else "The choices do not make up the pool, so no deal"
        result = f"{verdict}. Points: {points[1]} for you, {points[0]} for the system."
        return "\n".join([*lines, result, f"The system saw {pool}."])
