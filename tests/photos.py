"""Real photos for tests that must run without the evaluation data."""

import io
import struct
from functools import cache
from importlib.resources import files

from PIL import Image

PROPHOTO_RED = (150, 64, 37)  # sRGB (220, 31, 39)


@cache
def photo(name):
    return Image.open(io.BytesIO((files("skimage.data") / name).read_bytes())).convert("RGB")


def saved(image, kind="JPEG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def prophoto():
    """An ICC profile with the primaries and the gamma of ProPhoto RGB."""

    def xyz(*values):
        return b"XYZ " + struct.pack(">4x3i", *(round(value * 65536) for value in values))

    white = xyz(0.9642, 1, 0.8249)
    tags = {b"rXYZ": xyz(0.7977, 0.288, 0), b"gXYZ": xyz(0.1352, 0.7119, 0), b"bXYZ": xyz(0.0313, 0.0001, 0.8249)}
    tags |= dict.fromkeys((b"rTRC", b"gTRC", b"bTRC"), b"curv" + struct.pack(">4xIH6x", 1, 461)) | {b"wtpt": white}
    start = 132 + 12 * len(tags)
    table = b"".join(name + struct.pack(">II", start + 20 * index, 20) for index, name in enumerate(tags))
    header = struct.pack(">I4xI12s12x4s28x", start + 20 * len(tags), 0x02100000, b"mntrRGB XYZ ", b"acsp") + white[8:]
    return header.ljust(128, b"\0") + struct.pack(">I", len(tags)) + table + b"".join(tags.values())
