"""The belief about each slot's value.

Each value has a seat of its own. But a crowded slot has fewer seats than values, and there a value
that is heard takes the seat of the least likely. So a belief does not grow with the table.

Axes: H hypotheses, L slots with listed values, of which C are crowded, M seats of one of those.
"""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxdial.core import Array, select
from jaxdial.data.domain import Domain
from jaxdial.data.ontology import ABSENT, DONT_CARE, FIRST_VALUE, SEATS, Ontology
from jaxdial.ops.fusion import computed_once


class Guess(struct.PyTreeNode):
    values: Array  # [L]
    beliefs: Array  # [L]


class Beliefs(struct.PyTreeNode):
    chances: Array  # one slot after another: its seats, then "nothing yet", then "don't care"
    seated: Array  # [C, M], the value in each seat of the crowded slots, or ABSENT


def empty(domain: Domain) -> Beliefs:
    nothing_yet = _layout(domain.ontology)[1]
    chances = jnp.asarray(np.isin(np.arange(nothing_yet.max() + 2), nothing_yet), jnp.float32)
    guesses = domain.guesses[domain.ontology.crowded]
    return Beliefs(chances, jnp.pad(guesses, ((0, 0), (0, SEATS - 2)), constant_values=ABSENT))


def by_slot(ontology: Ontology, belief: Beliefs) -> tuple[Array, ...]:
    """In the order of `ontology.listed`. Who sits where is chance, so crowded seats are sorted."""
    firsts = _layout(ontology)[0]
    parts = jnp.split(belief.chances, np.sort(firsts)[1:])
    for place in np.argsort(np.argsort(firsts))[ontology.crowded]:
        parts[place] = parts[place].at[:SEATS].set(jax.lax.top_k(parts[place][:SEATS], SEATS)[0])
    return tuple(parts)


def of_nothing(ontology: Ontology, belief: Beliefs) -> Array:
    """Each slot's chance of "nothing yet", [L]."""
    return belief.chances[_layout(ontology)[1]]


def focus(
    ontology: Ontology, belief: Beliefs, leaders: Array, informed: Array, confidences: Array
) -> tuple[Beliefs, Guess, Guess]:
    """The beliefs after b(v) <- (1 - sum of u) b(v) + u(v), and each slot's top two values.

    `leaders` [2, L] are the top two so far, and `informed` [H, L] is what each hypothesis says.
    """
    firsts, nothing_yet = _layout(ontology)
    crowded = ontology.crowded
    evidence = jnp.where(informed != ABSENT, confidences[:, None], 0)  # [H, L]
    kept = computed_once(jnp.maximum(1 - sum(evidence), 0))
    # Values without evidence keep their order, so only the old top two and the others compete.
    rivals = jnp.concatenate([leaders, informed])  # [2 + H, L]

    seats = rivals - FIRST_VALUE
    if len(crowded):
        belief = _make_room(ontology, belief, rivals[:, crowded])
        seats = seats.at[:, crowded].set((belief.seated == rivals[:, crowded, None]).argmax(-1))
        seats = computed_once(seats)
    places = jnp.where(rivals <= DONT_CARE, nothing_yet + 1, firsts + seats)

    order = np.argsort(firsts)
    kept = jnp.concatenate([jnp.full(ontology.seats[slot] + 2, kept[slot]) for slot in order])
    after = (belief.chances * kept).at[places[2:]].add(evidence)

    rivals, chances = computed_once((rivals, jnp.where(rivals != ABSENT, after[places], -1)))
    top = _likeliest(rivals, chances)
    second = _likeliest(rivals, jnp.where(rivals != top.values, chances, -1))
    return belief.replace(chances=after), top, second


def _make_room(ontology: Ontology, belief: Beliefs, rivals: Array) -> Beliefs:
    """Seats each of `rivals` [2 + H, C]. The first two, the leaders, have their seats already."""
    places = _layout(ontology)[0][ontology.crowded, None] + np.arange(SEATS)
    seated, chances = belief.seated, belief.chances[places]
    is_needed = (seated == rivals[..., None]).any(0) & (seated != ABSENT)
    for values in rivals[2:, :, None]:
        is_new = (values >= FIRST_VALUE) & (seated != values).all(1, keepdims=True)
        weakest = jnp.where(is_needed, jnp.inf, chances).argmin(1, keepdims=True)
        takes = computed_once(is_new & (np.arange(SEATS) == weakest))
        seated, chances = jnp.where(takes, values, seated), jnp.where(takes, 0, chances)
        is_needed |= takes
    return computed_once(Beliefs(belief.chances.at[places].set(chances), seated))


def _layout(ontology: Ontology) -> tuple[np.ndarray, np.ndarray]:
    """Where each slot's first seat, and its "nothing yet", lie among the chances. Both [L]."""
    order = ontology.numbers(tuple(slot for slot, _ in ontology.listed))
    widths = ontology.seats[order] + 2
    firsts = (np.cumsum(widths, dtype=np.int32) - widths)[np.argsort(order)]
    return firsts, firsts + ontology.seats[: len(order)]


def _likeliest(values: Array, beliefs: Array) -> Guess:
    """The best along the first axis; of equals, the first."""
    best = Guess(values[0], beliefs[0])
    for rival in map(Guess, values[1:], beliefs[1:]):
        best = select(rival.beliefs > best.beliefs, rival, best)
    return computed_once(best)
