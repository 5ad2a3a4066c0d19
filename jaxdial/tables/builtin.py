"""The built-in domains: the three of PyDial's benchmark, and 144 invented restaurants."""

import itertools
import json
import random

from jaxdial import downloads
from jaxdial.envs.slot_filling.ontology import Ontology
from jaxdial.tables import pydial_rules

FILES = {"CR": "CamRestaurants", "SFR": "SFRestaurants", "LAP": "Laptops11"}
# PyDial takes these from the order of Python 2's dictionaries: the order of the slots in its belief
# vector, the value that it confirms when it has heard nothing about a slot, and which slot of an
# act comes first. The last varies a little with the other slots; this is its mean for 2 to 4.
_DEFAULT_VALUES = {
    "CR": {"food": "asian oriental", "pricerange": "expensive", "name": None, "area": "north"},
    "SFR": {
        "goodformeal": "lunch", "name": None, "area": "north waterfront", "food": "cafes",
        "price": None, "allowedforkids": "1", "near": "north beach telegraph hill",
        "pricerange": "expensive",
    },
    "LAP": {
        "warranty": "1 year european", "name": None, "family": "satellite",
        "utility": "touchscreen", "platform": "windows 8.1", "processorclass": "amd a8",
        "pricerange": "expensive", "batteryrating": "standard", "sysmemory": "6 gb",
        "weightrange": "light weight", "isforbusinesscomputing": "1", "driverange": "small",
    },
}  # fmt: skip
_PRECEDENCE = {
    "CR": "food phone pricerange signature name description postcode addr area",
    "SFR": "food phone goodformeal price near pricerange allowedforkids name addr postcode area",
    "LAP": "battery warranty platform price weightrange processorclass pricerange design name "
    "batteryrating dimension display utility processor isforbusinesscomputing drive driverange "
    "weight sysmemory family graphadaptor",
}

# Of the invented restaurants.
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


def pydial(domain: str) -> Ontology:
    """The ontology of "CR", "SFR" or "LAP"."""
    stem, default_values = FILES[domain], _DEFAULT_VALUES[domain]
    rules = json.loads(downloads.read("pydial", f"{stem}-rules.json"))
    rows = pydial_rules.records_of(downloads.read("pydial", f"{stem}-dbase.db"), stem)
    return Ontology(
        entity=rules["type"],
        columns=tuple(rules["requestable"]),
        rows=tuple(tuple(row[column] for column in rules["requestable"]) for row in rows),
        listed=tuple((slot, tuple(rules["informable"][slot])) for slot in default_values),
        constraints=tuple(sorted(rules["system_requestable"])),
        default_values=tuple((slot, value) for slot, value in default_values.items() if value),
        precedence=tuple(_PRECEDENCE[domain].split()),
        checked="near" if "near" in default_values else None,
    )


def restaurant() -> Ontology:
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
