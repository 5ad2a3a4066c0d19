"""Whether a path is a domain's table or pairs of texts."""

from collections.abc import Mapping
from typing import Any

from jaxdial.data import casting, columns, formats, pairs, roles, rules_file
from jaxdial.data.table import Extent
from jaxdial.errors import UsageError
from jaxdial.settings import fields_of, override

_HEAD, _HEADER_ROWS = Extent(head=200), 2


def reading_settings(reading: Any, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the `settings` that are fields of `reading`."""
    own = {name.removeprefix("env.").removeprefix("reading."): v for name, v in settings.items()}
    return {name: value for name, value in own.items() if name in fields_of(reading)}


def is_domain(address: str, settings: Mapping[str, Any]) -> bool:
    """A setting that only one kind has decides, or else the top of the table does."""
    path, *others = pairs.files(address)
    if others or rules_file.is_one(path):
        return not others
    of_domain, of_pairs = (reading_settings(k.Reading(), settings) for k in (casting, pairs))
    if of_domain.keys() != of_pairs.keys():
        return bool(of_domain.keys() - of_pairs.keys())

    reading = override(pairs.Reading(), of_pairs)
    found = formats.read(path, reading.delimiter, reading.sheet, _HEAD)
    is_wide = len(found.rows[0].cells) > 2
    if pairs.is_headed_as_pairs(found):
        if not is_wide:
            return False
    elif is_wide:
        return True
    else:
        sides = [
            columns.Column("", side) for side in zip(*(r.cells for r in found.rows), strict=True)
        ]
        has_category = any(map(roles.is_category, sides))
        if has_category == any(map(columns.has_name_word, found.rows[:_HEADER_ROWS])):
            return has_category
    raise UsageError(
        f"{path} could be a domain's table or pairs of texts; set constraints=A,B for a domain, "
        "or columns=A,B for pairs"
    )
