import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bagrank.mil import propagation
from bagrank.mil.calibration import held_out_cut, ridge
from bagrank.mil.propagation import Anchors, Propagation


def unit(rows):
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)


@given(st.integers(0, 1000), st.integers(1, 5))
def test_the_mean_is_the_gaussian_process_posterior(seed, step):
    random = np.random.default_rng(seed)
    everything, verdicts = unit(random.normal(size=(40, 6))), random.normal(size=40) * 3
    belief, known = Propagation(everything[10:], Anchors(everything[:10]), verdicts[:10], 3 * step), [*range(10)]
    for _ in range(3):
        for item in belief.choose(step, threshold=0):
            belief.observe(item, verdicts[10 + item])
            known.append(10 + item)
    cosines, level = everything @ everything.T, verdicts[:10].mean()
    kernel = propagation.VARIANCE * np.exp(2 * propagation.GAMMA * (cosines - 1))
    kernel[10:, 10:] += propagation.TREND * cosines[10:, 10:]
    noisy = kernel[np.ix_(known, known)] + propagation.NOISE * np.eye(len(known))
    assert len(set(known)) == len(known)
    assert belief.mean == pytest.approx(
        level + kernel[10:, known] @ np.linalg.solve(noisy, verdicts[known] - level), abs=1e-3
    )


@given(st.integers(0, 1000))
def test_a_group_is_found_although_its_look_alikes_are_all_doubtful(seed):
    random = np.random.default_rng(seed)
    groups = random.permutation(np.arange(96) % 8)
    items = unit(np.eye(64)[groups] + 0.08 * random.normal(size=(96, 64)))
    verdicts = np.where(groups == 0, 1, random.normal(-5.5, 1, 96))
    belief = Propagation(items, Anchors(unit(random.normal(size=(30, 64)))), np.full(30, -13.0), 28)
    for _ in range(7):
        for item in belief.choose(4, threshold=-5):
            belief.observe(item, verdicts[item])
    assert belief.mean[groups == 0].min() > belief.mean[groups != 0].max()


def test_the_cut_rises_with_the_positives_and_with_the_strongest_negatives():
    clutter, varied = np.full(300, -1.0), np.linspace(-0.2, 1, 30)
    assert held_out_cut(varied, clutter) < held_out_cut(np.full(30, 0.9), clutter)
    assert held_out_cut(varied, clutter) < held_out_cut(varied, np.append(clutter, [-0.1] * 5))


@pytest.mark.parametrize("rows", [5, 50])
def test_ridge_agrees_with_scikit_learn(rows):
    from sklearn.linear_model import Ridge

    inputs = np.random.default_rng(0).normal(size=(rows, 10))
    targets = np.sin(inputs).sum(axis=1)
    weights, bias = ridge(inputs, targets, 0.7)
    assert inputs @ weights + bias == pytest.approx(Ridge(0.7).fit(inputs, targets).predict(inputs), abs=1e-5)
