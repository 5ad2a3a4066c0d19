"""The two corpora that come with the library: `dealornodeal` by people, and a `scripted` one."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Callable, Sequence

import numpy as np

from jaxdial import downloads
from jaxdial.core import T
from jaxdial.errors import UsageError
from jaxdial.negotiation import corpus
from jaxdial.negotiation.corpus import ITEMS, MARKS, WORTH, Records, Scenario, Triple, View

_FILES = {"train": "train.txt", "validation": "val.txt", "test": "test.txt"}
_FIELDS = ("input", "dialogue", "output", "partner_input")
_LINE = re.compile(" ".join(f"<{field}> ([^<]*|.*) </{field}>" for field in _FIELDS))
_SHARES = re.compile(" ".join([r"item0=(\d) item1=(\d) item2=(\d)"] * 2))
_FAILURES = ("<no_agreement>", "<disagree>", "<disconnect>")
_SPEAKERS = ("YOU:", "THEM:")


def dealornodeal() -> Records:
    """The corpus of Lewis et al. (2017)."""
    views = {split: _read(file, view) for split, file in _FILES.items()}
    contexts = _read("selfplay.txt", context)
    pairs = zip(contexts[::2], contexts[1::2], strict=True)
    return Records(views, [(*ours, theirs[1]) for ours, theirs in pairs])


def context(text: str) -> tuple[Triple, Triple]:
    """The counts and values in `c0 v0 c1 v1 c2 v2`."""
    numbers = text.split()
    if len(numbers) != 6 or not all(map(str.isdecimal, numbers)):
        raise ValueError(f"a context is six whole numbers, not {text[:40]!r}")
    counts, values = (tuple(map(int, numbers[first::2])) for first in (0, 1))
    if counts not in corpus.POOLS or sum(map(int.__mul__, counts, values)) != WORTH:
        raise ValueError(f"{text!r} is not a pool of 5 to 7 items that is worth {WORTH}")
    return counts, values


def view(line: str) -> View:
    if not (fields := _LINE.fullmatch(" ".join(line.split()))):
        raise ValueError(f"expected the fields {', '.join(f'<{f}>' for f in _FIELDS)} in turn")
    own, dialogue, output, partners = fields.groups()
    (counts, values), (same_counts, partner_values) = context(own), context(partners)
    if counts != same_counts:
        raise ValueError("the two players see different pools")
    turns = [turn.split() for turn in dialogue.split(MARKS[0])]
    opens = dialogue.startswith(_SPEAKERS[0])
    if any(turn[:1] != [_SPEAKERS[(n + (not opens)) % 2]] for n, turn in enumerate(turns)):
        raise ValueError("turns must start with YOU: and THEM: by turns")
    if turns[-1][1:] != [MARKS[1]] or dialogue.count(MARKS[1]) > 1:
        raise ValueError(f"the last turn, and no other, must be {MARKS[1]}")
    words = [word for turn in turns for word in (*turn[1:], MARKS[0])][:-1]
    return View((counts, values, partner_values), opens, words, *_outcome(output, counts))


def _outcome(output: str, counts: Triple) -> tuple[int, Triple]:
    if (failure := output.partition(" ")[0]) in _FAILURES:
        return corpus.NO_DEAL if failure == _FAILURES[0] else corpus.UNSETTLED, (0, 0, 0)
    shares = [int(n) for n in match.groups()] if (match := _SHARES.fullmatch(output)) else []
    if tuple(map(int.__add__, shares[:3], shares[3:])) != counts:
        raise ValueError(f"the output {output[:60]!r} does not divide the pool")
    return corpus.DEAL, tuple(shares[:3])


def _read(file: str, parse: Callable[[str], T]) -> list[T]:
    """Lines are parsed before the sum is checked, since a line number says more than a sum."""
    path, parsed = downloads.folder("dealornodeal") / file, []
    text = path.read_text("utf-8-sig", errors="replace") if path.is_file() else ""
    for number, line in enumerate(text.split("\n"), 1):
        try:
            parsed += [parse(line)] if line.strip() else []
        except ValueError as error:
            raise UsageError(f"{path}, line {number}: {error}") from None
    downloads.read("dealornodeal", file)
    return parsed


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


@functools.cache
def scripted() -> Records:
    """Dialogues of scripted bargainers, whose offers follow from their goals.

    A bargainer has a demand, which falls with each turn. It takes an offer that nearly meets it,
    and otherwise asks for a share that does, leaving out what the other has asked for if it can.
    """
    rng = _StableRandom()
    scenarios = _scenarios()
    rng.shuffle(scenarios)
    left, views = iter(scenarios), {}
    for split, size in _SCENARIOS.items():
        played = 2 * list(itertools.islice(left, size))
        views[split] = [view for scenario in played for view in _bargain(scenario, rng)]
    return Records(views, list(left))


class _StableRandom:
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

    def claim(self, rng: _StableRandom) -> Triple:
        def cost(share: Triple) -> float:
            excess = self.worth(share) - self.demand
            return abs(excess) + sum(map(float.__mul__, self.wanted, map(float, share)))

        shares = itertools.product(*(range(count + 1) for count in self.counts))
        fitting = (s for s in shares if any(s) and self.worth(s) >= self.demand - 1)
        return min(fitting, key=lambda share: cost(share) + rng.random())


def _scenarios() -> list[Scenario]:
    """Each pair of goals once, in either order."""
    found = []
    for counts in corpus.POOLS:
        goals = corpus.goals_for(counts)
        meet = np.triu(corpus.can_meet(np.array(goals)[:, None], np.array(goals)))
        found += [(counts, goals[a], goals[b]) for a, b in zip(*meet.nonzero(), strict=True)]
    return found


def _bargain(scenario: Scenario, rng: _StableRandom) -> list[View]:
    """One dialogue, as each player saw it."""
    counts, *goals = scenario
    players = [
        _Bargainer(counts, goal, rng.uniform(7, 10), rng.uniform(0.7, 2), [0.2] * 3)
        for goal in goals
    ]
    first, outcome, has_offer = rng.below(2), corpus.NO_DEAL, False
    said: list[str] = []
    shares: list[Triple] = [(0, 0, 0)] * 2
    for turn in itertools.count():
        side = (first + turn) % 2
        me, other = players[side], players[1 - side]
        if has_offer and me.worth(shares[side]) >= me.demand - 2:
            said, outcome = [*said, rng.choice(_CONSENTS)], corpus.DEAL
            break
        if turn >= _PATIENCE and rng.random() < 0.7:
            said.append(rng.choice(_FAREWELLS))
            break
        if turn == 0 and rng.random() < 0.2:
            said.append(rng.choice(_QUESTIONS))
        elif said and said[-1] in _QUESTIONS:
            kind = max(range(3), key=lambda kind: me.values[kind] * counts[kind])
            said.append(rng.choice(_ANSWERS).format(item=_noun(kind, counts[kind])))
            other.wanted[kind] += 1
        else:
            shares[side] = own = me.claim(rng)
            shares[1 - side] = rest = tuple(map(int.__sub__, counts, own))
            form = rng.choice(_CLAIMS + _GIFTS * any(rest))
            offer = form.format(own=_listed(own, counts), other=_listed(rest, counts))
            said.append(f"{rng.choice(_REFUSALS if has_offer else _GREETINGS)} {offer}")
            other.wanted = [
                w + 0.3 * n / c for w, n, c in zip(other.wanted, own, counts, strict=True)
            ]
            me.demand, has_offer = max(me.demand - me.concession, 4), True
    words = [*(word for line in said for word in (*line.split(), MARKS[0])), MARKS[1]]
    return [
        View((counts, goals[side], goals[1 - side]), side == first, words, outcome, share)
        for side, share in enumerate(shares if outcome == corpus.DEAL else [(0, 0, 0)] * 2)
    ]


def _listed(share: Triple, counts: Triple) -> str:
    return " and ".join(
        f"{'the' if n == counts[kind] else _NUMBERS[n]} {_noun(kind, n)}"
        for kind, n in enumerate(share)
        if n
    )


def _noun(kind: int, count: int) -> str:
    return ITEMS[kind] + "s" * (count > 1)
