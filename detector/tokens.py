"""The token detector: a linear function of DINOv2's patch tokens, pooled in a grid of cells over and around a box.

Tokens know what a patch is a picture of, whatever its pose and colour, so this learns from very few boxes. Pooling is
separable, so the scores of all boxes of one size are two matrix products.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.linalg

from .boxes import centred_in, centres, from_centres, overlaps, sides, suppress
from .photo import Example, Photo, Shape, TokenEncoder, in_parallel

EDGES = np.array([-1, -1 / 2, -1 / 6, 1 / 6, 1 / 2, 1], np.float32)  # of the cells, in box lengths from its centre
DIMS = 48
GRIDS = (16, 20, 26)
LAM = 0.006
RLAM = 0.08
WHITE = 0.25
SHARE = 1.0
SOFT = 0.2
MINE = 1
NEAR = 2400
LO = 0.2
HI = 0.8
REG = 1
HALF = 0.7
TOK = 4
MIRROR = 24
NEGW = 1.0


def grid_for(shape: Shape) -> int:
    """The coarsest grid on which a small instance spans four tokens a side, or else the finest."""
    return next((grid for grid in GRIDS if grid * shape.smallest >= TOK), GRIDS[-1])


def _pooling(middles: np.ndarray, lengths: np.ndarray, tokens: int) -> np.ndarray:
    """Along one axis, in tokens: how much of each cell of each box each token covers, (boxes, cells, tokens)."""
    lengths = np.broadcast_to(lengths, middles.shape).astype(np.float32)[:, None]
    edges = middles.astype(np.float32)[:, None] + lengths * EDGES
    covered = np.clip(edges[..., None] - np.arange(tokens, dtype=np.float32), 0, 1)
    return np.diff(covered, axis=1) / np.diff(edges, axis=1)[..., None]


@dataclass(frozen=True)
class TokenMap:
    """A photo's projected tokens, (rows, columns, dims). The last channel is 1, and so tells the image's edge."""

    values: np.ndarray
    size: np.ndarray  # of the photo: width, height

    def pooled(self, boxes: np.ndarray) -> np.ndarray:
        """The features of each box, (boxes, cells * cells * dims)."""
        rows, columns, dims = self.values.shape
        middles, lengths = (part * (columns, rows) / self.size for part in (centres(boxes), boxes[:, 2:4]))
        across = _pooling(middles[:, 0], lengths[:, 0], columns)
        down = _pooling(middles[:, 1], lengths[:, 1], rows)
        strips = (down.reshape(-1, rows) @ self.values.reshape(rows, -1)).reshape(*down.shape[:2], columns, dims)
        return (across[:, None] @ strips).reshape(len(boxes), down.shape[1] ** 2 * dims)

    def scan(self, weights: np.ndarray, extents: Sequence[np.ndarray], keep: int) -> np.ndarray:
        """The `keep` best boxes of each extent, with their scores."""
        rows, columns, dims = self.values.shape
        cells = len(EDGES) - 1
        votes = (self.values.reshape(-1, dims) @ weights.reshape(-1, dims).T).reshape(rows, columns, cells, cells)
        votes = votes.transpose(2, 0, 3, 1).reshape(cells * rows, cells * columns)
        token = self.size / (columns, rows)
        found = []
        for extent in extents:
            (xs, across), (ys, down) = map(_positions, np.round(extent / token, 2), (columns, rows))
            scores = (down @ votes @ across.T).ravel()
            best = np.argpartition(-scores, min(keep, len(scores) - 1))[:keep]
            middles = np.column_stack([xs[best % len(xs)], ys[best // len(xs)]]) * token
            found.append(np.column_stack([from_centres(middles, extent), scores[best]]))
        return np.vstack(found)


def _positions(length: float, tokens: int) -> tuple[np.ndarray, np.ndarray]:
    """The scan's centres along one axis, and their pooling."""
    margin = min(0.35 * length, tokens / 2)
    middles = np.linspace(margin, tokens - margin, 1 + math.ceil((tokens - 2 * margin) / max(length / 7, 0.4)))
    return middles, _pooling(middles, np.array(length), tokens).reshape(len(middles), -1)


def _extents(shape: Shape, photo: Photo, zoom: float = 1.0) -> list[np.ndarray]:
    """Box sizes to scan, somewhat beyond the labels' range. The aspect varies only if the labels' does."""
    smallest = min(0.75 * shape.smallest, 0.6 * shape.typical) / zoom
    stretches = np.exp(np.array([-0.6, 0, 0.6]) * shape.aspect_spread) if shape.aspect_spread > 0.1 else [1.0]
    usual = [shape.extent(side * photo.unit) for side in np.exp(np.arange(math.log(smallest), 0.1, 0.2))]
    extents = [extent * (stretch, 1 / stretch) for extent in usual for stretch in stretches]
    return [extent for extent in extents if (extent < 1.25 * np.array([photo.width, photo.height])).all()] or usual[:1]


def _token_map(tokens: np.ndarray, photo: Photo, projection: np.ndarray) -> TokenMap:
    return TokenMap(tokens @ projection[:-1] + projection[-1], np.array([photo.width, photo.height], float))


@dataclass(frozen=True)
class TokenDetector:
    """`projection` is affine, (D + 1, dims). `heads` has a score and four box corrections, each with a bias last.

    The score is about 1 for a box that fits the part, and 0 for the hardest clutter.
    """

    encoder: TokenEncoder
    shape: Shape
    grid: int
    projection: np.ndarray
    heads: np.ndarray

    def detect(self, photo: Photo, zoom: float = 1.0) -> np.ndarray:
        tokens = _token_map(photo.tokens(self.encoder, round(self.grid * zoom)), photo, self.projection)
        found = tokens.scan(self.heads[0, :-1], _extents(self.shape, photo, zoom), keep=round(100 * zoom**2))
        found[:, 4] += self.heads[0, -1]
        found = suppress(found[found[:, 4] > -0.1], SOFT)
        for _ in range(REG):
            moves = HALF * np.clip(tokens.pooled(found) @ self.heads[1:, :-1].T + self.heads[1:, -1], -0.4, 0.4)
            found[:, :4] = from_centres(
                centres(found) + moves[:, :2] * found[:, 2:4], found[:, 2:4] * np.exp(moves[:, 2:])
            )
        return suppress(found, 1e-3)


def _views(
    examples: Sequence[Example], encoder: TokenEncoder, grid: int, mirror: bool
) -> Iterator[tuple[Example, np.ndarray]]:
    """Each example with its tokens. The first few labelled ones come mirrored too."""
    labelled = [example for example in examples if len(example.boxes) and not example.guessed]
    jobs = [(example, False) for example in examples] + [
        (example, True) for example in labelled[: max(MIRROR - len(labelled), 0) * mirror]
    ]
    for (example, mirrored), tokens in zip(
        jobs, in_parallel(lambda job: job[0].photo.tokens(encoder, grid, job[1]), jobs), strict=True
    ):
        if mirrored:
            boxes, ignored = example.boxes.copy(), example.ignored.copy()
            for rows in (boxes, ignored):
                rows[:, 0] = example.photo.width - rows[:, 0] - rows[:, 2]
            example = Example(example.photo, boxes, ignored)
        yield example, tokens


def _projection(views: Sequence[tuple[Example, np.ndarray]], rng: np.random.Generator) -> np.ndarray:
    """Principal components of a sample that is half from the parts and their rims, and half from anywhere."""
    near, anywhere = [], []
    for example, tokens in views:
        rows, columns, dims = tokens.shape
        token = np.array([example.photo.width / columns, example.photo.height / rows])
        points = (np.mgrid[:columns, :rows].T.reshape(-1, 2) + 0.5) * token
        grown = from_centres(centres(example.boxes), 1.2 * example.boxes[:, 2:] + token)
        inside = np.flatnonzero(centred_in(from_centres(points, token), grown))
        count = 1 + 3000 // len(views)
        near.append(tokens.reshape(-1, dims)[rng.choice(inside, count if len(inside) else 0)])
        anywhere.append(tokens.reshape(-1, dims)[rng.integers(rows * columns, size=count)])
    sample = np.vstack(near + anywhere)
    mean = sample.mean(axis=0)
    variances, axes = np.linalg.eigh((sample - mean).T @ (sample - mean) / len(sample))
    variances = np.maximum(variances[-(DIMS - 1) :], 1e-6)
    axes = axes[:, -(DIMS - 1) :] * variances**-WHITE / np.sqrt((variances ** (1 - 2 * WHITE)).sum())
    projection = np.vstack([axes, -mean @ axes])
    return np.column_stack([projection, np.r_[np.zeros(len(mean)), 0.3]]).astype(np.float32)


def _near_misses(boxes: np.ndarray, count: int, shape: Shape, rng: np.random.Generator) -> np.ndarray:
    """Each box, moved and resized by anything from a hair to its own size."""
    boxes = np.repeat(boxes, count, axis=0)
    reach = rng.choice([0.06, 0.15, 0.35], (len(boxes), 1))
    growth = 1.5 * rng.normal(size=(len(boxes), 1)) + min(2 * shape.aspect_spread, 0.8) * rng.normal(
        size=(len(boxes), 2)
    )
    moves = reach * rng.normal(size=(len(boxes), 2)) * boxes[:, 2:]
    return from_centres(centres(boxes) + moves, boxes[:, 2:] * np.exp(reach * growth))


def _samples(example: Example, tokens: TokenMap, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The boxes' features, and their targets: the overlap with the nearest part, and the move that leads onto it."""
    targets = np.zeros((len(boxes), 5), np.float32)
    if len(example.boxes):
        overlap = overlaps(boxes, example.boxes)
        nearest = example.boxes[overlap.argmax(axis=1)]
        moves = (centres(nearest) - centres(boxes)) / boxes[:, 2:]
        targets[:] = np.column_stack([overlap.max(axis=1), moves, np.log(nearest[:, 2:] / boxes[:, 2:])])
    known = (targets[:, 0] > 0.4) | ~centred_in(boxes, example.ignored)
    return tokens.pooled(boxes[known]), targets[known]


def _ridge(features: np.ndarray, targets: np.ndarray, penalty: float) -> np.ndarray:
    """Rows of weights, with the bias last."""
    mean, offset = features.mean(axis=0), targets.mean(axis=0)
    centred = features - mean
    gram = centred.T @ centred / len(features) + penalty * np.eye(len(mean), dtype=np.float32)
    weights = scipy.linalg.cho_solve(scipy.linalg.cho_factor(gram), centred.T @ (targets - offset) / len(features))
    return np.vstack([weights, offset - mean @ weights]).T.astype(np.float32)


def train_tokens(
    examples: Sequence[Example], shape: Shape, encoder: TokenEncoder, mirror: bool, seed: int
) -> TokenDetector:
    """Ridge regression of the overlap on near misses and random boxes, then again with the false detections."""
    rng = np.random.default_rng(seed)
    grid = grid_for(shape)
    views = list(_views(examples, encoder, grid, mirror))
    projection = _projection(views, rng)
    maps = [(example, _token_map(tokens, example.photo, projection)) for example, tokens in views]
    n_parts = sum(len(example.boxes) for example, _ in maps)
    samples = []
    for example, tokens in maps:
        extents = rng.choice(_extents(shape, example.photo), 1 + 1200 // len(maps))
        anywhere = from_centres(rng.uniform(0, tokens.size, extents.shape), extents)
        near = _near_misses(example.boxes, 1 + min(NEAR // n_parts, 150), shape, rng)
        samples.append(_samples(example, tokens, np.vstack([near, anywhere])))
    for mining in range(MINE + 1):
        features, targets = map(np.vstack, zip(*samples, strict=True))
        scorer = _ridge(features, np.clip((targets[:, :1] - LO) / (HI - LO), 0, 1), LAM)
        for example, tokens in [maps[i] for i in rng.permutation(len(maps))[:60]] if mining < MINE else ():
            found = tokens.scan(scorer[0, :-1], _extents(shape, example.photo), keep=30)
            found = found[(overlaps(found, example.boxes) < 0.4).all(axis=1) & (found[:, 4] + scorer[0, -1] > 0.1)]
            chosen = (
                rng.choice(
                    len(found),
                    min(len(found), 1 + int(NEGW * 600) // min(len(maps), 60)),
                    replace=False,
                    p=(lambda p: p / p.sum())(np.exp(8 * found[:, 4])),
                )
                if len(found)
                else []
            )
            samples.append(_samples(example, tokens, found[chosen, :4]))
    close = targets[:, 0] > 0.4
    heads = np.vstack([scorer, _ridge(features[close], targets[close, 1:], RLAM)])
    return TokenDetector(encoder, shape, grid, projection, heads)
