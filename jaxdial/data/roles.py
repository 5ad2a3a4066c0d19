"""What a column is good for, judged by its header and its cells."""

import itertools
import re
from collections.abc import Sequence

from jaxdial.data.columns import NAME_WORDS, Column

TINY = 30  # rows, up to which a table may simply be too short for its values to repeat
# Nobody searches by these, however often they repeat.
_TOLD = re.compile(
    r"(^|[\W_])(tel|(tele)?phone|telefon|téléphone|fax|zip|plz|addr|url|link|lat|lon|lng|notes?)"
    r"([\W_]?(number|nummer|no|code))?\W*$|e\W?mail|website|address|adresse|post_?code|postal"
    r"|latitude|longitude|description|comment|summary|电话|地址|邮编"
)
_ID = re.compile(r"(?<!pa)(?<!b)(?<!ac)id$|^(key|nr|no\.?|#)$")
_INDEX = ("index", "column_1", "unnamed:_0")  # as pandas and R save the row numbers
# An amount, a date or a time.
_FIGURE = re.compile(r"[$€£¥₹]? ?[-+]?\d[\d .,:/'-]*(e[-+]?\d+)?\D{0,8}")
_SAMPLE = 1_000


def name_among(columns: Sequence[Column], entity: str) -> Column | None:
    """The column that is headed as a name; or else short texts that seldom repeat; or a key."""
    filled = [column for column in columns if 2 * column.counts.total() > len(column.cells)]
    for word in (f"{entity}_name", *NAME_WORDS):
        for column in filled:
            if column.name == word:
                return column
    varied = [column for column in filled if 2 * len(column.counts) > len(column.cells)]
    for column in varied:
        first_word = column.name.partition("_")[0]
        if column.name.endswith(NAME_WORDS) or first_word in NAME_WORDS or column.name == entity:
            return column
    texts = [
        column
        for column in varied
        if _is_short(column, words=8, characters=60)
        and not (_TOLD.search(column.name) or is_key(column) or is_figure(column))
    ]
    most = max((len(column.counts) for column in texts), default=0)
    for column in texts:
        if len(column.counts) >= 0.8 * most and not is_category(column):
            return column
    return next((c for c in filled if is_key(c) and c.name not in _INDEX), None)


def is_key(column: Column) -> bool:
    """Whether it numbers the rows."""
    return (
        (column.name in _INDEX or bool(_ID.search(column.name)))
        and 2 * len(column.counts) > column.counts.total()
        and all(re.search(r"^\S*[\d/]\S*$", value) for value in _sample(column))
    )


def is_figure(column: Column) -> bool:
    values = _sample(column)
    return sum(bool(_FIGURE.fullmatch(value)) for value in values) >= 0.8 * len(values)


def could_be_sought(column: Column) -> bool:
    """Whether a person could say its values, and many rows have one."""
    return (
        4 * column.counts.total() >= len(column.cells)
        and not (_TOLD.search(column.name) or is_key(column))
        and _is_short(column, words=4, characters=30)
    )


def is_category(column: Column) -> bool:
    """Whether its values also repeat enough to search by. Figures have to repeat more."""
    filled = column.counts.total()
    if not could_be_sought(column) or len(column.counts) < 2:
        return False
    if is_figure(column):
        return len(column.counts) <= max(min(0.75 * filled, 12), min(filled / 10, 100))
    return len(column.counts) <= max(min(0.75 * filled, 30), filled / 3)


def _is_short(column: Column, words: int, characters: int) -> bool:
    values = _sample(column)
    has_few_words = sum(len(value.split()) for value in values) <= words * len(values)
    return has_few_words and sum(map(len, values)) <= characters * len(values)


def _sample(column: Column) -> list[str]:
    return list(itertools.islice(column.counts, _SAMPLE))
