"""Kernels, and the function that a kernel machine learns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InvalidInputError

KernelName = Literal["linear", "rbf", "chi2"]
Kernel = KernelName | Callable[[np.ndarray, np.ndarray], ArrayLike]
"""A function takes two arrays of rows, and gives the matrix of their inner products."""

BLOCK_ENTRIES = 2**22
"""Large products are formed in blocks of about this many entries."""
STRIP = 256


def row_blocks(rows: int, columns: int) -> list[slice]:
    step = max(1, BLOCK_ENTRIES // max(1, columns))
    return [slice(start, start + step) for start in range(0, rows, step)]


def kernel_matrix(a: np.ndarray, b: np.ndarray, kernel: Kernel, gamma: float) -> np.ndarray:
    """The (len(a), len(b)) matrix of `a·b`, `exp(-gamma |a - b|²)` or `exp(-gamma Σ (a - b)² / (a + b))`."""
    if callable(kernel):
        matrix = np.array(kernel(a, b), dtype=a.dtype)  # a copy, since training writes to it
        if matrix.shape != (len(a), len(b)) or not np.isfinite(matrix).all():
            raise InvalidInputError(
                f"The kernel gave shape {matrix.shape} for {len(a)} and {len(b)} rows, or a value that is not finite. "
                "It must give one number for each pair of rows."
            )
        return matrix
    if kernel == "chi2":
        from sklearn.metrics.pairwise import chi2_kernel

        return chi2_kernel(np.array(a), np.array(b), gamma=gamma)  # it refuses read-only arrays
    if kernel == "linear":
        return a @ b.T
    return _gaussian(a, b, gamma)


def _gaussian(a: np.ndarray, b: np.ndarray, gamma: float) -> np.ndarray:
    """The exponent is one product, since two more columns carry the norms. Strips keep it in the processor's cache."""
    origin = b.mean(axis=0)  # distances do not depend on it, and a nearby one keeps float32 exact enough
    left = _with_norms(a, origin, gamma)
    right = left.copy() if a is b else _with_norms(b, origin, gamma)
    right[:, -2:] = right[:, :-3:-1].copy()
    matrix = np.empty((len(a), len(b)), left.dtype)
    for start in range(0, len(a), STRIP):
        stop = start + STRIP
        strip = matrix[start:stop, start if a is b else 0 :]
        np.exp(np.matmul(left[start:stop], right[-strip.shape[1] :].T, out=strip), out=strip)
        if a is b:
            matrix[stop:, start:stop] = strip[:, STRIP:].T
    return matrix


def _with_norms(rows: np.ndarray, origin: np.ndarray, gamma: float) -> np.ndarray:
    extended = np.ones((len(rows), rows.shape[1] + 2), np.result_type(rows, origin))
    scaled = np.subtract(rows, origin, out=extended[:, :-2])
    scaled *= (2 * gamma) ** 0.5
    extended[:, -2] = np.einsum("ij,ij->i", scaled, scaled) / -2
    return extended


@dataclass(frozen=True, eq=False)
class KernelTable:
    """A kernel that looks its values up in a square matrix. An instance is a row of one number, its index there."""

    matrix: np.ndarray

    def __call__(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        for rows in (a, b):
            if rows.shape[1] != 1 or not np.isin(rows, np.arange(len(self.matrix))).all():
                raise InvalidInputError(
                    f"A KernelTable takes bags of shape (size, 1) that hold whole numbers under {len(self.matrix)}."
                )
        return self.matrix[np.ix_(a[:, 0].astype(int), b[:, 0].astype(int))]


@dataclass(frozen=True, eq=False)
class KernelFunction:
    """`f(x) = Σ coefficients[i] kernel(vectors[i], x) + bias`, as plain data."""

    vectors: np.ndarray
    coefficients: np.ndarray
    bias: float
    kernel: Kernel
    gamma: float

    def decision(self, X: np.ndarray) -> np.ndarray:
        """The float64 score of each row of `X`."""
        scores = np.full(len(X), self.bias)
        for block in row_blocks(len(X), len(self.vectors)):
            similarities = kernel_matrix(X[block], self.vectors, self.kernel, self.gamma)
            scores[block] += np.einsum("ij,j->i", similarities, self.coefficients, dtype=np.float64)
        return scores
