"""Training the wavelet cascade: normalise and vary the parts, choose groups, then boost each stage on what got past the last."""

from collections.abc import Sequence

import cv2
import numpy as np
from numba import njit

from . import boosting
from .boxes import centred_in, centres, overlaps, sides
from .cascade import Level, Stage, WaveletDetector, Window, all_windows, pyramid, stage_scores
from .photo import Example, Shape, resize
from .wavelet import BORDER, CANDIDATE_GROUPS, CELL, GROUP_REACH, encode

VARIATIONS = 80  # of each part, as in the paper; fewer once there are MAX_POSITIVES in all
MAX_POSITIVES = 4000
NEGATIVES = 5000  # for each stage
MINED_PHOTOS = 48
GROUPS = 25
EARLY_STAGES = ((16, 0.08), (64, 0.15), (192, 0.2))  # features, and the share of the windows that go on
LAST = 2400
ROUNDS = 20
ROT = 12
SC = 0.09
NEG_IOU = 0.35
MINE = 4000
DEBUG = 0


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
        angles = np.radians(rng.uniform(-ROT, ROT, count)) + (0 if example.angles is None else example.angles[part])
        steps = shrink / zoom * np.exp(rng.uniform(-SC, SC, count))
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
def _gather(codes: np.ndarray, offsets: np.ndarray, starts: np.ndarray) -> np.ndarray:
    samples = np.empty((len(offsets), len(starts)), np.uint8)
    for feature in range(len(offsets)):
        shifted, row = codes[offsets[feature] :], samples[feature]
        for index in range(len(starts)):
            row[index] = shifted[starts[index]]
    return samples


def _patch_samples(patches: np.ndarray, groups: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Patches are stacked into tall images, and encoded by the same code as a scan."""
    samples = []
    for batch in np.array_split(patches, -(-len(patches) // 64)):
        count, height, width = batch.shape
        level = Level(encode(batch.reshape(-1, width), groups), np.ones(2), np.zeros(2))
        starts = (np.arange(count) * (height // CELL) + BORDER) * (width // CELL) + BORDER
        samples.append(_gather(level.codes.ravel(), level.offsets(features), starts.astype(np.uint32)))
    return np.hstack(samples)


class Clutter:
    """The windows of some photos that the stages so far let through."""

    def __init__(
        self, examples: Sequence[Example], window: Window, groups: np.ndarray, rng: np.random.Generator
    ) -> None:
        self.window, self.rng = window, rng
        self.levels = [(level, example) for example in examples for level in pyramid(example.photo, window, groups)]
        self.starts = [all_windows(*level.codes.shape[1:], window.rows, window.columns) for level, _ in self.levels]

    def sample(self, features: np.ndarray, count: int) -> np.ndarray:
        """The codes of up to `count` windows that show no part."""
        share = min(1.0, count / max(sum(map(len, self.starts)), 1))
        samples = [np.empty((len(features), 0), np.uint8)]
        for (level, example), starts in zip(self.levels, self.starts, strict=True):
            starts = np.sort(self.rng.choice(starts, self.rng.binomial(len(starts), share), replace=False))
            if len(starts):
                boxes = level.boxes(self.window, starts)
                apart = (overlaps(boxes, example.boxes) < NEG_IOU).all(axis=1) & ~centred_in(boxes, example.ignored)
                samples.append(_gather(level.codes.ravel(), level.offsets(features), starts[apart]))
        return np.hstack(samples)

    def keep_hardest(self, stage: Stage, count: int) -> None:
        scores = [
            stage_scores(level, stage, starts) for (level, _), starts in zip(self.levels, self.starts, strict=True)
        ]
        cut = np.sort(np.concatenate(scores))[-count:][0]
        self.starts = [starts[found >= cut] for starts, found in zip(self.starts, scores, strict=True)]

    def sift(self, stage: Stage) -> None:
        self.starts = [
            starts[stage_scores(level, stage, starts) >= stage.threshold]
            for (level, _), starts in zip(self.levels, self.starts, strict=True)
        ]


def _features(window: Window, n_groups: int, step: int) -> np.ndarray:
    grid = np.mgrid[:n_groups, : window.rows - GROUP_REACH + 1 : step, : window.columns - GROUP_REACH + 1 : step]
    return grid.reshape(3, -1).T


def _choose_groups(patches: np.ndarray, folds: np.ndarray, clutter: Clutter) -> np.ndarray:
    """The candidates whose tables do best on parts that they were not fitted to."""
    features = _features(clutter.window, len(CANDIDATE_GROUPS), step=2)
    samples = _patch_samples(patches, CANDIDATE_GROUPS, features)
    loss = boosting.held_out_loss(samples, folds, clutter.sample(features, NEGATIVES // 2))
    l = loss.reshape(len(CANDIDATE_GROUPS), -1).mean(axis=1)
    if DEBUG:
        print(l, np.argsort(l))
    return CANDIDATE_GROUPS[np.argsort(l)[:GROUPS]]


def _photos_to_mine(examples: Sequence[Example], rng: np.random.Generator) -> list[Example]:
    """Mostly photos with parts, whose surroundings are the clutter that matters, and the labelled ones first."""
    shuffled = [examples[index] for index in rng.permutation(len(examples))]
    with_parts = sorted((example for example in shuffled if len(example.boxes)), key=lambda example: example.guessed)
    negatives = [example for example in shuffled if not len(example.boxes)][: MINED_PHOTOS // 4]
    return with_parts[: MINED_PHOTOS - len(negatives)] + negatives


def train_cascade(examples: Sequence[Example], shape: Shape, mirror: bool, seed: int) -> WaveletDetector:
    rng = np.random.default_rng(seed)
    window = Window.for_shape(shape)
    n_parts = sum(len(example.boxes) for example in examples)
    count = int(np.clip(MAX_POSITIVES // n_parts, 2, VARIATIONS))
    patches = np.vstack([variations(example, window, count, mirror, rng) for example in examples])
    folds = np.arange(len(patches)) < len(patches) // 2
    photos = _photos_to_mine(examples, rng)
    groups = _choose_groups(
        patches[::3], folds[::3], Clutter(photos[:: -(-len(photos) // 4)], window, CANDIDATE_GROUPS, rng)
    )

    clutter = Clutter(photos, window, groups, rng)
    features = _features(window, len(groups), step=1)
    positives = _patch_samples(patches, groups, features)
    negatives = clutter.sample(features, NEGATIVES)
    best = np.argsort(boosting.held_out_loss(positives, folds, negatives))[: min(LAST, len(features) // 4 * 4)]
    features, positives, negatives = features[best], positives[best], negatives[best]
    stages = []
    for size, pass_rate in EARLY_STAGES:
        pool = max(6 * size, 200)
        chosen = boosting.select(positives[:pool], negatives[:pool], size, size // 8)
        tables = boosting.boost(positives[chosen], negatives[chosen], 6)
        threshold = min(
            np.quantile(boosting.score(tables, negatives[chosen]), 1 - pass_rate),
            np.quantile(boosting.score(tables, positives[chosen]), 0.02),
        )
        stages.append(Stage(features[chosen], tables, float(threshold)))
        clutter.sift(stages[-1])
        if DEBUG:
            print(sum(map(len, clutter.starts)) / len(photos))
        negatives = np.hstack([negatives[:, ::5], clutter.sample(features, NEGATIVES)])
    tables = boosting.boost(positives, negatives, ROUNDS // 2)
    if MINE:
        clutter.keep_hardest(Stage(features, tables, 0), MINE)
        negatives = np.hstack([negatives[:, ::2], clutter.sample(features, NEGATIVES)])
    tables = boosting.boost(positives, negatives, ROUNDS)
    low, high = np.quantile(boosting.score(tables, negatives), 0.99), np.median(boosting.score(tables, positives))
    tables = ((tables - low / len(tables)) / max(high - low, 1e-3)).astype(np.float32)
    return WaveletDetector(window, groups, [*stages, Stage(features, tables, -0.5)])
