"""sMIL and its baseline as scikit-learn classifiers.

`X` is a list of bags, each a 2-D array, with one label a bag; the greater label is the positive one. A single 2-D array
is read as bags of one. A bag scores as its best instance.
"""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, Literal, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from ..errors import InvalidInputError
from .kernels import Kernel, KernelTable
from .scale import follow_scale
from .smil import DEFAULTS, Fit, Options, SolverName, fit_smil

AnyKernel = Kernel | Literal["precomputed"]
Gamma = float | Literal["scale"]

_FLOATS: Any = [np.float64, np.float32]


def _stack(estimator: BaseEstimator, X: Any, reset: bool, **checks: Any) -> tuple[np.ndarray, np.ndarray | None]:
    """All instances, and the size of each bag, or None if `X` is one array of instances."""
    nested = isinstance(X, list | tuple) or getattr(X, "ndim", None) in (1, 3)
    sizes = None
    if nested and len(X) and np.ndim(next(iter(X))) == 2:
        bags = [check_array(bag, dtype=_FLOATS, **checks) for bag in X]
        X, sizes = np.concatenate(bags), np.array([len(bag) for bag in bags])
    return np.asarray(validate_data(estimator, cast(Any, X), reset=reset, dtype=_FLOATS, **checks)), sizes


def _split(instances: np.ndarray, sizes: np.ndarray) -> list[np.ndarray]:
    return np.split(instances, np.cumsum(sizes)[:-1])


class BagTransformer(TransformerMixin, BaseEstimator):
    """Applies a transformer to the instances of bags. It is fitted on all of them, each with its bag's label."""

    def __init__(self, transformer: Any) -> None:
        self.transformer = transformer

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.transformer.__sklearn_tags__().input_tags.allow_nan
        return tags

    def fit(self, X: Any, y: ArrayLike | None = None) -> Self:
        instances, sizes = _stack(self, X, reset=True, ensure_all_finite=False)
        labels = y if y is None or sizes is None else np.repeat(y, sizes, axis=0)
        self.transformer_ = cast(Any, clone(self.transformer)).fit(instances, labels)
        return self

    def transform(self, X: Any) -> list[np.ndarray] | np.ndarray:
        check_is_fitted(self)
        instances, sizes = _stack(self, X, reset=False, ensure_all_finite=False)
        rows = self.transformer_.transform(instances)
        rows = np.asarray(rows.toarray() if hasattr(rows, "toarray") else rows)
        return rows if sizes is None else _split(rows, sizes)


class _BagClassifier(ClassifierMixin, BaseEstimator):
    kernel: AnyKernel

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        assert tags.classifier_tags
        tags.classifier_tags.multi_class = False
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.positive_only = self.kernel == "chi2"
        return tags

    @property
    def coef_(self) -> np.ndarray:
        """The (1, features) weights of a linear model."""
        if self.kernel != "linear":
            raise AttributeError("coef_ exists only with the linear kernel.")
        check_is_fitted(self)
        return self.function_.coefficients[None] @ self.function_.vectors

    def decision_function(self, X: Any) -> np.ndarray:
        """The score of each instance or bag. `threshold_`, not zero, is the cut: scores shrink with the bags' size."""
        check_is_fitted(self)
        instances, sizes = _stack(self, X, reset=False)
        function = self.function_
        if self.kernel == "precomputed":
            scores = instances[:, function.vectors[:, 0].astype(int)] @ function.coefficients + function.bias
        else:
            scores = function.decision(instances)
        return scores if sizes is None else np.maximum.reduceat(scores, np.cumsum(sizes) - sizes)

    def predict(self, X: Any) -> np.ndarray:
        positive = self.decision_function(X) > self.threshold_
        return self.classes_[positive.astype(int)]

    def _training_set(self, X: Any, y: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """All instances, the size of each bag, and whether it is positive."""
        instances, sizes = _stack(self, X, reset=True)
        sizes = np.ones(len(instances), dtype=int) if sizes is None else sizes
        labels = column_or_1d(y, warn=True)
        check_consistent_length(sizes, labels)
        check_classification_targets(labels)
        self.classes_ = np.unique(labels)
        if len(self.classes_) != 2:
            raise InvalidInputError(
                f"Only binary classification is supported. y has {len(self.classes_)} class labels; give two."
            )
        return instances, sizes, labels == self.classes_[1]

    def _options(self, instances: np.ndarray, **fixed: Any) -> tuple[np.ndarray, Options]:
        """The rows that the kernel takes, and the parameters at the data's scale."""
        parameters = self.get_params(deep=False) | fixed
        if self.kernel == "precomputed":
            if instances.shape[0] != instances.shape[1]:
                raise InvalidInputError(
                    f"A precomputed kernel must be a square matrix, but the bags stack to {instances.shape}. "
                    "Give a column for each training instance, in order. To split bags into folds, use KernelTable."
                )
            parameters["kernel"] = KernelTable(instances)
            instances = np.arange(len(instances), dtype=np.float64)[:, None]
        scaled = parameters["gamma"] == "scale"
        if scaled:
            del parameters["gamma"]
        options = follow_scale(Options(**parameters), instances, choose_gamma=scaled)
        self.gamma_ = options.gamma
        return instances, options

    def _keep(self, fit: Fit) -> Self:
        if not fit.converged:
            message = f"The solver stopped at a duality gap of {fit.gap:.1e}. Scale the features or lower C."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        self.function_, self.threshold_, self.C_ = fit.function, fit.threshold, fit.C
        if self.kernel == "precomputed":  # the caller brings the values, so the model need not hold the matrix
            self.function_ = replace(fit.function, kernel=KernelTable(np.empty((0, 0))))
        self.intercept_ = np.array([fit.function.bias])
        self.objective_, self.gap_, self.converged_, self.n_iter_ = fit.objective, fit.gap, fit.converged, fit.steps
        return self


class SparseMIL(_BagClassifier):
    """Sparse multiple-instance learning with iterative refinement. The parameters are those of `smil.Options`.

    `gamma` and `strength` follow the data's scale, as `scale.follow_scale` says. With the kernel "precomputed", an
    instance is its row of kernel values with every training instance, in the order of the training bags.

    Attributes
    ----------
    function_ : the fitted `KernelFunction`
    instance_scores_, instance_weights_ : one array for each positive bag
    objective_, gap_, converged_ : the last objective, its relative duality gap, and whether that met `tolerance`
    n_iter_, n_rounds_ : the solver's steps in all, and the rounds of refinement that were run
    C_, gamma_, threshold_ : the C and gamma that were used, and the cut of `predict`
    coef_, intercept_ : the weights, for the linear kernel, and the bias
    """

    def __init__(
        self,
        kernel: AnyKernel = DEFAULTS.kernel,
        gamma: Gamma = "scale",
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
        self, X: Any, y: ArrayLike, first_weights: Sequence[Any] | None = None, costs: ArrayLike | None = None
    ) -> Self:
        """`costs` multiplies the slack of each bag in `X`.

        `first_weights` has an array for each bag in `X`, so that it is split into folds with them; those of negative
        bags are not used, and may be None. Outside cross-validation, one for each positive bag will do.
        """
        instances, sizes, positive = self._training_set(X, y)
        instances, options = self._options(instances)
        if first_weights is not None and len(first_weights) != positive.sum():
            if len(first_weights) != len(sizes):
                raise InvalidInputError(
                    f"first_weights has {len(first_weights)} entries for {len(sizes)} bags. "
                    "Give one for each bag in X, with None for the negative ones."
                )
            first_weights = list(compress(first_weights, positive))
        factors = np.ones(len(sizes)) if costs is None else column_or_1d(costs)
        check_consistent_length(sizes, factors)
        inside = np.repeat(positive, sizes)
        fit = fit_smil(
            _split(instances[inside], sizes[positive]),
            instances[~inside],
            options,
            first_weights=first_weights,
            bag_costs=factors[positive],
            negative_costs=np.repeat(factors, sizes)[~inside],
        )
        self.instance_scores_, self.instance_weights_, self.n_rounds_ = fit.scores, fit.weights, fit.rounds
        return self._keep(fit)


class SingleInstanceSVM(_BagClassifier):
    """The baseline: an SVM that takes every instance of a positive bag as positive.

    Each class costs `C` in all. Left at None it is 10, and follows the data's scale as `SparseMIL`'s strength does.
    """

    def __init__(self, kernel: AnyKernel = DEFAULTS.kernel, gamma: Gamma = "scale", C: float | None = None) -> None:
        self.kernel = kernel
        self.gamma = gamma
        self.C = C

    def fit(self, X: Any, y: ArrayLike) -> Self:
        instances, sizes, positive = self._training_set(X, y)
        instances, options = self._options(instances, strength=10.0, rounds=0)
        inside = np.repeat(positive, sizes)
        return self._keep(fit_smil(list(instances[inside, None]), instances[~inside], options))
