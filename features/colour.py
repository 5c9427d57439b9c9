"""Decoded samples to the 8-bit sRGB that a viewer shows: bit depth, colour profile and transparency."""

import hashlib
import io
import threading

import numpy as np
from cachetools import LRUCache, cached
from PIL import Image, ImageCms

Colour = tuple[int, int, int]

WHITE = (255, 255, 255)
GREY = (128, 128, 128)  # on which both white and black strokes show

_SENSOR_BITS = (8, 10, 12, 14, 16)
_SAME_AS_SRGB = 3  # levels; makers' sRGB profiles differ by rounding
_NEARLY_WHITE = 230
_SAMPLE_SIDE = 96


def to_eight_bits(samples: np.ndarray, bits: int | None = None) -> Image.Image:
    """Cameras and scanners put 10 to 14 bits into 16 without saying so. Unless `bits` says, the brightest sample does.

    Floats run from 0 to 1. Samples that fit no such range are measurements, and are stretched from least to most.
    """
    values = np.nan_to_num(samples.astype(np.float32), copy=False, posinf=0, neginf=0)
    low, high = float(values.min()), float(values.max())
    ranges = [1.0] if samples.dtype.kind == "f" else [2.0**depth - 1 for depth in ([bits] if bits else _SENSOR_BITS)]
    slack = 0.1 if samples.dtype.kind == "f" else 0  # filters overshoot
    top = next((top for top in ranges if -slack <= low and high <= top + slack), None)
    black, white = (low, high) if top is None else (0, top)
    values -= black
    values *= 255 / ((white - black) or 1)
    return Image.fromarray(np.rint(values, out=values).clip(0, 255, out=values).astype(np.uint8))


def to_srgb(image: Image.Image, profile: bytes | None, backdrop: Colour | None = None) -> Image.Image:
    """An 8-bit image of any mode as RGB. It may be changed in place."""
    if image.has_transparency_data:
        image = _flatten(image if image.mode in ("RGBA", "LA") else image.convert("RGBA"), backdrop)
    if image.mode not in ("RGB", "L", "CMYK"):
        image = image.convert("RGB")
    if profile and isinstance(profile, bytes) and (transform := _transform(profile, image.mode)):
        return transform.apply(image, image if image.mode == "RGB" else None)
    return image if image.mode == "RGB" else image.convert("RGB")


def _flatten(image: Image.Image, backdrop: Colour | None) -> Image.Image:
    flat = Image.new("RGB", image.size, backdrop or (GREY if _vanishes_on_white(image) else WHITE))
    flat.paste(image, mask=image)
    return flat


def _vanishes_on_white(image: Image.Image) -> bool:
    """Whether much of what is drawn is white, and so is much of its outline."""
    size = min(image.width, _SAMPLE_SIDE), min(image.height, _SAMPLE_SIDE)
    sample = image.resize(size, Image.Resampling.NEAREST).convert("LA")
    grey, alpha = np.moveaxis(np.asarray(sample), 2, 0)
    white = grey >= _NEARLY_WHITE
    if 3 * alpha[white].sum() <= alpha.sum():
        return False
    clear = np.pad(alpha < 255, 1)
    outline = clear[:-2, 1:-1] | clear[2:, 1:-1] | clear[1:-1, :-2] | clear[1:-1, 2:]
    return bool(3 * alpha[outline & white].sum() > alpha[outline].sum())


@cached(LRUCache(32), key=lambda profile, mode: (hashlib.sha1(profile).digest(), mode), lock=threading.Lock())
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for a profile that changes nothing, or that is damaged or for another mode, which viewers ignore too."""
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    probe = Image.frombytes(mode, (512, 1), np.random.default_rng(0).bytes(512 * len(mode)))
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > _SAME_AS_SRGB else None
