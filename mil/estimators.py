"""sMIL and its baseline as scikit-learn classifiers.

`X` is a list of bags, each a 2-D array, with one label a bag; the greater label is the positive one. A single 2-D array
is read as bags of one. A bag scores as its best instance.
"""

import warnings
from collections.abc import Sequence
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from ..errors import InvalidInputError
from .kernels import KernelName
from .smil import DEFAULTS, Fit, Options, SolverName, fit_smil

_FLOATS: Any = [np.float64, np.float32]


class _BagClassifier(ClassifierMixin, BaseEstimator):
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        assert tags.classifier_tags
        tags.classifier_tags.multi_class = False
        return tags

    def decision_function(self, X: Any) -> np.ndarray:
        """The score of each instance or bag. `threshold_`, not zero, is the cut: scores shrink with the bags' size."""
        check_is_fitted(self)
        instances, sizes = self._instances(X, reset=False)
        return np.maximum.reduceat(self.function_.decision(instances), np.cumsum(sizes) - sizes)

    def predict(self, X: Any) -> np.ndarray:
        positive = self.decision_function(X) > self.threshold_
        return self.classes_[positive.astype(int)]

    def _instances(self, X: Any, reset: bool) -> tuple[np.ndarray, np.ndarray]:
        """All instances, and the size of each bag."""
        nested = isinstance(X, list | tuple) or (isinstance(X, np.ndarray) and X.ndim in (1, 3))
        sizes = None
        if nested and len(X) and np.ndim(X[0]) == 2:
            bags = [check_array(bag, dtype=_FLOATS) for bag in X]
            X, sizes = np.concatenate(bags), np.array([len(bag) for bag in bags])
        instances = np.asarray(validate_data(self, cast(Any, X), reset=reset, dtype=_FLOATS))
        return instances, np.ones(len(instances), dtype=int) if sizes is None else sizes

    def _training_set(self, X: Any, y: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """All instances, the size of each bag, and whether it is positive."""
        instances, sizes = self._instances(X, reset=True)
        labels = column_or_1d(y, warn=True)
        check_consistent_length(sizes, labels)
        check_classification_targets(labels)
        self.classes_ = np.unique(labels)
        if len(self.classes_) != 2:
            raise InvalidInputError(
                f"Only binary classification is supported. y has {len(self.classes_)} class labels; give two."
            )
        return instances, sizes, labels == self.classes_[1]

    def _keep(self, fit: Fit) -> Self:
        if not fit.converged:
            message = f"The solver stopped at a duality gap of {fit.gap:.1e}. Scale the features or lower C."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        self.function_, self.threshold_, self.C_ = fit.function, fit.threshold, fit.C
        self.objective_, self.gap_, self.converged_, self.n_iter_ = fit.objective, fit.gap, fit.converged, fit.steps
        return self


class SparseMIL(_BagClassifier):
    """Sparse multiple-instance learning with iterative refinement. The parameters are those of `smil.Options`.

    Attributes
    ----------
    function_ : the fitted `KernelFunction`
    instance_scores_, instance_weights_ : one array for each positive bag
    objective_, gap_, converged_ : the last objective, its relative duality gap, and whether that met `tolerance`
    n_iter_, n_rounds_ : the solver's steps in all, and the rounds of refinement that were run
    C_, threshold_ : the C that was used, and the cut of `predict`
    """

    def __init__(
        self,
        kernel: KernelName = DEFAULTS.kernel,
        gamma: float = DEFAULTS.gamma,
        C: float | None = DEFAULTS.C,
        strength: float = DEFAULTS.strength,
        rounds: int = DEFAULTS.rounds,
        temperature: float = DEFAULTS.temperature,
        narrowing: float = DEFAULTS.narrowing,
        solver: SolverName = DEFAULTS.solver,
        tolerance: float = DEFAULTS.tolerance,
    ) -> None:
        self.kernel = kernel
        self.gamma = gamma
        self.C = C
        self.strength = strength
        self.rounds = rounds
        self.temperature = temperature
        self.narrowing = narrowing
        self.solver = solver
        self.tolerance = tolerance

    def fit(
        self, X: Any, y: ArrayLike, first_weights: Sequence[ArrayLike] | None = None, costs: ArrayLike | None = None
    ) -> Self:
        """`first_weights` has an array for each positive bag. `costs` multiplies the slack of each bag in `X`."""
        options = Options(**self.get_params())
        instances, sizes, positive = self._training_set(X, y)
        factors = np.ones(len(sizes)) if costs is None else column_or_1d(costs)
        check_consistent_length(sizes, factors)
        inside = np.repeat(positive, sizes)
        fit = fit_smil(
            np.split(instances[inside], np.cumsum(sizes[positive])[:-1]),
            instances[~inside],
            options,
            first_weights=first_weights,
            bag_costs=factors[positive],
            negative_costs=np.repeat(factors, sizes)[~inside],
        )
        self.instance_scores_, self.instance_weights_, self.n_rounds_ = fit.scores, fit.weights, fit.rounds
        return self._keep(fit)


class SingleInstanceSVM(_BagClassifier):
    """The baseline: an SVM that takes every instance of a positive bag as positive. Each class costs `C` in all."""

    def __init__(self, kernel: KernelName = DEFAULTS.kernel, gamma: float = DEFAULTS.gamma, C: float = 10.0) -> None:
        self.kernel = kernel
        self.gamma = gamma
        self.C = C

    def fit(self, X: Any, y: ArrayLike) -> Self:
        options = Options(**self.get_params(), rounds=0)
        instances, sizes, positive = self._training_set(X, y)
        inside = np.repeat(positive, sizes)
        return self._keep(fit_smil(list(instances[inside, None]), instances[~inside], options))
