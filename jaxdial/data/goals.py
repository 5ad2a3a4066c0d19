"""The goals that users of a slot-filling domain have, as a weighted table."""

import functools
import itertools

import jax
import numpy as np
from flax import struct

from jaxdial.core import Array
from jaxdial.data.ontology import DONT_CARE, UNKNOWN, Ontology
from jaxdial.errors import UsageError

CONSTRAINTS = 3
_LEAST_DRAWN = 2**14


class Goals(struct.PyTreeNode):
    """Axes: G goals, C constraints of a goal."""

    slots: Array  # [G, C]
    values: Array  # [G, C]
    cumulative: Array  # [G], the chance of this goal or an earlier one


def from_rows(ontology: Ontology) -> Goals:
    """Goals that each describe a row, so that any table has some. All rows are sought alike.

    A goal takes a row's values in slots drawn from those that the row fills. As in PyDial, a user
    is as likely not to care as to want any one value, but here always cares about the first slot.
    """
    dice = np.random.RandomState(0)  # NumPy promises that this generator never changes.
    cells = ontology.cells()[:, :-1]
    cells = cells[(cells != UNKNOWN).any(1)]
    if not len(cells):
        raise UsageError("no row has a value for any constraint")
    cells = np.tile(cells, (-(-_LEAST_DRAWN // len(cells)), 1))
    slots = (dice.random_sample(cells.shape) + (cells == UNKNOWN)).argsort(1)[:, :CONSTRAINTS]
    values = np.take_along_axis(cells, slots, 1)
    is_indifferent = dice.random_sample(slots.shape) < 1 / (ontology.sizes[slots] + 1)
    is_indifferent[:, 0] = False
    values[is_indifferent | (values == UNKNOWN)] = DONT_CARE
    reached = np.arange(1, len(slots) + 1) / len(slots)
    return Goals(*jax.device_put((slots.astype(np.int32), values, reached.astype(np.float32))))


def tabulate(ontology: Ontology, fewest_rows: int = 2, most_rows: int = 3) -> Goals:
    """What PyDial gets by redrawing uniform slots and values until 2 or 3 rows match."""
    cells, count = ontology.cells(), len(ontology.constraints)

    @functools.cache
    def accepted(slots: tuple[int, ...]) -> np.ndarray:
        values = cells[:, slots]
        values = values[(values != UNKNOWN).all(1)]
        keys = values @ (2**20) ** np.arange(len(slots))
        _, firsts, rows = np.unique(keys, return_index=True, return_counts=True)
        return values[firsts[(fewest_rows <= rows) & (rows <= most_rows)]]

    slots_of_goals, values_of_goals = [], []
    for slots in map(np.array, itertools.combinations(range(count), min(CONSTRAINTS, count))):
        for cares in map(np.array, itertools.product((True, False), repeat=len(slots))):
            found = accepted(tuple(slots[cares]))
            values = np.full((len(found), len(slots)), DONT_CARE, np.int32)
            values[:, cares] = found
            values_of_goals.append(values)
            slots_of_goals.append(np.broadcast_to(slots, values.shape).astype(np.int32))
    slots, values = np.concatenate(slots_of_goals), np.concatenate(values_of_goals)
    if not len(slots):
        raise UsageError(f"no goal matches between {fewest_rows} and {most_rows} rows of the table")
    reached = np.cumsum(1 / (ontology.sizes[slots] + 1.0).prod(1))
    return Goals(*jax.device_put((slots, values, (reached / reached[-1]).astype(np.float32))))
