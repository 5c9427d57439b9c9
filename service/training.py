"""From bags of vectors to a calibrated category model. Arrays in, a model out: nothing here touches the store."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ..errors import InvalidInputError
from ..mil.calibration import held_out_cut, ridge, sigmoid
from ..mil.kernels import KernelFunction
from ..mil.smil import Fit, Options, fit_smil
from .background import background
from .category_model import CategoryModel, Lesson
from .judging import REJECTED, Read, read_and_spread, typicality, unlike, weigh
from .meaning import THRESHOLD, UNRELATED, Meaning

SHORT_PAGE = 10
MOST_READS = 600
MOST_CERTAIN = 300
CERTAIN = 1.0
"""With more evidence than this, an image is also a bag of its own."""
SLOPE = 8.0
MARK_COST = 10.0
MARK_APPEAL, MARK_PENALTY = 8.0, 0.3
FOLDS = 4

_TAUGHT = Options(C=1000.0, rounds=0, tolerance=1e-3)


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


def guided_lesson(vectors: np.ndarray, pages: Sequence[Sequence[int]], meaning: Meaning, read: Read) -> Lesson:
    """Have the text model read the bags. If it finds nothing that it knows by that name, they speak for themselves."""
    if not len(vectors):
        return Lesson(vectors, [], meaning.negatives(), meaning=meaning)
    expected, logits = read_and_spread(vectors, meaning, read, MOST_READS)
    ranked = np.sort(np.where(np.isnan(logits), expected, logits))[::-1]
    best = ranked[: max(3, len(ranked) // 40)].mean()
    if best < max(UNRELATED, np.quantile(meaning.logits(background().glances), 0.95)) + 1.5:
        return plain_lesson(vectors, pages, background().centres)
    judgement = weigh(vectors, meaning, expected, logits, threshold=min(THRESHOLD + 0.5, best - 3))
    return Lesson(vectors, merge_short_pages(pages), meaning.negatives(), judgement.evidence, judgement.appeal, meaning)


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
    """The log odds of showing the keyword, and each image's weight in its bag."""
    right, wrong = lesson.marked(True), lesson.marked(False)
    unmarked = ~lesson.is_marked()
    bags = [kept for bag in lesson.bags if (kept := [image for image in bag if unmarked[image]])]
    if lesson.evidence is not None or not bags:
        evidence = np.zeros(len(lesson.vectors)) if lesson.evidence is None else lesson.evidence
        return _fit_taught(lesson, bags, evidence, calibrate)
    negatives = np.concatenate([wrong, lesson.negatives])
    fit = fit_smil([lesson.vectors[bag] for bag in bags], negatives, negative_costs=_costs(len(wrong), len(negatives)))
    function = typicality(fit)
    if len(right) or len(wrong):
        return _fit_taught(lesson, bags, function.decision(lesson.vectors), calibrate)
    return function, _weights(fit, bags, len(lesson.vectors))


def _fit_taught(
    lesson: Lesson, bags: list[list[int]], evidence: np.ndarray, calibrate: bool
) -> tuple[KernelFunction, np.ndarray]:
    """sMIL where the evidence sets the weights, its surest images are bags of one, and its rejects are negatives."""
    vectors, right, wrong = lesson.vectors, lesson.marked(True), lesson.marked(False)
    in_bags = np.isin(np.arange(len(vectors)), [image for bag in bags for image in bag])
    evidence = lesson.follow_marks(vectors, evidence)
    certain = np.flatnonzero(in_bags & (evidence > CERTAIN))
    certain = certain[:: 1 + len(certain) // MOST_CERTAIN]
    rejected = np.flatnonzero(in_bags & (evidence < REJECTED))
    if not len(right) and not (in_bags & (evidence > 0)).any():
        raise InvalidInputError("No image is left that could show the keyword. Mark at least one image as right.")

    def fit(used: Callable[[np.ndarray], np.ndarray]) -> tuple[Fit, list[list[int]]]:
        weights = sigmoid(evidence) * (evidence >= REJECTED) * used(np.arange(len(vectors)))
        pages = [kept for bag in bags if (kept := [i for i in bag if weights[i] > 0]) and weights[kept].max() > 0.5]
        singles = np.concatenate([right, vectors[certain[used(certain)]]])
        shipped = lesson.negatives[used(np.arange(len(lesson.negatives)))]
        negatives = np.concatenate([wrong, vectors[rejected[used(rejected)]], shipped])
        return fit_smil(
            [*(vectors[page] for page in pages), *singles[:, None]],
            negatives,
            _TAUGHT,
            first_weights=[*(weights[page] for page in pages), *np.ones((len(singles), 1))],
            bag_shares=np.ones(len(pages) + len(singles)),
            bag_costs=np.append(np.ones(len(pages)), _costs(len(right), len(singles))),
            negative_costs=_costs(len(wrong), len(negatives)),
        ), pages

    whole, pages = fit(lambda indexes: np.ones(len(indexes), bool))
    cut = -0.15
    if calibrate and len(certain) >= 2 * FOLDS:
        folds = np.arange(max(len(vectors), len(lesson.negatives))) % FOLDS
        folds[certain] = np.arange(len(certain)) % FOLDS
        positives, negatives = [], []
        for fold in range(FOLDS):
            decide = fit(lambda indexes, fold=fold: folds[indexes] != fold)[0].function.decision
            held = folds == fold
            positives += [decide(vectors[certain[held[certain]]])]
            negatives += [
                decide(vectors[rejected[held[rejected]]]),
                decide(lesson.negatives[held[: len(lesson.negatives)]]),
            ]
        cut = held_out_cut(np.concatenate(positives), np.concatenate(negatives))
    margin = whole.function
    function = replace(margin, coefficients=SLOPE * margin.coefficients, bias=SLOPE * (margin.bias - cut))
    return function, _weights(whole, pages, len(vectors))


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
        marked, is_right = lesson.vectors[list(lesson.marks)], np.array(list(lesson.marks.values()))
        tilt, offset = ridge(marked, MARK_APPEAL * (is_right - 0.5), MARK_PENALTY)
        weights, bias = weights + tilt, bias + offset
    return weights, bias


def _costs(marked: int, total: int) -> np.ndarray:
    return np.where(np.arange(total) < marked, MARK_COST, 1.0)


def _weights(fit: Fit, bags: Sequence[Sequence[int]], images: int) -> np.ndarray:
    weights = np.zeros(images, np.float32)
    for bag, shares in zip(bags, fit.weights, strict=False):
        weights[bag] = np.maximum(weights[bag], shares)
    return weights
