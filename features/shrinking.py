"""A smaller JPEG of a picture, whose comment says how large the picture was."""

import io
import re

from PIL import Image

from .decode import exact_box

QUALITY = 90

_COMMENT = re.compile(rb"Shrunk from ([1-9]\d{0,4}) x ([1-9]\d{0,4})")


def shrink(image: Image.Image, size: tuple[int, int], original: tuple[int, int]) -> tuple[Image.Image, bytes]:
    """The small image and its file. `original` is the picture's full size, which `decode` may have reduced."""
    small, file = image.resize(size, Image.Resampling.BICUBIC, exact_box(image)), io.BytesIO()
    small.save(file, "JPEG", quality=QUALITY, comment=b"Shrunk from %d x %d" % original)
    return small, file.getvalue()


def size_before_shrinking(image: Image.Image) -> tuple[int, int] | None:
    """Of an image decoded from a file that `shrink` made."""
    comment = image.info.get("comment")
    found = _COMMENT.fullmatch(comment) if isinstance(comment, bytes) else None
    return (int(found[1]), int(found[2])) if found else None
