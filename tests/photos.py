"""Real photos for tests that must run without the evaluation data."""

import io
from functools import cache
from importlib.resources import files

from PIL import Image


@cache
def photo(name):
    return Image.open(io.BytesIO((files("skimage.data") / name).read_bytes())).convert("RGB")


def saved(image, kind="JPEG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()
