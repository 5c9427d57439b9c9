"""A warm-started Newton solver for support vector programmes in which each constraint has its own margin.

With `r = targets - (w·φ + b)`, it minimises `½|w|² + Σ max(lower r, upper r)`. A positive has `lower = 0` and its cost
as `upper`; a negative has minus its cost as `lower` and `upper = 0`. The dual, with `w = Σ β φ`, is

    maximise  targets·β - ½ βᵀKβ   subject to   lower ≤ β ≤ upper,  Σ β = 0.

The method is the augmented Lagrangian. Each stage rounds off the hinges around the last β and minimises the result by
Newton steps, whose linear systems involve only the points on the margin. The duality gap says when to stop.
A large kernel matrix has too many such points, and goes to `pairwise` first.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .gram import DenseGram, Gram

PAIRWISE_FROM = 800
MAX_STAGES = 40
MAX_STEPS = 30
SHARPENING = 4.0
"""How much narrower each stage makes the rounded part of the hinges."""


class Programme(NamedTuple):
    gram: Gram
    targets: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    def loss(self, outputs: np.ndarray) -> float:
        residuals = self.targets - outputs
        return float(np.maximum(self.lower * residuals, self.upper * residuals).sum())


class Solution(NamedTuple):
    """`outputs` is `K @ dual + bias`. `gap` bounds the objective's relative distance from the optimum."""

    dual: np.ndarray
    bias: float
    outputs: np.ndarray
    objective: float
    gap: float
    steps: int


def solve(programme: Programme, tolerance: float, start: np.ndarray | None = None) -> Solution:
    """Stop at a relative duality gap of `tolerance`. `start` is the dual of a similar programme."""
    gram, targets, lower, upper = programme
    dual = np.zeros(len(targets)) if start is None else start.clip(lower, upper)
    if not isinstance(gram, DenseGram) or len(dual) < PAIRWISE_FROM:
        return _by_newton(programme, tolerance, dual)
    solution = _by_pairs(programme, gram.matrix, tolerance, dual)
    return solution if solution.gap <= tolerance else _by_newton(programme, tolerance, solution.dual)


def _by_pairs(programme: Programme, matrix: np.ndarray, tolerance: float, dual: np.ndarray) -> Solution:
    from .pairwise import optimise_pairs

    gram, targets, lower, upper = programme
    rising, falling = dual.clip(min=0), dual.clip(max=0)
    total = min(rising.sum(), -falling.sum())  # the start may have been clipped out of balance
    dual = total * (rising / rising.sum() - falling / falling.sum()) if total else np.zeros_like(dual)
    residuals = targets - gram.dot(dual)
    small, steps = tolerance * float(np.ptp(targets)), 0
    while True:
        steps += optimise_pairs(matrix, dual, residuals, lower, upper, small)
        # The best bias is where the costs of the violated constraints balance.
        order = np.argsort(-residuals)
        bias = residuals[order[np.searchsorted(np.cumsum((upper - lower)[order]), -lower.sum())]]
        solution = assess(programme, dual, targets - residuals, float(bias), steps)
        small /= 4
        if solution.gap <= tolerance or steps > 20 * len(dual) or small < 1e-12:
            return solution


def _by_newton(programme: Programme, tolerance: float, dual: np.ndarray) -> Solution:
    gram, targets, lower, upper = programme
    point = _Point(programme, dual, gram.dot(dual))
    ridge = float(gram.diagonal().mean()) or 1.0
    width = float(np.ptp(targets))
    slopes = np.minimum(4 * (upper - lower) / width, 100 / ridge)
    idle = np.zeros(len(targets))
    best = assess(programme, idle, idle, 0.0, 0)
    for _ in range(MAX_STAGES):
        if not point.minimise(slopes):
            slopes = slopes / SHARPENING**0.5
            continue
        solution = assess(programme, point.coefficients, point.products, point.bias, point.steps)
        # Sharp hinges magnify rounding errors, which shows as a gap that grows again near the optimum.
        noisy = best.gap < min(solution.gap, 1e-3)
        if solution.gap <= best.gap:
            best = solution
        if best.gap <= tolerance:
            break
        slopes = slopes / SHARPENING if noisy else np.minimum(slopes * SHARPENING, 1e7 / ridge)
    return best._replace(steps=point.steps)


def assess(programme: Programme, dual: np.ndarray, products: np.ndarray, bias: float, steps: int) -> Solution:
    """The objective and the duality gap of a feasible `dual`, where `products` is `K @ dual`."""
    _, targets, lower, upper = programme
    slack = 1e-7 * (upper - lower)
    can_rise, can_fall = dual < upper - slack, dual > lower + slack
    if not (can_rise & can_fall).any():  # no point is on the margin, so a range of biases is optimal: take its middle
        residuals = targets - products
        bias = float(residuals[can_rise].max() + residuals[can_fall].min()) / 2
    norm = float(dual @ products)
    objective = norm / 2 + programme.loss(products + bias)
    bound = float(dual @ (targets - bias)) - norm / 2
    return Solution(dual, bias, products + bias, objective, max(0.0, 1 - bound / objective), steps)


class _Point:
    """The function `w = Σ coefficients φ` with its bias, and `products = K @ coefficients`."""

    def __init__(self, programme: Programme, coefficients: np.ndarray, products: np.ndarray) -> None:
        self.gram, self.targets, self.lower, self.upper = programme
        self.coefficients, self.products = coefficients, products
        self.bias = 0.0
        self.steps = 0

    def minimise(self, slopes: np.ndarray) -> bool:
        """One stage, which leaves `coefficients` feasible for the dual. If it is too hard, nothing changes."""
        centre, products, bias = self.coefficients, self.products, self.bias
        pull = self._balance(centre + slopes * (self.targets - products - bias), slopes)
        # The first step keeps the last stage's margin and is taken in full; a line search would be slow to refind it.
        free = self._inside(centre) | self._inside(pull)
        for step in range(MAX_STEPS):
            pull = self._balance(self._step(pull, slopes, np.flatnonzero(free), bold=not step), slopes)
            dual, free = self._clip(pull), self._inside(pull)
            if np.abs(dual - self.coefficients).sum() <= 0.1 * np.abs(dual - centre).sum() + 1e-9 * dual.max():
                self.products = self.products + self.gram.dot(dual - self.coefficients)
                self.coefficients = dual
                return True
        self.coefficients, self.products, self.bias = centre, products, bias
        return False

    def _inside(self, pull: np.ndarray) -> np.ndarray:
        return (pull > self.lower) & (pull < self.upper)

    def _clip(self, pull: np.ndarray) -> np.ndarray:
        """The dual variables that the rounded hinges imply."""
        return np.minimum(np.maximum(pull, self.lower), self.upper)

    def _balance(self, pull: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """Move the bias to its optimum, where the implied dual variables sum to zero."""

        def imbalance(shift: float) -> tuple[float, float]:
            moved = pull - shift * slopes
            dual = self._clip(moved)
            return -float(dual.sum()), float(slopes @ (dual == moved))

        low, high = ((pull - self.upper) / slopes).min(), ((pull - self.lower) / slopes).max()
        shift = _root(imbalance, 0.0, min(low, 0.0), max(high, 0.0), 1e-11 * np.abs(self._clip(pull)).sum())
        self.bias += shift
        return pull - shift * slopes

    def _step(self, pull: np.ndarray, slopes: np.ndarray, free: np.ndarray, bold: bool) -> np.ndarray:
        """One Newton step with the `free` points on the margin; unless bold, it stops at the minimum on its line."""
        self.steps += 1
        dual = self._clip(pull)
        direction = dual - self.coefficients
        wanted = (pull - self.coefficients)[free] / slopes[free]
        direction[free] = 0
        change, shift = self.gram.dot(direction), 0.0
        if len(free):
            right = np.stack([wanted - change[free], np.ones(len(free))], axis=1)
            fixed, per_shift = self.gram.solve(free, 1 / slopes[free], right).T
            shift = float((self.coefficients.sum() + direction.sum() + fixed.sum()) / per_shift.sum())
            on_margin = np.zeros_like(direction)
            on_margin[free] = fixed - shift * per_shift
            direction += on_margin
            change += self.gram.dot(on_margin)
        outputs = change + shift
        rate = slopes * outputs
        linear, quadratic, bends = float(self.coefficients @ change), float(direction @ change), rate * outputs

        def derivative(length: float) -> tuple[float, float]:
            moved = pull - length * rate
            implied = self._clip(moved)
            return linear + length * quadratic - float(implied @ outputs), quadratic + float(bends @ (implied == moved))

        length = 1.0 if bold else _root(derivative, 1.0, 0.0, 1.0, 1e-3 * abs(linear - float(dual @ outputs)))
        self.coefficients = self.coefficients + length * direction
        self.products = self.products + length * change
        self.bias += length * shift
        return pull - length * rate


def _root(function: Callable[[float], tuple[float, float]], x: float, low: float, high: float, small: float) -> float:
    """Where a rising function, given with its slope, comes within `small` of zero: Newton's method in a bracket."""
    for _ in range(60):
        value, slope = function(x)
        low, high = (x, high) if value < 0 else (low, x)
        if abs(value) <= small or low >= high:
            break
        newton = x - value / slope if slope > 0 else low
        if newton == x and slope > 0:
            break
        x = newton if low < newton < high else (low + high) / 2
    return float(x)
