"""Near duplicates: one picture, resized or recompressed."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from .decode import EXACT_BOX

SIGNATURE_SIDE = 64
"""A picture decoded at least this large has the same signature as at full size, within the tolerance."""

_GRID = 16
_LENGTH = _GRID * _GRID * 3
_NOISE = 1.0  # grey levels, root mean square
_SHARE_OF_CONTRAST = 0.07
_LARGEST_LOCAL_CHANGE = 28
_CELLS = 16
_BLOCK = 256
_QUARTERS = np.repeat(np.eye(4), _GRID // 4, axis=0) * 4 / _GRID
_POOLING = np.kron(np.kron(_QUARTERS, _QUARTERS), np.eye(3)).astype(np.float32)


def signature(image: Image.Image) -> bytes:
    """A blurred 16 x 16 copy of an RGB image."""
    size, box = image.info.get(EXACT_BOX) or (None, None)
    return image.resize((_GRID, _GRID), Image.Resampling.BILINEAR, box if size == image.size else None).tobytes()


class DuplicateIndex:
    """Signatures in the order that they were added."""

    def __init__(self) -> None:
        self._count = 0
        self._originals: list[int] = []
        self._pixels = np.empty((64, _LENGTH), np.uint8)
        self._sketches = np.empty((64, 3 * _CELLS), np.float32)
        self._lengths = np.empty(64, np.float32)

    def add(self, signature: bytes) -> int | None:
        """The position of the first earlier picture that this one repeats, if there is one."""
        pixels = np.frombuffer(signature, np.uint8)
        (sketch,), (tolerance,) = _sketch(pixels[None])
        known, length = len(self._originals), sketch @ sketch
        self._count += 1
        close = np.flatnonzero(self._lengths[:known] - 2 * (self._sketches[:known] @ sketch) + length <= tolerance + 1)
        changes = np.abs(self._pixels[close] - pixels.astype(np.float32))
        same = (np.square(changes).mean(axis=1) <= tolerance) & (changes.max(axis=1) <= _LARGEST_LOCAL_CHANGE)
        if same.any():
            return self._originals[close[same.argmax()]]
        if known == len(self._pixels):
            tables = (self._pixels, self._sketches, self._lengths)
            self._pixels, self._sketches, self._lengths = (np.concatenate([rows, rows]) for rows in tables)
        self._pixels[known], self._sketches[known], self._lengths[known] = pixels, sketch, length
        self._originals.append(self._count - 1)
        return None


def duplicate_of(signatures: Sequence[bytes]) -> list[int | None]:
    """For each picture, the position of the first earlier one that it repeats."""
    sketches, tolerances = _sketch(np.frombuffer(b"".join(signatures), np.uint8).reshape(-1, _LENGTH))
    lengths = np.square(sketches).sum(axis=1)
    suspect = np.zeros(len(signatures), bool)
    for start in range(0, len(signatures), _BLOCK):  # most pictures are close to no other, and need no closer look
        rows = slice(start, start + _BLOCK)
        distances = lengths[rows, None] + lengths - 2 * sketches[rows] @ sketches.T
        suspect[rows] = (distances <= np.maximum(tolerances[rows, None], tolerances) + 1).sum(axis=1) > 1
    places = np.flatnonzero(suspect).tolist()
    index = DuplicateIndex()
    found = {place: index.add(signatures[place]) for place in places}
    return [None if (first := found.get(place)) is None else places[first] for place in range(len(signatures))]


def _sketch(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each row: the mean colours of 4 x 4 cells, and the mean squared difference that a copy may have.

    Sketches are scaled so that their squared distance is at most the pixels' mean squared difference.
    """
    values = pixels.astype(np.float32) - 128
    cells = values @ _POOLING
    colours = cells.reshape(len(values), _CELLS, 3).mean(axis=1)
    variances = np.einsum("ij,ij->i", values, values) / _LENGTH - np.square(colours).mean(axis=1)
    return cells / (3 * _CELLS) ** 0.5, np.square(_NOISE + _SHARE_OF_CONTRAST * np.sqrt(variances.clip(0)))
