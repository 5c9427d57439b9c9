"""Small copies of pictures, for pages that need no other file."""

import base64
import io
from collections.abc import Callable
from typing import NamedTuple

from ..errors import BagrankError
from ..features.decode import decode

THUMBNAIL = 240


class Thumbnail(NamedTuple):
    address: str
    width: int
    height: int


def thumbnail(read: Callable[[], bytes]) -> Thumbnail | None:
    """A data URI of a new JPEG, so that nothing of the original file reaches the page; None if it can't be read."""
    try:
        image = decode(read(), THUMBNAIL // 2)
    except BagrankError:
        return None
    image.thumbnail((THUMBNAIL, THUMBNAIL))
    file = io.BytesIO()
    image.save(file, "JPEG", quality=80)
    return Thumbnail(f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}", *image.size)
