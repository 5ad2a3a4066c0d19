"""The error for bad input, and the checks that word it."""

import decimal
import difflib
import math
import numbers
import re
from collections.abc import Iterable
from typing import Any

MAX_SEED = 2**32 - 1
_NEAR = 0.65  # of difflib's ratio; one letter of three may be wrong
_USUAL_NAMES = {"gamma": "discount", "lr": "learning_rate"}


class UsageError(ValueError):
    """Input that jaxdial cannot use. The message is one line and names the cause.

    Example:
        >>> jd.make("zodiac", leave_rate=2)
        Traceback (most recent call last):
        jaxdial.errors.UsageError: leave_rate=2.0 is above the maximum; the nearest valid value is 1
    """


def unknown(kind: str, name: Any, known: Iterable[str], hint: str = "") -> UsageError:
    """The error for a name that is not in `known`, with the nearest one if any is near."""
    choices = list(known)
    if not choices:
        return UsageError(f"unknown {kind} {name!r}; there are none to choose from")
    listing = f" (choices: {', '.join(choices)})" if len(choices) <= 8 else hint
    if (near := nearest(name, choices)) is None:
        listing = listing or f" (choices: {', '.join(choices[:8])} and {len(choices) - 8:,} more)"
        return UsageError(f"unknown {kind} {name!r}{listing}")
    listing = listing if len(choices) > 1 else hint
    return UsageError(f"unknown {kind} {name!r}; the nearest is {near!r}{listing}")


def nearest(name: Any, choices: Iterable[str]) -> str | None:
    """The choice that `name` may be a slip for, or a whole word of."""
    typed = _USUAL_NAMES.get(str(name), str(name).lower())

    def likeness(choice: str) -> float:
        forms = (choice.lower(), choice.lower().rpartition(".")[2])
        ratio = max(difflib.SequenceMatcher(None, typed, form).ratio() for form in forms)
        return max(ratio, _NEAR) if typed in re.split(r"[\W_]", forms[0]) else ratio

    best = max(choices, key=likeness, default=None)
    return best if best is not None and likeness(best) >= _NEAR else None


def check_range(name: str, value: float, low: float | None, high: float | None) -> None:
    """Refuses a number outside the inclusive bounds."""
    if low is not None and value < low:
        side, bound = "below the minimum", low
    elif high is not None and value > high:
        side, bound = "above the maximum", high
    else:
        return
    raise UsageError(f"{name}={brief(value)} is {side}; the nearest valid value is {bound}")


def whole_number(name: str, value: Any, low: int = 1, high: int = 2**31 - 1) -> int:
    """`value` as an int within the inclusive bounds. 1e4 or a scalar array will do."""
    value = plain(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value % 1 != 0:
        raise UsageError(f"{name} must be a whole number, not {brief(value)}")
    whole: Any = math.floor(value)
    check_range(name, whole, low, high)
    return whole


def plain(value: Any) -> Any:
    """A scalar of NumPy or JAX as Python's, and anything else as it is."""
    return value.item() if getattr(value, "shape", None) == () else value


def brief(value: Any) -> str:
    """A value for a message of one line."""
    if isinstance(value, int) and abs(value) > 10**18:
        return f"{decimal.Decimal(value):.2e}"
    return " ".join(repr(value).split())[:60]
