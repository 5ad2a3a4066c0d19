"""A person's negotiation with a policy. The person takes the partner's side."""

from typing import Any

import jax.numpy as jnp

from jaxdial.core import Array, PyTree, require, require_policy
from jaxdial.negotiation import rules
from jaxdial.negotiation.corpus import MARKS, SELECTION
from jaxdial.negotiation.env import Negotiation
from jaxdial.settings import validated
from jaxdial.workarounds import random
from jaxdial.workarounds.jit import jit_by_class

_DONE = ("/done", MARKS[SELECTION])
_QUESTION = "What do you take? For example: 1 book and the hats, nothing, or no deal."
_TYPED_WORDS = 128  # of a person's line, with its end
_act = jit_by_class(lambda policy, *arguments: policy.act(*arguments))


class Bargain:
    """A game of `env` between `policy` and a person. `seed` picks the pool and who begins.

    Show the person `opening`, then give `reply` each line until `is_over`. `carry` is the
    policy's; a planner's holds its belief and its last candidates.
    """

    def __init__(self, env: Negotiation, policy: Any, seed: int = 0) -> None:
        require(env, "a game such as make('negotiation')", "deal")
        require_policy(policy)
        env = validated(env).facing(policy)
        key = random.key_of(seed)
        table_key, self._key = random.split(key)
        self._env, self._policy, self.is_over = env, policy, False
        self._table = env.deal(table_key)[0]
        self.carry: PyTree = policy.init(env.view(self._table, 0))
        pool = rules.pool(self._table.counts, self._table.values[1])
        first = self._answer() if self._table.speaker == 0 else "You begin."
        self.opening = f"You see {pool}. Type {_DONE[0]} to end the talk.\n{first}"

    def reply(self, line: str) -> str:
        if not (line := line.strip()) or self.is_over:
            return ""
        if self._table.turns_left == 0:
            return self._ending(rules.share(line, self._table.counts.tolist()))
        line = _DONE[1] if line.lower() in _DONE else line
        self._table = self._table.after(self._utterance(line))
        if line != _DONE[1]:
            self._env.vocabulary.warn_of_unknown(line)
        return self._answer() if self._table.turns_left else _QUESTION

    def _utterance(self, line: str) -> Array:
        """People write longer lines than models. Only such a line widens `obs.heard`."""
        vocabulary, width = self._env.vocabulary, self._env.max_words
        if width == Negotiation.max_words and len(vocabulary.split(line)) >= width:
            width = _TYPED_WORDS
        return jnp.asarray(rules.encode(vocabulary, line, width))

    def _action(self) -> Array:
        self._key, key = random.split(self._key)
        self.carry, action = _act(self._policy, key, self.carry, self._env.view(self._table, 0))
        return action

    def _answer(self) -> str:
        utterance = rules.well_formed(self._action(), len(self._env.vocabulary))
        self._table = self._table.after(utterance)
        said = self._env.vocabulary.decode(utterance).replace(_DONE[1], "(ends the talk)")
        return said if self._table.turns_left else f"{said} {_QUESTION}"

    def _ending(self, share: list[int]) -> str:
        shares, self.is_over = jnp.stack([self._action()[:3], jnp.array(share)]), True
        pool = rules.pool(self._table.counts, self._table.values[0])
        lines = rules.ending(("The system", "You"), self._table, shares)
        agreed, points = rules.scores(self._table.counts, self._table.values, shares)
        verdict = "It is a deal" if agreed else "The choices do not make up the pool, so no deal"
        result = f"{verdict}. Points: {points[1]} for you, {points[0]} for the system."
        return "\n".join([*lines, result, f"The system saw {pool}."])
