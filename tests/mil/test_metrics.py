import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

from bagrank.errors import InvalidInputError
from bagrank.mil import metrics

rankings = st.lists(st.tuples(st.booleans(), st.integers(0, 9)), max_size=40).map(
    lambda rows: tuple(zip(*rows, (True, 4), (False, 5), strict=True))
)


@given(rankings)
def test_measures_agree_with_scikit_learn_also_on_ties(ranking):
    labels, scores = ranking
    assert metrics.average_precision(*ranking) == pytest.approx(reference.average_precision_score(*ranking))
    assert metrics.roc_auc(*ranking) == pytest.approx(reference.roc_auc_score(*ranking))
    assert metrics.ndcg(*ranking) == pytest.approx(reference.ndcg_score([labels], [scores]))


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
