"""The Deal or No Deal corpus (Lewis et al. 2017)."""

import re
from collections.abc import Callable

from jaxdial.core import T
from jaxdial.data import sources
from jaxdial.data.bargains import (
    DEAL,
    MARKS,
    NO_DEAL,
    POOLS,
    UNSETTLED,
    WORTH,
    Records,
    Triple,
    View,
)
from jaxdial.errors import UsageError

_FILES = {"train": "train.txt", "validation": "val.txt", "test": "test.txt"}
_FIELDS = ("input", "dialogue", "output", "partner_input")
_LINE = re.compile(" ".join(f"<{field}> ([^<]*|.*) </{field}>" for field in _FIELDS))
_SHARES = re.compile(" ".join([r"item0=(\d) item1=(\d) item2=(\d)"] * 2))
_FAILURES = {"<no_agreement>": NO_DEAL, "<disagree>": UNSETTLED, "<disconnect>": UNSETTLED}
_SPEAKERS = ("YOU:", "THEM:")


def load() -> Records:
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
    if counts not in POOLS or sum(map(int.__mul__, counts, values)) != WORTH:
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
        return _FAILURES[failure], (0, 0, 0)
    shares = [int(n) for n in match.groups()] if (match := _SHARES.fullmatch(output)) else []
    if tuple(map(int.__add__, shares[:3], shares[3:])) != counts:
        raise ValueError(f"the output {output[:60]!r} does not divide the pool")
    return DEAL, tuple(shares[:3])


def _read(file: str, parse: Callable[[str], T]) -> list[T]:
    """Lines are parsed before the sum is checked, since a line number says more than a sum."""
    path, parsed = sources.folder("dealornodeal") / file, []
    text = path.read_text("utf-8-sig", errors="replace") if path.is_file() else ""
    for number, line in enumerate(text.split("\n"), 1):
        try:
            parsed += [parse(line)] if line.strip() else []
        except ValueError as error:
            raise UsageError(f"{path}, line {number}: {error}") from None
    sources.read("dealornodeal", file)
    return parsed
