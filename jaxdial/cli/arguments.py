"""Arguments that several verbs take."""

import itertools
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import tyro

import jaxdial as jd
from jaxdial.errors import UsageError, whole_number

if TYPE_CHECKING:
    from jaxdial.run.results import Results

_OPTIONS = {n: f"--{n}" for n in ("learner", "preset", "seed", "seeds", "budget", "episodes")}
_OPTIONS |= {"task": "the TASK argument", "name": "--learner"}

Count = Annotated[float, tyro.conf.arg(metavar="N")]  # so that 1e4 will do
# Both `--set a=1 b=2` and `--set a=1 --set b=2`.
Pairs = Annotated[
    tuple[list[str], ...],
    tyro.conf.UseAppendAction,
    tyro.conf.arg(metavar="K=V ...", help_behavior_hint=""),
]


def pairs(groups: Pairs) -> dict[str, str]:
    found: dict[str, str] = {}
    for pair in itertools.chain.from_iterable(groups):
        name, equals, value = pair.partition("=")
        if not equals:
            raise UsageError(f"expected name=value, not {pair!r}")
        if name.strip() in _OPTIONS:
            raise UsageError(f"{name} is not a setting; use {_OPTIONS[name.strip()]}")
        if name.strip() in found:
            raise UsageError(f"setting {name!r} is given twice")
        found[name.strip()] = value.strip()
    return found


def grid(groups: Pairs) -> dict[str, list[str]]:
    """Values are split at the commas outside brackets, as in `hidden=[64],[128,128]`."""
    return {
        name: [value.strip() for value in re.split(r",(?![^(\[]*[)\]])", values)]
        for name, values in pairs(groups).items()
    }


def saved_runs(address: str) -> "Results":
    """The runs of `DIR`, or the one that `DIR:7` picks."""
    folder, _, number = address.rpartition(":")
    if not number.isdecimal() or not folder or Path(address).exists():
        return jd.load(address)
    results = jd.load(folder)
    return jd.Results([results[whole_number("run", int(number), low=0, high=len(results) - 1)]])
