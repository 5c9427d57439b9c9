"""sMIL beside cvxpy and libsvm, and its growth up to 100,000 negatives.

Run as `python -m bagrank.tools.bench.smil`. The vectors are synthetic: unit length, 384 floats, in clusters.
"""

import time
import tracemalloc
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import typer
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.svm import SVC

from ...mil.refinement import coverage, refine
from ...mil.smil import DEFAULTS, Fit, Options, fit_smil
from ..cli.common import print_table


def make_problem(n_bags: int, size: int, n_negatives: int) -> tuple[list[np.ndarray], np.ndarray]:
    """Each vector lies near one of 200 subjects; three in ten of a bag show the first, which no negative does."""
    rng = np.random.default_rng(0)
    subjects = rng.standard_normal((200, 384), dtype=np.float32)

    def draw(count: int, relevant: int) -> np.ndarray:
        rows = subjects[np.where(np.arange(count) < relevant, 0, rng.integers(1, 200, count))]
        rows += rng.standard_normal(rows.shape, dtype=np.float32)
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    return [draw(size, size * 3 // 10) for _ in range(n_bags)], draw(n_negatives, 0)


def fit_weighted(bags: list[np.ndarray], negatives: np.ndarray, options: Options) -> Fit:
    """With first weights, so that refinement follows the scores alone, as `libsvm_rounds` does."""
    return fit_smil(bags, negatives, options, first_weights=[np.ones(len(bag)) for bag in bags])


def libsvm_rounds(bags: list[np.ndarray], negatives: np.ndarray, options: Options) -> np.ndarray:
    """The same rounds as an ordinary SVM on the weighted bag means, with one kernel matrix for all rounds.

    libsvm has one margin for all bags, so they share their mean effective size. Returns the instances' scores.
    """
    n_bags, size = len(bags), len(bags[0])
    split, spans = n_bags * size, [slice(start, start + size) for start in range(0, n_bags * size, size)]
    everything = np.concatenate([*bags, negatives])
    similarities = pairwise_kernels(everything, metric=str(options.kernel), filter_params=True, gamma=options.gamma)
    gram = similarities[split - n_bags :, split - n_bags :].astype(np.float64)
    positive = np.arange(len(gram)) < n_bags
    costs = np.where(positive, 1 / n_bags, 1 / len(negatives))
    first = weights = np.full(split, 1 / size)
    scores, temperature = np.zeros(split), None
    for _ in range(options.rounds + 1):
        means = (np.repeat(np.eye(n_bags), size, axis=1) * weights).astype(np.float32)
        rows = means @ similarities[:split]
        gram[:n_bags] = np.hstack([rows[:, :split] @ means.T, rows[:, split:]])
        gram[:, :n_bags] = gram[:n_bags].T
        svm = SVC(kernel="precomputed", C=options.strength).fit(gram, positive, sample_weight=costs)
        dual = np.zeros(len(gram), np.float32)
        dual[svm.support_] = np.ravel(svm.dual_coef_)
        own = dual[:n_bags] @ means
        scores = similarities[:split] @ np.concatenate([own, dual[n_bags:]])
        peers = scores - own * similarities.diagonal()[:split]
        if temperature is None:
            of_negatives = (gram @ dual - dual * gram.diagonal())[n_bags:]
            temperature = options.temperature / (1 - coverage(first, peers, of_negatives))
        weights = refine(first, peers, spans, temperature)
    return scores


def seconds(job: Callable[[], object], repeats: int) -> float:
    """The shortest of several runs."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def against_peers() -> None:
    bags, negatives = make_problem(20, 50, 2000)
    as_written = {
        kernel: seconds(partial(fit_smil, bags, negatives, Options(kernel, rounds=0, solver="cvxpy")), 1)
        for kernel in ("rbf", "linear")
    }
    rows = []
    sharp = Options(temperature=0.25, narrowing=1)  # the defaults settle before their last round on these vectors
    for options in (DEFAULTS, sharp, replace(sharp, kernel="linear")):
        fit = fit_weighted(bags, negatives, options)
        same_rounds = replace(options, rounds=fit.rounds)
        ours = seconds(partial(fit_weighted, bags, negatives, options), 7)
        libsvm = seconds(partial(libsvm_rounds, bags, negatives, same_rounds), 5)
        agreement = np.corrcoef(np.concatenate(fit.scores), libsvm_rounds(bags, negatives, same_rounds))[0, 1]
        peers = (f"{peer:.3f} s ({peer / ours:.1f}x)" for peer in (libsvm, as_written[str(options.kernel)]))
        rows.append((options.kernel, fit.rounds, f"{ours:.3f} s", *peers, f"{agreement:.4f}"))
    columns = ("Kernel", "Rounds", "Ours", "libsvm, same rounds", "cvxpy, one solve", "Correlation with libsvm")
    print_table(columns, rows, "20 bags of 50 and 2,000 negatives")


def growth(shapes: list[tuple[int, int, int]], repeats: int, title: str) -> None:
    rows = []
    for shape in shapes:
        bags, negatives = make_problem(*shape)
        for options in (DEFAULTS, replace(DEFAULTS, kernel="linear")):
            tracemalloc.start()
            fit = fit_weighted(bags, negatives, options)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            taken = seconds(partial(fit_weighted, bags, negatives, options), repeats)
            rows.append((*shape, options.kernel, f"{taken * 1000:.1f}", f"{peak / 1e6:.0f}", fit.converged))
    print_table(("Bags", "Size", "Negatives", "Kernel", "ms", "MB beyond the data", "Converged"), rows, title)


def main(peers: bool = True, large: bool = True) -> None:
    growth([(1, 10, 300), (1, 100, 300), (1, 1000, 300)], 9, "One request")
    if peers:
        against_peers()
    if large:
        growth([(20, 100, 10_000), (60, 100, 30_000), (200, 100, 100_000)], 1, "Large training sets")


if __name__ == "__main__":
    typer.run(main)
