from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bagrank.errors import InvalidInputError
from bagrank.mil import metrics

rankings = st.lists(st.tuples(st.booleans(), st.integers(0, 9)), max_size=40).map(
    lambda rows: tuple(zip(*rows, (True, 4), (False, 5), strict=True))
)


@given(rankings, st.randoms())
def test_no_measure_gains_from_the_order_of_ties_or_minds_infinite_scores(ranking, random):
    rows = [(label, {0: -np.inf, 9: np.inf}.get(score, score)) for label, score in zip(*ranking, strict=True)]
    random.shuffle(rows)
    for measure in (metrics.average_precision, metrics.roc_auc, metrics.ndcg, partial(metrics.precision_at, k=3)):
        assert measure(*zip(*rows, strict=True)) == pytest.approx(measure(*ranking))


def test_a_short_ranking_by_hand():
    ranking = [0, 1, 1], [3, 2, 1]
    assert np.array(metrics.precision_recall_curve(*ranking)) == pytest.approx(np.array([[0, 3, 4], [0, 3, 6]]) / 6)
    assert metrics.average_precision(*ranking) == pytest.approx(7 / 12)
    assert metrics.roc_auc(*ranking) == 0
    assert metrics.ndcg(*ranking) == pytest.approx((1 / np.log2(3) + 1 / 2) / (1 + 1 / np.log2(3)))
    assert metrics.ndcg([1], [0]) == 1


@pytest.mark.parametrize(
    ("labels", "scores", "expected"),
    [
        ([1, 1, 0, 0], [4, 3, 2, 1], 0),
        ([1, 1, 0, 0], [1, 2, 3, 4], 1),
        ([1, 0, 0, 0], [1, 1, 1, 1], 0.5),
        ([0, 1, 0, 0, 0], [5, 4, 3, 2, 1], 0.25),
        ([1, 1, 0, 0], [3, 2, 2, 1], 0.25),
    ],
)
def test_equal_error_rate(labels, scores, expected):
    assert metrics.equal_error_rate(labels, scores) == pytest.approx(expected)


def test_precision_at_a_rank_and_at_a_recall():
    labels, scores = [0, 1, 1, 0, 1, 1], [6, 5, 4, 3, 2, 1]
    assert [metrics.precision_at(labels, scores, k) for k in (1, 4, 100)] == pytest.approx([0, 0.5, 4 / 6])
    assert [metrics.precision_at_recall(labels, scores, r) for r in (0.15, 0.5, 1)] == pytest.approx(
        [0.5, 2 / 3, 4 / 6]
    )
    assert metrics.precision_at([1, 0], [1, 1], 1) == 0.5


@pytest.mark.parametrize("ranking", [([0, 0], [1, 2]), ([1, 1], [1, 2]), ([1, 0], [1]), ([1, 0], [1, float("nan")])])
def test_what_can_not_be_measured_is_refused(ranking):
    with pytest.raises(InvalidInputError):
        metrics.roc_auc(*ranking)
