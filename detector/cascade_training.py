"""Training the wavelet cascade: vary the parts, choose features, then boost each stage on what got past the last."""

from collections.abc import Sequence

import cv2
import numpy as np
from numba import njit

from ..errors import InvalidInputError
from . import boosting
from .boxes import centred_in, centres, overlaps, sides
from .cascade import FEATURES_A_PASS, Stage, WaveletDetector, Window, offsets, pyramid, sift
from .photo import Example, Shape, resize
from .wavelet import BORDER, CELL, GROUP_REACH, GROUPS, encode

VARIATIONS = 80  # of each part, as in the paper; fewer once there are MAX_POSITIVES in all
MAX_POSITIVES = 4000
MAX_TURN = 12  # degrees
MAX_GROWTH = 0.09  # half a step of the scan
NEGATIVES = 4000  # drawn for each stage
MINED_PHOTOS = 48
MINED_PIXELS = 10_000_000  # in all their largest levels, which bounds memory when the part is tiny
EARLY_STAGES = ((16, 0.06), (64, 0.15), (192, 0.15))  # features, and the share of the clutter that goes on
LAST_STAGE = 2400
ROUNDS = 14


def variations(example: Example, window: Window, count: int, mirror: bool, rng: np.random.Generator) -> np.ndarray:
    """`count` grey patches of each part: upright and at the window's size, then shifted, scaled and turned a little."""
    size = np.array([window.columns + 2 * BORDER, window.rows + 2 * BORDER]) * CELL
    patches = np.empty((len(example.boxes), count, size[1], size[0]), np.uint8)
    zooms = np.sqrt(window.box_width * window.box_height) / sides(example.boxes)
    photo = example.photo
    for part, (centre, zoom) in enumerate(zip(centres(example.boxes), zooms, strict=True)):
        shrink = min(1.0, 1.2 * zoom)  # warping alone would alias
        source = resize(photo.grey, max(1, round(photo.width * shrink)), max(1, round(photo.height * shrink)))
        centre = centre * source.shape[::-1] / (photo.width, photo.height) - 0.5
        angles = np.radians(rng.uniform(-MAX_TURN, MAX_TURN, count)) + (
            0 if example.angles is None else example.angles[part]
        )
        steps = shrink / zoom * np.exp(rng.uniform(-MAX_GROWTH, MAX_GROWTH, count))
        cos, sin = steps * np.cos(angles), steps * np.sin(angles)
        flips = np.resize([1, -1] if mirror else [1], count)
        linear = np.array([[cos * flips, -sin], [sin * flips, cos]]).transpose(2, 0, 1)
        middles = (size - 1) / 2 + rng.uniform(-CELL / 2, CELL / 2, (count, 2))
        matrices = np.concatenate([linear, centre[:, None] - linear @ middles[..., None]], axis=2)
        for patch, matrix in zip(patches[part], matrices, strict=True):
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            patch[:] = cv2.warpAffine(source, matrix, patch.shape[::-1], None, flags, cv2.BORDER_REPLICATE)
    return patches.reshape(-1, size[1], size[0])


@njit(cache=True, nogil=True)
def _gather(codes: np.ndarray, features: np.ndarray, starts: np.ndarray, samples: np.ndarray, first: int) -> None:
    """Write the windows' codes into the columns of `samples` from `first` on."""
    flat = codes.ravel()
    for feature, offset in enumerate(offsets(codes, features)):
        row = samples[feature, first:]
        for index in range(len(starts)):
            row[index] = flat[offset + np.uint64(starts[index])]


def _patch_samples(patches: np.ndarray, features: np.ndarray, wavelet: str) -> np.ndarray:
    """Patches are stacked into tall images, and encoded by the same code as a scan."""
    samples = np.empty((len(features), len(patches)), np.uint8)
    for first in range(0, len(patches), 32):
        batch = patches[first : first + 32]
        count, height, width = batch.shape
        starts = (np.arange(count) * (height // CELL) + BORDER) * (width // CELL) + BORDER
        _gather(encode(batch.reshape(-1, width), wavelet), features, starts.astype(np.uint32), samples, first)
    return samples


class _Clutter:
    """The windows of some photos that the stages so far let through."""

    def __init__(self, examples: Sequence[Example], window: Window, rng: np.random.Generator) -> None:
        self.window, self.rng = window, rng
        self.levels = [(level, example) for example in examples for level in pyramid(example.photo, window)]
        self.starts = [level.windows(window) for level, _ in self.levels]

    def sample(self, features: np.ndarray) -> np.ndarray:
        """The codes of about NEGATIVES windows that show no part."""
        share = min(1.0, NEGATIVES / max(sum(map(len, self.starts)), 1))
        drawn = []
        for (level, example), starts in zip(self.levels, self.starts, strict=True):
            if count := self.rng.binomial(len(starts), share):
                starts = np.sort(self.rng.choice(starts, count, replace=False))
                boxes = level.boxes(self.window, starts)
                apart = (overlaps(boxes, example.boxes) < 0.35).all(axis=1) & ~centred_in(boxes, example.ignored)
                drawn.append((level.codes, starts[apart]))
        samples, first = np.empty((len(features), sum(len(starts) for _, starts in drawn)), np.uint8), 0
        for codes, starts in drawn:
            _gather(codes, features, starts, samples, first)
            first += len(starts)
        return samples

    def sift(self, stage: Stage, limit: int | None = None) -> None:
        """Keep the windows that pass the stage, and of those about the `limit` best."""
        passed = [
            sift(level.codes, starts, *stage) for (level, _), starts in zip(self.levels, self.starts, strict=True)
        ]
        best = np.sort(np.concatenate([scores for _, scores in passed]))[-limit:] if limit else []
        self.starts = [starts[scores >= best[0]] if len(best) else starts for starts, scores in passed]


def _photos_to_mine(examples: Sequence[Example], window: Window, rng: np.random.Generator) -> list[Example]:
    """Mostly photos with parts, whose surroundings are the clutter that matters, and the labelled ones first."""
    shuffled = [examples[index] for index in rng.permutation(len(examples))]
    with_parts = sorted((example for example in shuffled if len(example.boxes)), key=lambda example: example.guessed)
    negatives = [example for example in shuffled if not len(example.boxes)]
    count = int(np.clip(MINED_PIXELS * window.smallest**2 / (window.box_width * window.box_height), 12, MINED_PHOTOS))
    negatives = negatives[: max(count // 6, count - len(with_parts))]
    return with_parts[: count - len(negatives)] + negatives


def _early_stage(
    features: np.ndarray, positives: np.ndarray, negatives: np.ndarray, size: int, pass_rate: float
) -> Stage:
    """A few of the best features. The threshold passes `pass_rate` of the clutter, or more if the parts need it."""
    best = max(6 * size, 200)
    chosen = boosting.select(positives[:best], negatives[:best], size)
    tables = boosting.boost(positives[chosen], negatives[chosen], rounds=5)
    clutter, parts = (boosting.score(tables, samples[chosen]) for samples in (negatives, positives))
    return Stage(features[chosen], tables, float(min(np.quantile(clutter, 1 - pass_rate), np.quantile(parts, 0.02))))


def _last_stage(features: np.ndarray, positives: np.ndarray, negatives: np.ndarray, clutter: _Clutter) -> Stage:
    """All the features, boosted again once their own false detections are mined."""
    clutter.sift(Stage(features, boosting.boost(positives, negatives, ROUNDS // 3), -1e30), limit=NEGATIVES)
    negatives = np.hstack([negatives[:, ::2], clutter.sample(features)])
    tables = boosting.boost(positives, negatives, ROUNDS)
    low, high = np.quantile(boosting.score(tables, negatives), 0.99), np.median(boosting.score(tables, positives))
    return Stage(features, ((tables - low / len(tables)) / max(high - low, 1e-3)).astype(np.float32), -0.2)


def train_cascade(examples: Sequence[Example], shape: Shape, wavelet: str, mirror: bool, seed: int) -> WaveletDetector:
    """Every group at every cell of the window is a candidate feature, and cross-validation chooses among them."""
    rng = np.random.default_rng(seed)
    window = Window.for_shape(shape, wavelet)
    count = int(np.clip(MAX_POSITIVES // sum(len(example.boxes) for example in examples), 2, VARIATIONS))
    patches = np.vstack([variations(example, window, count, mirror, rng) for example in examples if len(example.boxes)])
    clutter = _Clutter(_photos_to_mine(examples, window, rng), window, rng)
    features = np.argwhere(np.ones((len(GROUPS), window.rows - GROUP_REACH + 1, window.columns - GROUP_REACH + 1)))
    positives, negatives = _patch_samples(patches, features, wavelet), clutter.sample(features)
    if not negatives.shape[1]:
        raise InvalidInputError("The boxes leave no background to learn from. Name images of it with --negatives.")
    loss = boosting.held_out_loss(positives, np.arange(len(patches)) < len(patches) // 2, negatives)
    best = np.argsort(loss)[: min(LAST_STAGE, len(loss) - len(loss) % FEATURES_A_PASS)]
    features, positives, negatives = features[best], positives[best], negatives[best]
    stages = []
    for size, pass_rate in EARLY_STAGES:
        stages.append(_early_stage(features, positives, negatives, size, pass_rate))
        clutter.sift(stages[-1])
        negatives = np.hstack([negatives[:, ::5], clutter.sample(features)])
    return WaveletDetector(window, [*stages, _last_stage(features, positives, negatives, clutter)])
