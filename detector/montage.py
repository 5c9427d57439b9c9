"""Pictures of many parts side by side."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from .photo import crop
from .selection import Instance

MAX_TILES = 96
_COLUMNS, _SIDE, _GAP, _CONTEXT = 12, 84, 3, 1.6


def montage(parts: Sequence[Instance]) -> bytes:
    """A PNG of the parts in order, each outlined in its surroundings. Of more than MAX_TILES, an even sample."""
    shown = [parts[index] for index in np.linspace(0, len(parts) - 1, min(len(parts), MAX_TILES)).round().astype(int)]
    step = _SIDE + _GAP
    sheet = Image.new(
        "RGB", (min(len(shown), _COLUMNS) * step + _GAP, -(-len(shown) // _COLUMNS) * step + _GAP), "white"
    )
    for number, (photo, box) in enumerate(shown):
        side = box[2:4].max()
        square = np.r_[box[:2] + (box[2:4] - side) / 2, side, side]
        tile = Image.fromarray(crop(photo.pixels, square, (_SIDE, _SIDE), _CONTEXT))
        half = box[2:4] / side * _SIDE / _CONTEXT / 2
        ImageDraw.Draw(tile).rectangle([*(_SIDE / 2 - half), *(_SIDE / 2 + half)], outline="#00e060")
        sheet.paste(tile, (_GAP + number % _COLUMNS * step, _GAP + number // _COLUMNS * step))
    png = io.BytesIO()
    sheet.save(png, "PNG", compress_level=3)
    return png.getvalue()
