"""Kernels, and the function that a kernel machine learns."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

KernelName = Literal["linear", "rbf", "chi2"]

BLOCK_ENTRIES = 2**22
"""Large products are formed in blocks of about this many entries."""


def row_blocks(rows: int, columns: int) -> list[slice]:
    step = max(1, BLOCK_ENTRIES // max(1, columns))
    return [slice(start, start + step) for start in range(0, rows, step)]


def kernel_matrix(a: np.ndarray, b: np.ndarray, kernel: KernelName, gamma: float) -> np.ndarray:
    """The (len(a), len(b)) matrix of `a·b`, `exp(-gamma |a - b|²)` or `exp(-gamma Σ (a - b)² / (a + b))`."""
    if kernel == "chi2":
        from sklearn.metrics.pairwise import chi2_kernel

        return chi2_kernel(np.array(a), np.array(b), gamma=gamma)  # it refuses read-only arrays
    if kernel == "linear":
        return a @ b.T
    # Distances do not depend on the origin, and a nearby one keeps float32 exact enough.
    origin, scale = b.mean(axis=0), (2 * gamma) ** 0.5
    left = (a - origin) * scale
    right = left if a is b else (b - origin) * scale
    exponent = left @ right.T
    exponent -= np.einsum("ij,ij->i", left, left)[:, None] / 2
    exponent -= np.einsum("ij,ij->i", right, right) / 2
    return np.exp(exponent, out=exponent)


@dataclass(frozen=True, eq=False)
class KernelFunction:
    """`f(x) = Σ coefficients[i] kernel(vectors[i], x) + bias`, as plain data."""

    vectors: np.ndarray
    coefficients: np.ndarray
    bias: float
    kernel: KernelName
    gamma: float

    def decision(self, X: np.ndarray) -> np.ndarray:
        """The float64 score of each row of `X`."""
        scores = np.full(len(X), self.bias)
        for block in row_blocks(len(X), len(self.vectors)):
            similarities = kernel_matrix(X[block], self.vectors, self.kernel, self.gamma)
            scores[block] += np.einsum("ij,j->i", similarities, self.coefficients, dtype=np.float64)
        return scores
