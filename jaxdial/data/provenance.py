"""What a model was trained on, so that it is not tested on the same inputs."""

import base64
import dataclasses
import hashlib
import unicodedata
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

_HASH = np.dtype("<u8")


@dataclasses.dataclass(frozen=True, repr=False)
class Provenance:
    """The training inputs of a model and of the models that it started from."""

    hashes: bytes = b""  # sorted, eight bytes for each input
    # Fingerprints of further corpora, whose inputs the folders of version 0.1 do not list.
    unlisted: tuple[str, ...] = ()
    files: tuple[str, ...] = ()  # for training, validation and the test; "" for a drawn split

    @classmethod
    def of(cls, inputs: Iterable[str]) -> Self:
        return cls(np.unique(_hashed(inputs)).tobytes())

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> Self:
        hashes = base64.b64decode(saved["hashes"])
        return cls(hashes, tuple(saved["unlisted"]), tuple(saved["files"]))

    def saved(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {"hashes": base64.b64encode(self.hashes).decode()}

    def __repr__(self) -> str:
        return f"<Provenance of {len(self.hashes) // _HASH.itemsize:,} inputs>"

    def __or__(self, other: Self) -> Self:
        """The inputs of both, with the files of this one."""
        hashes = np.unique(np.frombuffer(self.hashes + other.hashes, _HASH)).tobytes()
        unlisted = tuple(sorted({*self.unlisted, *other.unlisted}))
        return dataclasses.replace(self, hashes=hashes, unlisted=unlisted)

    def holds(self, inputs: Iterable[str]) -> np.ndarray:
        """For each input, whether it was trained on."""
        return np.isin(_hashed(inputs), np.frombuffer(self.hashes, _HASH))


def _hashed(inputs: Iterable[str]) -> np.ndarray:
    texts = (unicodedata.normalize("NFC", text).encode(errors="surrogatepass") for text in inputs)
    return np.frombuffer(b"".join(hashlib.sha256(t).digest()[:8] for t in texts), _HASH)
