"""Sequential minimal optimisation of the dual, for kernel matrices too large for Newton's systems to be cheap.

Each step moves the best pair of dual variables (the second-order choice of Fan, Chen and Lin). Importing Numba takes
longer than a small fit, so only large ones load this module.
"""

import numpy as np
from numba import njit

_INDEX_BITS = 2**16 - 1
_BARRED = 1e30


@njit(inline="always")
def _keyed(value: float, index: int) -> int:
    """An integer that sorts like `value` and ends in `index`: a maximum of integers vectorises, an argmax does not."""
    bits = np.float64(value).view(np.int64)
    return (bits ^ ((bits >> 63) & (2**63 - 1))) & ~_INDEX_BITS | index  # pyright: ignore[reportReturnType]


@njit(cache=True, nogil=True, error_model="numpy")
def optimise_pairs(
    matrix: np.ndarray, dual: np.ndarray, residuals: np.ndarray, lower: np.ndarray, upper: np.ndarray, small: float
) -> int:
    """Improve a feasible `dual` and its `residuals = targets - matrix @ dual` in place, and count the steps.

    It stops when the best pair's residuals differ by under `small`, or after ten steps for each variable.
    """
    count, diagonal = len(dual), np.diag(matrix).astype(np.float64)
    at_top, at_bottom = (dual >= upper) * _BARRED, (dual <= lower) * _BARRED
    for step in range(10 * count):
        best = -(2**63 - 1)
        for k in range(count):
            best = max(best, _keyed(residuals[k] - at_top[k], k))
        rising = best & _INDEX_BITS
        row, highest, norm = matrix[rising], residuals[rising], diagonal[rising]
        best = 0
        for k in range(count):
            gain = max(highest - residuals[k] - at_bottom[k], 0.0)
            best = max(best, _keyed(gain * gain / max(norm + diagonal[k] - 2 * row[k], 1e-9), k))
        falling = best & _INDEX_BITS
        other, difference = matrix[falling], highest - residuals[falling] - at_bottom[falling]
        if difference < small:
            return step
        room = min(upper[rising] - dual[rising], dual[falling] - lower[falling])
        move = min(room, difference / max(norm + diagonal[falling] - 2 * row[falling], 1e-9))
        dual[rising] = min(dual[rising] + move, upper[rising])
        dual[falling] = max(dual[falling] - move, lower[falling])
        for k in (rising, falling):
            at_top[k], at_bottom[k] = (dual[k] >= upper[k]) * _BARRED, (dual[k] <= lower[k]) * _BARRED
        for k in range(count):
            residuals[k] -= move * (np.float64(row[k]) - other[k])
    return 10 * count
