"""A category model: sMIL on a keyword's bags, and where it may be trusted. Arrays in, a model out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...mil.calibration import sigmoid
from ...mil.kernels import KernelFunction, kernel_matrix, row_blocks
from ...mil.smil import DEFAULTS, Fit, Options, fit_smil
from .consensus import typicality, unlike

SHORT_PAGE = 10
REJECTED = -2.0
"""An image of the bags with lower log odds from the text model is a hard negative."""
MOST_ODDS = 8.0
NOISE = 0.03
"""The ridge with which the function follows the text model's log odds."""
MOST_BENT = 2000
FAMILIAR, ALIKE = 0.5, 0.75
"""Cosines to the nearest training image: from the first the model knows the kind, from the second the look."""
SAY = ((-3.0, 2.0), (-0.5, 1.5))
"""Over this range of its own log odds, what a guided model adds to the text model's.

It levels off, so the model says which images are of its kind, and the text model orders those.
"""
SURE = 2.0
"""With log odds this far from 0, it answers alone for a familiar image."""
NEIGHBOURS, AGREEMENT = 4, 1.0
"""For a match, the log odds of this many nearest training images must also lie this close together.

Where they don't, the text model tells apart what these features can't, such as leopards and jaguars.
"""


@dataclass(frozen=True, eq=False)
class CategoryModel:
    """`function` gives log odds. `vectors` are the training images, and `weights` their weights within their bags.

    A guided model was taught by the text model. Another one learned what its bags have in common.
    """

    function: KernelFunction
    vectors: np.ndarray
    weights: np.ndarray
    is_guided: bool

    @cached_property
    def training_odds(self) -> np.ndarray:
        return self.function.decision(self.vectors)

    def is_familiar(self, vectors: np.ndarray) -> np.ndarray:
        return self._neighbours(vectors)[0] >= FAMILIAR

    def answers_alone(self, vectors: np.ndarray, log_odds: np.ndarray) -> np.ndarray:
        """Whether the text model could add little to these log odds."""
        cosines, neighbours = self._neighbours(vectors)
        agree = np.ptp(self.training_odds[neighbours], axis=1) < AGREEMENT
        is_clear = agree | (log_odds < 0) | (not self.is_guided)
        return (cosines >= ALIKE) & (np.abs(log_odds) >= SURE) & is_clear

    def with_text(self, own: np.ndarray, text: np.ndarray) -> np.ndarray:
        """Log odds from the model's own and the text model's. Where it answers alone, they are the same."""
        return text + np.interp(own, *SAY) if self.is_guided else np.maximum(own, text)

    def _neighbours(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cosine to the nearest training image, and the rows of the nearest few."""
        count = min(NEIGHBOURS, len(self.vectors))
        nearest, rows = np.empty(len(vectors)), np.empty((len(vectors), count), int)
        for block in row_blocks(len(vectors), len(self.vectors)):
            cosines = vectors[block] @ self.vectors.T
            nearest[block], rows[block] = cosines.max(axis=1), np.argpartition(cosines, -count)[:, -count:]
        return nearest, rows


def fit_unguided(
    vectors: np.ndarray, pages: Sequence[Sequence[int]], negatives: np.ndarray, options: Options = DEFAULTS
) -> CategoryModel:
    """The paper's setting: bags and negatives, and no text."""
    bags = merge_short_pages(pages)
    fit = fit_smil([vectors[bag] for bag in bags], unlike([vectors], negatives), options)
    return CategoryModel(typicality(fit), vectors, _weights(fit, bags, len(vectors)), is_guided=False)


def fit_guided(
    vectors: np.ndarray,
    pages: Sequence[Sequence[int]],
    negatives: np.ndarray,
    text: np.ndarray,
    options: Options = DEFAULTS,
) -> CategoryModel:
    """sMIL with the text model's log odds as first weights, at least one of which must be above 0.

    sMIL carries over to other pictures. Near the training images, kernel ridge regression bends it to the text's odds.
    """
    bags = [bag for bag in merge_short_pages(pages) if text[bag].max() > 0]
    against = np.concatenate([vectors[text < REJECTED], negatives])
    fit = fit_smil([vectors[bag] for bag in bags], against, options, first_weights=[sigmoid(text[bag]) for bag in bags])
    broad = typicality(fit)
    sample = slice(None, None, 1 + len(vectors) // MOST_BENT)
    points = np.concatenate([vectors[sample], negatives])
    own = broad.decision(points)
    wanted = np.concatenate([text[sample].clip(-MOST_ODDS, MOST_ODDS), np.minimum(own[-len(negatives) :], REJECTED)])
    gram = kernel_matrix(points, points, broad.kernel, broad.gamma).astype(np.float64)
    bend = np.linalg.solve(gram + NOISE * np.eye(len(points)), wanted - own)
    return CategoryModel(_added(broad, points, bend), vectors, _weights(fit, bags, len(vectors)), is_guided=True)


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


def _weights(fit: Fit, bags: Sequence[Sequence[int]], count: int) -> np.ndarray:
    weights = np.zeros(count, np.float32)
    for bag, shares in zip(bags, fit.weights, strict=True):
        weights[bag] = np.maximum(weights[bag], shares)
    return weights


def _added(function: KernelFunction, points: np.ndarray, coefficients: np.ndarray) -> KernelFunction:
    """The function with more terms. A vector that is in both is held once."""
    vectors = np.concatenate([function.vectors, points])
    _, first, row = np.unique(vectors.view(f"V{vectors[0].nbytes}").ravel(), return_index=True, return_inverse=True)
    summed = np.bincount(row, np.append(function.coefficients, coefficients))
    return replace(function, vectors=vectors[first], coefficients=summed)
