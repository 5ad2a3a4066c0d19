"""The system's half of a zodiac dialogue."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxdial.core import Array, Key
from jaxdial.data.confusions import USER_ACTS
from jaxdial.envs import phrases, zodiac, zodiac_words
from jaxdial.envs.phrases import Lexicon, Meaning
from jaxdial.envs.speech import Act, Reading
from jaxdial.envs.zodiac import ACTIONS, Zodiac
from jaxdial.envs.zodiac_words import LORE, SIGNS
from jaxdial.errors import unknown
from jaxdial.ops import draws

_SLOTS = {zodiac.REQUEST_SIGN: "sign", zodiac.REQUEST_PARTNER: "partner_sign"}
_LEXICON = Lexicon(
    (phrases.tokens(name), Meaning("", "sign", sign))
    for sign, (others, _) in LORE.items()
    for name in (sign, *others.split())
)


class LiveZodiac:
    """A `speech.Live`. The task has no beliefs, so it takes the likeliest reply as certain."""

    def __init__(self, env: Zodiac) -> None:
        self._env = env
        self.open()

    def open(self) -> None:
        self._state, self.timestep = self._env.reset(draws.key_of(0))
        self._action, self.is_over = zodiac.GREET, False

    @property
    def beliefs(self) -> dict[str, tuple[str, float]]:
        return {slot: (sign, 1.0) for slot, sign in zodiac.known_signs(self._state).items()}

    def understand(self, line: str, asked: Act) -> Reading:
        _, matches = _LEXICON.find(line)
        cues, slot = {match.cue for match in matches}, _SLOTS.get(self._action)
        signs = [
            match.meanings[0].value
            for before, match in zip([None, *matches], matches, strict=False)
            if not match.cue and not (before and before.cue == "not")
        ]
        if "restart" in cues:
            return Reading(restarts=True)
        if slot and signs:  # "I am a dog and she is a pig" answers either question.
            return Reading((Act("inform", {slot: signs[0 if slot == "sign" else -1]}),))
        if "bye" in cues:
            return Reading((Act("bye"),))
        if "repeat" in cues:
            return Reading(question=asked)
        if slot:
            return Reading((Act("null"),), f"The signs that I know are {', '.join(SIGNS)}.")
        return Reading((Act("ack"),))

    def hear(self, acts: Sequence[Act]) -> None:
        slot = _SLOTS.get(self._action)
        replies = collections.defaultdict(float, {"": 1 - sum(act.confidence for act in acts)})
        for act in acts:
            replies[_reply(act, slot)] += act.confidence
        reply, state = max(replies, key=replies.__getitem__), self._state
        # A sign counts only when it was the step to ask for it.
        if reply in SIGNS and state.stage == self._action:
            place = list(_SLOTS).index(self._action)
            state = state.replace(signs=state.signs.at[place].set(SIGNS.index(reply)))
        turn: Any = np.int32(self._action), np.bool_(reply not in SIGNS), np.bool_(reply == "bye")
        self._state, self.timestep = self._env.advance(state, *turn)
        self.is_over = bool(self._state.done)

    def speak(self, key: Key, action: Array) -> tuple[int, Act]:
        self._action = int(action)
        self.is_over = self._action in (zodiac.CLOSE, zodiac.QUIT)
        name = ACTIONS[self._action]
        return self._action, Act(name, zodiac.known_signs(self._state) if "analyse" in name else ())

    def recall(self, action: int, act: Act) -> None:
        self._action = action

    def sentence(self, act: Act) -> str:
        return zodiac_words.sentence(act.kind, dict(act.items))


def _reply(act: Act, asked: str | None) -> str:
    """A sign, "bye", or nothing that the task tells apart."""
    if act.kind not in USER_ACTS:
        raise unknown("act", act.kind, USER_ACTS)
    signs = {slot: str(sign).lower() for slot, sign in act.items}
    for slot, sign in signs.items():
        if slot not in _SLOTS.values():
            raise unknown("slot", slot, _SLOTS.values())
        if sign not in SIGNS:
            raise unknown("sign", sign, SIGNS)
    if act.kind == "bye":
        return "bye"
    return signs.get(asked or "", "") if act.kind != "deny" else ""
