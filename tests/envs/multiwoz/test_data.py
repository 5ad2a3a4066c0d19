"""What is worked out when the data loads, against plain loops over the published files."""

import collections
import itertools
import json
import pickle
import shutil

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxdial as jd
from jaxdial import downloads
from jaxdial.envs.multiwoz import acts, data, database, goal, tracker
from jaxdial.envs.multiwoz.acts import SLOT, TRAIN
from jaxdial.ops import bitset


@pytest.mark.parametrize(
    ("first", "second", "percent"),  # as fuzzywuzzy 0.18 with python-Levenshtein gives them
    [
        ("01223902088", "01223336265", 55),
        ("cb58nt", "cb21ab", 33),
        ("cb21db", "cb21ab", 83),
        ('"none"', "north", 40),
        ("none", "cantonese", 75),
        ("east", "west", 86),
        ("regent street city centre", "21 - 24 northampton street", 36),
        ("mill road city centre", "196 mill road city centre", 100),
        ("4 pounds", "3.50 pounds", 88),
        ("?", "free", 0),
    ],
)
def test_similarity_is_that_of_the_originals_matcher(first, second, percent):
    assert round(100 * database.similarity(first, second)) == percent


def test_the_shortcut_for_train_numbers_decides_as_the_matcher_does(multiwoz):
    trains = data.tables()[TRAIN]
    numbers = [row["Id"].lower() for row in trains.rows]
    expected = [[database.similarity(a, b) >= 0.595 for b in numbers] for a in numbers[::200]]
    assert np.array_equal(trains.resembling("Id", numbers[::200]), expected)
    assert 0.05 < np.mean(expected) < 0.95


def test_a_train_after_midnight_counts_as_early_and_what_is_no_time_passes(multiwoz):
    rows = json.loads(downloads.read("multiwoz", "db/train_db.json"))
    by_nine, any_time = data.tables()[TRAIN].matching("Arrive", ["09:00", "none"])
    assert by_nine.tolist() == [row["arriveBy"] <= "09:00" for row in rows]
    assert any_time.all() and any(row["arriveBy"] == "01:07" for row in rows)


def test_every_search_has_a_row_within_its_window_on_every_day(multiwoz):
    """So no goal is impossible, whichever day a hotel gives to its train."""
    model, queries = jax.device_get((multiwoz.data.goals, multiwoz.data.database.queries))
    searches = model.searches
    for domain, (start, size) in enumerate(zip(searches.starts, searches.sizes, strict=True)):
        own = searches.outcomes[start : start + size, 0]
        values, window = model.constraints[own], model.details[own, 3:]
        for day in model.days[: 7 if domain == TRAIN else 1]:
            values[:, SLOT["Day"]] = day
            entries = [
                queries.entries[domain, k, values[:, s]]
                for k, s in enumerate(queries.slots[domain])
            ]
            rows = np.bitwise_and.reduce(queries.sets[entries])
            inside = (np.arange(rows.shape[1]) - window).astype("u4") < database.WINDOW
            assert rows.any(1).all() and not rows[~inside].any()


def test_repairs_have_the_chances_of_the_loop_of_retries():
    """Of a 2 x 2 grid, only (0, 0) is met. One change cannot repair (1, 1)."""
    chances, is_met = np.array([[0.1, 0.2], [0.3, 0.4]]), np.array([[True, False], [False, False]])
    found = {
        (tuple(place), int(axis), int(before)): weight
        for parts in goal._repaired(chances, is_met)
        for place, axis, before, weight in zip(*parts, strict=True)
    }
    assert found == pytest.approx({((0, 0), -1, -1): 0.1, ((0, 0), 0, 1): 0.3, ((0, 0), 1, 1): 0.2})


@given(st.lists(st.floats(1e-3, 10), min_size=1, max_size=12))
def test_alias_tables_give_each_outcome_its_share(weights):
    tables = jax.device_get(goal.Distributions.of([(range(len(weights)), weights)]))
    shares = np.minimum(tables.chances, 1)
    found = np.bincount(tables.outcomes.ravel(), np.c_[shares, 1 - shares].ravel()) / len(weights)
    assert found == pytest.approx(np.divide(weights, sum(weights)), abs=1e-6)


_first_members = jax.jit(tracker._first_members)


@given(st.sets(st.integers(0, 2827) | st.integers(30, 70), max_size=8))
def test_the_first_rows_of_a_set(rows):
    words = bitset.pack(np.isin(np.arange(2828), list(rows)))
    assert _first_members(words).tolist() == [*sorted(rows), *[database.NO_ROW] * 5][:5]


def test_the_last_acts_are_shown_renumbered(multiwoz):
    names = multiwoz.action_names
    bits = np.random.default_rng(0).random((20, len(names))) < 0.4
    shown = jax.jit(jax.vmap(lambda b: acts.SystemAct.of(names, b).bits(names)))(bits)
    for chosen, seen in zip(bits, shown, strict=True):
        counts = collections.Counter(
            n.rpartition("-")[0] for n in itertools.compress(names, chosen)
        )
        parts = [name.rpartition("-") for name in names]
        assert seen.tolist() == [counts[a] >= (int(k) if k.isdigit() else 1) for a, _, k in parts]


def test_the_goal_model_may_name_counters_and_nothing_else():
    counts = collections.Counter(a=1)
    assert downloads.unpickle(pickle.dumps(counts), collections.Counter) == counts
    with pytest.raises(pickle.UnpicklingError, match=r"not collections\.OrderedDict"):
        downloads.unpickle(pickle.dumps(collections.OrderedDict()), collections.Counter)


@pytest.mark.parametrize("file", ["goal/new_goal_model.pkl", "db/hotel_db.json", "sys_da_voc.txt"])
def test_a_missing_or_edited_file_gets_one_line(multiwoz, file, tmp_path, monkeypatch):
    for name in downloads.source("multiwoz").files:
        (copy := tmp_path / "multiwoz" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(downloads.folder("multiwoz") / name, copy)
    monkeypatch.setenv("JAXDIAL_DATA", str(tmp_path))
    path = tmp_path / "multiwoz" / file
    path.write_bytes(path.read_bytes() + b" ")
    with pytest.raises(
        jd.UsageError, match=f"^[^\n]*{path.name} differs from the published[^\n]*$"
    ):
        jd.make("multiwoz")
    path.unlink()
    with pytest.raises(
        jd.UsageError, match=f"{path.name} is missing; run `jaxdial download multiwoz`"
    ):
        jd.make("multiwoz")


@pytest.mark.parametrize(
    "action",
    [
        3,
        np.zeros(208, bool),
        np.zeros((1, 209), bool),
        np.full(209, 0.5),
        np.arange(209),
        None,
        ["Hotel-Inform-Name-1"],
    ],
)
def test_an_action_of_the_wrong_form_gets_one_line(multiwoz, action):
    with pytest.raises(
        jd.UsageError, match=r"^an action of multiwoz is a bool for each of its 209[^\n]*$"
    ):
        multiwoz.step(jax.random.key(0), None, action)


def test_what_cannot_be_honoured_is_refused(multiwoz):
    with pytest.raises(jd.UsageError, match="step_cost would have no effect"):
        jd.make("multiwoz", reward_kind="user", step_cost=2)
    with pytest.raises(jd.UsageError, match="bits"):
        jd.learner("dqn", "multiwoz")
    with pytest.raises(jd.UsageError, match="zodiac has no corpus"):
        jd.learner("imitation", "zodiac", data="corpus")
    with pytest.raises(jd.UsageError, match="positive_weight would have no effect"):
        jd.learner("imitation", "zodiac", positive_weight=2)
