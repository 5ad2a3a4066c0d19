"""Columns whose cells hold several values, such as "Thai, Vegan" or ["Drama", "Comedy"]."""

import ast
import collections
import contextlib
import itertools
import re
import warnings
from collections.abc import Mapping, Sequence

from jaxdial.errors import UsageError
from jaxdial.tables import json_records
from jaxdial.tables.header import SAMPLE, Column, is_gap, spellings, tidy

MAX_VALUES = 200  # of one cell
_BARS, _COMMAS = "|;•\N{FULLWIDTH SEMICOLON}", ",、\N{FULLWIDTH COMMA}"
_WEAK_MARKS = ("/", "\n", "\N{MIDDLE DOT}")  # These often lie within a value,
_STATED_MARKS = ("&", "+")  # and these so often that only a setting divides at them.
_PLURAL = re.compile(r"(?!.*(hours|times|series|species|details|remarks|directions)$).*[^sui]s")
_BRACKETED = re.compile(r"""\[.*\]|\{.*\}|\(["'].*\)""")


def of(column: Column, is_stated: bool = False) -> Column:
    """The column with its cells divided, if they are lists or that `is_stated`; or else itself."""
    cells = [cell for cell in dict.fromkeys(column.cells) if cell]
    sample = cells if is_stated else cells[:SAMPLE]
    is_bracketed = 2 * sum(map(bool, map(_BRACKETED.fullmatch, sample))) > len(sample)
    is_plain = not (column.parts or is_bracketed)
    written = [column.multiline.get(cell, cell) for cell in cells]
    marks = _marks(written, is_stated) if is_plain else ""
    if is_plain and not is_stated:
        is_plural = marks not in _WEAK_MARKS and _PLURAL.fullmatch(column.name)
        typed = (_typed(cell, marks) for cell in written if any(mark in cell for mark in marks))
        lists = [own for own in itertools.islice(typed, SAMPLE) if len(own) > 1]
        if not lists or not (is_plural or _mix_freely(lists, cells)):
            return column

    parts = {
        cell: _typed(text, marks, is_stated) if is_plain else _bracketed(cell, column.parts)
        for cell, text in zip(cells, written, strict=True)
    }
    longest = max(map(len, parts.values()), default=0)
    if is_stated and is_plain and longest < 2:
        raise UsageError(f"no cell of column {column.name!r} has , ; | / & or + between values")
    if longest > MAX_VALUES:
        if is_stated:
            raise UsageError(f"a cell of {column.name!r} lists more than the limit of {MAX_VALUES}")
        return column
    return _divided(column, parts)


def _marks(cells: Sequence[str], is_stated: bool) -> str:
    """What divides the values. Where bars or semicolons mostly do, a value may hold a comma."""
    bars, either = (
        sum(map(bool, map(re.compile(f"[{marks}]").search, cells)))
        for marks in (_BARS, _BARS + _COMMAS)
    )
    if either:
        return _BARS if 2 * bars > either else _BARS + _COMMAS
    for marks in (_WEAK_MARKS, _STATED_MARKS * is_stated):
        if found := collections.Counter(mark for mark in marks for cell in cells if mark in cell):
            return found.most_common(1)[0][0]
    return _WEAK_MARKS[0]


def _typed(cell: str, marks: str, divides_figures: bool = False) -> list[str]:
    """A mark within parentheses divides nothing, nor does that of 1,200 or 24/7."""
    whole = r"\([^()]*\)|\b[Nn]/[Aa]\b" + r"|(?<=\d)[,/](?=\d)" * (not divides_figures)
    first, *others = map(str.strip, re.findall(rf"(?:{whole}|[^{marks}])+", cell) or [""])
    return [part for part in (first, *(re.sub("^(and|&) ", "", o) for o in others)) if part]


def _bracketed(cell: str, known: Mapping[str, Sequence[str]]) -> Sequence[str]:
    """A list of JSON, or one that Python, NumPy, JSON or PostgreSQL wrote into a cell."""
    if cell in known or not _BRACKETED.fullmatch(cell):
        return known.get(cell, [cell])
    faults = ValueError, SyntaxError, TypeError, MemoryError, RecursionError
    with contextlib.suppress(*faults), warnings.catch_warnings(action="ignore"):
        # NumPy writes no commas, and Python would join its texts into one.
        found = ast.literal_eval(re.sub(r"""(?<=[^\s,]['"]) (?=['"][^\s,])""", ",", cell))
        if isinstance(found, list | tuple):
            return json_records.items_of(list(found))
    return _unquoted(cell)


def _unquoted(cell: str) -> list[str]:
    if re.match(r"""\{\s*["'][^"']*["']\s*:""", cell):  # An object is one value.
        return [cell]
    parts = re.findall(r'\s*"[^"]*"|[^,]+', cell[1:-1])
    return [part.strip(" \"'") for part in parts if part.strip().lower() not in ("null", "nan")]


def _mix_freely(lists: Sequence[Sequence[str]], cells: Sequence[str]) -> bool:
    """Whether most values also stand alone, or at another place in a list.

    Those of "Portland, OR" and "Smith, John" do not.
    """
    places: dict[str, set[int]] = collections.defaultdict(set)
    for own in lists:
        for place, value in enumerate(own):
            places[value.lower()].add(place)
    alone = set(map(str.lower, cells))
    values = [value.lower() for own in lists for value in own]
    return 2 * sum(value in alone or len(places[value]) > 1 for value in values) > len(values)


def _divided(column: Column, parts: Mapping[str, Sequence[str]]) -> Column:
    texts = {part: tidy(part) for part in set(itertools.chain(*parts.values()))}
    spelt = spellings(text for text in texts.values() if not is_gap(text, column.gaps))
    separator = next(s for s in (", ", "; ", " | ", "\x1f") if not any(s in text for text in spelt))
    joined = {
        cell: separator.join(dict.fromkeys(spelt[texts[p]] for p in own if texts[p] in spelt))
        for cell, own in parts.items()
    }
    cells = [joined.get(cell, "") for cell in column.cells]
    has_several = any(separator in cell for cell in joined.values())
    return Column(column.name, cells, column.number, separator=separator * has_several)
