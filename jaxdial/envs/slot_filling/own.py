"""A slot-filling task on one's own table."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any, Self

from jaxdial.data import entities, rules_file
from jaxdial.data import goals as goal_tables
from jaxdial.data.casting import Reading
from jaxdial.data.domain import Domain
from jaxdial.data.ontology import Ontology
from jaxdial.envs.slot_filling.env import SlotFilling
from jaxdial.envs.slot_filling.rule import Rule
from jaxdial.errors import UsageError
from jaxdial.settings import fixed, require_as_read

# PyDial's rule for goals needs a table that is small enough to search, yet gives enough of them.
_MOST_SEARCHED_ROWS, _FEWEST_GOALS = 2_000, 20


class OwnDomain(SlotFilling):
    """A run folder keeps the whole table, so a trained policy needs none of the files."""

    reading: Reading = dataclasses.field(default=Reading(), metadata={"pytree_node": False})
    read_with: Reading = fixed(default=Reading(), static=True)
    unused: tuple[str, ...] = fixed(default=(), static=True)  # the columns that were left out

    @classmethod
    def read(cls, address: str, reading: Reading) -> Self:
        ontology, unused = entities.read(Path(address).expanduser(), reading)
        return cls._built(address, ontology, reading, unused)

    @classmethod
    def restore(cls, address: str, saved: dict[str, Any]) -> Self:
        fields = saved["domain"]
        ontology = Ontology(
            entity=fields["entity"],
            columns=tuple(fields["columns"]),
            rows=tuple(tuple(row.split("\t")) for row in fields["rows"]),
            listed=tuple((slot, tuple(values.split("\t"))) for slot, values in fields["listed"]),
            constraints=tuple(fields["constraints"]),
            name=fields["name"],
        )
        return cls._built(address, ontology, Reading(**saved["reading"]), tuple(saved["unused"]))

    @classmethod
    def _built(
        cls, address: str, ontology: Ontology, reading: Reading, unused: tuple[str, ...]
    ) -> Self:
        domain, goals = Domain.of(ontology), _goals(address, ontology, reading.goals)
        return cls(domain, goals, address, reading=reading, read_with=reading, unused=unused)

    def saved(self) -> dict[str, Any]:
        ontology = self.domain.ontology
        fields = {
            "entity": ontology.entity,
            "name": ontology.name,
            "constraints": ontology.constraints,
            "columns": ontology.columns,
            "listed": [(slot, "\t".join(values)) for slot, values in ontology.listed],
            "rows": list(map("\t".join, ontology.rows)),  # No cell has a tab, once it is tidy.
        }
        reading = dataclasses.asdict(self.read_with)
        return {"domain": fields, "reading": reading, "unused": self.unused}

    def check(self) -> None:
        super().check()
        require_as_read(self.reading, self.read_with)

    def rule_policy(self) -> Rule:
        return Rule(self.domain, stays_with_offer=True)

    def summary(self) -> str:
        """What each column was taken for, under the name of the setting that changes it."""
        ontology = self.domain.ontology
        sizes = {slot: len(values) for slot, values in ontology.listed}
        parts = {
            "name_column": [ontology.name],
            "constraints": [f"{slot} ({sizes[slot]:,})" for slot in ontology.constraints],
            "facts": [column for column in ontology.columns if column not in sizes],
            "ignore": self.unused,
        }
        lines = (f"  {role:<12} {', '.join(names) or 'none'}" for role, names in parts.items())
        title = f"{self.task}: {len(ontology.rows):,} rows, entity={ontology.entity}"
        return "\n".join([title, *lines])


def _goals(address: str, ontology: Ontology, kind: str) -> goal_tables.Goals:
    if kind == "pydial":
        return goal_tables.tabulate(ontology)
    is_small = len(ontology.rows) <= _MOST_SEARCHED_ROWS
    if kind == "auto" and is_small and rules_file.is_one(Path(address)):
        with contextlib.suppress(UsageError):
            if len((goals := goal_tables.tabulate(ontology)).slots) >= _FEWEST_GOALS:
                return goals
    return goal_tables.from_rows(ontology)
