import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxdial as jd
from jaxdial import downloads
from jaxdial.agents import dialogues
from jaxdial.agents.policies import Script
from jaxdial.downloads import unpickle
from jaxdial.envs.movie import tracker
from jaxdial.envs.movie.acts import ACTS, COLUMNS, SLOTS
from jaxdial.envs.movie.data import ABSENT, DONT_CARE, NO_MATCH

record = jax.jit(dialogues.record)


@pytest.fixture(scope="module")
def showings(movie):
    return list(unpickle(downloads.read("movie", "movie_kb.1k.p")).values())


@pytest.fixture(scope="module")
def goals(movie):
    return unpickle(downloads.read("movie", "user_goals_first_turn_template.part.movie.v1.p"))


def play(env, script, count=4000):
    """The history [B, T + 1] of a script of at most eight actions."""
    policy = Script.of(env, [*script, *["thanks"] * (8 - len(script))])
    return jax.device_get(record(env, policy, jax.random.split(jax.random.key(0), count))[0])


def test_contract(movie):
    jd.testing.check_env(movie.replace(slot_error=0.3, slot_error_mode=1, intent_error=0.2))


def test_sizes_and_order_are_tcbots(movie):
    _, timestep = movie.reset(jax.random.key(0))
    assert timestep.obs.shape == (272,)
    assert timestep.action_mask.tolist() == [True] * 43
    assert tuple(downloads.read("movie", "slot_set.txt").decode().split()) == SLOTS
    assert tuple(downloads.read("movie", "dia_acts.txt").decode().split()) == ACTS
    landmarks = {2: "thanks", 4: "inform_moviename", 22: "inform_taskcomplete", 23: "inform_ticket"}
    landmarks |= {28: "request_numberofpeople", 42: "request_numberofkids"}
    assert {place: movie.action_names[place] for place in landmarks} == landmarks


def test_features_after_a_booking(movie, showings):
    history = play(movie, ["request_genre", "inform_taskcomplete"])
    # One dialogue that opens with just the movie's name, so that the counts are easy to check.
    number = int(np.argmax((history.state.reply.stated[:, 0] != ABSENT).sum(-1) == 1))
    _, name = movie.data.values[history.state.tracker.known[number, 0, SLOTS.index("moviename")]]
    rows = sum(row.get("moviename", "").lower() == name.lower() for row in showings)
    assert rows > 0

    def blocks(turn):
        sizes = np.cumsum([11, 29, 29, 11, 29, 29, 29, 1, 44, 30])
        return np.split(history.timestep.obs[number, turn], sizes)

    def named(flags, names=SLOTS):
        return {names[place] for place in np.flatnonzero(flags)}

    act, stated, _, own_act, _, own_asked, known, tenths, one_hot, flags, counts = blocks(1)
    assert (named(act, ACTS), named(stated)) == ({"inform"}, {"genre"})
    assert (named(own_act, ACTS), named(own_asked)) == ({"request"}, {"genre"})
    assert named(known) == {"moviename", "genre"}
    assert (tenths[0], one_hot.argmax()) == (pytest.approx(0.3), 3)
    expected = [0 if slot == "genre" else rows / 100 for slot in (*SLOTS, "all")]
    np.testing.assert_allclose(counts, expected, rtol=1e-6)
    np.testing.assert_array_equal(flags, counts > 0)

    act, _, asked, _, own_stated, *_, counts = blocks(2)
    assert (named(act, ACTS), named(asked)) == ({"deny"}, set())
    assert named(own_stated) == {"moviename", "taskcomplete"}  # without the don't-care
    assert named(counts) == {"moviename"}  # The joint count is blind once a booking is known.


@given(st.data())
def test_lookups_equal_a_scan_of_the_table(movie, showings, data):
    # Values of two rows, so that the query is sometimes consistent and sometimes not.
    pool = {**data.draw(st.sampled_from(showings)), **data.draw(st.sampled_from(showings))}
    query = {s: text for s, text in pool.items() if s in COLUMNS and data.draw(st.booleans())}
    known = np.full(len(SLOTS), data.draw(st.sampled_from([ABSENT, DONT_CARE])))
    for slot, text in query.items():
        known[SLOTS.index(slot)] = movie.data.values.index((slot, text))
    rows = [
        r for r in showings if all(s in r and r[s].lower() == t.lower() for s, t in query.items())
    ]

    match = jax.jit(tracker.track)(movie.data, known).match
    assert movie.data.match_counts[match] == len(rows)
    for slot, answer in zip(SLOTS, movie.data.answers[match].tolist(), strict=True):
        texts = [row[slot] for row in rows if slot in row]
        if slot in COLUMNS and texts:
            assert texts.count(movie.data.values[answer][1]) == max(map(texts.count, texts))
        elif slot in COLUMNS:
            assert answer == NO_MATCH


@pytest.mark.parametrize(("mode", "lost"), [(0, 0.0), (1, 0.67), (2, 1.0), (3, 1.0)])
def test_noise_rates(movie, mode, lost):
    noisy = movie.replace(slot_error=0.4, slot_error_mode=mode, intent_error=0.3)
    state = play(noisy, ["request_moviename"]).state
    slot = SLOTS.index("moviename")
    true = np.asarray(movie.data.constraints)[state.goal[:, 0], slot]
    opening, noisy = state.reply.stated[:, 0, slot], state.reply.stated[:, 1, slot]
    np.testing.assert_array_equal(opening, true)
    assert (noisy == ABSENT).mean() == pytest.approx(0.4 * lost, abs=0.03)
    assert (noisy != true).mean() == pytest.approx(0.4, abs=0.03)
    acts = np.bincount(state.reply.act[:, 1], minlength=len(ACTS)) / len(true)
    np.testing.assert_allclose(acts, 0.3 / 11 + 0.7 * (np.array(ACTS) == "inform"), atol=0.025)
    if mode == 0:
        assert len(set(noisy)) >= 118  # every name in the dictionary


def test_the_split_shares_no_goal(movie, goals):
    def essence(index):
        constraints = {s: text.lower() for s, text in goals[index]["inform_slots"].items()}
        del constraints["numberofpeople"]
        return str((sorted(constraints.items()), sorted(goals[index]["request_slots"])))

    keys = jax.random.split(jax.random.key(0), 4000)
    train, test = (
        set(jax.vmap(movie.replace(split=split).reset)(keys)[0].goal.tolist())
        for split in ("train", "test")
    )
    assert train | test == set(range(128))
    assert 20 <= len(test) <= 30
    assert not set(map(essence, train)) & set(map(essence, test))
    assert movie.replace(split="train").held_out().split == "test"
    assert movie.held_out().split == "all"


def test_the_ceilings_that_the_manual_gives(movie, showings, goals):
    def fits(row, goal):
        wished = {s: text.lower() for s, text in goal["inform_slots"].items() if s in COLUMNS}
        held = {slot: text.lower() for slot, text in row.items()}
        return wished.items() <= held.items() and goal["request_slots"].keys() <= held.keys()

    possible = np.array([any(fits(row, goal) for row in showings) for goal in goals])
    assert possible.sum() == 118
    assert sorted(possible[np.asarray(movie.data.test_goals)]) == [False] * 4 + [True] * 21


def test_a_transcript_shows_noise_and_why_it_failed(movie):
    text = jd.transcript(movie.replace(slot_error=1.0), jd.rule_policy(movie))
    assert text.startswith("goal: ")
    assert "[heard as inform(moviename=" in text
    assert "fault:  a constraint was last said with a wrong value" in text
    assert text.endswith("result: failure, reward -47, 8 turns")
