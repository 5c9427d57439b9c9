"""Bytes to an upright RGB image, whatever the format, with a reason for every file that can't be read."""

import io
import re
import warnings
from collections.abc import Callable
from typing import Literal, NamedTuple

from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from ..errors import InvalidInputError

MAX_BYTES = 50 * 2**20
MAX_PIXELS = 120_000_000  # above a 108-megapixel phone photo
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
EXACT_BOX = "exact box"
"""In a reduced image's `info`: its size, which is rounded up, and the part of that which the picture covers."""

Reason = Literal["empty", "html", "not_an_image", "truncated", "too_many_bytes", "too_many_pixels"]

_MARKUP = re.compile(rb"<(!doctype\s+html|html|head|body|script)\b", re.IGNORECASE)
_SIGNATURE = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8|RIFF....WEBP|II\*\0|MM\0\*|....ftypavi", re.DOTALL)
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# MAX_PIXELS is the limit here, and odd metadata is normal on the web.
warnings.filterwarnings("ignore", module=r"PIL\.")


class UnreadableImageError(InvalidInputError):
    """`reason` is a stable word to count by; the message is for people."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(reason, message)
        self.reason: Reason = reason

    def __str__(self) -> str:
        return self.args[1]


class ImageInfo(NamedTuple):
    """`format` is one of FORMATS; the size is that of the upright image."""

    format: str
    width: int
    height: int


def inspect(data: bytes) -> ImageInfo:
    """Read the header. Only `decode` proves that the rest of the file is whole."""
    return _describe(_open(data))


def _describe(image: Image.Image) -> ImageInfo:
    turned = _orientation(image) >= 5 and image.format != "TIFF"  # Pillow reports a TIFF's size upright
    width, height = image.size[::-1] if turned else image.size
    return ImageInfo("JPEG" if image.format == "MPO" else str(image.format), width, height)


def decode(data: bytes, min_side: int | None = None) -> Image.Image:
    """The first frame as upright RGB, with transparency on white.

    With `min_side`, a JPEG is decoded at a half, a quarter or an eighth of its size where both sides stay that long.
    """
    return _load(_open(data), min_side)


def inspect_and_decode(data: bytes, min_side: Callable[[ImageInfo], int]) -> tuple[ImageInfo, Image.Image]:
    """Both, from one reading of the header."""
    image = _open(data)
    info = _describe(image)
    return info, _load(image, min_side(info))


def _load(image: ImageFile.ImageFile, min_side: int | None) -> Image.Image:
    try:
        reduced = image.draft("RGB", (min_side, min_side)) if min_side else None
        image.load()
        upright = _UPRIGHT.get(_orientation(image))
        flat = _to_rgb(image)
    except Exception as error:  # Pillow's decoders raise many types on damaged data
        raise _damaged() from error
    if upright is not None:
        flat, reduced = flat.transpose(upright), None
    flat.info[EXACT_BOX] = reduced and (flat.size, reduced[1])
    return flat


def _open(data: bytes) -> ImageFile.ImageFile:
    if not data:
        raise UnreadableImageError("empty", "the file is empty")
    if len(data) > MAX_BYTES:
        raise UnreadableImageError("too_many_bytes", f"the file is over the limit of {MAX_BYTES >> 20} MiB; shrink it")
    try:
        image = Image.open(io.BytesIO(data), formats=FORMATS)
    except Image.DecompressionBombError as error:
        raise _too_many_pixels() from error
    except UnidentifiedImageError as error:
        raise _unidentified(data) from error
    except Exception as error:
        raise _damaged() from error
    if image.width * image.height > MAX_PIXELS:
        raise _too_many_pixels()
    return image


def _orientation(image: Image.Image) -> int:
    try:
        # The base method reads what the header held; PNG's own would decode the whole file to look for more.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    except Exception:  # damaged metadata does not spoil the pixels
        return 1
    return orientation if isinstance(orientation, int) and orientation in _UPRIGHT else 1


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # 16-bit grey, which convert() would clip to white
        image = image.convert("I").point(lambda value: value / 257 + 0.5).convert("L")
    if image.has_transparency_data:
        coloured = image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(coloured, mask=coloured)
    return image if image.mode == "RGB" else image.convert("RGB")


def _unidentified(data: bytes) -> UnreadableImageError:
    if _SIGNATURE.match(data):
        return _damaged()
    if _MARKUP.search(data, 0, 1024):
        return UnreadableImageError("html", "this is an HTML page, not an image; give the image's own address")
    return UnreadableImageError("not_an_image", f"this is not an image in a known format ({', '.join(FORMATS)})")


def _damaged() -> UnreadableImageError:
    return UnreadableImageError("truncated", "the image is truncated or damaged; get it again")


def _too_many_pixels() -> UnreadableImageError:
    return UnreadableImageError("too_many_pixels", f"the image is over the limit of {MAX_PIXELS:,} pixels; shrink it")
