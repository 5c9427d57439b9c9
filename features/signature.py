"""Cheap proposals of near duplicates: one picture, resized or recompressed.

A signature can't tell two pages of text apart. Confirm with `copies` before anything is dropped.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from .decode import exact_box

SIGNATURE_SIDE = 64
"""A picture decoded at least this large has the same signature as at full size, within the tolerance."""

_GRID = 16
_LENGTH = _GRID * _GRID * 3
_NOISE = 1.0  # grey levels, root mean square
_SHARE_OF_CONTRAST = 0.07
_LARGEST_LOCAL_CHANGE = 28
_PROPOSING_SLACK = 3
_MOST_PROPOSALS = 256
_CELLS = 16
_BLOCK = 128
_QUARTERS = np.repeat(np.eye(4), _GRID // 4, axis=0) * 4 / _GRID
_POOLING = np.kron(np.kron(_QUARTERS, _QUARTERS), np.eye(3)).astype(np.float32)


def signature(image: Image.Image) -> bytes:
    """A blurred 16 x 16 copy of an RGB image."""
    return image.resize((_GRID, _GRID), Image.Resampling.BILINEAR, exact_box(image)).tobytes()


class DuplicateIndex:
    """Signatures in the order that they were added."""

    def __init__(self) -> None:
        self._count = 0
        self._pixels = np.empty((0, _LENGTH), np.uint8)
        self._sketches = np.empty((0, 3 * _CELLS), np.float32)
        self._lengths = np.empty(0, np.float32)  # squared; infinite for a copy, so that nothing is close to it

    def extend(self, signatures: Sequence[bytes]) -> list[int | None]:
        """For each, the position of the first earlier picture that it repeats, if there is one."""
        start, firsts = self._count, list[int | None]([None] * len(signatures))
        for position, alike in self._matches(signatures, slack=1):
            firsts[position - start], self._lengths[position] = min(alike), np.inf
        return firsts

    def propose(self, signatures: Sequence[bytes]) -> list[list[int]]:
        """For each, the earlier positions that are worth a closer look, likeliest first."""
        start = self._count
        found = dict(self._matches(signatures, slack=_PROPOSING_SLACK, limit=_MOST_PROPOSALS))
        return [found.get(position, []) for position in range(start, self._count)]

    def remember(self, signatures: Sequence[bytes]) -> None:
        """Add them without a search."""
        pixels = np.frombuffer(b"".join(signatures), np.uint8).reshape(-1, _LENGTH)
        for start in range(0, len(pixels), _BLOCK):
            self._append(pixels[start : start + _BLOCK])

    def _matches(
        self, signatures: Sequence[bytes], slack: float, limit: int | None = None
    ) -> Iterator[tuple[int, list[int]]]:
        """Add them, and give each position that has earlier ones within `slack` times the tolerance, nearest first."""
        for first in range(0, len(signatures), _BLOCK):
            pixels = np.frombuffer(b"".join(signatures[first : first + _BLOCK]), np.uint8).reshape(-1, _LENGTH)
            start, tolerances = self._count, self._append(pixels) * slack**2
            stop = self._count
            gaps = self._lengths[:stop] - 2 * self._sketches[start:stop] @ self._sketches[:stop].T
            near = gaps <= (tolerances + 1 - self._lengths[start:stop])[:, None]
            for row in np.flatnonzero(near.argmax(axis=1) < np.arange(start, stop)):  # most are near only to themselves
                close = np.flatnonzero(near[row, : start + row] & np.isfinite(self._lengths[: start + row]))
                close = close[np.argsort(gaps[row, close], kind="stable")[:limit]]
                changes = np.abs(self._pixels[close] - pixels[row].astype(np.float32))
                errors = np.square(changes).mean(axis=1)
                same = (errors <= tolerances[row]) & (changes.max(axis=1) <= slack * _LARGEST_LOCAL_CHANGE)
                if same.any():
                    yield start + int(row), close[same][np.argsort(errors[same], kind="stable")].tolist()

    def _append(self, pixels: np.ndarray) -> np.ndarray:
        """Returns their tolerances."""
        start, stop = self._count, self._count + len(pixels)
        if stop > len(self._pixels):
            tables = (self._pixels, self._sketches, self._lengths)
            grown = (np.concatenate([rows, np.empty((stop, *rows.shape[1:]), rows.dtype)]) for rows in tables)
            self._pixels, self._sketches, self._lengths = grown
        sketches, tolerances = _sketch(pixels)
        self._pixels[start:stop], self._sketches[start:stop] = pixels, sketches
        self._lengths[start:stop], self._count = np.square(sketches).sum(axis=1), stop
        return tolerances


def duplicate_of(signatures: Sequence[bytes]) -> list[int | None]:
    """For each picture, the position of the first earlier one that it seems to repeat."""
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
