"""From a file's bytes to what the store takes: checked, hashed, and shrunk only if it is too large."""

import io
import zlib

from PIL import Image

from ..features.decode import decode, inspect
from ..features.signature import SIGNATURE_SIDE, signature
from .records import NewImage, Provenance, StoredImage, content_id
from .settings import MAX_SIDE

SHRUNK_QUALITY = 90


def prepare(data: bytes, provenance: Provenance, max_side: int = MAX_SIDE) -> NewImage:
    """Raises UnreadableImageError unless the whole file decodes."""
    kind, width, height = inspect(data)
    stored = data
    if max(width, height) > max_side:
        scale = max_side / max(width, height)
        width, height = max(1, round(width * scale)), max(1, round(height * scale))
        image = decode(data, min_side=min(width, height)).resize((width, height), Image.Resampling.BICUBIC)
        file = io.BytesIO()
        image.save(file, "JPEG", quality=SHRUNK_QUALITY)
        kind, stored = "JPEG", file.getvalue()
    look = signature(decode(stored, min_side=SIGNATURE_SIDE))
    shrunk = stored is not data
    record = StoredImage(content_id(data), kind, width, height, zlib.crc32(stored), provenance, shrunk, look)
    return NewImage(record, stored)
