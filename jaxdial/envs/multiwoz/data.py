"""ConvLab-2's tables, goal model and vocabularies, as arrays."""

import collections
import functools
import json
from collections.abc import Sequence

import jax
import numpy as np
from flax import struct

from jaxdial import downloads
from jaxdial.core import Array
from jaxdial.envs.multiwoz import goal
from jaxdial.envs.multiwoz.acts import DOMAINS, POLICE, SPECIAL_VALUES, TAXI
from jaxdial.envs.multiwoz.database import Database, Table, numbering

_TABLE_FILES = [f"db/{domain.lower()}_db.json" for domain in DOMAINS]
_FILES = ("goal/new_goal_model.pkl", "sys_da_voc.txt", "usr_da_voc.txt", *_TABLE_FILES)
# ConvLab-2 invents a car and a number at random, and nothing depends on which.
_TAXI = {"car type": "toyota", "phone": "12345678912"}


class MultiWOZData(struct.PyTreeNode):
    """Axes: D domains, G domains of a goal, S slots, V values."""

    system_acts: tuple[str, ...] = struct.field(pytree_node=False)
    user_acts: tuple[str, ...] = struct.field(pytree_node=False)
    values: tuple[str, ...] = struct.field(pytree_node=False)
    database: Database
    goals: goal.GoalModel
    places: Array  # [D], such as "the hotel"


def load() -> MultiWOZData:
    return _build(*(downloads.read("multiwoz", file) for file in _FILES))


def tables() -> list[Table]:
    return _tables([downloads.read("multiwoz", file) for file in _TABLE_FILES])


def _tables(files: Sequence[bytes]) -> list[Table]:
    rows = [json.loads(file) for file in files]
    rows[TAXI] = [_TAXI]
    del rows[POLICE][0]["name"]  # ConvLab-2 never fills it in.
    return [Table(domain, own) for domain, own in enumerate(rows)]


@functools.lru_cache(maxsize=1)
def _build(pickled: bytes, system_acts: bytes, user_acts: bytes, *files: bytes) -> MultiWOZData:
    model, tables = downloads.unpickle(pickled, collections.Counter), _tables(files)
    wished, places = goal.value_frequencies(model), [f"the {name.lower()}" for name in DOMAINS]
    cells = (text for table in tables for row in table.rows for text in row.values())
    values = (*SPECIAL_VALUES, *sorted({*cells, *places}.union(*wished.values()) - {"yes"}))
    number = numbering(values)
    return MultiWOZData(
        system_acts=tuple(system_acts.decode().split()),
        user_acts=tuple(user_acts.decode().split()),
        values=values,
        database=Database.of(tables, values, wished),
        goals=goal.GoalModel.of(model, tables, values),
        places=jax.device_put(np.array([number[place] for place in places], np.int32)),
    )
