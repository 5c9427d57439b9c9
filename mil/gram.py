"""The inner products of a training set: of each bag's weighted mean, then of each negative.

Only the bags' rows change from one round of refinement to the next, so the kernel is evaluated once.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from .kernels import Kernel, KernelFunction, kernel_matrix, row_blocks

MAX_EXACT = 8192
"""The most instances for which a whole kernel matrix is held: 270 MB at most in float32."""
LANDMARKS = 1024
"""The rank of the Nyström approximation that takes its place beyond that."""


class Gram(ABC):
    """The matrix K of the dual programme. `weigh` must be called before the other methods."""

    def __init__(self, bags: Sequence[np.ndarray], negatives: np.ndarray, kernel: Kernel, gamma: float) -> None:
        self.positives, self.negatives = np.concatenate(bags), negatives
        self.kernel: Kernel = kernel
        self.gamma = gamma
        self.sizes = np.array([len(bag) for bag in bags])
        self.spans = [slice(*ends) for ends in pairwise([0, *np.cumsum(self.sizes)])]
        self.n_bags = len(bags)
        self.weights = np.zeros(len(self.positives))

    def bag_means(self, rows: np.ndarray) -> np.ndarray:
        """From one row an instance to one row a bag."""
        weights = self.weights.astype(rows.dtype)
        return np.stack([weights[span] @ rows[span] for span in self.spans])

    def instance_coefficients(self, dual: np.ndarray) -> np.ndarray:
        """Each bag's dual variable, shared among its instances by their weights."""
        return np.repeat(dual[: self.n_bags], self.sizes) * self.weights

    @abstractmethod
    def weigh(self, weights: np.ndarray) -> None:
        """Represent the bags by these weights, one for each positive instance."""

    @abstractmethod
    def dot(self, vector: np.ndarray) -> np.ndarray:
        """`K @ vector`."""

    @abstractmethod
    def solve(self, rows: np.ndarray, ridge: np.ndarray, right: np.ndarray) -> np.ndarray:
        """`inv(K[rows, rows] + diag(ridge)) @ right`."""

    @abstractmethod
    def diagonal(self) -> np.ndarray:
        """The diagonal of K."""

    @abstractmethod
    def features(self) -> np.ndarray:
        """A matrix F with `F @ F.T == K`."""

    @abstractmethod
    def positive_scores(self, dual: np.ndarray) -> np.ndarray:
        """`w·φ(x)` for each instance of the bags."""

    @abstractmethod
    def positive_norms(self) -> np.ndarray:
        """`φ(x)·φ(x)` for each instance of the bags."""

    @abstractmethod
    def positive_products(self, columns: slice) -> np.ndarray:
        """`φ(x)·φ(y)` for each instance x of the bags, and those in `columns` as y."""

    @abstractmethod
    def negative_products(self, columns: slice) -> np.ndarray:
        """The same, with the negatives in `columns` as y."""

    @abstractmethod
    def function(self, dual: np.ndarray, bias: float) -> KernelFunction:
        """The function that scores new instances."""


class DenseGram(Gram):
    """Holds the kernel matrix."""

    def __init__(self, bags: Sequence[np.ndarray], negatives: np.ndarray, kernel: Kernel, gamma: float) -> None:
        super().__init__(bags, negatives, kernel, gamma)
        self.among_positives = kernel_matrix(self.positives, self.positives, kernel, gamma)
        self.across = kernel_matrix(self.positives, negatives, kernel, gamma)
        # The bags' rows and columns are filled by `weigh`; any vectors will do to make room for them.
        padded = np.concatenate([self.positives[: self.n_bags], negatives])
        self.matrix = kernel_matrix(padded, padded, kernel, gamma)

    def weigh(self, weights: np.ndarray) -> None:
        self.weights, split = weights, self.n_bags
        self.bags_by_positives = self.bag_means(self.among_positives)
        self.matrix[:split, :split] = self.bag_means(self.bags_by_positives.T)
        self.matrix[:split, split:] = self.bag_means(self.across)
        self.matrix[split:, :split] = self.matrix[:split, split:].T

    def dot(self, vector: np.ndarray) -> np.ndarray:
        return _combine(vector, self.matrix)

    def solve(self, rows: np.ndarray, ridge: np.ndarray, right: np.ndarray) -> np.ndarray:
        return _solve_ridged(self.matrix[rows].take(rows, axis=1), ridge, right)

    def diagonal(self) -> np.ndarray:
        return self.matrix.diagonal()

    def features(self) -> np.ndarray:
        values, vectors = np.linalg.eigh(self.matrix.astype(np.float64))
        return vectors * np.sqrt(values.clip(0))

    def positive_scores(self, dual: np.ndarray) -> np.ndarray:
        of_negatives = self.across @ dual[self.n_bags :].astype(self.across.dtype)
        return _combine(dual[: self.n_bags], self.bags_by_positives) + of_negatives

    def positive_norms(self) -> np.ndarray:
        return self.among_positives.diagonal()

    def positive_products(self, columns: slice) -> np.ndarray:
        return self.among_positives[:, columns]

    def negative_products(self, columns: slice) -> np.ndarray:
        return self.across[:, columns]

    def function(self, dual: np.ndarray, bias: float) -> KernelFunction:
        coefficients = np.concatenate([self.instance_coefficients(dual), dual[self.n_bags :]])
        support = coefficients != 0
        vectors = np.concatenate([self.positives, self.negatives])[support]
        return KernelFunction(vectors, coefficients[support], bias, self.kernel, self.gamma)


class FactoredGram(Gram):
    """Holds explicit features, in linear memory: the vectors themselves, or a kernel's Nyström features."""

    def __init__(self, bags: Sequence[np.ndarray], negatives: np.ndarray, kernel: Kernel, gamma: float) -> None:
        super().__init__(bags, negatives, kernel, gamma)
        if kernel == "linear":
            self.of_positives = self.positives
            self.factor = np.concatenate([self.positives[: self.n_bags], negatives])
            return
        self.landmarks = np.concatenate([sample_rows(rows, LANDMARKS // 2) for rows in (self.positives, negatives)])
        exact = self.landmarks.astype(np.float64)
        values, vectors = np.linalg.eigh(kernel_matrix(exact, exact, kernel, gamma))
        kept = values > 1e-6 * values[-1]
        self.whitening = (vectors[:, kept] / np.sqrt(values[kept])).astype(negatives.dtype)
        self.of_positives = self._embed(self.positives, 0)
        self.factor = self._embed(negatives, self.n_bags)

    def _embed(self, rows: np.ndarray, padding: int) -> np.ndarray:
        features = np.empty((padding + len(rows), self.whitening.shape[1]), rows.dtype)
        for block in row_blocks(len(rows), LANDMARKS):
            similarities = kernel_matrix(rows[block], self.landmarks, self.kernel, self.gamma)
            np.matmul(similarities, self.whitening, out=features[padding:][block])
        return features

    def weigh(self, weights: np.ndarray) -> None:
        self.weights = weights
        self.factor[: self.n_bags] = self.bag_means(self.of_positives)

    def dot(self, vector: np.ndarray) -> np.ndarray:
        return self._project(self.factor, vector)

    def _project(self, rows: np.ndarray, dual: np.ndarray) -> np.ndarray:
        return (rows @ _combine(dual, self.factor).astype(rows.dtype)).astype(np.float64)

    def solve(self, rows: np.ndarray, ridge: np.ndarray, right: np.ndarray) -> np.ndarray:
        rank = self.factor.shape[1]
        if len(rows) <= rank:
            features = self.factor[rows].astype(np.float64)
            return _solve_ridged(features @ features.T, ridge, right)
        # Woodbury's identity, so that the system has the size of the rank.
        root = ridge[:, None] ** -0.5
        blocks = row_blocks(len(rows), rank)
        inner, projected = np.eye(rank), np.zeros((rank, right.shape[1]))
        for block in blocks:
            scaled = self.factor[rows[block]] * root[block]
            inner += scaled.T @ scaled
            projected += scaled.T @ (right[block] * root[block])
        normal = np.linalg.solve(inner, projected)
        return (right - np.concatenate([self.factor[rows[block]] @ normal for block in blocks])) * root**2

    def diagonal(self) -> np.ndarray:
        return np.einsum("ij,ij->i", self.factor, self.factor)

    def features(self) -> np.ndarray:
        return self.factor

    def positive_scores(self, dual: np.ndarray) -> np.ndarray:
        return self._project(self.of_positives, dual)

    def positive_norms(self) -> np.ndarray:
        return np.einsum("ij,ij->i", self.of_positives, self.of_positives)

    def positive_products(self, columns: slice) -> np.ndarray:
        return self.of_positives @ self.of_positives[columns].T

    def negative_products(self, columns: slice) -> np.ndarray:
        return self.of_positives @ self.factor[self.n_bags :][columns].T

    def function(self, dual: np.ndarray, bias: float) -> KernelFunction:
        normal = _combine(dual, self.factor)
        if self.kernel == "linear":
            return KernelFunction(normal[None], np.ones(1), bias, self.kernel, self.gamma)
        return KernelFunction(self.landmarks, self.whitening @ normal, bias, self.kernel, self.gamma)


def make_gram(bags: Sequence[np.ndarray], negatives: np.ndarray, kernel: Kernel, gamma: float) -> Gram:
    dense = kernel != "linear" and sum(map(len, bags)) + len(negatives) <= MAX_EXACT
    return (DenseGram if dense else FactoredGram)(bags, negatives, kernel, gamma)


def _combine(vector: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """`vector @ matrix` as float64, reading only the rows that count when they are few."""
    used = np.flatnonzero(vector)
    if len(used) < len(vector) // 4:
        vector, matrix = vector[used], matrix[used]
    return (vector.astype(matrix.dtype) @ matrix).astype(np.float64)


def _solve_ridged(matrix: np.ndarray, ridge: np.ndarray, right: np.ndarray) -> np.ndarray:
    matrix = matrix.astype(np.float64, copy=False)
    matrix.flat[:: len(matrix) + 1] += ridge
    return np.linalg.solve(matrix, right)


def sample_rows(rows: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` rows, drawn the same way every time."""
    return rows[np.random.default_rng(0).permutation(len(rows))[:count]]
