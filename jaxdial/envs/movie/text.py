"""Dialogue acts as text, for transcripts."""

from jaxdial.core import Array
from jaxdial.data.movie import ABSENT, ACTS, SLOTS, MovieData
from jaxdial.envs.movie.acts import Utterance


def items(data: MovieData, values: Array, asked: Array) -> str:
    """Such as `city=seattle, theater?`."""
    pairs = zip(SLOTS, values.tolist(), strict=True)
    stated = [f"{slot}={data.values[value][1]}" for slot, value in pairs if value != ABSENT]
    return ", ".join(stated + [f"{slot}?" for i, slot in enumerate(SLOTS) if int(asked) >> i & 1])


def utterance(data: MovieData, said: Utterance) -> str:
    return f"{ACTS[said.act]}({items(data, said.stated, said.asked)})"
