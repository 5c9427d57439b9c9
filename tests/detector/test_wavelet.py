from itertools import product

import numpy as np
import pytest
import pywt
from scipy import ndimage

from bagrank.detector import boosting, wavelet
from bagrank.detector.cascade import all_windows, sift
from bagrank.errors import InvalidInputError
from tests.detector.scenes import scene


def test_the_transform_is_pywavelets_bior22():
    grey = np.random.default_rng(0).integers(0, 256, (48, 64), np.uint8)
    bands = wavelet.transform(grey, wavelet.filter_bank("bior2.2"))

    def level(image):
        """Undecimated, with unit gain. PyWavelets centres its high pass on the next pixel, and negates it."""
        ((a, (h, v, d)),) = pywt.swt2(image, "bior2.2", 1)
        return a / 2, -np.roll(h, 1, 0) / 2, -np.roll(v, 1, 1) / 2, np.roll(d, (1, 1), (0, 1)) / 2

    a1, h1, v1, _ = (band[::2, ::2] for band in level(grey.astype(float)))
    expected = np.array([h1, v1, *level(a1)])
    assert np.abs(expected).mean(axis=(1, 2)).min() > 1
    np.testing.assert_allclose(bands[:, 3:-3, 3:-3], expected[:, 3:-3, 3:-3], atol=1e-3)


@pytest.mark.parametrize("name", ["haar", "db2", "rbio2.2", "bior4.4", "sym4"])
def test_any_wavelet_gives_pywavelets_coefficients(name):
    grey = np.random.default_rng(0).integers(0, 256, (48, 64), np.uint8)
    bands = wavelet.transform(grey, wavelet.filter_bank(name))
    ((_, (horizontal, vertical, _)),) = pywt.swt2(grey.astype(float), name, 1)
    for ours, theirs in ((bands[wavelet.H1], horizontal), (bands[wavelet.V1], vertical)):
        shifted = (np.roll(theirs, shift, (0, 1))[::2, ::2] for shift in product(range(-2, 3), repeat=2))
        assert min(np.abs(ours + band / 2)[4:-4, 4:-4].max() for band in shifted) < 1e-3
    assert wavelet.encode(grey[:47], name).shape[1:] == (23, 32)


def test_an_unknown_wavelet_is_refused():
    with pytest.raises(InvalidInputError, match="haar"):
        wavelet.filter_bank("morl")


def test_codes_survive_a_change_of_light_but_not_of_picture():
    grey = scene(0).photo.grey
    codes = wavelet.encode(grey)
    assert codes.max() < wavelet.BINS
    assert (wavelet.encode((grey * 0.7 + 60).round().astype(np.uint8)) == codes).mean() > 0.7
    assert (wavelet.encode(scene(1).photo.grey) == codes).mean() < 0.3


def test_a_patch_with_its_border_has_the_codes_that_a_scan_sees():
    grey = ndimage.gaussian_filter(np.random.default_rng(0).integers(0, 256, (120, 120), np.uint8), 1)
    border, inner = wavelet.BORDER, 10
    patch = np.ascontiguousarray(grey[20:, 20:][: 2 * (inner + 2 * border), : 2 * (inner + 2 * border)])
    cells = np.s_[:, border : border + inner - wavelet.GROUP_REACH, border : border + inner - wavelet.GROUP_REACH]
    assert (wavelet.encode(patch)[cells] == wavelet.encode(grey)[:, 10:, 10:][cells]).mean() > 0.99


def test_a_stage_sums_its_tables_at_each_window():
    rng = np.random.default_rng(0)
    codes = rng.integers(0, wavelet.BINS, (3, 9, 11), np.uint8)
    features, tables = rng.integers(0, 3, (16, 3)), rng.normal(size=(16, wavelet.BINS)).astype(np.float32)
    starts = all_windows(9, 11, 3, 3)
    expected = np.array(
        [
            sum(table[codes[group, row + y, column + x]] for table, (group, y, x) in zip(tables, features, strict=True))
            for row in range(7)
            for column in range(9)
        ]
    )
    passed, scores = sift(codes, starts, features, tables, 0.0)
    assert 0 < len(passed) < len(starts)
    assert passed.tolist() == starts[expected >= 0].tolist()
    assert scores == pytest.approx(expected[expected >= 0], abs=1e-4)


def test_boosting_beats_naive_bayes_when_features_repeat():
    def samples(seed, shift):
        values = np.random.default_rng(seed).normal(shift, 1, (6, 2000))
        return np.digitize(values, [-1, 0, 1]).astype(np.uint8)[[0] * 20 + [1, 2, 3, 4, 5]]

    def error(rounds):
        tables = boosting.boost(samples(0, 0.6), samples(1, -0.6), rounds)
        part, clutter = boosting.score(tables, samples(2, 0.6)), boosting.score(tables, samples(3, -0.6))
        return (part[:, None] <= clutter).mean()

    assert error(20) < error(1) / 2


def test_cross_validation_prefers_a_real_feature_to_a_memorised_one():
    rng = np.random.default_rng(0)
    folds = np.arange(400) < 200
    positives = np.array([rng.integers(0, 40, 400), np.where(folds, 3, 7)], np.uint8)
    real, memorised = boosting.held_out_loss(positives, folds, rng.integers(0, 81, (2, 2000), np.uint8))
    assert real < 0.95 < memorised
