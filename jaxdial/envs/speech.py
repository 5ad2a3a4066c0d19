"""Dialogue acts in words, and what a task offers so that a person can take the user's place."""

import dataclasses
import numbers
import types
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from jaxdial.core import Key, PyTree, TimeStep
from jaxdial.errors import UsageError, brief

Item = tuple[str, str | None]  # a slot, and its value unless it is only asked about
ANY = "dontcare"
USER_ACTS = (
    "null", "hello", "thankyou", "ack", "bye", "reqmore", "deny", "repeat",
    "request", "inform", "confirm", "affirm", "negate", "reqalts",
)  # fmt: skip
NOT_UNDERSTOOD = "Sorry, I did not catch that."
_ROUNDING = 0.02  # by which confidences may exceed 1, as when written with two digits


@dataclasses.dataclass(frozen=True, init=False)
class Act:
    """A dialogue act: what one side says in a turn.

    Args:
        kind: For a user: `inform`, `request`, `confirm`, `affirm`, `negate`, `deny`, `reqalts`,
            `reqmore`, `hello`, `ack`, `thankyou`, `repeat`, `null` or `bye`.
        items: A dict from slot to value, or a list of slots to ask about and (slot, value) pairs.
            The act holds them as pairs, with None as the value of a slot that is asked about.
        confidence: From 0 to 1, if the act is one hypothesis of an N-best list.

    Example:
        >>> print(jd.Act("request", ["phone", ("food", "thai")], confidence=0.7))
        request(phone, food=thai)
    """

    kind: str
    items: tuple[Item, ...]
    confidence: float

    def __init__(
        self, kind: str, items: Mapping[str, Any] | Iterable[Any] = (), confidence: float = 1.0
    ) -> None:
        if not isinstance(kind, str):
            raise UsageError(f"an act's kind is a word such as 'inform', not {kind!r:.40}")
        if not isinstance(confidence, numbers.Real) or not 0 <= float(confidence) <= 1:
            raise UsageError(f"a confidence is a number from 0 to 1, not {confidence!r:.40}")
        if isinstance(items, Mapping):
            items = items.items()
        elif isinstance(items, str) or not isinstance(items, Iterable):
            items = [items]
        vars(self).update(kind=kind, items=tuple(map(_item, items)), confidence=float(confidence))

    def __str__(self) -> str:
        items = (slot if value is None else f"{slot}={value}" for slot, value in self.items)
        return f"{self.kind}({', '.join(items)})"


def _item(given: Any) -> Item:
    match given:
        case str(slot) | (str(slot), None):
            return slot, None
        case (str(slot), str() | numbers.Real() as value):
            return slot, str(value)
    raise UsageError(f"an act's item is a slot or a (slot, value) pair, not {given!r:.60}")


class NLUResult(NamedTuple):
    """What language understanding makes of a person's line."""

    acts: tuple[Act, ...] = ()  # hypotheses; what they leave over counts as not understood
    remark: str = ""  # to say before the reply
    question: Act | None = None  # to put to the person after `acts`, in place of the policy's turn
    restarts: bool = False


class Live(Protocol):
    """The system's half of a dialogue with a person: understanding, tracking and generation.

    An environment's `live()` gives one, and an `Agent` drives it. After `open`, each turn calls
    `understand`, `hear`, `speak` and `sentence`, in that order, but a turn with a question from
    `understand` has no `speak`. A saved dialogue is restored by repeating its calls of `open`,
    `hear` and `speak` on a new one, so those must decide its state. `LiveDefaults` has the
    optional members.

    Attributes:
        timestep: What the policy sees, as in training.
    """

    timestep: TimeStep

    @property
    def is_over(self) -> bool:
        """Whether either side has ended the dialogue."""

    @property
    def beliefs(self) -> dict[str, tuple[str, float]]:
        """The likeliest value of each slot that it has heard about, with its chance."""

    def open(self) -> Act | None:
        """Begins a dialogue. Returns the first act, unless that is the policy's to choose."""

    def understand(self, line: str, asked: Act) -> NLUResult:
        """Reads `line` as the answer to the system's act `asked`, and changes nothing."""

    def hear(self, acts: Sequence[Act]) -> None:
        """Tracks `acts`, the N-best list of one answer. If it refuses them, it changes nothing."""

    def speak(self, key: Key, action: PyTree) -> tuple[int, Act]:
        """Carries out `action`, drawing from `key`. Returns the nearest action and the act."""

    def recall(self, action: int, act: Act) -> None:
        """As `speak`, for a recorded turn at which `action` gave `act`."""

    def sentence(self, act: Act) -> str:
        """The words for `act`: the one just spoken, or a question that `understand` gave."""


class LiveDefaults:
    """The optional members of a `Live`.

    Attributes:
        slots: The values that a user's act may give each slot, for one's own understanding.
    """

    slots: Mapping[str, tuple[str, ...]] = types.MappingProxyType({})


def checked_hypotheses(
    given: Any, rule: str = "expected a line of text, an Act or a list of Acts"
) -> tuple[Act, ...]:
    acts = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    for act in acts:
        if not isinstance(act, Act):
            raise UsageError(f"{rule}, not {brief(act)}")
    if (total := sum(act.confidence for act in acts)) > 1 + _ROUNDING:
        raise UsageError(
            f"the confidences add up to {total:g}, but the acts are alternatives, so 1 is the "
            "most; put items that were said together into one act"
        )
    return acts
