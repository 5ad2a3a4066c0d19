"""Cells that hold several values, against Python's sets."""

import collections
import itertools
import random

import jax
import numpy as np
import pytest

from jaxdial.envs.slot_filling import database, goal
from jaxdial.envs.slot_filling.database import Domain
from jaxdial.envs.slot_filling.ontology import ABSENT, DONT_CARE, FIRST_VALUE, Ontology
from jaxdial.ops import bitset


def table(tags, rows=70):
    """An ontology, and each row's set of codes for its two constraints."""
    rng, words = random.Random(0), [f"tag {n}" for n in range(tags)]
    lists = [rng.sample(range(tags - 5, tags), rng.randrange(4)) for _ in range(rows)]
    areas = [rng.randrange(6) for _ in range(rows)]
    names = [f"inn {n}" for n in range(rows)]
    cells = [", ".join(words[n] for n in own) or "not available" for own in lists]
    ontology = Ontology(
        entity="inn",
        columns=("name", "tags", "area"),
        rows=tuple(zip(names, cells, map("abcdef".__getitem__, areas), strict=True)),
        listed=(("name", tuple(names)), ("tags", tuple(words)), ("area", tuple("abcdef"))),
        constraints=("tags", "area"),
        lists=(("tags", ", "),),
    )
    sets = zip(lists, areas, strict=True)
    return ontology, [({FIRST_VALUE + n for n in own}, {FIRST_VALUE + a}) for own, a in sets]


def meets(row, values):
    return all(v in (ABSENT, DONT_CARE) or v in own for v, own in zip(values, row, strict=True))


@pytest.mark.parametrize("tags", [5, 400], ids=["a set for each value", "a set for each bit"])
def test_a_row_matches_each_value_of_its_list(tags):
    ontology, rows = table(tags, rows=40)
    domain, last = Domain.of(ontology), FIRST_VALUE + tags
    assert (0 in domain.rows_with) == (tags == 5)
    queries = list(
        itertools.product([ABSENT, DONT_CARE, *range(last - 5, last)], [ABSENT, *range(2, 9)])
    )

    def search(values):
        found = database.matching(domain, values)
        return found, database.can_be_narrowed(domain, values, found)

    results = jax.device_get(jax.jit(jax.vmap(search))(np.array(queries, np.int32)))
    for values, found, narrows in zip(queries, *results, strict=True):
        flags = [meets(row, values) for row in rows]
        assert found.tolist() == bitset.pack(np.array(flags)).tolist()
        left = list(itertools.compress(rows, flags))
        open_slots = [slot for slot, value in enumerate(values) if value == ABSENT]
        assert narrows == any(row[slot] != left[0][slot] for row in left for slot in open_slots)


def test_a_user_finds_the_wanted_value_anywhere_in_an_offered_list():
    ontology, rows = table(5)
    domain, cells = Domain.of(ontology), ontology.cells()
    read = jax.jit(jax.vmap(database.as_read, (None, 0, None, None)))
    for tag in range(FIRST_VALUE, FIRST_VALUE + 5):
        wanted = np.array([tag, ABSENT, ABSENT], np.int32)
        found = read(domain, cells, wanted, True)[:, 0] == tag
        assert found.tolist() == [tag in row[0] for row in rows]
        np.testing.assert_array_equal(read(domain, cells, wanted, False), cells)


def in_slot_order(goals):
    slots, values = jax.device_get((goals.slots, goals.values))
    return list(map(tuple, np.take_along_axis(values, slots.argsort(1), 1).tolist()))


def test_goals_seek_every_value_of_a_list_alike():
    ontology, rows = table(5)
    goals = collections.Counter(in_slot_order(goal.from_rows(ontology)))
    assert all(any(meets(row, values) for row in rows) for values in goals)
    assert {pair for row in rows for pair in itertools.product(*row)} <= goals.keys()
    expected = collections.Counter()
    for tags, _ in rows:
        expected.update(dict.fromkeys(tags, 1 / max(len(tags), 1)))
    drawn = collections.Counter(tag for tag, _ in goals.elements() if tag != DONT_CARE)
    for tag, weight in expected.items():
        assert drawn[tag] / drawn.total() == pytest.approx(weight / expected.total(), abs=0.015)


def test_pydials_goals_count_a_row_for_each_of_its_values():
    ontology, rows = table(5)
    every = itertools.product(range(DONT_CARE, FIRST_VALUE + 5), range(DONT_CARE, FIRST_VALUE + 6))
    wanted = {values for values in every if 2 <= sum(meets(row, values) for row in rows) <= 3}
    assert wanted and set(in_slot_order(goal.as_in_pydial(ontology))) == wanted
