import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score

from bagrank.detector.boxes import as_boxes, hits, overlaps, suppress
from bagrank.detector.model import fuse
from bagrank.detector.scoring import FALSE, HIT, IGNORED, Curve, match

TRUTH = as_boxes([0, 0, 30, 20])
place, length = st.floats(0, 100), st.floats(1, 60)
detections = st.lists(st.tuples(place, place, length, length, st.floats(-1, 2)), max_size=40)


@pytest.mark.parametrize(
    ("box", "is_hit"),
    [
        ([9.9, 0, 30, 20], True),
        ([10.1, 0, 30, 20], False),
        ([-7, 0, 44, 20], True),
        ([-8, 0, 46, 20], False),
        ([5.5, 0, 19, 20], False),
    ],
)
def test_a_hit_is_near_and_about_as_wide(box, is_hit):
    assert hits(as_boxes(box), TRUTH)[0, 0] == is_hit


def test_a_second_hit_is_false_and_an_ignored_region_counts_for_nothing():
    found = np.array([[1, 0, 30, 20, 0.5], [0, 0, 30, 20, 0.9], [110, 110, 30, 20, 0.8], [300, 0, 30, 20, 0.7]])
    assert match(found, TRUTH, as_boxes([100, 100, 80, 80]))[0].tolist() == [FALSE, HIT, IGNORED, FALSE]


def test_figures_of_a_small_curve():
    curve = Curve(np.array([0.9, 0.8, 0.7, 0.4, 0.3]), np.array([1, 0, 1, 0, 0], bool), n_parts=3, n_images=2)
    assert curve.average_precision == pytest.approx((1 + 2 / 3) / 3)
    assert curve.auc == pytest.approx((1 / 3 + 2 / 3) / 2)
    assert curve.best_threshold() == pytest.approx(0.55)
    assert curve.at(0.55) == pytest.approx((2 / 3, 2 / 3))


@given(st.lists(st.booleans(), min_size=1, max_size=30).filter(any))
def test_average_precision_agrees_with_scikit_learn(right):
    scores = -np.arange(len(right), dtype=float)
    assert Curve(scores, np.array(right), sum(right), 1).average_precision == pytest.approx(
        average_precision_score(right, scores)
    )


@given(detections)
def test_suppression_keeps_the_best_and_leaves_no_close_pair(rows):
    found = np.reshape(rows, (-1, 5))
    kept = suppress(found, softness=1e-9)
    assert kept[:1, 4].tolist() == sorted(found[:, 4])[-1:]
    assert (np.diff(kept[:, 4]) <= 0).all()
    assert (np.triu(overlaps(kept, kept), 1) < 0.6).all()


def test_suppression_averages_the_boxes_that_agree():
    found = np.array([[0, 0, 30, 20, 1.0], [4, 0, 30, 20, 1.0], [100, 0, 30, 20, 0.5]])
    assert suppress(found, softness=0.1).tolist() == [[2, 0, 30, 20, 1], [100, 0, 30, 20, 0.5]]


def test_what_both_detectors_see_beats_what_one_sees():
    wavelet = np.array([[100, 0, 30, 20, 1.0], [2, 0, 30, 20, 0.8]])
    fused = fuse(wavelet, np.array([[0, 0, 30, 20, 0.8]]), 0.5)
    assert fused == pytest.approx(np.array([[1, 0, 30, 20, 0.8], [100, 0, 30, 20, 0.5]]))
