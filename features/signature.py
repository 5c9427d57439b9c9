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
_BLOCK = 128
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
        self._pixels = np.empty((0, _LENGTH), np.uint8)
        self._sketches = np.empty((0, 3 * _CELLS), np.float32)
        self._lengths = np.empty(0, np.float32)  # squared; infinite for a copy, so that nothing is close to it

    def extend(self, signatures: Sequence[bytes]) -> list[int | None]:
        """For each, the position of the first earlier picture that it repeats, if there is one."""
        if self._count + len(signatures) > len(self._pixels):
            tables, size = (self._pixels, self._sketches, self._lengths), 2 * self._count + len(signatures)
            grown = (
                np.concatenate([rows, np.empty((size - len(rows), *rows.shape[1:]), rows.dtype)]) for rows in tables
            )
            self._pixels, self._sketches, self._lengths = grown
        blocks = (signatures[start : start + _BLOCK] for start in range(0, len(signatures), _BLOCK))
        return [first for block in blocks for first in self._add(block)]

    def _add(self, signatures: Sequence[bytes]) -> list[int | None]:
        pixels = np.frombuffer(b"".join(signatures), np.uint8).reshape(-1, _LENGTH)
        sketches, tolerances = _sketch(pixels)
        lengths = np.square(sketches).sum(axis=1)
        start, stop = self._count, self._count + len(pixels)
        self._pixels[start:stop], self._sketches[start:stop], self._lengths[start:stop] = pixels, sketches, lengths
        self._count = stop
        near = self._lengths[:stop] - 2 * sketches @ self._sketches[:stop].T <= (tolerances + 1 - lengths)[:, None]
        firsts: list[int | None] = [None] * len(pixels)
        for row in np.flatnonzero(near.argmax(axis=1) < np.arange(start, stop)):  # most are near only to themselves
            close = np.flatnonzero(near[row, : start + row] & np.isfinite(self._lengths[: start + row]))
            changes = np.abs(self._pixels[close] - pixels[row].astype(np.float32))
            same = (np.square(changes).mean(axis=1) <= tolerances[row]) & (changes.max(axis=1) <= _LARGEST_LOCAL_CHANGE)
            if same.any():
                firsts[row], self._lengths[start + row] = int(close[same.argmax()]), np.inf
        return firsts


def duplicate_of(signatures: Sequence[bytes]) -> list[int | None]:
    """For each picture, the position of the first earlier one that it repeats."""
    return DuplicateIndex().extend(signatures)


def _sketch(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each row: the mean colours of 4 x 4 cells, and the mean squared difference that a copy may have.

    Sketches are scaled so that their squared distance is at most the pixels' mean squared difference.
    """
    values = pixels.astype(np.float32) - 128
    cells = values @ _POOLING
    colours = cells.reshape(len(values), _CELLS, 3).mean(axis=1)
    variances = np.einsum("ij,ij->i", values, values) / _LENGTH - np.square(colours).mean(axis=1)
    return cells / (3 * _CELLS) ** 0.5, np.square(_NOISE + _SHARE_OF_CONTRAST * np.sqrt(variances.clip(0)))
