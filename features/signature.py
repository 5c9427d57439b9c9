"""Near duplicates: one picture, resized or recompressed."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

SIGNATURE_SIDE = 64
"""A picture decoded at least this large has the same signature as at full size, within the tolerance."""

_GRID = 16
_LENGTH = _GRID * _GRID * 3
_NOISE = 1.0  # grey levels, root mean square
_SHARE_OF_CONTRAST = 0.07
_LARGEST_LOCAL_CHANGE = 28


def signature(image: Image.Image) -> bytes:
    """A blurred 16 x 16 copy of an RGB image."""
    return image.resize((_GRID, _GRID), Image.Resampling.BILINEAR).tobytes()


class DuplicateIndex:
    """Signatures in the order that they were added."""

    def __init__(self) -> None:
        self._count = 0
        self._originals: list[int] = []
        self._pixels = np.empty((64, _LENGTH), np.uint8)
        self._sketches = np.empty((64, 12), np.float32)

    def add(self, signature: bytes) -> int | None:
        """The position of the first earlier picture that this one repeats, if there is one."""
        pixels = np.frombuffer(signature, np.uint8).astype(np.float32)
        sketch = pixels.reshape(2, _GRID // 2, 2, _GRID // 2, 3).mean(axis=(1, 3)).ravel()
        tolerance = _NOISE + _SHARE_OF_CONTRAST * np.sqrt(pixels.reshape(-1, 3).var(axis=0).mean())
        known = len(self._originals)
        self._count += 1
        # The quadrants' mean colours can't differ by more than the pixels do, which rules out nearly all pictures.
        close = np.flatnonzero(np.square(self._sketches[:known] - sketch).mean(axis=1) <= tolerance**2)
        changes = np.abs(self._pixels[close] - pixels)
        same = (np.square(changes).mean(axis=1) <= tolerance**2) & (changes.max(axis=1) <= _LARGEST_LOCAL_CHANGE)
        if same.any():
            return self._originals[close[same.argmax()]]
        if known == len(self._pixels):
            self._pixels, self._sketches = (np.concatenate([rows, rows]) for rows in (self._pixels, self._sketches))
        self._pixels[known], self._sketches[known] = pixels, sketch
        self._originals.append(self._count - 1)
        return None


def duplicate_of(signatures: Sequence[bytes]) -> list[int | None]:
    index = DuplicateIndex()
    return [index.add(one) for one in signatures]
