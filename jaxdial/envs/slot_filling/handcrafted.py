"""PyDial's handcrafted policy, in full acts and as a teacher in summary actions."""

import jax.numpy as jnp
from flax import struct

from jaxdial.core import Array, Key, TimeStep
from jaxdial.envs.slot_filling import database, summary_actions, tracker
from jaxdial.envs.slot_filling.acts import SystemAct, among
from jaxdial.envs.slot_filling.database import Domain
from jaxdial.envs.slot_filling.ontology import ABSENT, DONT_CARE
from jaxdial.envs.slot_filling.summary_actions import Move
from jaxdial.envs.slot_filling.tracker import Summary
from jaxdial.ops import bitset, choice
from jaxdial.workarounds.modes import in_default_modes
from jaxdial.workarounds.random import CounterRNG

_SURE, _LIKELY, _POSSIBLE, _CLOSE = 0.8, 0.6, 0.3, 0.2
_INFORMS = (summary_actions.INFORM, summary_actions.BY_NAME, summary_actions.ALTERNATIVES)


class HandcraftedPolicy(struct.PyTreeNode):
    """Speaks full acts, and ignores the mask.

    Thanked for an alternative, PyDial's policy offers yet another. That ends well only if few rows
    match, so with `stays_with_offer` it says more about the one that it was thanked for.
    """

    domain: Domain = struct.field(repr=False)
    stays_with_offer: bool = struct.field(pytree_node=False, default=False)

    def init(self, timestep: TimeStep) -> None:
        return None

    @in_default_modes
    def act(self, key: Key, carry: None, timestep: TimeStep) -> tuple[None, SystemAct]:
        rng, move = CounterRNG.of(key), decide(self.domain, timestep.info, self.stays_with_offer)
        return None, summary_actions.compose(self.domain, rng, timestep.info, move)


class Teacher(struct.PyTreeNode):
    """The legal summary action that is nearest to the rule's act.

    That is the same verb and slot; or else, for an inform, another inform; or else a request for
    the slot that the rule would ask about.
    """

    domain: Domain = struct.field(repr=False)

    def init(self, timestep: TimeStep) -> None:
        return None

    @in_default_modes
    def act(self, key: Key, carry: None, timestep: TimeStep) -> tuple[None, Array]:
        verbs, slots = map(jnp.asarray, summary_actions.verbs_and_slots(self.domain.ontology))
        move = decide(self.domain, timestep.info)
        same = (verbs == move.verb) & ((slots == move.slot) | (verbs > summary_actions.SELECT))
        alike = among(verbs, *_INFORMS) & among(move.verb, *_INFORMS)
        unsure = _first(self.domain, timestep.info.top.beliefs < _SURE)[1]
        nearness = 4 * same + 2 * alike + ((verbs == summary_actions.REQUEST) & (slots == unsure))
        return None, choice.greedy(nearness, timestep.action_mask)


def decide(domain: Domain, summary: Summary, stays_with_offer: bool = False) -> Move:
    """The first rule that applies. In order, the rules react, confirm, offer and ask."""
    top, second = summary.top.beliefs, summary.second.beliefs
    mode, count = summary.mode, summary.accepted_count
    said_name = summary.accepted[-1]
    is_sure_of_name = (said_name > DONT_CARE) & (top[domain.name_slot] >= _SURE)
    name = jnp.where(is_sure_of_name, said_name, summary.last_offered)
    can_describe = database.named(domain, name).any()

    has_enough = (mode == tracker.BY_CONSTRAINTS) & (count >= summary_actions.ENOUGH_SLOTS)
    is_content = (mode == tracker.BY_CONSTRAINTS) & summary.is_content & ~summary.asks_to_repeat
    has_doubt, doubted = _first(domain, (top > _POSSIBLE) & (top < _SURE))
    is_close = (top[doubted] <= _LIKELY) & (top[doubted] - second[doubted] < _CLOSE)
    is_settled = ~summary.can_be_narrowed | (count >= domain.name_slot)
    has_question = (summary.requested != 0) & summary.just_offered
    has_gap, unsure = _first(domain, top < _SURE)
    is_thanked = summary.is_content & summary.just_offered
    stays = stays_with_offer & is_thanked & (has_enough | (mode == tracker.BY_ALTERNATIVES))

    rules = (
        (stays, summary_actions.BY_NAME),
        (has_enough, summary_actions.INFORM),
        (mode == tracker.BY_ALTERNATIVES, summary_actions.ALTERNATIVES),
        ((mode == tracker.BY_NAME) & can_describe, summary_actions.BY_NAME),
        (mode == tracker.FINISHED, summary_actions.BYE),
        (is_content & (summary.last_offered != ABSENT), summary_actions.REQMORE),
        (has_doubt, jnp.where(is_close, summary_actions.SELECT, summary_actions.CONFIRM)),
        (is_settled & has_question & can_describe, summary_actions.BY_NAME),
        (is_settled & ~has_question, summary_actions.INFORM),
        (has_gap, summary_actions.REQUEST),
    )
    verb = jnp.int32(summary_actions.REQMORE)
    for applies, chosen in reversed(rules):
        verb = jnp.where(applies, chosen, verb)
    # Unlike the summary action, its INFORM gives the first match, whatever was offered before.
    name = jnp.where(verb == summary_actions.BY_NAME, name, ABSENT)
    return Move(verb, jnp.where(verb == summary_actions.REQUEST, unsure, doubted), name)


def _first(domain: Domain, flags: Array) -> tuple[Array, Array]:
    """Whether any constraint slot is flagged, and the first such in the order of the actions."""
    slots = domain.ontology.numbers(domain.ontology.constraints)
    flagged = bitset.from_flags(flags[slots])
    return flagged != 0, jnp.asarray(slots)[bitset.first(flagged)]
