"""Pairs of texts as rows of two cells, from a table or from two parallel files.

The first column is the source, unless `columns` or the usual names of both sides say otherwise.
"""

import warnings
from collections.abc import Collection
from pathlib import Path

from jaxdial.errors import UsageError, unknown
from jaxdial.files import read_text
from jaxdial.tables import column_roles, header, ranges
from jaxdial.tables.header import Column
from jaxdial.tables.table import Listed, Row, Table, left_out

Sides = tuple[str, str]  # where the sources and the targets come from, as a summary names them

# Runs of version 0.1.0 took columns with these names in the order of the file.
_LATER_SOURCES = {"instruction", "text", "article", "document", "original"}
_LATER_SOURCES |= {"source_text", "input_text", "source_sentence"}
_LATER_TARGETS = {"completion", "translation", "summary", "correction"}
_LATER_TARGETS |= {"target_text", "output_text", "target_sentence"}
LATER_NAMES = _LATER_SOURCES | _LATER_TARGETS
_SOURCES = _LATER_SOURCES | {
    "source", "src", "input", "mr", "question", "prompt", "query", "context", "noisy",
}  # fmt: skip
_TARGETS = _LATER_TARGETS | {
    "target", "tgt", "trg", "output", "ref", "reference", "answer", "response", "reply",
}  # fmt: skip
_TITLE_ROWS, _HEADER_ROWS = 5, 2  # in which the names of pairs, and of a domain, are looked for
_STOPS = tuple(".!?。।\N{FULLWIDTH EXCLAMATION MARK}\N{FULLWIDTH QUESTION MARK}؟")


def of_files(source: Path, target: Path, encoding: str) -> tuple[list[Row], Sides]:
    # Not `splitlines`, which also breaks at form feeds and Unicode's separators.
    sides = [read_text(path, encoding).removesuffix("\n").split("\n") for path in (source, target)]
    if len(sides[0]) != len(sides[1]):  # Blank lines at the end of one file are then no pairs.
        sides = ["\n".join(lines).rstrip().split("\n") for lines in sides]
    counts = [len(lines) if lines != [""] else 0 for lines in sides]
    if counts[0] != counts[1]:
        raise UsageError(
            f"parallel files need a line for each pair, but {source} has {counts[0]:,} lines "
            f"and {target} has {counts[1]:,}"
        )
    rows = [Row(number, pair) for number, pair in enumerate(zip(*sides, strict=True), 1)]
    return rows, (str(source), str(target))


def of_table(path: Path, found: Table, columns: str, has_header: str) -> tuple[list[Row], Sides]:
    """`columns` is empty, or names or numbers two. `has_header` is auto, true or false."""
    rows, has_header = found.rows, "true" if found.has_header else has_header
    wanted = column_roles.split(columns.lower())
    if len(set(wanted)) != len(wanted) or len(wanted) not in (0, 2):
        raise UsageError("columns takes two names or numbers, as in columns=mr,ref or columns=1,2")
    heading, places = None, None
    if has_header != "false":
        names = ({wanted[0]}, {wanted[1]}) if wanted else (_SOURCES, _TARGETS)
        heading, places = _headed(found, *names) or (None, None)
    if places is None:
        places = _numbered(path, found, wanted) if wanted else _unnamed(path, found)
        if has_header != "false":
            heading, _ = _headed(found, _SOURCES, _TARGETS) or (None, None)
    if heading is None and has_header == "true":
        heading = 0

    def pair(row: Row) -> Row:
        return Row(row.line, (row.cells[places[0]], row.cells[places[1]]))

    if listed := next((row for row in map(pair, rows) if any(map(_is_list, row.cells))), None):
        warnings.warn(
            f"{path}: a list, as in record {listed.line}, is read as one text with commas; "
            "for several references, give each a record of its own",
            stacklevel=1,
        )
    source, target = (str(found.numbers[place]) for place in places)
    if heading is not None:
        top = rows[heading]
        left_out(path, [*found.titles, *rows[:heading]], "above the header")
        body = [pair(row) for row in rows[heading + 1 :] if row.cells != top.cells]
        return body, (top.cells[places[0]] or source, top.cells[places[1]] or target)
    left_out(path, found.titles, "above the table")
    if has_header == "auto" and not set(places) <= set(_sentences(found)):
        first = " -> ".join(pair(rows[0]).cells)
        warnings.warn(
            f"{path}: line {rows[0].line} ({first:.60}) is read as a pair; "
            "set header=true if it names the columns, or header=false to confirm",
            stacklevel=1,
        )
    return list(map(pair, rows)), (source, target)


def are_in(found: Table) -> bool | None:
    """Whether the top of a table shows pairs rather than a domain; None if it could be either."""
    columns = [
        Column(header.slot_name(name), cells) if cells else Column("", [name])
        for name, *cells in zip(*(row.cells for row in found.rows), strict=True)
    ]
    tops = [header.slot_name(cell) for row in found.rows[:_HEADER_ROWS] for cell in row.cells]
    has_name = any(name in header.NAME_WORDS for name in tops)
    has_name |= any(c.name.rpartition("_")[2] in header.NAME_WORDS[:2] for c in columns)
    used = [column for column in columns if not column_roles.is_key(column)]
    if headed := _headed(found, _SOURCES, _TARGETS):
        has_texts = not column_roles.is_short(columns[headed[1][0]], 2, 30)
        if len(used) <= 2 or (has_texts and not has_name):
            return True
    if not has_name and {c.name for c in used} & _SOURCES and {c.name for c in used} & _TARGETS:
        return None
    if len(columns) > 2:
        if len(_sentences(found)) == 2 and not has_name:
            return True
        has_texts = sum(not column_roles.is_short(column, 2, 30) for column in used) > 1
        is_sought = any(column_roles.is_category(c) or column_roles.is_figure(c) for c in used)
        return None if has_texts and not is_sought and not has_name else False
    # Without a name above it, a category may be a label to predict.
    sides = [Column("", side) for side in zip(*(row.cells for row in found.rows), strict=True)]
    has_price = sum(map(ranges.holds_money, columns)) == 1
    is_sought = any(map(column_roles.is_category, sides)) or has_price
    if has_name and any(map(column_roles.is_figure, used)):
        return False
    return None if is_sought != has_name else not is_sought


def _is_list(cell: str) -> bool:
    return isinstance(cell, Listed) and len(cell.items) > 1


def _headed(
    found: Table, sources: Collection[str], targets: Collection[str]
) -> tuple[int, list[int]] | None:
    """The row at the top that has one name of each kind, and the places of those."""
    for heading, row in enumerate(found.rows[: 1 if found.has_header else _TITLE_ROWS]):
        names = [cell.lower() for cell in row.cells]
        places = [[n for n, name in enumerate(names) if name in own] for own in (sources, targets)]
        if all(len(own) == 1 for own in places):
            return heading, [place for (place,) in places]
    return None


def _numbered(path: Path, found: Table, wanted: list[str]) -> list[int]:
    top, numbers = found.rows[0].cells, list(map(str, found.numbers))
    if all(name in numbers for name in wanted):
        return list(map(numbers.index, wanted))
    for name in wanted:
        if (count := [cell.lower() for cell in top].count(name)) > 1:
            raise UsageError(f"{path} has {count} columns named {name!r}; give their numbers")
        if not count and name.isdigit() and name not in numbers:
            raise UsageError(f"{path} has no column {name}, but {', '.join(numbers):.60}")
        if not count and not name.isdigit():
            raise unknown("column", name, top, hint=" (or give numbers, as in columns=1,2)")
    raise UsageError("columns takes two names from the header, or two numbers as in columns=1,2")


def _unnamed(path: Path, found: Table) -> list[int]:
    top = found.rows[0].cells
    if len(places := [0, 1] if len(top) == 2 else _sentences(found)) != 2:
        raise UsageError(
            f"{path} has {len(top)} columns ({', '.join(top):.80}), and pairs have two; "
            "choose them by name or number, as in columns=1,2"
        )
    return places


def _sentences(found: Table) -> list[int]:
    """The columns in which the first cell and most others end as sentences, as no header does."""
    columns = zip(*(row.cells for row in found.rows[: header.SAMPLE]), strict=True)
    ends = ([cell.rstrip("\"'»”」 ").endswith(_STOPS) for cell in cells] for cells in columns)
    return [place for place, own in enumerate(ends) if own[0] and 2 * sum(own) > len(own)]
