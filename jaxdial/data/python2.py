"""Python 2's pickles and dictionary order, on which the original benchmarks depend."""

import functools
import io
import pickle
from collections.abc import Iterable
from typing import Any, NoReturn, TypeVar

K = TypeVar("K", int, str)
_WORD = 2**64 - 1


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"only plain data may be loaded, not {module}.{name}")


def unpickle(content: bytes) -> Any:
    """Dicts, lists, numbers and UTF-8 strings. Runs no code from the pickle."""
    return _PlainUnpickler(io.BytesIO(content), encoding="utf-8").load()


def dict_order(keys: Iterable[K]) -> list[K]:
    """The order in which 64-bit CPython 2.7 lists distinct `keys`, inserted one by one."""
    table: dict[int, K] = {}
    size = 8
    for key in keys:
        _insert(table, size, key)
        if 3 * len(table) >= 2 * size:
            size = 1 << (4 * len(table)).bit_length()
            old, table = table, {}
            for place in sorted(old):
                _insert(table, size, old[place])
    return [table[place] for place in sorted(table)]


def _insert(table: dict[int, K], size: int, key: K) -> None:
    place = perturbation = key if isinstance(key, int) else _string_hash(key)
    while place % size in table:
        place, perturbation = 5 * place + perturbation + 1, perturbation >> 5
    table[place % size] = key


@functools.cache
def _string_hash(text: str) -> int:
    content = text.encode()
    code = content[0] << 7 if content else 0
    for byte in content:
        code = (1000003 * code & _WORD) ^ byte
    return code ^ len(content)
