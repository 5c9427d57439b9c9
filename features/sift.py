"""The paper's features: SIFT descriptors at four kinds of interest point, counted as visual words. No download."""

import hashlib
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from safetensors.numpy import load_file

from .sift_points import interest_points

DATA = Path(__file__).with_name("data") / "sift.safetensors"
"""The vocabulary and the background, both made by `python -m bagrank.features.sift_vocabulary`."""

SIDE = 144
"""Images are scaled to the area of a square with this side."""
POINTS_PER_KIND = 200
GRID = 4
"""Words are counted in this many rows and columns of the image."""
BASE_SIGMA = 1.1


class SiftEncoder:
    """Thread-safe. Vectors are the square roots of word frequencies, so they have unit length."""

    min_side = SIDE

    def __init__(self, vocabulary: np.ndarray | None = None) -> None:
        self.vocabulary = (_shipped()["vocabulary"] if vocabulary is None else vocabulary).astype(np.float32)
        self.dimensions = len(self.vocabulary) * GRID**2
        digest = hashlib.sha256(self.vocabulary.tobytes()).hexdigest()[:12]
        self.fingerprint = f"sift-{SIDE}-{POINTS_PER_KIND}-{GRID}-{digest}"

    @property
    def background(self) -> np.ndarray:
        """Default negatives for the shipped vocabulary: unit vectors, one for each cluster of general pictures."""
        centres = _shipped()["background"].astype(np.float32)
        return centres / np.linalg.norm(centres, axis=1, keepdims=True)

    def encode(self, image: Image.Image) -> np.ndarray:
        return self.count_words(*describe(image))

    def count_words(self, descriptors: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Each descriptor votes for its nearest word, and the nearest cells share the vote."""
        words = (descriptors @ self.vocabulary.T - (self.vocabulary**2).sum(axis=1) / 2).argmax(axis=1)
        cells = (positions * GRID - 0.5).clip(0, GRID - 1)
        x, y = np.maximum(0, 1 - np.abs(cells.T[..., None] - np.arange(GRID)))
        counts = np.full((len(self.vocabulary), GRID, GRID), 1e-9)  # a blank image gets equal counts
        np.add.at(counts, words, y[:, :, None] * x[:, None, :])
        return np.sqrt(counts.ravel() / counts.sum()).astype(np.float32)


def describe(image: Image.Image) -> tuple[np.ndarray, np.ndarray]:
    """Upright RootSIFT descriptors (points, 128), and their (x, y) as shares of the image's width and height."""
    zoom = SIDE / (image.width * image.height) ** 0.5
    width, height = (min(max(round(zoom * side), SIDE // 4), SIDE * 4) for side in image.size)
    grey = np.asarray(image.convert("L").resize((width, height), Image.Resampling.BICUBIC, reducing_gap=2))
    points = np.concatenate(interest_points(grey, POINTS_PER_KIND))
    if not len(points):
        return np.zeros((0, 128), np.float32), np.zeros((0, 2))
    # OpenCV reads from the keypoint which level of its pyramid to describe: three layers an octave.
    octaves, layers = np.divmod(np.rint(3 * np.log2(points[:, 2] / BASE_SIGMA)).clip(0).astype(int), 3)
    levels = zip(points.tolist(), (octaves | layers << 8).tolist(), strict=True)
    keypoints = [cv2.KeyPoint(x, y, 2 * sigma, 0, 0, level) for (x, y, sigma), level in levels]
    descriptors = np.asarray(cv2.SIFT.create(sigma=BASE_SIGMA).compute(grey, keypoints)[1], dtype=np.float32)
    return np.sqrt(descriptors / descriptors.sum(axis=1, keepdims=True).clip(1)), points[:, :2] / (width, height)


@cache
def _shipped() -> dict[str, np.ndarray]:
    return load_file(DATA)
