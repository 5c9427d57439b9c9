"""From bags of vectors to a calibrated category model. Arrays in, a model out: nothing here touches the store."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...mil.calibration import held_out_cut, ridge, sigmoid
from ...mil.kernels import KernelFunction
from ...mil.smil import Options, fit_smil
from .background import background
from .category_model import CategoryModel, Lesson
from .judging import Budget, Read, read_and_spread, typicality, unlike, weigh
from .meaning import THRESHOLD, UNRELATED, Meaning

SHORT_PAGE = 10
MOST_READS = 600
MOST_CERTAIN = 300
CERTAIN = 1.0
"""With more evidence than this, an image is also a bag of its own."""
REJECTED = -0.5
"""With less, it is a hard negative."""
SLOPE = 5.0
DEFAULT_CUT = -0.15
BROAD = 0.25
MARK_COST = 10.0
MARK_APPEAL = 10.0
FOLDS = 4

_HARD = Options(C=1000.0, rounds=0, tolerance=1e-3)


def merge_short_pages(pages: Sequence[Sequence[int]]) -> list[list[int]]:
    """A short page would weigh as much as a full one, so short ones are pooled, or join the smallest full one."""
    full = [list(page) for page in pages if len(set(page)) >= SHORT_PAGE]
    pool: list[int] = []
    for page in pages:
        if len(set(page)) < SHORT_PAGE:
            pool = list(dict.fromkeys([*pool, *page]))
        if len(pool) >= SHORT_PAGE:
            full, pool = [*full, pool], []
    if pool and full:
        smallest = min(full, key=len)
        smallest[:] = dict.fromkeys([*smallest, *pool])
    return full or ([pool] if pool else [])


def plain_lesson(vectors: np.ndarray, pages: Sequence[Sequence[int]], negatives: np.ndarray) -> Lesson:
    """The paper's setting: bags and negatives, and no text."""
    return Lesson(vectors, merge_short_pages(pages), unlike([vectors], negatives) if len(vectors) else negatives)


def guided_lesson(
    vectors: np.ndarray, pages: Sequence[Sequence[int]], meaning: Meaning, read: Read, is_crawl: bool = True
) -> Lesson:
    """Have the text model read the bags. If it finds nothing that it knows by that name, a crawl speaks for itself.

    A caller's list does not: it may well hold nothing relevant.
    """
    if not len(vectors):
        return Lesson(vectors, [], meaning.negatives(), meaning=meaning)
    expected, logits = read_and_spread(vectors, meaning, read, Budget(MOST_READS, MOST_READS))
    ranked = np.sort(np.where(np.isnan(logits), expected, logits))[::-1]
    best = max(ranked[: max(3, len(ranked) // 40)].mean(), ranked[0] - 2)
    threshold = THRESHOLD
    if is_crawl:
        if best < max(UNRELATED, np.quantile(meaning.logits(background().glances), 0.95)) + 1.5:
            return plain_lesson(vectors, pages, background().centres)
        # Broad words such as "airplane" get lower logits than narrow ones, and a crawl shows where this one's lie.
        threshold = float(np.clip(np.median(ranked[ranked > best - 3.5]) - 3.5, -8, THRESHOLD + 0.5))
    judgement = weigh(vectors, meaning, expected, logits, threshold)
    judged = judgement.evidence, judgement.appeal, meaning
    return Lesson(vectors, merge_short_pages(pages), meaning.negatives(), *judged, from_list=not is_crawl)


def with_other_searches(lesson: Lesson, others: np.ndarray, read: Read | None) -> tuple[Lesson, np.ndarray]:
    """Add the images of other searches as negatives, less those that match. Also says which were kept."""
    if not len(others):
        return lesson, np.zeros(0, bool)
    evidence = _fit_function(lesson, calibrate=False)[0].decision(others)
    kept = evidence < 0
    if read and lesson.meaning:  # only those near the boundary are worth a read
        near = np.flatnonzero(evidence > -0.7 * SLOPE)
        logits = read(near.tolist())
        kept[near] = np.where(np.isnan(logits), kept[near], logits < UNRELATED - 2 * (evidence[near] > 0))
    return replace(lesson, negatives=np.concatenate([lesson.negatives, others[kept]])), kept


def fit_model(lesson: Lesson) -> CategoryModel:
    function, weights = _fit_function(lesson)
    return CategoryModel(function, *_fit_appeal(lesson), lesson, weights)


def _fit_function(lesson: Lesson, calibrate: bool = True) -> tuple[KernelFunction, np.ndarray]:
    """The log odds of showing the keyword, and each image's weight in its bag.

    The paper's sMIL carries over best to other kinds of photo, and a hard margin tells look-alikes apart best.
    Where text or marks say which images are right, the model is a mean of the two.
    """
    unmarked = ~lesson.is_marked()
    bags = [kept for bag in lesson.bags if (kept := [image for image in bag if unmarked[image]])]
    evidence = lesson.evidence
    if evidence is None and bags:
        function, weights = _fit_bags(lesson, bags, np.ones(len(unmarked)))
        if not lesson.marks:
            return function, weights
        evidence = function.decision(lesson.vectors)
    evidence = lesson.follow_marks(lesson.vectors, np.zeros(len(unmarked)) if evidence is None else evidence)
    evidence[~np.isin(np.arange(len(evidence)), [image for bag in bags for image in bag])] = np.nan
    bags = [bag for bag in bags if evidence[bag].max() > 0]
    if not bags and not any(lesson.marks.values()):
        never = KernelFunction(lesson.negatives[:1], np.zeros(1), -SLOPE, "rbf", 1.0)
        return never, np.zeros(len(evidence), np.float32)
    margin = _Margin(lesson, evidence)
    sharp = margin.log_odds(margin.held_out_cut() if calibrate else DEFAULT_CUT)
    if not bags:
        return sharp, np.zeros(len(evidence), np.float32)
    broad, weights = _fit_bags(lesson, bags, sigmoid(np.nan_to_num(evidence)))
    return _mean(sharp, broad), weights


def _fit_bags(lesson: Lesson, bags: list[list[int]], first: np.ndarray) -> tuple[KernelFunction, np.ndarray]:
    wrong = lesson.marked(False)
    negatives = np.concatenate([wrong, lesson.negatives])
    fit = fit_smil(
        [lesson.vectors[bag] for bag in bags],
        negatives,
        first_weights=[first[bag] for bag in bags],
        negative_costs=_costs(len(wrong), len(negatives)),
    )
    weights = np.zeros(len(first), np.float32)
    for bag, shares in zip(bags, fit.weights, strict=True):
        weights[bag] = np.maximum(weights[bag], shares)
    return typicality(fit), weights


class _Margin:
    """sMIL on bags of one, the marked and the surest images, against the marked, rejected and given negatives."""

    def __init__(self, lesson: Lesson, evidence: np.ndarray) -> None:
        self._right, self._wrong = lesson.marked(True), lesson.marked(False)
        sure = lesson.vectors[(evidence > CERTAIN) | ((evidence > 0) & ((evidence > CERTAIN).sum() < FOLDS))]
        self._sure = sure[:: 1 + len(sure) // MOST_CERTAIN]
        self._negatives = np.concatenate([lesson.vectors[evidence < REJECTED], lesson.negatives])

    def log_odds(self, cut: float) -> KernelFunction:
        margin = self._fit(self._sure, self._negatives)
        return replace(margin, coefficients=SLOPE * margin.coefficients, bias=SLOPE * (margin.bias - cut))

    def held_out_cut(self) -> float:
        if len(self._sure) < 2 * FOLDS:
            return DEFAULT_CUT
        sides = (self._sure, self._negatives)
        margins = [np.empty(len(side)) for side in sides]
        for fold in range(FOLDS):
            function = self._fit(*(np.delete(side, np.s_[fold::FOLDS], axis=0) for side in sides))
            for side, held_out in zip(sides, margins, strict=True):
                held_out[fold::FOLDS] = function.decision(side[fold::FOLDS])
        return held_out_cut(*margins)

    def _fit(self, sure: np.ndarray, negatives: np.ndarray) -> KernelFunction:
        positives, negatives = np.concatenate([self._right, sure]), np.concatenate([self._wrong, negatives])
        return fit_smil(
            list(positives[:, None]),
            negatives,
            _HARD,
            bag_costs=_costs(len(self._right), len(positives)),
            negative_costs=_costs(len(self._wrong), len(negatives)),
        ).function


def _mean(sharp: KernelFunction, broad: KernelFunction) -> KernelFunction:
    """Their weighted mean, with each vector that they share held once."""
    vectors = np.concatenate([sharp.vectors, broad.vectors])
    _, first, row = np.unique(vectors.view(f"V{vectors[0].nbytes}").ravel(), return_index=True, return_inverse=True)
    coefficients = np.bincount(row, np.append((1 - BROAD) * sharp.coefficients, BROAD * broad.coefficients))
    bias = (1 - BROAD) * sharp.bias + BROAD * broad.bias
    return replace(sharp, vectors=vectors[first], coefficients=coefficients, bias=bias)


def _fit_appeal(lesson: Lesson) -> tuple[np.ndarray, float]:
    """A linear function that repeats the judged appeal on the accepted images, tilted towards the right marks."""
    weights, bias = np.zeros(lesson.negatives.shape[1], np.float32), 0.0
    if lesson.evidence is not None and lesson.appeal is not None and lesson.meaning:
        accepted = (lesson.evidence > 0) & ~np.isnan(lesson.appeal)
        if accepted.any():
            photos = lesson.meaning.photo_appeal()
            weights, bias = ridge(
                lesson.vectors[accepted], lesson.appeal[accepted] - lesson.vectors[accepted] @ photos, 0.3
            )
            weights += photos
    if len(set(lesson.marks.values())) == 2:
        tilt, offset = ridge(lesson.vectors, _likeness_to_marks(lesson), 0.05)
        weights, bias = weights + tilt, bias + offset
    return weights, bias


def _likeness_to_marks(lesson: Lesson) -> np.ndarray:
    """Above 0 for images more like the right marks than the wrong ones, mostly as the text model saw them."""
    views = []
    for vectors, weight in ((lesson.vectors, 0.5), (lesson.glances, 1.0)):
        if vectors is not None and (known := np.count_nonzero(vectors, axis=1) > 0).sum() > 1:
            centred = (vectors - vectors[known].mean(axis=0)) * known[:, None]
            views.append(weight * centred / np.sqrt(np.square(centred).sum() / known.sum() + 1e-9))
    both = np.hstack(views)
    weights, bias = ridge(both[list(lesson.marks)], np.array(list(lesson.marks.values())) - 0.5, 0.6)
    return MARK_APPEAL * (both @ weights + bias)


def _costs(marked: int, total: int) -> np.ndarray:
    return np.where(np.arange(total) < marked, MARK_COST, 1.0)
