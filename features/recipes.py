"""The image encoders, each as a record of all that decides its vectors."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from PIL import Image

from . import weights
from .checkpoints import DINOV2, SIGLIP2, SIGLIP2_LARGE, WEIGHTS, Checkpoint
from .regions import REGIONS, region_masks
from .weights import Floats, Tower

PREPROCESSING = 2
"""Raise this with any change to decoding, resizing or the graph that moves the vectors more than another
processor does."""
_DATA = Path(__file__).with_name("data")


@dataclass(frozen=True)
class Recipe:
    name: str
    checkpoint: Checkpoint
    read_tower: Callable[[Path], Tower]
    dimensions: int
    patch: int
    side: int
    min_side: int
    """A JPEG is decoded no smaller than this."""
    resampling: Image.Resampling
    float_layers: frozenset[str] | None = None
    """None for no quantisation; else the matrix products that lose too much in 8 bits."""
    trained_grid: int = 0
    """See `positions`."""
    has_regions: bool = False
    is_adapted: bool = False
    """Whether `update_file` changes the checkpoint's weights."""
    split_layers: frozenset[str] = frozenset()
    """The 8-bit products in which a few neurons reach so far that they would leave the others no precision."""

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one image's output."""
        return (len(REGIONS), self.dimensions) if self.has_regions else (self.dimensions,)

    @property
    def batch_scale(self) -> int:
        """How many of its images have the patches of one at full size. A batch of few patches waits for memory."""
        return max(1, round((BASE.side // BASE.patch / (self.side // self.patch)) ** 2))

    @property
    def masks(self) -> np.ndarray | None:
        return region_masks(self.side // self.patch) if self.has_regions else None

    @property
    def ranges_file(self) -> Path:
        return _DATA / f"{self.name}-ranges.safetensors"

    @property
    def update_file(self) -> Path:
        return _DATA / f"{self.name}-update.safetensors"

    @cached_property
    def fingerprint(self) -> str:
        ranges = b"" if self.float_layers is None else self.ranges_file.read_bytes()
        facts = (self.checkpoint.digests[WEIGHTS], self.side, self.min_side, self.resampling.name, PREPROCESSING)
        regions = REGIONS.tobytes() if self.has_regions else b""
        update = self.update_file.read_bytes() if self.is_adapted else b""
        named = repr(facts) + "".join(sorted(self.split_layers))
        return f"{self.name}-{hashlib.sha256(named.encode() + ranges + regions + update).hexdigest()[:10]}"

    def tower(self, model_dir: str | None) -> Tower:
        tower = self.read_tower(self.checkpoint.verified_path(WEIGHTS, model_dir))
        return tower.updated(_arrays(self.update_file)) if self.is_adapted else tower

    def ranges(self) -> dict[str, Floats]:
        return {} if self.float_layers is None else _arrays(self.ranges_file)

    def positions(self, tower: Tower) -> Floats:
        return positions(tower.positions, self.side // self.patch, self.side // self.patch, self.trained_grid)

    def pixels(self, image: Image.Image) -> NDArray[np.uint8]:
        """The whole picture squeezed into a square: a centre crop would cut off long subjects."""
        return np.asarray(image.resize((self.side, self.side), self.resampling))


def _arrays(file: Path) -> dict[str, Floats]:
    return {name: array.astype(np.float32) for name, array in safetensors.numpy.load_file(file).items()}


def to_patches(pixels: NDArray[np.uint8], patch: int) -> NDArray[np.uint8]:
    """From (images, height, width, 3) to (images, patches, values), patches in reading order."""
    count, height, width, _ = pixels.shape
    grid = pixels.reshape(count, height // patch, patch, width // patch, patch * 3)
    return grid.swapaxes(2, 3).reshape(count, -1, patch * patch * 3)


def positions(table: Floats, rows: int, columns: int, trained_grid: int = 0) -> Floats:
    """Position embeddings for a grid of patches, as (patches, width).

    A grid within `trained_grid` takes the middle of that one, so neighbours are as far apart as in training.
    """
    full_rows, full_columns = (trained_grid,) * 2 if max(rows, columns) <= trained_grid else (rows, columns)
    down, across = (
        _cubic_weights(len(table), full)[(full - kept) // 2 :][:kept]
        for full, kept in ((full_rows, rows), (full_columns, columns))
    )
    return np.einsum("ri,cj,ijw->rcw", down, across, table, optimize=True).reshape(rows * columns, -1)


def _cubic_weights(size: int, resized: int) -> Floats:
    import cv2  # its cubic filter is the one that the models were trained with

    return np.asarray(cv2.resize(np.eye(size, dtype=np.float32), (size, resized), interpolation=cv2.INTER_CUBIC), "f")


_POOL = frozenset({"pool.up", "pool.down"})

SMALL = Recipe(
    "dinov2", DINOV2, weights.dinov2, 384, 14, 140, 140, Image.Resampling.BICUBIC,
    frozenset({"0.down", "9.down", "11.out", "11.up", "11.down"}), trained_grid=16,
)  # fmt: skip
"""DINOv2: what category models are made of."""

BASE = Recipe(
    "siglip2-base", SIGLIP2, weights.siglip_image, 768, 16, 224, 224, Image.Resampling.BILINEAR,
    _POOL | {"0.out", "0.up", "0.down"}, has_regions=True, split_layers=frozenset({"5.down", "9.down", "10.down"}),
)  # fmt: skip
"""How the text model sees an image."""

COARSE = Recipe(
    "siglip2-coarse", SIGLIP2, weights.siglip_image, 768, 16, 112, 112, Image.Resampling.BICUBIC,
    _POOL, has_regions=True, is_adapted=True,
)  # fmt: skip
"""The first pass: an estimate of `BASE`'s vectors from a quarter of the patches."""


class _EachPatch(Recipe):
    """Every patch is a region of its own."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.side // self.patch, self.side // self.patch, self.dimensions

    @property
    def masks(self) -> np.ndarray:
        return np.eye((self.side // self.patch) ** 2, dtype=bool)

    @cached_property
    def fingerprint(self) -> str:
        return f"{BASE.fingerprint}-patches"


BASE_PATCHES = _EachPatch(*(getattr(BASE, field.name) for field in fields(BASE)))
"""Where the text model sees a thing."""

LARGE = Recipe(
    "siglip2-large", SIGLIP2_LARGE, weights.siglip_image, 1024, 16, 256, 256, Image.Resampling.BILINEAR,
    _POOL | {"0.qkv", "0.out", "0.up", "0.down", "pool.qkv"} | {f"{layer}.down" for layer in range(15, 23)},
    has_regions=True,
)  # fmt: skip
"""The second opinion of the effort `thorough`."""

STOCK = Recipe("siglip2", SIGLIP2, weights.siglip_image, 768, 16, 224, 224, Image.Resampling.BILINEAR)
"""SigLIP 2 as published."""
