"""Sparse multiple-instance learning (Bunescu and Mooney), with Vijayanarasimhan and Grauman's refinement.

    minimise    ½|w|² + C / n_negatives Σ ξ_x + C / n_bags Σ ξ_X
    subject to  w·φ(x) + b ≤ -1 + ξ_x                   for each negative x
                w·φ(X) / |X| + b ≥ (2 - |X|) / |X| - ξ_X   for each positive bag X,   and ξ ≥ 0.

A weighted bag stands for its weighted mean, and its |X| is the effective size, 1 / Σ weight².
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InvalidInputError
from .gram import Gram, make_gram
from .kernels import Kernel, KernelFunction, KernelName
from .refinement import CAUTION, agreement, blend, coverage, normalise, refine, softening
from .solver import Programme, Solution, solve

SolverName = Literal["newton", "cvxpy"]

SETTLED = 0.02
"""Refinement stops when a round would move less than this share of the bags' weight."""


@dataclass(frozen=True)
class Options:
    """`C` is the paper's. Left at None, it is `strength` over the bags' size, since scores shrink with that size.

    `rounds` is the most rounds of refinement, and a lower `temperature` makes them concentrate the weights more.
    A round that loses more than the share `narrowing` of the unrefined model's `coverage` is undone; 1 allows any.
    `tolerance` is the relative duality gap at which the solver stops.
    """

    kernel: Kernel = "rbf"
    gamma: float = 1.0
    C: float | None = None
    strength: float = 300.0
    rounds: int = 3
    temperature: float = 2.0
    narrowing: float = 0.05
    solver: SolverName = "newton"
    tolerance: float = 1e-5

    def __post_init__(self) -> None:
        for name, allowed in (("kernel", get_args(KernelName)), ("solver", get_args(SolverName))):
            if getattr(self, name) not in allowed and not (name == "kernel" and callable(self.kernel)):
                raise InvalidInputError(f"Unknown {name} {getattr(self, name)!r}. Choose from {', '.join(allowed)}.")
        for name in ("gamma", "C", "strength", "temperature", "narrowing", "tolerance"):
            value = getattr(self, name)
            if not (value is None and name == "C") and not (
                isinstance(value, float | int | np.number) and 0 < value < np.inf
            ):
                raise InvalidInputError(f"{name} is {value!r}. Give a positive number.")
        if not isinstance(self.rounds, int | np.integer) or self.rounds < 0:
            raise InvalidInputError(f"rounds is {self.rounds!r}. Give a whole number; 0 turns refinement off.")


DEFAULTS = Options()


@dataclass(frozen=True, eq=False)
class Fit:
    """A fitted model. `scores`, `peer_scores` and `weights` have one array a bag.

    A peer score leaves out the instance's own term of the function, so it says what the other instances think of it.
    Negatives are pushed below -1 and a bag's mean above its margin; `threshold` lies halfway between the two.
    """

    function: KernelFunction
    scores: list[np.ndarray]
    peer_scores: list[np.ndarray]
    weights: list[np.ndarray]
    negative_scores: np.ndarray
    threshold: float
    C: float
    objective: float
    gap: float
    converged: bool
    steps: int
    rounds: int


def fit_smil(
    bags: Sequence[np.ndarray],
    negatives: np.ndarray,
    options: Options = DEFAULTS,
    *,
    first_weights: Sequence[ArrayLike] | None = None,
    bag_costs: ArrayLike | None = None,
    negative_costs: ArrayLike | None = None,
    bag_shares: ArrayLike | None = None,
) -> Fit:
    """Fit positive bags, each (size, dimensions), against (n, dimensions) negatives. float32 input stays float32.

    `first_weights` has an array for each bag, on any scale; an instance that starts at 0 stays there.
    The costs multiply each constraint's slack. `bag_shares` is the share of each bag's weight that is known to be on
    true positives, which makes its margin `2 share - 1`; the paper assumes one instance, a share of 1 / |X|.
    With neither of the two, refinement also uses the bags' `agreement`, and their `softening` unless C is given.
    """
    gram = make_gram(*_checked_vectors(bags, negatives, options.kernel), options.kernel, float(options.gamma))
    first = _first_weights(first_weights, gram)
    costs = [_factors("bag_costs", bag_costs, len(bags)), _factors("negative_costs", negative_costs, len(negatives))]
    shares = None if bag_shares is None else _factors("bag_shares", bag_shares, len(bags))
    unguided = first_weights is None and bag_shares is None
    last, rounds, steps = _refined(gram, options, first, partial(_programme, gram, costs, shares), unguided)
    return Fit(
        gram.function(last.solution.dual, last.solution.bias),
        *([values[span] for span in gram.spans] for values in (last.scores, last.peer_scores, last.weights)),
        negative_scores=last.solution.outputs[gram.n_bags :],
        threshold=float(last.programme.targets[: gram.n_bags].mean() - 1) / 2,
        C=last.C,
        objective=last.solution.objective,
        gap=last.solution.gap,
        converged=last.solution.gap <= options.tolerance,
        steps=steps,
        rounds=rounds,
    )


class _Round(NamedTuple):
    weights: np.ndarray
    programme: Programme
    C: float
    solution: Solution
    scores: np.ndarray
    peer_scores: np.ndarray
    coverage: float


def _refined(
    gram: Gram,
    options: Options,
    first: np.ndarray,
    make_programme: Callable[[Options], tuple[Programme, float]],
    unguided: bool,
) -> tuple[_Round, int, int]:
    """The last round that was kept, the rounds of refinement in it, and the solver's steps in all."""

    def run(weights: np.ndarray, previous: _Round | None) -> _Round:
        gram.weigh(weights)
        programme, C = make_programme(options)
        solution = _solve(programme, options, None if previous is None else previous.solution.dual * (C / previous.C))
        scores = gram.positive_scores(solution.dual) + solution.bias
        peer_scores = scores - gram.instance_coefficients(solution.dual) * gram.positive_norms()
        of_negatives = (solution.outputs - solution.dual * gram.diagonal())[gram.n_bags :]
        return _Round(weights, programme, C, solution, scores, peer_scores, coverage(first, peer_scores, of_negatives))

    kept = run(first, None)
    steps, rounds, agreed = kept.solution.steps, 0, np.zeros(len(first))
    temperature = options.temperature / max(1 - kept.coverage, 1e-3)  # bags with little junk have little to shed
    if unguided and options.rounds and gram.sizes.max() > 1:
        agreed, temperature = agreement(gram), CAUTION * temperature
        if options.C is None and (share := softening(kept.coverage)) < 1:
            options = replace(options, strength=options.strength * share)
            kept = run(first, kept)
            steps += kept.solution.steps
    floor = kept.coverage * (1 - options.narrowing)
    while rounds < options.rounds:
        weights = refine(first, blend(kept.peer_scores, agreed), gram.spans, temperature)
        if np.abs(weights - kept.weights).sum() / 2 < SETTLED * max(1, (gram.sizes > 1).sum()):
            break
        candidate = run(weights, kept)
        steps += candidate.solution.steps
        if candidate.coverage < floor:
            gram.weigh(kept.weights)
            break
        kept, rounds = candidate, rounds + 1
    return kept, rounds, steps


def _programme(
    gram: Gram, costs: Sequence[np.ndarray], shares: np.ndarray | None, options: Options
) -> tuple[Programme, float]:
    if shares is None:
        shares = np.add.reduceat(gram.weights**2, [span.start for span in gram.spans])
    C = float(options.C or options.strength * shares.mean())
    of_bags, of_negatives = (C * factors / len(factors) for factors in costs)
    targets = np.concatenate([2 * shares - 1, np.full_like(of_negatives, -1)])
    lower = np.concatenate([np.zeros_like(of_bags), -of_negatives])
    upper = np.concatenate([of_bags, np.zeros_like(of_negatives)])
    return Programme(gram, targets, lower, upper), C


def _solve(programme: Programme, options: Options, start: np.ndarray | None) -> Solution:
    if options.solver == "cvxpy":
        from .convex import solve_as_written

        return solve_as_written(programme)
    return solve(programme, options.tolerance, start)


def _checked_vectors(
    bags: Sequence[np.ndarray], negatives: np.ndarray, kernel: Kernel
) -> tuple[list[np.ndarray], np.ndarray]:
    if not len(bags) or not len(negatives):
        raise InvalidInputError(
            f"Got {len(bags)} positive bags and {len(negatives)} negatives. Give one or more of each."
        )
    arrays = [np.asarray(rows) for rows in (negatives, *bags)]
    for index, rows in enumerate(arrays):
        name = f"Bag {index - 1}" if index else "The array of negatives"
        if rows.ndim != 2 or not rows.size or rows.shape[1] != arrays[0].shape[1]:
            raise InvalidInputError(f"{name} has shape {rows.shape}. Give one or more rows, all of one length.")
        if not np.isfinite([rows.min(), rows.max()]).all():
            raise InvalidInputError(f"{name} contains NaN or infinity. Leave those rows out.")
        if kernel == "chi2" and rows.min() < 0:
            raise InvalidInputError(f"{name} has negative values, but chi2 compares histograms. Use the rbf kernel.")
    dtype = np.result_type(np.float32, *{rows.dtype for rows in arrays})
    return [rows.astype(dtype, copy=False) for rows in arrays[1:]], arrays[0].astype(dtype, copy=False)


def _first_weights(given: Sequence[ArrayLike] | None, gram: Gram) -> np.ndarray:
    if given is None:
        return normalise(np.ones(len(gram.positives)), gram.spans)
    arrays = [np.asarray(weights, dtype=np.float64) for weights in given]
    if [weights.shape for weights in arrays] != [(size,) for size in gram.sizes]:
        raise InvalidInputError("first_weights does not match the bags. Give one array a bag, one weight an instance.")
    if not all(weights.min() >= 0 and 0 < weights.sum() < np.inf for weights in arrays):
        raise InvalidInputError("first_weights must be finite and not negative, with one above 0 in every bag.")
    return normalise(np.concatenate(arrays), gram.spans)


def _factors(name: str, given: ArrayLike | None, count: int) -> np.ndarray:
    factors = np.ones(count) if given is None else np.asarray(given, dtype=np.float64)
    if factors.shape != (count,) or not ((factors > 0) & (factors < np.inf)).all():
        raise InvalidInputError(
            f"{name} has shape {factors.shape} or a value out of range. Give {count} positive numbers."
        )
    return factors
