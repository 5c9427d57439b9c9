"""The programme handed to cvxpy as the paper writes it: slow, and the reference for our own solver."""

import cvxpy as cp
import numpy as np

from ..errors import BagrankError
from .solver import Programme, Solution, assess


def solve_as_written(programme: Programme) -> Solution:
    """Solve for w, b and the slacks. A kernel enters through a square root of its matrix, which plays φ."""
    gram, targets, lower, upper = programme
    split, features = gram.n_bags, gram.features().astype(np.float64)
    w, b = cp.Variable(features.shape[1]), cp.Variable()
    bag_slack, negative_slack = cp.Variable(split, nonneg=True), cp.Variable(len(targets) - split, nonneg=True)
    bags = features[:split] @ w + b >= targets[:split] - bag_slack
    negatives = features[split:] @ w + b <= -1 + negative_slack
    objective = cp.sum_squares(w) / 2 + -lower[split:] @ negative_slack + upper[:split] @ bag_slack
    problem = cp.Problem(cp.Minimize(objective), [bags, negatives])
    problem.solve(solver=cp.CLARABEL, tol_gap_abs=1e-12)  # the objective shrinks with the square of the bag size
    if b.value is None:
        raise BagrankError(f"cvxpy ended with status {problem.status}. Scale the features, or use the default solver.")
    dual = np.concatenate([np.asarray(bags.dual_value), -np.asarray(negatives.dual_value)]).clip(lower, upper)
    return assess(programme, dual, gram.dot(dual), np.asarray(b.value).item(), problem.solver_stats.num_iters or 0)
