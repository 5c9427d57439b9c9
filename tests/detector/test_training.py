from dataclasses import replace

import numpy as np
import pytest

from bagrank.detector.boxes import as_boxes, hits
from bagrank.detector.cascade import Window
from bagrank.detector.cascade_training import variations
from bagrank.detector.discovery import discover
from bagrank.detector.model import THRESHOLD, PartDetector
from bagrank.detector.photo import Example, Photo, Shape
from bagrank.detector.selection import Instance, confidence_costs, costs_for
from bagrank.detector.self_training import Bars, self_train
from bagrank.detector.settings import TrainingOptions
from bagrank.detector.training import train
from bagrank.errors import InvalidInputError
from bagrank.features.encoders import Encoders
from tests.detector.scenes import curve, png, scene, scenes

LABELLED, NEGATIVES, TEST = scenes(0, 6), scenes(50, 2, parts=0), scenes(100, 8, parts=2) + scenes(120, 3, parts=0)


@pytest.fixture(scope="module")
def encoder():
    return Encoders().small


@pytest.fixture(scope="module")
def trained(encoder):
    """With the defaults, on unlabelled photos of which half lack the part."""
    pool, rounds = scenes(200, 6) + scenes(300, 6, parts=0), []
    outcome = train(
        LABELLED + NEGATIVES, [example.photo for example in pool], encoder, TrainingOptions(), 448, rounds.append
    )
    return outcome.detector, rounds, {example.photo: example.boxes for example in pool}


def test_each_member_and_their_ensemble_find_the_parts(trained):
    ensemble = trained[0].ensemble
    assert 0 < ensemble.weight < 1
    for detector in (ensemble, ensemble.wavelet, ensemble.tokens):
        assert curve(detector, TEST).average_precision > 0.9
    assert min(curve(ensemble, TEST).at(trained[0].threshold)) > 0.85


def test_self_training_adds_only_real_parts_and_stops_by_itself(trained):
    _, rounds, truth = trained
    added = [part for finished in rounds for part in finished.added]
    assert len(added) >= 4
    assert all(hits(box[None], truth[photo]).any() for photo, box in added)
    assert len(rounds) < TrainingOptions().rounds


@pytest.mark.parametrize("fast", [False, True])
def test_a_stored_detector_gives_boxes_in_the_pixels_of_a_large_image(trained, encoder, fast):
    data, example = trained[0].to_bytes("print"), scene(400)
    found = PartDetector.from_bytes(data, encoder, "print").detect(png(example, enlarge=8), fast)
    assert found.tolist() == trained[0].detect(png(example, enlarge=8), fast).tolist()
    assert hits(found[found[:, 4] >= THRESHOLD], example.boxes * 8).tolist() == [[True]]
    assert found[0, 2] / found[0, 3] == pytest.approx(1.5, rel=0.1)
    with pytest.raises(InvalidInputError, match="Train it again"):
        PartDetector.from_bytes(data, encoder, "another")


def test_zoom_finds_parts_that_are_small_for_their_image(trained):
    tiles = [scene(500 + number, parts=int(number == 0)) for number in range(9)]
    photo = Photo(np.vstack([np.hstack([tile.photo.pixels for tile in tiles[row : row + 3]]) for row in (0, 3, 6)]))
    cascade = trained[0].ensemble.wavelet
    assert not hits(cascade.detect(photo)[:1], tiles[0].boxes).any()
    assert hits(trained[0].ensemble.detect(photo, zoom=3)[:1], tiles[0].boxes).all()


@pytest.mark.parametrize("shape", [(1, 1), (2, 900), (900, 3)])
def test_odd_images_hold_no_part(trained, shape):
    found = trained[0].ensemble.detect(Photo(np.full((*shape, 3), 90, np.uint8)))
    assert (found[:, 4] < trained[0].threshold).all()


@pytest.mark.parametrize("method", ["wavelet", "tokens"])
def test_unlabelled_parts_do_not_poison_training(encoder, method):
    half_labelled = [replace(example, boxes=example.boxes[:1]) for example in scenes(0, 6, parts=2)]
    outcome = train(half_labelled + NEGATIVES, [], encoder, TrainingOptions(method), 448)
    assert outcome.unlabelled_parts >= 3
    assert min(curve(outcome.detector.ensemble, TEST).at(outcome.detector.threshold)) > 0.8


def test_one_box_is_enough_and_a_seed_repeats(encoder):
    first, second = (train(LABELLED[:1] + NEGATIVES, [], encoder, TrainingOptions(), 448) for _ in range(2))
    assert first.labels_only is None
    assert curve(first.detector.ensemble, TEST).average_precision > 0.7
    assert first.detector.to_bytes("") == second.detector.to_bytes("")


def test_a_tilted_part_is_turned_upright():
    def bar(angle):
        y, x = np.mgrid[-50:50, -50:50] + 0.5
        line = np.abs(y * np.cos(angle) - x * np.sin(angle)) < 4
        return Photo(np.repeat(line[..., None] * np.uint8(255), 3, axis=2))

    box = as_boxes([35, 40, 30, 20])
    window = Window.for_shape(Shape.of([Example(bar(0), box)]))
    upright, corrected, tilted = (
        variations(Example(bar(angle), box, angles=known), window, 4, False, np.random.default_rng(0)).astype(int)
        for angle, known in ((0, None), (0.5, np.array([0.5])), (0.5, None))
    )
    assert np.abs(corrected - upright).mean() < np.abs(tilted - upright).mean() / 4


@pytest.mark.parametrize("metric", ["mse", "encoder"])
def test_distance_metrics_prefer_a_part_to_confident_clutter(encoder, metric):
    known = [Instance(example.photo, example.boxes[0]) for example in LABELLED]
    box = TEST[0].boxes[0]
    candidates = [Instance(TEST[0].photo, np.append(box, 0.5)), Instance(NEGATIVES[0].photo, np.append(box, 0.9))]
    assert costs_for(metric, Shape.of(LABELLED), encoder)(candidates, known).argmin() == 0
    assert confidence_costs(candidates, known).argmin() == 1


def test_self_training_wraps_any_detector():
    class Oracle:
        """Sees both parts of a photo, the second weakly."""

        def detect(self, photo):
            return np.column_stack([pool[photo], [0.9, 0.1][: len(pool[photo])]])

    pool = {example.photo: example.boxes for example in TEST}
    rounds = list(
        self_train(Oracle(), lambda _: Oracle(), scenes(0, 1, 2), list(pool), confidence_costs, Bars(0.5, 0.5, 0.6))
    )
    assert [len(finished.added) for finished in rounds] == [5, 2]
    for guess in rounds[-1].guessed:
        assert np.vstack([guess.boxes, guess.ignored]).tolist() == pool[guess.photo].tolist()


def test_discovery_finds_the_part_that_recurs(encoder):
    truth = {example.photo: example.boxes for example in scenes(600, 10)}
    proposals = discover(list(truth), encoder)
    found = [sum(hits(example.boxes, truth[example.photo]).any() for example in part.examples) for part in proposals]
    assert max(found[:3]) >= 7


def test_a_detector_that_goes_wrong_cannot_admit_photos_without_the_part():
    class Stub:
        def __init__(self, score_elsewhere):
            self.score_elsewhere = score_elsewhere

        def detect(self, photo):
            return np.array([[10, 10, 30, 20, 0.9 if photo in with_part else self.score_elsewhere]])

    pool = [example.photo for example in TEST]
    with_part = pool[:4]
    rounds = list(self_train(Stub(0.2), lambda _: Stub(1.0), LABELLED, pool, confidence_costs, Bars(0.5, 0.5, 0.6)))
    assert {part.photo for finished in rounds for part in finished.added} == set(with_part[:3])
