"""Named arrays in an .npz file, with nothing pickled.

A replay is mostly zeros, which zlib is slow to get through. So a large sparse array NAME is saved
as NAME/shape, NAME/mask with a bit for each entry, and NAME/values for the bits that are set.
"""

import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

_LARGE = 2**16  # entries; also the size of the pieces that are worked on, to fit in a cache


def save(file: Path, arrays: dict[str, np.ndarray]) -> None:
    """Unlike `np.savez`, it takes any name without a slash, and compresses only where that pays."""
    with zipfile.ZipFile(file, "w", compresslevel=1) as archive:
        for name, part in (part for each in arrays.items() for part in _parts(*each)):
            sample = part.reshape(-1)[: _LARGE // 16].tobytes()
            shrinks = len(zlib.compress(sample, 1)) < len(sample) / 3
            archive.compression = zipfile.ZIP_DEFLATED if shrinks else zipfile.ZIP_STORED
            with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, part, allow_pickle=False)


def load(file: Path) -> dict[str, np.ndarray]:
    """Types that NumPy has no name for, such as bfloat16, come back as integers of their bits."""
    with np.load(file, allow_pickle=False) as archive:
        arrays = {name: archive[f"{name}.npy"] for name in archive.files}
    for name in [name.removesuffix("/mask") for name in arrays if name.endswith("/mask")]:
        shape, mask, values = (arrays.pop(f"{name}/{part}") for part in ("shape", "mask", "values"))
        arrays[name] = whole = np.zeros(shape, values.dtype)
        whole.reshape(-1)[np.unpackbits(mask, count=whole.size).view(bool)] = values
    return arrays


def _parts(name: str, array: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    if array.dtype.isbuiltin != 1:
        array = array.view(f"u{min(array.itemsize, 8)}")
    flat = array.reshape(-1)
    if flat.size < _LARGE or flat.itemsize > 8 or np.count_nonzero(flat[:_LARGE]) > _LARGE / 2:
        yield name, array
        return
    masks, values = [], []
    for piece in np.split(flat, range(_LARGE, flat.size, _LARGE)):
        is_set = piece.view(f"u{piece.itemsize}") != 0  # by its bits, so that -0.0 stays
        masks.append(np.packbits(is_set))
        values.append(piece.compress(is_set))
    yield f"{name}/shape", np.array(array.shape)
    yield f"{name}/mask", np.concatenate(masks)
    yield f"{name}/values", np.concatenate(values)
