"""The built-in domain: 144 invented restaurants in an invented town."""

import itertools
import random

from jaxdial.data.ontology import Ontology

_CONSTRAINTS = {
    "area": ("centre", "harbour", "hillside", "old town", "riverside", "station"),
    "food": (
        "brazilian", "chinese", "ethiopian", "french", "greek", "indian", "italian", "japanese",
        "korean", "lebanese", "mexican", "polish", "seafood", "thai", "turkish", "vegetarian",
    ),
    "pricerange": ("cheap", "moderate", "expensive"),
    "terrace": ("no", "yes"),
}  # fmt: skip
_ADJECTIVES = (
    "amber", "blue", "copper", "crooked", "dancing", "golden", "hidden", "little", "merry",
    "quiet", "silver", "velvet",
)  # fmt: skip
_NOUNS = (
    "anchor", "apron", "fig", "heron", "kettle", "ladle", "lantern", "olive", "otter", "pepper",
    "spoon", "walnut",
)  # fmt: skip
_HOURS = ("8 am to 4 pm", "noon to 10 pm", "5 pm to midnight")


def load() -> Ontology:
    # Of Python's generator, only `random()` is promised to stay the same between versions.
    uniform = random.Random(0).random

    def any_of(options: tuple[str, ...]) -> str:
        return options[int(uniform() * len(options))]

    names = [f"the {a} {b}" for a, b in itertools.product(_ADJECTIVES, _NOUNS)]
    rows = [
        (
            name,
            *map(any_of, _CONSTRAINTS.values()),
            f"{1 + int(uniform() * 90)} {any_of(_NOUNS)} lane",
            f"extension {100 + number}",
            any_of(_HOURS),
        )
        for number, name in enumerate(sorted(names, key=lambda _: uniform()))
    ]
    return Ontology(
        entity="restaurant",
        columns=("name", *_CONSTRAINTS, "address", "phone", "hours"),
        rows=tuple(rows),
        listed=(*_CONSTRAINTS.items(), ("name", tuple(names))),
        constraints=tuple(_CONSTRAINTS),
    )
