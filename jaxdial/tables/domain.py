"""A slot-filling task on one's own table, which has a row for each entity.

Rows that are left out or renamed are told in a warning.
"""

import collections
import contextlib
import dataclasses
import functools
import itertools
import re
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from jaxdial.envs.slot_filling import goal
from jaxdial.envs.slot_filling.database import Domain
from jaxdial.envs.slot_filling.env import SlotFilling
from jaxdial.envs.slot_filling.handcrafted import HandcraftedPolicy
from jaxdial.envs.slot_filling.ontology import SPECIAL_VALUES, UNKNOWN, Ontology
from jaxdial.errors import UsageError
from jaxdial.settings import fixed, require_as_read
from jaxdial.tables import column_roles, entities, formats, header, pydial_rules, table
from jaxdial.tables.column_roles import Roles, TableOptions
from jaxdial.tables.header import slot_name
from jaxdial.tables.table import Row, RowLimit, left_out

MAX_ROWS = 500_000
_LONGEST_HINT = 40  # characters of a cell that tells repeated names apart
# PyDial's rule for goals needs a table that is small enough to search, yet gives enough of them.
_MOST_SEARCHED_ROWS, _FEWEST_GOALS = 2_000, 20


class OwnDomain(SlotFilling):
    """A slot-filling task on one's own table, which has a row for each entity.

    `make` gives one for the path of a CSV, .xlsx or JSON file, or of a PyDial rules file. The user,
    the error model and the tracker are those of `SlotFilling` (Casanueva et al. 2017,
    arXiv:1711.11023). `make` also takes the settings of `TableOptions`, which `reading` then holds.
    A run folder keeps the whole table, so a trained policy needs none of the files.

    Example:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "hotels.csv")
        ...     _ = path.write_text("name,area,phone\\nBell,east,1\\nRose,west,2")
        ...     jd.make(path, constraints="area").action_names[0]
        'request_area'
    """

    reading: TableOptions = dataclasses.field(
        default=TableOptions(), metadata={"pytree_node": False}
    )
    read_with: TableOptions = fixed(default=TableOptions(), static=True)
    unused: tuple[str, ...] = fixed(default=(), static=True)  # the columns that were left out

    @classmethod
    def read(cls, address: str, options: TableOptions) -> Self:
        """The task on the table in the file `address`, read with these `options`."""
        ontology, unused = read_ontology(Path(address).expanduser(), options)
        return cls._built(address, ontology, options, unused)

    @classmethod
    def restore(cls, address: str, saved: dict[str, Any]) -> Self:
        """The task named `address`, from what its `saved` gave. It reads no file."""
        fields = saved["domain"]
        ontology = Ontology(
            entity=fields["entity"],
            columns=tuple(fields["columns"]),
            rows=tuple(tuple(row.split("\t")) for row in fields["rows"]),
            listed=tuple((slot, tuple(values.split("\t"))) for slot, values in fields["listed"]),
            constraints=tuple(fields["constraints"]),
            name=fields["name"],
            lists=tuple(map(tuple, fields.get("lists", ()))),
        )
        return cls._built(
            address, ontology, TableOptions(**saved["reading"]), tuple(saved["unused"])
        )

    @classmethod
    def _built(
        cls, address: str, ontology: Ontology, options: TableOptions, unused: tuple[str, ...]
    ) -> Self:
        domain, goals = Domain.of(ontology), _goals(address, ontology, options.goals)
        return cls(domain, goals, address, reading=options, read_with=options, unused=unused)

    def saved(self) -> dict[str, Any]:
        options = dataclasses.asdict(self.read_with)
        return {"domain": _saved(self.domain.ontology), "reading": options, "unused": self.unused}

    def check(self) -> None:
        super().check()
        require_as_read(self.reading, self.read_with)

    def rule_policy(self) -> HandcraftedPolicy:
        """PyDial's handcrafted policy, but it stays with an offer that the user thanks it for."""
        return HandcraftedPolicy(self.domain, stays_with_offer=True)

    def summary(self) -> str:
        """What each column was taken for, under the name of the setting that changes it."""
        ontology = self.domain.ontology
        sizes = {slot: len(values) for slot, values in ontology.listed}
        parts = {
            "name_column": [ontology.name],
            "constraints": [f"{slot} ({sizes[slot]:,})" for slot in ontology.constraints],
            **({"lists": list(dict(ontology.lists))} if ontology.lists else {}),
            "facts": [column for column in ontology.columns if column not in sizes],
            "ignore": self.unused,
        }
        lines = (f"  {role:<12} {', '.join(names) or 'none'}" for role, names in parts.items())
        title = f"{self.task}: {len(ontology.rows):,} rows, entity={ontology.entity}"
        return "\n".join([title, *lines])


@functools.lru_cache(maxsize=2)  # A sweep asks once for each point of its grid.
def _saved(ontology: Ontology) -> dict[str, Any]:
    return {
        "entity": ontology.entity,
        "name": ontology.name,
        "constraints": ontology.constraints,
        "columns": ontology.columns,
        "listed": [(slot, "\t".join(values)) for slot, values in ontology.listed],
        "rows": list(map("\t".join, ontology.rows)),  # No cell has a tab, once it is tidy.
    } | ({"lists": ontology.lists} if ontology.lists else {})


def read_ontology(path: Path, options: TableOptions) -> tuple[Ontology, tuple[str, ...]]:
    """The domain, and the names of the columns that it does not use."""
    limit, rules = RowLimit(most=MAX_ROWS), None
    if pydial_rules.is_one(path):
        rules, found = pydial_rules.read(path, options.database, limit, options.encoding)
    else:
        found = formats.read(path, options.delimiter, options.sheet, limit, options.encoding)
    names, rows = header.split(path, found, options.header_line)
    if not (rows := entities.without_notes(path, rows)):
        raise UsageError(f"{path} has no rows below its header")
    if len(rows) > MAX_ROWS:
        raise table.too_long(path, MAX_ROWS)

    entity = options.entity or (rules and rules.entity) or _entity(path)
    every = header.columns_of(names, found.numbers, rows, column_roles.split(options.missing))
    try:
        if name := column_roles.name_column(every, options, entity):
            place, every = every.index(name), entities.named(every, name, options.nameless, entity)
            name = every[place]
        roles = column_roles.choose(every, name, options, rules)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from error
    wishes = {slot_name(slot): values for slot, values in rules.values.items()} if rules else {}
    ontology = _ontology(path, entity, roles, rows, wishes)
    return ontology, tuple(column.name for column in every if column.name not in ontology.columns)


def _ontology(
    path: Path, entity: str, roles: Roles, rows: list[Row], wishes: dict[str, list[str]]
) -> Ontology:
    slots = [column.name for column in (*roles.constraints, *roles.facts)]
    spare_names = (name for name in ("name", "item", "row") if name not in slots)
    name_slot = roles.name.name if roles.name else next(spare_names, "row_number")
    numbered = (f"{entity} {number}" for number in range(1, len(rows) + 1))
    cells = [
        roles.name.values if roles.name else numbered,
        *(column.values for column in roles.constraints),
        *(column.cells for column in roles.facts),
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
    for place, column in enumerate(roles.constraints, 1):
        present = set(column.singly({record[place] for record in records}))
        listed.append((column.name, _values(present, wishes.get(column.name, ()))))
    gap = SPECIAL_VALUES[UNKNOWN]
    return Ontology(
        entity=entity,
        columns=(name_slot, *slots),
        rows=tuple(
            (name, *(cell or gap for cell in record[1:]))
            for name, record in zip(names, records, strict=True)
        ),
        listed=tuple(listed),
        constraints=tuple(column.name for column in roles.constraints),
        name=name_slot,
        lists=tuple((c.name, c.separator) for c in roles.constraints if c.separator),
    )


def _values(present: set[str], wished: Iterable[str]) -> tuple[str, ...]:
    known = {*map(header.meaning, present), *SPECIAL_VALUES}
    absent = (value for value in map(header.tidy, wished) if header.meaning(value) not in known)
    return tuple(sorted({*present, *header.spellings(absent).values()} - {""}))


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


def _goals(address: str, ontology: Ontology, kind: str) -> goal.Goals:
    if kind == "pydial":
        return goal.as_in_pydial(ontology)
    is_small = len(ontology.rows) <= _MOST_SEARCHED_ROWS
    if kind == "auto" and is_small and pydial_rules.is_one(Path(address)):
        with contextlib.suppress(UsageError):
            if len((goals := goal.as_in_pydial(ontology)).slots) >= _FEWEST_GOALS:
                return goals
    return goal.from_rows(ontology)
