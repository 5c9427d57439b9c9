import subprocess
import sys
import tracemalloc
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.svm import SVC

from bagrank.errors import InvalidInputError
from bagrank.mil import gram, solver
from bagrank.mil.metrics import average_precision
from bagrank.mil.smil import Options, fit_smil

seeds = st.integers(0, 2**32 - 1)
kernels = st.sampled_from(["linear", "rbf", "chi2"])
costs = st.sampled_from([0.01, 1.0, 30.0, 1000.0])


def problem(seed, sizes, n_negatives, dimensions=5):
    rng = np.random.default_rng(seed)
    bags = [rng.random((size, dimensions)) for size in sizes]
    for bag in bags:
        bag[0, 0] += 1
    return bags, rng.random((n_negatives, dimensions))


def search_results(seed, n_bags, size, n_true, n_negatives, dimensions=64):
    """Unit vectors; the first `n_true` of each bag share a direction."""
    rng = np.random.default_rng(seed)

    def draw(count, true):
        rows = rng.normal(size=(count, dimensions))
        rows[:true, 0] += 5
        return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)

    return [draw(size, n_true) for _ in range(n_bags)], draw(n_negatives, 0)


def similarities(a, b, kernel):
    return pairwise_kernels(a, b, metric=kernel, filter_params=True, gamma=1.0)


def papers_objective(function, bags, negatives, C):
    """Computed from the fitted function alone."""
    norm = function.coefficients @ similarities(function.vectors, None, function.kernel) @ function.coefficients
    of_negatives = np.maximum(0, 1 + function.decision(negatives))
    of_bags = [max(0, (2 - len(bag)) / len(bag) - function.decision(bag).mean()) for bag in bags]
    return norm / 2 + C * of_negatives.mean() + C * np.mean(of_bags)


@given(seeds, st.lists(st.integers(1, 30), min_size=1, max_size=6), st.integers(1, 60), kernels, costs)
def test_both_solvers_reach_the_papers_objective(seed, sizes, n_negatives, kernel, C):
    bags, negatives = problem(seed, sizes, n_negatives)
    ours, theirs = (fit_smil(bags, negatives, Options(kernel, C=C, rounds=0, solver=s)) for s in ("newton", "cvxpy"))
    assert ours.converged
    assert np.abs(ours.function.coefficients).max() > 0
    assert ours.objective == pytest.approx(theirs.objective, rel=1e-4)
    assert ours.objective == pytest.approx(papers_objective(ours.function, bags, negatives, C), rel=1e-6)


@given(seeds, st.integers(2, 20), st.integers(2, 40), kernels, costs)
def test_bags_of_one_give_an_ordinary_svm(seed, n_bags, n_negatives, kernel, C):
    bags, negatives = problem(seed, [1] * n_bags, n_negatives)
    factors = np.random.default_rng(seed).uniform(0.5, 2, n_bags + n_negatives)
    options = Options(kernel, C=C, tolerance=1e-9)
    fit = fit_smil(bags, negatives, options, bag_costs=factors[:n_bags], negative_costs=factors[n_bags:])
    X, y = np.concatenate([*bags, negatives]), np.arange(n_bags + n_negatives) < n_bags
    svm = SVC(kernel="precomputed", C=C, tol=1e-8)
    svm.fit(similarities(X, X, kernel), y, sample_weight=factors / np.where(y, n_bags, n_negatives))
    assert fit.rounds == 0
    assert fit.function.decision(X) == pytest.approx(svm.decision_function(similarities(X, X, kernel)), abs=1e-3)


@given(seeds, st.lists(st.integers(1, 30), min_size=1, max_size=4), kernels)
def test_reported_scores_and_weights_belong_to_the_function(seed, sizes, kernel):
    bags, negatives = problem(seed, sizes, 40)
    fit = fit_smil(bags, negatives, Options(kernel))
    assert fit.negative_scores == pytest.approx(fit.function.decision(negatives))
    for bag, scores, weights in zip(bags, fit.scores, fit.weights, strict=True):
        assert scores == pytest.approx(fit.function.decision(bag))
        assert weights.min() >= 0
        assert weights.sum() == pytest.approx(1)


def test_both_solvers_refine_alike():
    bags, negatives = search_results(0, 3, 12, 4, 60)
    ours, theirs = (fit_smil(bags, negatives, Options(solver=name)) for name in ("newton", "cvxpy"))
    assert ours.rounds == theirs.rounds > 0
    assert np.concatenate(ours.weights) == pytest.approx(np.concatenate(theirs.weights), abs=2e-3)


@pytest.mark.parametrize(("first", "least"), [(np.ones((6, 20)), 0.35), (None, 0.3)])
def test_refinement_moves_the_weight_to_the_true_positives(first, least):
    fit = fit_smil(*search_results(0, 6, 20, 4, 300), first_weights=first)
    assert np.mean([weights[:4].sum() for weights in fit.weights]) > least  # from 0.2


def test_junk_in_the_middle_of_the_data_gains_nothing_from_being_near_everything():
    found = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        bags = [rng.normal(size=(size, 16)) / 4 for size in (20, 30, 25)]
        for bag in bags:
            bag[:5, 0] += 1.5
        fit = fit_smil(bags, rng.normal(size=(300, 16)) / 4)
        found.append(np.mean(fit.weights[0].argsort()[-5:] < 5))
    assert np.mean(found) > 0.95


def test_refinement_stops_when_the_weights_settle():
    assert 0 < fit_smil(*search_results(0, 6, 20, 4, 300), Options(rounds=100)).rounds < 15


def test_a_round_that_narrows_the_category_is_undone():
    bags, negatives = search_results(0, 4, 20, 10, 300)
    for bag in bags:
        bag[10:14] = np.roll(bag[:4], 1, axis=1)  # a second, rarer kind
    options = [Options(rounds=0), Options(temperature=0.05), Options(temperature=0.05, narrowing=1)]
    plain, guarded, unguarded = (fit_smil(bags, negatives, each, first_weights=np.ones((4, 20))) for each in options)
    assert unguarded.rounds > guarded.rounds == 0
    assert np.array_equal(guarded.function.decision(bags[0]), plain.function.decision(bags[0]))


def test_bags_without_junk_keep_their_weights_and_get_a_soft_margin():
    bags, negatives = search_results(0, 4, 20, 20, 300)
    fit = fit_smil(bags, negatives)
    assert (fit.rounds, fit.C) == (0, pytest.approx(10 / 20))
    for guidance in ({"first_weights": np.ones((4, 20))}, {"bag_shares": [1 / 20] * 4}):
        assert pytest.approx(300 / 20) == fit_smil(bags, negatives, **guidance).C


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_what_every_bag_has_outweighs_junk_that_is_as_frequent(kernel):
    """Each of three kinds of junk has as many instances as the category, but in two of the six bags."""
    shares = []
    for seed in range(5):
        bags, negatives = search_results(seed, 6, 20, 4, 300)
        for index, bag in enumerate(bags):
            bag[1:4] = np.roll(bag[1:4], 1 + index // 2, axis=1)
        fits = (
            fit_smil(bags, negatives, Options(kernel)),
            fit_smil(bags, negatives, Options(kernel), first_weights=np.ones((6, 20))),
        )
        shares.append([np.mean([weights[0] / weights[1:4].mean() for weights in fit.weights]) for fit in fits])
    with_agreement, by_scores_alone = np.mean(shares, axis=0)
    assert with_agreement > 1.3 * by_scores_alone


@given(seeds, st.lists(st.integers(1, 30), min_size=1, max_size=6), st.integers(1, 60), costs)
def test_the_solver_for_large_matrices_agrees(seed, sizes, n_negatives, C):
    arguments = *problem(seed, sizes, n_negatives), Options(C=C, rounds=0)
    with patch.object(solver, "PAIRWISE_FROM", 0):
        by_pairs = fit_smil(*arguments)
    assert by_pairs.converged
    assert papers_objective(by_pairs.function, *arguments[:2], C) == pytest.approx(fit_smil(*arguments).objective, 1e-4)


def test_warm_starts_on_a_large_matrix_reach_the_cold_optimum():
    bags, negatives = search_results(0, 10, 30, 6, 1000)
    warm = fit_smil(bags, negatives)
    cold = fit_smil(bags, negatives, Options(rounds=0), first_weights=warm.weights)
    assert warm.rounds > 0
    assert warm.objective == pytest.approx(cold.objective, rel=1e-4)


def test_first_weights_choose_between_two_senses():
    (bag,), negatives = search_results(0, 1, 60, 30, 200)
    bag[-10:] = np.roll(bag[:10], 1, axis=1)
    first = np.where(np.arange(60) >= 57, 1.0, 0.01)
    first[0] = 0
    wanted = np.arange(60) >= 50
    guided = fit_smil([bag], negatives, first_weights=[first])
    assert average_precision(wanted, fit_smil([bag], negatives).scores[0]) < 0.4
    assert average_precision(wanted, guided.scores[0]) > 0.9
    assert guided.weights[0][0] == 0


def test_known_shares_set_the_margins():
    bags, negatives = search_results(0, 1, 20, 10, 100)
    fit = fit_smil(bags, negatives, Options(C=1e5, rounds=0), bag_shares=[0.75])
    assert fit.scores[0].mean() == pytest.approx(0.5, abs=1e-3)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("size", [1, 10, 1000])
@pytest.mark.parametrize("strength", [1, 300, 10_000])
def test_float32_with_duplicates_converges_and_repeats(kernel, size, strength):
    bags, negatives = search_results(1, 1, size, size // 3, 150)
    arguments = [*bags, bags[0][:1], negatives[:1]], np.tile(negatives, (2, 1)), Options(kernel, strength=strength)
    fit = fit_smil(*arguments)
    assert fit.converged
    assert np.array_equal(fit.scores[0], fit_smil(*arguments).scores[0])


@pytest.mark.parametrize("kernel", ["linear", "rbf", "chi2"])
@pytest.mark.parametrize("value", [0.0, 1.0])
def test_identical_vectors_get_one_finite_score(kernel, value):
    fit = fit_smil([np.full((4, 3), value)], np.full((5, 3), value), Options(kernel))
    assert fit.converged
    assert fit.scores[0] == pytest.approx(np.full(4, fit.negative_scores[0]))


def test_a_tolerance_out_of_reach_is_reported():
    fit = fit_smil(*search_results(0, 3, 20, 4, 300), Options(tolerance=1e-300, strength=1000))
    assert fit.converged == (fit.gap == 0)
    assert fit.gap < 1e-6


def test_large_sets_are_approximated_in_linear_memory(monkeypatch):
    bags, negatives = search_results(0, 10, 50, 10, 4000, dimensions=32)
    exact = fit_smil(bags, negatives)
    monkeypatch.setattr(gram, "MAX_EXACT", 1000)
    monkeypatch.setattr(gram, "LANDMARKS", 256)
    tracemalloc.start()
    approximate = fit_smil(bags, negatives)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert approximate.converged
    assert peak < 4500**2 * 4 / 2
    assert np.corrcoef(exact.scores[0], approximate.function.decision(bags[0]))[0, 1] > 0.99


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bags": []}, "0 positive bags"),
        ({"bags": [np.ones((0, 2))]}, "Bag 0 has shape"),
        ({"bags": [np.ones((2, 3))]}, "Bag 0 has shape"),
        ({"negatives": np.full((2, 2), np.nan)}, "NaN"),
        ({"negatives": -np.ones((2, 2)), "options": Options("chi2")}, "histograms"),
        ({"first_weights": [[1]]}, "does not match"),
        ({"first_weights": [[0, 0]]}, "one above 0"),
        ({"bag_costs": [0]}, "1 positive numbers"),
        ({"negative_costs": [1]}, "2 positive numbers"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(InvalidInputError, match=message):
        fit_smil(**{"bags": [np.ones((2, 2))], "negatives": np.zeros((2, 2))} | change)


@pytest.mark.parametrize("wrong", [{"kernel": "poly"}, {"C": 0}, {"gamma": "scale"}, {"rounds": -1}, {"solver": "smo"}])
def test_bad_options_are_named(wrong):
    with pytest.raises(InvalidInputError, match=next(iter(wrong))):
        Options(**wrong)


def test_fitting_needs_only_numpy():
    script = """
import sys, numpy
from bagrank.mil import smil
smil.fit_smil([numpy.eye(3)], numpy.ones((2, 3)))
sys.exit(bool({"sklearn", "cvxpy", "scipy", "numba"} & set(sys.modules)))
"""
    subprocess.run([sys.executable, "-c", script], check=True)
