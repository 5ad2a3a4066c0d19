"""The built-in negotiation corpus: scripted bargainers whose offers follow from their goals.

A bargainer has a demand, which falls with each turn. It takes an offer that nearly meets it, and
otherwise asks for a share that does, leaving out what the other has asked for where it can.
"""

import dataclasses
import functools
import itertools
from collections.abc import Sequence

import numpy as np

from jaxdial.core import T
from jaxdial.data import bargains
from jaxdial.data.bargains import DEAL, ITEMS, MARKS, NO_DEAL, Records, Scenario, Triple, View

_SCENARIOS = {"train": 1_800, "validation": 150, "test": 200}  # each is played twice
_PATIENCE = 10  # utterances, after which a bargainer may walk away
_NUMBERS = ("no", "one", "two", "three")
_GREETINGS = ("", "", "", "hello ,", "hi !")
_REFUSALS = ("", "no .", "that is too little .", "sorry ,", "i can't do that .")
_CLAIMS = ("i want {own}", "i need {own}", "can i have {own} ?", "i take {own} , you get the rest")
_GIFTS = ("you can have {other}", "i keep {own} and you get {other}")
_QUESTIONS = ("what do you need ?", "which item matters to you ?")
_ANSWERS = ("i care most about the {item}", "the {item} would help me most")
_CONSENTS = ("deal", "ok , deal", "that works", "fine by me")
_FAREWELLS = ("no deal", "we can't agree , no deal")


class _Dice:
    """Draws that no upgrade changes, since trained negotiators depend on the very same corpus.

    NumPy keeps the stream of `RandomState` frozen. Python makes no such promise of `choice`.
    """

    def __init__(self) -> None:
        twister = np.random.RandomState([0])
        blocks = (twister.randint(2**32, size=4096, dtype=np.uint32) for _ in itertools.count())
        self._word = itertools.chain.from_iterable(block.tolist() for block in blocks).__next__

    def random(self) -> float:
        return ((self._word() >> 5) * 2**26 + (self._word() >> 6)) / 2**53

    def uniform(self, low: float, high: float) -> float:
        return low + (high - low) * self.random()

    def below(self, count: int) -> int:
        while (number := self._word() >> 32 - count.bit_length()) >= count:
            pass
        return number

    def choice(self, options: Sequence[T]) -> T:
        return options[self.below(len(options))]

    def shuffle(self, items: list[T]) -> None:
        for place in range(len(items) - 1, 0, -1):
            other = self.below(place + 1)
            items[place], items[other] = items[other], items[place]


@dataclasses.dataclass
class _Bargainer:
    counts: Triple
    values: Triple
    demand: float
    concession: float  # per turn
    wanted: list[float]  # by kind, how much the other seems to care

    def worth(self, share: Triple) -> int:
        return sum(map(int.__mul__, share, self.values))

    def claim(self, dice: _Dice) -> Triple:
        def cost(share: Triple) -> float:
            excess = self.worth(share) - self.demand
            return abs(excess) + sum(map(float.__mul__, self.wanted, map(float, share)))

        shares = itertools.product(*(range(count + 1) for count in self.counts))
        fitting = (s for s in shares if any(s) and self.worth(s) >= self.demand - 1)
        return min(fitting, key=lambda share: cost(share) + dice.random())


@functools.cache
def load() -> Records:
    dice = _Dice()
    scenarios = _scenarios()
    dice.shuffle(scenarios)
    left, views = iter(scenarios), {}
    for split, size in _SCENARIOS.items():
        played = 2 * list(itertools.islice(left, size))
        views[split] = [view for scenario in played for view in _bargain(scenario, dice)]
    return Records(views, list(left))


def _scenarios() -> list[Scenario]:
    """Each pair of goals once, in either order."""
    found = []
    for counts in bargains.POOLS:
        goals = bargains.goals_for(counts)
        meet = np.triu(bargains.can_meet(np.array(goals)[:, None], np.array(goals)))
        found += [(counts, goals[a], goals[b]) for a, b in zip(*meet.nonzero(), strict=True)]
    return found


def _bargain(scenario: Scenario, dice: _Dice) -> list[View]:
    """One dialogue, as each player saw it."""
    counts, *goals = scenario
    players = [
        _Bargainer(counts, goal, dice.uniform(7, 10), dice.uniform(0.7, 2), [0.2] * 3)
        for goal in goals
    ]
    first, outcome, has_offer = dice.below(2), NO_DEAL, False
    said: list[str] = []
    shares: list[Triple] = [(0, 0, 0)] * 2
    for turn in itertools.count():
        side = (first + turn) % 2
        me, other = players[side], players[1 - side]
        if has_offer and me.worth(shares[side]) >= me.demand - 2:
            said, outcome = [*said, dice.choice(_CONSENTS)], DEAL
            break
        if turn >= _PATIENCE and dice.random() < 0.7:
            said.append(dice.choice(_FAREWELLS))
            break
        if turn == 0 and dice.random() < 0.2:
            said.append(dice.choice(_QUESTIONS))
        elif said and said[-1] in _QUESTIONS:
            kind = max(range(3), key=lambda kind: me.values[kind] * counts[kind])
            said.append(dice.choice(_ANSWERS).format(item=_noun(kind, counts[kind])))
            other.wanted[kind] += 1
        else:
            shares[side] = own = me.claim(dice)
            shares[1 - side] = rest = tuple(map(int.__sub__, counts, own))
            form = dice.choice(_CLAIMS + _GIFTS * any(rest))
            offer = form.format(own=_listed(own, counts), other=_listed(rest, counts))
            said.append(f"{dice.choice(_REFUSALS if has_offer else _GREETINGS)} {offer}")
            other.wanted = [
                w + 0.3 * n / c for w, n, c in zip(other.wanted, own, counts, strict=True)
            ]
            me.demand, has_offer = max(me.demand - me.concession, 4), True
    words = [*(word for line in said for word in (*line.split(), MARKS[0])), MARKS[1]]
    return [
        View((counts, goals[side], goals[1 - side]), side == first, words, outcome, share)
        for side, share in enumerate(shares if outcome == DEAL else [(0, 0, 0)] * 2)
    ]


def _listed(share: Triple, counts: Triple) -> str:
    return " and ".join(
        f"{'the' if n == counts[kind] else _NUMBERS[n]} {_noun(kind, n)}"
        for kind, n in enumerate(share)
        if n
    )


def _noun(kind: int, count: int) -> str:
    return ITEMS[kind] + "s" * (count > 1)
