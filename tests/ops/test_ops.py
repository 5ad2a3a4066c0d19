import collections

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


@given(st.lists(lists(st.booleans()), min_size=1, max_size=6), st.sampled_from([4, 9]))
def test_replay_keeps_and_samples_the_newest_valid_items(batches, capacity):
    replay, newest = Replay.empty(jnp.int32(0), capacity), collections.deque(maxlen=capacity)
    for number, valid in enumerate(batches):
        items = 1 + TURNS * number + np.arange(TURNS)
        replay = jax.jit(Replay.add)(replay, items, np.array(valid))
        newest.extend(items[valid].tolist())
    assert replay.size == len(newest)
    if newest:
        assert set(replay.sample(jax.random.key(0), 500).tolist()) == set(newest)


def test_a_cleared_replay_forgets():
    replay = Replay.empty(jnp.int32(0), 8).add(jnp.array([1, 2, 3]), jnp.ones(3, bool))
    for condition, expected in ((True, {7}), (False, {1, 2, 3, 7})):
        after = replay.clear_if(condition).add(jnp.array([7]), jnp.ones(1, bool))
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
