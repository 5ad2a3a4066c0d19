"""The annotated human dialogues, with the observations that the simulator would have given.

ConvLab-2's own pairs set bits that no simulated decision has. Here "not mentioned" is no value, and
the bits for bookings, the end, greetings and requests for a reference stay off. A turn in which the
user then says nothing is left out. A domain's first mention gets the simulated user's empty inform.
"""

import collections
import functools
import io
import json
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxdial import downloads
from jaxdial.envs.multiwoz import data, tracker
from jaxdial.envs.multiwoz.acts import COUNTED, DOMAINS, SHORT_NAMES

_SPLITS = ("val", "test")
_NEVER_HEARD = ("general-", "-Request-Ref-", "Police-Inform-Name-")

Turn = Mapping[str, Any]


def arrays(known: data.MultiWOZData) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The observations [N, T, 340], actions [N, T, 209] and lengths [N] of all dialogues."""
    logs, tables = list(_logs()), data.tables()

    @functools.cache
    def matching(domain: int, slot: str, text: str) -> np.ndarray:
        return tables[domain].matching(slot, ["centre" if text == "center" else text])[0]

    def state(turn: Turn) -> tuple[list[bool], list[int]]:
        values = {
            (domain, SHORT_NAMES[slot]): text
            for domain, name in enumerate(DOMAINS)
            for slot, text in turn["metadata"][name.lower()]["semi"].items()
            if text not in ("", "not mentioned")
        }
        rows = {domain: np.ones(len(tables[domain].rows), bool) for domain in COUNTED}
        for (domain, slot), text in values.items():
            if domain in rows:
                rows[domain] &= matching(domain, slot, text)
        return [s in values for s in tracker.OBSERVED_SLOTS], [r.sum() for r in rows.values()]

    users, systems = ([turn for log in logs for turn in log[side::2]] for side in (0, 1))
    heard, said = _bits(users, known.user_acts), _bits(systems, known.system_acts)
    lengths = np.array([len(log) // 2 for log in logs])
    dialogue = np.repeat(np.arange(len(logs)), lengths)
    heard = _as_simulated(heard, known.user_acts, dialogue)
    before = np.roll(said, 1, 0)
    before[np.cumsum(lengths) - lengths] = False
    filled, counts = map(np.array, zip(*map(state, systems), strict=True))
    seen = jax.jit(jax.vmap(tracker.observation))(heard, before, filled, counts)

    kept = heard.any(1)
    seen, said = np.asarray(seen)[kept], said[kept]
    lengths = np.unique(dialogue[kept], return_counts=True)[1]
    is_real = np.arange(lengths.max()) < lengths[:, None]
    obs, actions = (np.zeros((*is_real.shape, x.shape[1]), x.dtype) for x in (seen, said))
    obs[is_real], actions[is_real] = seen, said
    return obs, actions, lengths


def _as_simulated(heard: np.ndarray, names: Sequence[str], dialogue: np.ndarray) -> np.ndarray:
    """The user's bits [turns, 78], given the number of each turn's `dialogue`."""
    heard = heard & [not any(part in name for part in _NEVER_HEARD) for name in names]
    for domain in DOMAINS:
        mentions = np.flatnonzero(heard[:, [name.startswith(domain) for name in names]].any(1))
        firsts = mentions[np.unique(dialogue[mentions], return_index=True)[1]]
        opening = names.index(f"{domain}-Inform-none-none")
        heard[firsts, opening] = True
    return heard


def _logs() -> Iterator[list[Turn]]:
    for split in _SPLITS:
        with zipfile.ZipFile(io.BytesIO(downloads.read("multiwoz", f"{split}.json.zip"))) as packed:
            yield from (each["log"] for each in json.loads(packed.read(f"{split}.json")).values())


def _bits(turns: Sequence[Turn], names: Sequence[str]) -> np.ndarray:
    """The k-th act with one intent and slot has rank k. An act without a name is left out."""
    places = {name: place for place, name in enumerate(names)}
    bits = np.zeros((len(turns), len(names)), bool)
    for number, turn in enumerate(turns):
        for intent, items in turn["dialog_act"].items():
            for slot, count in collections.Counter(slot for slot, _ in items).items():
                ranks = ["?", "none", *range(1, count + 1)]  # The vocabulary has one kind of these.
                own = (f"{intent}-{slot}-{rank}" for rank in ranks)
                bits[number, [places[name] for name in own if name in places]] = True
    return bits
