import collections
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxdial.ops import bitset, choice, returns
from jaxdial.ops.replay import Replay

TURNS = 6


def lists(elements, size=TURNS):
    return st.lists(elements, min_size=size, max_size=size)


@given(
    lists(st.integers(-9, 9)),
    lists(st.sampled_from([0.0, 0.5, 1.0])),
    lists(st.booleans()),
    st.sampled_from([1, 3, 9]),
)
def test_n_step_equals_a_plain_loop(rewards, discounts, continues, n):
    arrays = np.float32(rewards), np.float32(discounts), np.array(continues)
    got = jax.jit(returns.n_step, static_argnums=3)(*arrays, n)
    for start in range(TURNS):
        total, discount, last = 0.0, 1.0, start
        for step in range(start, min(start + n, TURNS)):
            if step > start and not continues[step]:
                break
            total, discount, last = (
                total + discount * rewards[step],
                discount * discounts[step],
                step,
            )
        assert [part[start] for part in got] == [total, discount, last]


DIALOGUES = lists(st.tuples(st.integers(1, 3), st.booleans(), lists(st.booleans(), 4)), 3)


@given(st.lists(DIALOGUES, min_size=1, max_size=8), st.sampled_from([2, 9]))
def test_replay_draws_the_newest_turns_and_keeps_their_dialogues_whole(batches, capacity):
    """An item is ten times its dialogue's number, plus its turn."""
    replay, newest = Replay.empty(jnp.int32(0), capacity, 3), collections.deque(maxlen=capacity)
    lengths, stored = [], []
    for batch in batches:
        turns, has_last, drawn = map(np.array, zip(*batch, strict=True))
        items = 10 * (len(lengths) + np.arange(3, dtype=np.int32)[:, None]) + np.arange(4)
        replay = jax.jit(Replay.add)(replay, items, turns, turns + has_last, drawn)
        newest.extend(items[drawn & (np.arange(4) < turns[:, None])].tolist())
        lengths, stored = lengths + list(turns), stored + list(turns + has_last)
    # The dialogues that are whole within the ring's rows, less one that may be overwritten next.
    whole = np.flatnonzero(np.cumsum(stored[::-1])[::-1] < len(replay.items))
    expected = {item for item in newest if item // 10 in whole}
    assert replay.size == len(expected)
    if expected:
        places = jax.device_get(
            jax.jit(Replay.draw, static_argnums=2)(replay, jax.random.key(0), 300)
        )
        at = functools.partial(np.take, np.asarray(replay.items), mode="wrap")
        numbers, turns = np.divmod(at(places.row), 10)
        assert set(at(places.row)) == expected
        assert np.array_equal([places.turn, places.turns], [turns, np.take(lengths, numbers)])
        last = np.take(stored, numbers) - 1
        assert np.array_equal(at(places.row - turns), 10 * numbers)
        assert np.array_equal(replay.at(places.row - turns + last), 10 * numbers + last)


def test_a_cleared_replay_forgets():
    replay = Replay.empty(jnp.int32(0), 8, 3).add(jnp.array([[1, 2, 3]]), jnp.array([3]))
    for condition, expected in ((True, {7}), (False, {1, 2, 3, 7})):
        after = replay.clear_if(condition).add(jnp.array([[7, 8, 9]]), jnp.array([1]))
        assert set(after.sample(jax.random.key(0), 100).tolist()) == expected


@given(st.sets(st.integers(0, 31)))
def test_a_draw_splits_the_unit_interval_evenly_among_members(members):
    flags = np.isin(np.arange(32), list(members))
    (bits,) = bitset.pack(flags)
    np.testing.assert_array_equal(bitset.to_flags(bits, 32), flags)
    draw = jax.jit(bitset.draw)
    drawn = [int(draw((i + 0.5) / len(members), bits)) for i in range(len(members))]
    assert drawn == [1 << member for member in sorted(members)]
    assert int(draw(np.nextafter(np.float32(1), 0), bits)) == (1 << max(members) if members else 0)


@given(lists(st.integers(-9, 9)), lists(st.booleans()).filter(any))
def test_choices_are_legal(values, mask):
    best = choice.greedy(np.float32(values), np.array(mask))
    assert best == np.where(mask, values, -np.inf).argmax()
    for lost in (np.nan, -np.inf):  # A network that has diverged still keeps to the mask.
        assert mask[choice.greedy(np.full(TURNS, lost, np.float32), np.array(mask))]
    keys = jax.random.split(jax.random.key(0), 4000)
    drawn = jax.vmap(choice.uniform, (0, None))(keys, np.array(mask))
    assert np.bincount(drawn, minlength=TURNS) / 4000 == pytest.approx(
        np.array(mask) / sum(mask), abs=0.03
    )


@given(st.sets(st.integers(0, 31)), st.integers(0, 6))
def test_small_sets_agree_with_sorted_lists(members, count):
    bits, ordered = jax.numpy.uint32(bitset.of(members)), sorted(members)
    assert bitset.from_flags(bitset.to_flags(bits, 32)) == bits
    assert bitset.first(bits) == min(members, default=32)
    assert bitset.lowest(bits, count) == bitset.of(ordered[:count])
    sampled = bitset.sample(np.full(count, 0.999, np.float32), bits)
    assert sampled == bitset.of(ordered[::-1][:count])


@given(st.sets(st.integers(0, 99), min_size=1))
def test_large_sets_agree_with_sorted_lists(members):
    words = bitset.pack(np.isin(np.arange(100), list(members)))
    assert (bitset.large_first(words), bitset.large_size(words)) == (min(members), len(members))
    pick = jax.jit(bitset.large_pick)
    assert [pick((i + 0.5) / len(members), words) for i in range(len(members))] == sorted(members)
    assert np.array_equal(sum(bitset.large_single(member, 4) for member in members), words)
