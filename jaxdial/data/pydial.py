"""The three domains of the PyDial benchmark, from their rules files and databases."""

import json

from jaxdial.data import rules_file, sources
from jaxdial.data.ontology import Ontology

FILES = {"CR": "CamRestaurants", "SFR": "SFRestaurants", "LAP": "Laptops11"}
# PyDial takes these from the order of Python 2's dictionaries: the order of the slots in its belief
# vector, the value that it confirms when it has heard nothing about a slot, and which slot of an
# act comes first. The last varies a little with the other slots; this is its mean for 2 to 4.
_SLOTS_AND_GUESSES = {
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


def load(domain: str) -> Ontology:
    """The ontology of "CR", "SFR" or "LAP"."""
    stem, guesses = FILES[domain], _SLOTS_AND_GUESSES[domain]
    rules = json.loads(sources.read("pydial", f"{stem}-rules.json"))
    rows = rules_file.records_of(sources.read("pydial", f"{stem}-dbase.db"), stem)
    return Ontology(
        entity=rules["type"],
        columns=tuple(rules["requestable"]),
        rows=tuple(tuple(row[column] for column in rules["requestable"]) for row in rows),
        listed=tuple((slot, tuple(rules["informable"][slot])) for slot in guesses),
        constraints=tuple(sorted(rules["system_requestable"])),
        guesses=tuple((slot, guess) for slot, guess in guesses.items() if guess),
        precedence=tuple(_PRECEDENCE[domain].split()),
        checked="near" if "near" in guesses else None,
    )
