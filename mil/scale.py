"""Options that give the same model whatever the unit of the features."""

import warnings
from dataclasses import replace

import numpy as np
from sklearn.metrics.pairwise import additive_chi2_kernel
from sklearn.utils.validation import check_non_negative

from .gram import sample_rows
from .kernels import kernel_matrix
from .smil import Options

SAMPLE = 300


def follow_scale(options: Options, instances: np.ndarray, choose_gamma: bool) -> Options:
    """Gamma becomes 2 over the instances' mean distance, which is about 1 for vectors of unit length.

    A kernel with no gamma has no bound, so the strength is divided by the instances' variance in its feature space.
    """
    sample = sample_rows(instances, SAMPLE).astype(np.float64)
    if options.kernel not in ("rbf", "chi2"):
        products = kernel_matrix(sample, sample, options.kernel, options.gamma)
        variance = products.diagonal().mean() - products.mean()
        return replace(options, strength=options.strength / variance) if variance > 0 else options
    if options.kernel == "chi2":
        check_non_negative(instances, "the chi2 kernel, which compares histograms")
        distance = -additive_chi2_kernel(sample).mean()
    else:
        distance = 2 * instances.var(axis=0, dtype=np.float64).sum()
    if choose_gamma:
        return replace(options, gamma=2 / distance if distance > 0 else 1.0)
    if options.gamma * distance > 100:
        message = f"With gamma={options.gamma}, hardly two instances are alike. 'scale' would use {2 / distance:.2g}."
        warnings.warn(message, stacklevel=4)
    return options
