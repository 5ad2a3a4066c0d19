"""The parameters of the simulated user."""

import dataclasses
from types import SimpleNamespace
from typing import Any

from jaxdial.settings import Configurable, setting
from jaxdial.workarounds.random import CounterRNG

Range = tuple[float, ...]
Drawn = SimpleNamespace  # a number for each field of `UserParams`


def _chance(low: float, high: float, doc: str) -> Any:
    return setting((low, high), doc, low=0, high=1)


class UserParams(Configurable):
    """Chances, as ranges from which each dialogue draws its own. Defaults: the standard user."""

    greet: Range = _chance(0.3, 0.7, "says hello first")
    add_inform: Range = _chance(0.2, 0.7, "adds the next pending constraint to an act")
    add_to_affirm: Range = _chance(0.2, 0.7, "adds it to a yes")
    add_request: Range = _chance(0.2, 0.4, "adds another question to a request")
    add_name: Range = _chance(0.01, 0.2, "names the entity in a request")
    drop_slot: Range = _chance(0.7, 0.9, "says 'I don't care' without the slot")
    answer_other: Range = _chance(0.1, 0.4, "asked about a new slot, restates a constraint")
    answer_vaguely: Range = _chance(0.1, 0.4, "or does not care, but does not remember that")
    correct_by_negate: Range = _chance(0.3, 0.5, "corrects a mistake with negate")
    correct_by_deny: Range = _chance(0.3, 0.5, "or with deny; otherwise with inform")
    overlook: Range = _chance(0.01, 0.2, "checks another constraint instead of correcting")
    double_check: Range = _chance(0.01, 0.3, "per slot of an offer, checks one that it omits")
    reject_first: Range = _chance(0.01, 0.3, "asks for an alternative to the first offer")
    change_at_first: Range = _chance(0.01, 0.3, "or changes a constraint then")
    relax: Range = _chance(0.5, 0.8, "changes a constraint to dontcare, not to a new value")
    tell_change: Range = _chance(0.4, 0.6, "says what changed")
    hedge: Range = _chance(0.01, 0.2, "after an offer, turns pending constraints into checks")
    thank: Range = _chance(0.01, 0.2, "answers an offer with thankyou")
    acknowledge: Range = _chance(0.01, 0.2, "or with ack")
    pending_first: Range = _chance(0.4, 0.6, "says what is pending before asking for facts")
    yes_with_pending: Range = _chance(0.01, 0.2, "answers reqmore with yes and a constraint")
    no_when_done: Range = _chance(0.8, 0.9, "answers reqmore with no, not bye, when served")
    yes_when_unserved: Range = _chance(0.2, 0.3, "answers reqmore with a bare yes before an offer")
    patience: Range = setting(
        (4.0, 6.0), "repeated system acts until the user leaves, rounded down", low=1, high=100
    )

    def draw(self, rng: CounterRNG) -> Drawn:
        """One dialogue's parameters."""
        ranges = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return Drawn(**{n: low + rng.uniform() * (high - low) for n, (low, high) in ranges.items()})


USERS = {
    "standard": UserParams(),
    "unfriendly": UserParams(
        greet=(0.1, 0.4),
        add_inform=(0.0, 0.4),
        add_to_affirm=(0.0, 0.4),
        relax=(0.2, 0.5),
        tell_change=(0.2, 0.4),
    ),
}
