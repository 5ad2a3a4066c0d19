"""The semantic error model: it turns the user's act into an N-best list with confidences."""

from typing import Self

import jax
import jax.numpy as jnp
from flax import struct

from jaxdial.core import Array
from jaxdial.envs.slot_filling import acts
from jaxdial.envs.slot_filling.acts import NO_ITEM, UserAct, item, slot_of, value_of
from jaxdial.envs.slot_filling.database import FIRST_SLOT_WORD, FIRST_VALUE_WORD, Domain
from jaxdial.envs.slot_filling.ontology import ABSENT, DONT_CARE, UNKNOWN, VALUE_BITS
from jaxdial.errors import UsageError
from jaxdial.ops import bitset, distinct
from jaxdial.settings import Configurable, setting
from jaxdial.workarounds.barrier import computed_once
from jaxdial.workarounds.random import CounterRNG, index_below

HYPOTHESES = 5
_WRONG = HYPOTHESES - 1  # A full list always holds the true act.
_KIND_SHARE, _SLOT_SHARE, _VALUE_SHARE = 0.2, 0.3, 0.5
# Confusions drawn in a round. Over a quarter are new, so the 128 that an accelerator draws hold too
# few less than once in 10^15 lists.
_TRIES = 8

# A confusion is one number: a new item, and above it what to do with that. Below _SET_VALUE it
# is the new kind of act; from there, the place of the item to replace; _MOVE_SLOTS is the rest.
_ITEM_BITS, _SET_VALUE, _MOVE_SLOTS, _NONE = VALUE_BITS + 5, 16, 32, distinct.NONE

Numbers = tuple[float, ...]


class ErrorModel(Configurable):
    """The statistics of a speech recogniser's N-best lists, for a slot-filling task.

    This is the error model of PyDial's benchmark (Casanueva et al. 2017, arXiv:1711.11023), and the
    defaults are its `set1`. A list has up to five hypotheses. Six scores are drawn from normal
    distributions and normalised: one for each rank, and one for what was not understood.

    Example:
        >>> env = jd.make("restaurant", error_model="set3")
        >>> env.error_model.right_means[0]
        0.905
    """

    right_lengths: Numbers = setting(
        (0.264, 0.215, 0.138, 0.099, 0.08),
        "weights of lists of 1 to 5 hypotheses, when the first is right",
        low=0,
    )
    wrong_lengths: Numbers = setting(
        (0.3, 0.068, 0.085, 0.072, 0.079),
        "weights of lists of 1 to 5 hypotheses, when the first is wrong",
        low=0,
    )
    true_ranks: Numbers = setting(
        (0.0, 0.179, 0.063, 0.027, 0.017), "weights of the true act's rank after an error", low=0
    )
    right_means: Numbers = setting(
        (0.871, 0.103, 0.045, 0.032, 0.027, 0.049), "mean scores, true act first or absent"
    )
    right_variances: Numbers = setting(
        (0.029, 0.01, 0.002, 0.001, 0.0, 0.001),
        "scores' variances, true act first or absent",
        low=0,
    )
    wrong_means: Numbers = setting(
        (0.757, 0.179, 0.077, 0.048, 0.037, 0.065), "mean scores, true act lower in the list"
    )
    wrong_variances: Numbers = setting(
        (0.052, 0.014, 0.003, 0.001, 0.0, 0.002),
        "scores' variances, true act lower in the list",
        low=0,
    )

    def check(self) -> None:
        """Refuses weights that are all zero."""
        for name in ("right_lengths", "wrong_lengths", "true_ranks"):
            if not any(getattr(self, name)):
                raise UsageError(f"error_model.{name} needs a weight above zero")


ERROR_MODELS = {
    "set1": ErrorModel(),
    "set3": ErrorModel(
        right_lengths=(0.147, 0.43, 0.212, 0.147, 0.048),
        wrong_lengths=(0.351, 0.388, 0.158, 0.071, 0.02),
        true_ranks=(0.0, 0.116, 0.027, 0.007, 0.002),
        right_means=(0.905, 0.101, 0.017, 0.008, 0.005, 0.01),
        right_variances=(0.016, 0.013, 0.002, 0.001, 0.0, 0.001),
        wrong_means=(0.871, 0.164, 0.065, 0.043, 0.03, 0.054),
        wrong_variances=(0.029, 0.02, 0.005, 0.002, 0.001, 0.003),
    ),
}


class NBestList(struct.PyTreeNode):
    """The true act and then its confusions. The confidence that is left over goes to `null()`."""

    hypotheses: UserAct  # [H]
    confidences: Array  # [H], zero for those that are not in the list
    true_rank: Array  # where the true act belongs in the list, from 0; it may be past the end

    @classmethod
    def empty(cls) -> Self:
        kinds = jnp.full(HYPOTHESES, acts.NULL, jnp.int32)
        items = jnp.full((HYPOTHESES, acts.MAX_ITEMS), NO_ITEM, jnp.int32)
        return cls(UserAct(kinds, items), jnp.zeros(HYPOTHESES, jnp.float32), jnp.int32(0))


def corrupt(
    domain: Domain,
    model: ErrorModel,
    error_rate: float,
    rng: CounterRNG,
    tie_break: Array,
    said: UserAct,
) -> NBestList:
    """At an error rate of zero, the list is the true act alone, with full confidence.

    `tie_break`, a uniform draw that lasts a dialogue, decides between equally near neighbours.
    """
    is_noisy, is_wrong = jnp.asarray(error_rate) > 0, rng.chance(jnp.asarray(error_rate))
    lengths = jnp.where(is_wrong, jnp.array(model.wrong_lengths), jnp.array(model.right_lengths))
    length = 1 + is_noisy * _weighted(rng.uniform(), lengths)
    true_rank = is_wrong * _weighted(rng.uniform(), jnp.array(model.true_ranks))
    length, true_rank = computed_once((length, true_rank))
    is_listed = true_rank < length

    # A list that lacks the true act is scored as confidently as one that starts with it.
    is_lower = is_listed & (true_rank > 0)
    means = jnp.where(is_lower, jnp.array(model.wrong_means), jnp.array(model.right_means))
    wrong, right = jnp.sqrt(jnp.array([model.wrong_variances, model.right_variances]))
    deviations = jnp.where(is_lower, wrong, right)
    signed = computed_once(2 * rng.uniform(HYPOTHESES + 1) - 1 + 2**-24)
    normals = computed_once(2**0.5 * jax.lax.erf_inv(signed))
    scores = computed_once(jnp.clip(means + deviations * normals, 0.01, 0.99))
    scores = jnp.where(is_noisy, scores / sum(scores), 1)
    index = jnp.arange(HYPOTHESES)
    ranks = jnp.where(index == 0, true_rank, index - (index <= true_rank))

    confusions = _distinct_confusions(domain, rng, tie_break, said, length - is_listed)
    draws = computed_once([rng.uniform(_WRONG, acts.MAX_ITEMS - 1) for _ in range(2)])
    others = jax.vmap(lambda *each: _apply(domain, tie_break, said, *each))(confusions, draws)
    nbest = NBestList(
        hypotheses=jax.tree.map(lambda x, xs: jnp.concatenate([x[None], xs]), said, others),
        confidences=jnp.where(ranks < length, scores[ranks], 0),
        true_rank=true_rank,
    )
    return computed_once(nbest)


def _weighted(uniform: Array, weights: Array) -> Array:
    reached = jnp.cumsum(weights)
    return (reached[:-1] <= uniform * reached[-1]).sum()


def _distinct_confusions(
    domain: Domain, rng: CounterRNG, tie_break: Array, said: UserAct, count: Array
) -> Array:
    """The first `count` different ones in a stream of independent confusions, [4]."""
    first = said.items[0]
    moves_several = (slot_of(first) < acts.TYPE) & (slot_of(said.items[1]) < acts.TYPE)

    def draw(attempt: Array) -> Array:
        own = rng.fork(attempt)
        draws = computed_once([own.uniform(_TRIES) for _ in range(3)])
        return _confuse(domain, tie_break, said, *draws)

    def may_repeat(confusions: Array) -> Array:
        """Moves of several slots are told apart by more than their first item."""
        return moves_several & (confusions >> _ITEM_BITS == _MOVE_SLOTS)

    return distinct.first_distinct(draw, may_repeat, count, _WRONG)


def _confuse(
    domain: Domain, tie_break: Array, said: UserAct, way: Array, nearness: Array, anything: Array
) -> Array:
    """A confusion for each three draws; _NONE where that changed nothing or gave `bye`."""
    first, count = said.items[0], (said.items != NO_ITEM).sum()
    slot_share = _SLOT_SHARE * (slot_of(first) < acts.TYPE)
    has_values = (slot_of(first) != acts.NO_SLOT) & (value_of(said.items) != ABSENT).any()
    way *= _KIND_SHARE + slot_share + _VALUE_SHARE * has_values
    of_kind, of_value = way < _KIND_SHARE, has_values & (way >= _KIND_SHARE + slot_share)

    # Within its share, `way` is uniform again, and picks the item or the new act's slot.
    place = index_below((way - _KIND_SHARE - slot_share) / _VALUE_SHARE, count)
    old = jnp.where(of_value, said.items[place], first)
    value_word = FIRST_VALUE_WORD + jnp.asarray(domain.ontology.starts)[slot_of(old)]
    word = jnp.where(of_value, value_word + value_of(old), FIRST_SLOT_WORD + slot_of(old))
    near = _neighbour(domain, tie_break, jnp.where(of_kind, said.kind, word), nearness)

    any_slot = index_below(way / _KIND_SHARE, len(domain.ontology.slots))
    slot = jnp.where(of_kind, any_slot, jnp.where(of_value, slot_of(old), near))
    has_value = jnp.where(of_kind, near > acts.REQUEST, value_of(old) != ABSENT)
    value = jnp.where(has_value, _any_value(domain, slot, anything), ABSENT)
    value = jnp.where(of_value & (value_of(old) != UNKNOWN), near, value)
    new = jnp.where(of_kind & (near < acts.REQUEST), NO_ITEM, item(slot, value))
    what = jnp.where(of_kind, near, jnp.where(of_value, _SET_VALUE + place, _MOVE_SLOTS))
    fails = jnp.where(of_kind, near == acts.BYE, of_value & ~has_value)
    return jnp.where(fails, _NONE, what << _ITEM_BITS | new)


def _apply(
    domain: Domain, tie_break: Array, said: UserAct, confusion: Array, draws: list[Array]
) -> UserAct:
    """The act that a confusion stands for. Two `draws` [K - 1] move the slots after the first."""
    what, new = confusion >> _ITEM_BITS, confusion & (1 << _ITEM_BITS) - 1
    places, rest = jnp.arange(acts.MAX_ITEMS), said.items[1:]
    slots = _neighbour(domain, tie_break, FIRST_SLOT_WORD + slot_of(rest), draws[0])
    values = jnp.where(value_of(rest) != ABSENT, _any_value(domain, slots, draws[1]), ABSENT)
    movable = bitset.before_first(bitset.from_flags(slot_of(said.items) >= acts.TYPE))
    moved = jnp.where(bitset.has(movable, places), jnp.append(new, item(slots, values)), said.items)
    items = jnp.where(what == _MOVE_SLOTS, moved, said.items)
    items = jnp.where(what == _SET_VALUE + places, new, items)
    of_kind = what < _SET_VALUE
    items = jnp.where(of_kind, jnp.where(places == 0, new, NO_ITEM), items)
    is_none = confusion == _NONE
    kind = jnp.where(is_none, acts.NULL, jnp.where(of_kind, what, said.kind))
    return UserAct(kind, jnp.where(is_none, NO_ITEM, items))


def _neighbour(domain: Domain, tie_break: Array, word: Array, uniform: Array) -> Array:
    table = domain.confusions
    rank = (table.cumulative[word] <= uniform[..., None]).sum(-1)
    certain, tied = table.certain[word], table.tied[word]
    turned = rank + index_below(tie_break, tied)
    turned = jnp.where(turned < certain + tied, turned, turned - tied)
    return table.nearest[word, jnp.where(rank < certain, rank, turned)]


def _any_value(domain: Domain, slot: Array, uniform: Array) -> Array:
    """One of a slot's listed values or DONT_CARE; ABSENT for a plain fact."""
    size = jnp.asarray(domain.ontology.sizes)[slot]
    return jnp.where(size > 0, DONT_CARE + index_below(uniform, size + 1), ABSENT)
