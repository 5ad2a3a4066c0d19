"""The error for bad input, and the checks that word it."""

import difflib
import numbers
from collections.abc import Iterable
from typing import Any

MAX_SEED = 2**32 - 1
_USUAL_NAMES = {"gamma": "discount", "lr": "learning_rate"}


class UsageError(ValueError):
    """Input that jaxdial cannot use. The message is one line and names the cause."""


def unknown(kind: str, name: Any, known: Iterable[str], hint: str = "") -> UsageError:
    """The error for a name that is not in `known`, with the nearest one that is."""
    choices, typed = list(known), _USUAL_NAMES.get(str(name), str(name).lower())
    if not choices:
        return UsageError(f"unknown {kind} {name!r}; there are none to choose from")

    def likeness(choice: str) -> float:
        forms = (choice.lower(), choice.lower().rpartition(".")[2])
        return max(difflib.SequenceMatcher(None, typed, form).ratio() for form in forms)

    listing = f" (choices: {', '.join(choices)})" if 1 < len(choices) <= 8 else ""
    nearest = max(choices, key=likeness)
    return UsageError(f"unknown {kind} {name!r}; the nearest is {nearest!r}{listing or hint}")


def check_range(name: str, value: float, low: float | None, high: float | None) -> None:
    """Refuses a number outside the inclusive bounds."""
    for bound, side, sign in ((low, "below the minimum", -1), (high, "above the maximum", 1)):
        if bound is not None and sign * (value - bound) > 0:
            raise UsageError(f"{name}={value} is {side}; the nearest valid value is {bound}")


def whole_number(name: str, value: Any, low: int = 1, high: int = 2**31 - 1) -> int:
    """`value` as an int within the inclusive bounds. A float such as 1e4 will do."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value % 1 != 0:
        raise UsageError(f"{name} must be a whole number, not {value!r}")
    whole = int(float(value))
    check_range(name, whole, low, high)
    return whole
