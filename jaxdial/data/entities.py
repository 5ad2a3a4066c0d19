"""One's own domain, from a table with a row for each entity.

Rows that are left out or renamed are told in a warning.
"""

import collections
import itertools
import re
import warnings
from collections.abc import Iterable
from pathlib import Path

from jaxdial.data import casting, columns, formats, rules_file, table
from jaxdial.data.casting import Cast, Reading
from jaxdial.data.columns import slot_name
from jaxdial.data.ontology import SPECIAL_VALUES, UNKNOWN, Ontology
from jaxdial.data.table import Extent, Row, left_out
from jaxdial.errors import UsageError

MAX_ROWS = 500_000
_LONGEST_HINT = 40  # characters of a cell that tells repeated names apart


def read(path: Path, reading: Reading) -> tuple[Ontology, tuple[str, ...]]:
    """The domain, and the names of the columns that it does not use."""
    extent, rules = Extent(most=MAX_ROWS), None
    if rules_file.is_one(path):
        rules, found = rules_file.read(path, reading.database, extent)
    else:
        found = formats.read(path, reading.delimiter, reading.sheet, extent)
    every, rows = columns.of(path, found, reading.header_line, casting.split(reading.missing))
    if len(rows) > MAX_ROWS:
        raise table.too_long(path, MAX_ROWS)

    entity = reading.entity or (rules and rules.entity) or _entity(path)
    try:
        chosen = casting.choose({column.name: column for column in every}, reading, entity, rules)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from error
    wishes = {slot_name(slot): values for slot, values in rules.values.items()} if rules else {}
    ontology = _ontology(path, entity, chosen, rows, wishes)
    return ontology, tuple(column.name for column in every if column.name not in ontology.columns)


def _ontology(
    path: Path, entity: str, chosen: Cast, rows: list[Row], wishes: dict[str, list[str]]
) -> Ontology:
    slots = [column.name for column in (*chosen.constraints, *chosen.facts)]
    spare_names = (name for name in ("name", "item", "row") if name not in slots)
    name_slot = chosen.name.name if chosen.name else next(spare_names, "row_number")
    numbered = (f"{entity} {number}" for number in range(1, len(rows) + 1))
    cells = [
        chosen.name.spoken if chosen.name else numbered,
        *(column.spoken for column in chosen.constraints),
        *(column.cells for column in chosen.facts),
    ]
    kept: dict[tuple[str, ...], None] = {}
    nameless, repeated = [], []
    for row, record in zip(rows, zip(*cells, strict=True), strict=True):
        if not record[0]:
            nameless.append(row)
        elif record in kept:
            repeated.append(row)
        else:
            kept[record] = None
    left_out(path, nameless, f"with no {name_slot}")
    left_out(path, repeated, "repeating an earlier one")

    records = list(kept)
    names = _told_apart(path, records)
    listed = [(name_slot, tuple(names))]
    for place, column in enumerate(chosen.constraints, 1):
        values = _values({record[place] for record in records}, wishes.get(column.name, ()))
        listed.append((column.name, values))
    gap = SPECIAL_VALUES[UNKNOWN]
    return Ontology(
        entity=entity,
        columns=(name_slot, *slots),
        rows=tuple(
            (name, *(cell or gap for cell in record[1:]))
            for name, record in zip(names, records, strict=True)
        ),
        listed=tuple(listed),
        constraints=tuple(column.name for column in chosen.constraints),
        name=name_slot,
    )


def _values(present: set[str], wished: Iterable[str]) -> tuple[str, ...]:
    known = {*map(columns.meaning, present), *SPECIAL_VALUES}
    absent = (value for value in map(columns.tidy, wished) if columns.meaning(value) not in known)
    return tuple(sorted({*present, *columns.spellings(absent).values()} - {""}))


def _told_apart(path: Path, records: list[tuple[str, ...]]) -> list[str]:
    """A name for each record alone. Otherwise a user could be told another branch's address."""
    names = [record[0] for record in records]
    counts, places = collections.Counter(names), collections.defaultdict(list)
    for place, name in enumerate(names):
        if counts[name] > 1:
            places[name].append(place)
    for name, own in places.items():
        columns_of_group = list(zip(*(records[place] for place in own), strict=True))[1:]
        options = ([f"{name} ({cell.lower()})" for cell in cells] for cells in columns_of_group)
        usable = (
            option
            for option, cells in zip(options, columns_of_group, strict=True)
            if all(0 < len(cell) <= _LONGEST_HINT for cell in cells)
            and len({new for new in option if new not in counts}) == len(own)
        )
        numbers = (new for n in itertools.count(1) if (new := f"{name} ({n})") not in counts)
        for place, new in zip(own, next(usable, numbers), strict=False):
            names[place], counts[new] = new, 1
    if places:
        example = " and ".join(repr(names[place]) for place in next(iter(places.values()))[:2])
        count = sum(map(len, places.values()))
        warnings.warn(f"{path}: {count:,} rows share names, so became {example}, ...", stacklevel=1)
    return names


def _entity(path: Path) -> str:
    """A plural in the file's name, as in `hotels.csv` or `CamRestaurants-2024.csv`."""
    for word in re.findall(r"[A-Z]?[a-z]+", path.stem):
        if re.fullmatch(r".{2,}[^sui]s", word := word.lower()) and word != "entities":
            return re.sub(r"(?<=ch|sh|ss)es$|s$", "", re.sub(r"(?<=[^v])ies$", "y", word))
    return "item"
