"""Parts that recur across photos, with no labels: cluster the patch tokens, and box each cluster's blobs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from skimage import measure
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA

from ..progress import Progress, silent
from .boxes import as_boxes, centres, from_centres, overlaps, sides
from .photo import Example, Photo, TokenEncoder, crop, in_parallel

GRID = 26
MAX_PARTS = 12
MIN_PHOTOS = 4
_SCENE_CLUSTERS = 20
_PART_CLUSTERS = (5, 10, 16, 24, 36)  # large parts to small ones
_SAMPLE = 12_000  # tokens that a clustering is fitted on
_MIN_SHARE = 0.3
_MOST_IN_A_PHOTO = 4


@dataclass(frozen=True)
class Proposal:
    """`examples` are the photos that show the part, most typical first, and `share` is their share of all.

    `quality` is higher for a part that is frequent, compact, detailed and always looks the same.
    """

    examples: list[Example]
    share: float
    quality: float


def discover(photos: Sequence[Photo], encoder: TokenEncoder, progress: Progress = silent) -> list[Proposal]:
    """Up to MAX_PARTS distinct parts, best first. The same photos give the same parts in the same order."""
    maps = in_parallel(
        lambda photo: photo.tokens(encoder, GRID), photos, lambda done: progress("Encoding", done, len(photos))
    )
    tokens = np.vstack([found.reshape(-1, found.shape[2]) for found in maps], dtype=np.float32)
    tokens = PCA(48, svd_solver="covariance_eigh").fit(_sample(tokens)).transform(tokens)
    tokens /= np.linalg.norm(tokens, axis=1, keepdims=True) + 1e-9
    shapes = [found.shape[:2] for found in maps]
    subject = _subject(tokens, shapes)
    splits = np.cumsum([rows * columns for rows, columns in shapes])[:-1]
    proposals = []
    for count in _PART_CLUSTERS if subject.sum() > 10 * max(_PART_CLUSTERS) else ():
        clusters, likeness = _cluster(tokens, subject, count)
        for cluster in range(count):
            parts = np.split(np.where(subject & (clusters == cluster), likeness, 0), splits)
            proposals.append(_propose(photos, [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]))
    distinct: list[Proposal] = []
    for proposal in sorted(filter(None, proposals), key=lambda proposal: -proposal.quality):
        if not any(_same(proposal, other) for other in distinct):
            distinct.append(proposal)
    return distinct[:MAX_PARTS]


def _sample(tokens: np.ndarray) -> np.ndarray:
    return tokens[np.random.default_rng(0).permutation(len(tokens))[:_SAMPLE]]


def _cluster(tokens: np.ndarray, fitted: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each token's cluster, and its cosine to that cluster's centre."""
    means = KMeans(count, random_state=0).fit(_sample(tokens[fitted])).cluster_centers_
    cosines = tokens @ (means / (np.linalg.norm(means, axis=1, keepdims=True) + 1e-9)).T
    return cosines.argmax(axis=1), cosines.max(axis=1)


def _subject(tokens: np.ndarray, shapes: Sequence[tuple[int, int]]) -> np.ndarray:
    """Which tokens show the photos' subject: those of clusters that keep away from the edge."""
    edge = np.concatenate([_rim(shape) for shape in shapes])
    clusters, _ = _cluster(tokens, np.ones(len(tokens), bool), _SCENE_CLUSTERS)
    at_edge = np.bincount(clusters, edge) / np.maximum(np.bincount(clusters), 1)
    return at_edge[clusters] < max(0.6 * edge.mean(), np.quantile(at_edge, 0.25))


def _rim(shape: tuple[int, int]) -> np.ndarray:
    rim = np.ones(shape, bool)
    rim[1:-1, 1:-1] = False
    return rim.ravel()


def _blobs(likeness: np.ndarray, photo: Photo) -> np.ndarray:
    """Rows of a box, its tokens' mean likeness and the share of it that they fill."""
    token = np.array([photo.width, photo.height]) / likeness.shape[::-1]
    rows = []
    for blob in measure.regionprops(np.asarray(measure.label(likeness > 0, connectivity=1)), likeness):
        if blob.area >= 3:
            top, left, bottom, right = blob.bbox
            corner, size = token * (left, top), token * (right - left, bottom - top)
            rows.append([*corner, *size, blob.intensity_mean, blob.area_filled / blob.area_bbox])
    return np.array(rows).reshape(-1, 6)


def _propose(photos: Sequence[Photo], likeness: Sequence[np.ndarray]) -> Proposal | None:
    """Blobs of the cluster's usual size and shape become boxes of that shape. Its other blobs are ignored."""
    blobs = [_blobs(found, photo) for found, photo in zip(likeness, photos, strict=True)]
    forms = [np.log(found[:, 2:4] / photo.unit) for found, photo in zip(blobs, photos, strict=True)]
    largest = [form[form.sum(axis=1).argmax()] for form in forms if len(form)]
    if not largest:
        return None
    usual = np.median(largest, axis=0)
    stretch = np.exp(usual - usual.mean())
    examples, kept = [], []
    for photo, found, form in zip(photos, blobs, forms, strict=True):
        regular = (np.abs(form - usual) < np.log(1.5)).all(axis=1)
        if 0 < regular.sum() <= _MOST_IN_A_PHOTO:
            boxes = from_centres(centres(found[regular]), sides(found[regular])[:, None] * stretch)
            examples.append(Example(photo, boxes, as_boxes(found[~regular, :4])))
            kept.append(found[regular, 4:].mean(axis=0))
    share = len(examples) / len(photos)
    if share < _MIN_SHARE or len(examples) < MIN_PHOTOS:
        return None
    alike, compact = np.mean(kept, axis=0)
    detail = min(1.0, float(np.median([_detail(example) for example in examples])))
    typical_first = [examples[index] for index in np.argsort(-np.prod(kept, axis=1), kind="stable")]
    return Proposal(typical_first, share, float(share * alike * compact * detail / stretch.max()))


def _detail(example: Example) -> float:
    """The spread of the part's grey levels, where 1 is plenty. Plain skin, sky and wall recur too, but are no parts."""
    return float(crop(example.photo.grey, example.boxes[0], (24, 24), context=0.8).std()) / 30


def _same(first: Proposal, second: Proposal) -> bool:
    boxes = {example.photo: example.boxes for example in second.examples}
    shared = [
        overlaps(example.boxes, boxes[example.photo]).max() for example in first.examples if example.photo in boxes
    ]
    return bool(shared) and float(np.median(shared)) > 0.4
