import io

import numpy as np
import pytest
from PIL import Image
from skimage import data as samples

from bagrank.corpus.images import prepare
from bagrank.corpus.records import Bag, Provenance
from bagrank.corpus.store import Store
from bagrank.detector.boxes import as_boxes, hits
from bagrank.detector.settings import TrainingOptions
from bagrank.errors import InvalidInputError, NotFoundError
from bagrank.features.decode import UnreadableImageError
from bagrank.features.encoders import Encoders
from bagrank.service.parts.detectors import Detectors, Job
from tests.detector.scenes import scenes, write_coco

QUICK = TrainingOptions(method="wavelet", rounds=1)
NOSE = np.array([228, 222, 72, 56])  # in scikit-image's photo of a cat


def cat(seed):
    """A crop of the cat, and where its nose is."""
    x, y = np.random.default_rng(seed).integers((0, 0), (150, 60)).tolist()
    return png(samples.chelsea()[y:, x : x + 300]), tuple((NOSE - (x, y, 0, 0)).tolist())


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=1)
    return file.getvalue()


@pytest.fixture(scope="module")
def encoders():
    return Encoders()


@pytest.fixture
def store(own_store):
    return Store.open(own_store)


@pytest.fixture
def boxes(store):
    """Two drawn boxes, in a category of eight cats and three other pictures."""
    cats = [cat(seed) for seed in range(8)]
    files = [data for data, _ in cats] + [
        png(pixels) for pixels in (samples.rocket(), samples.coffee(), samples.brick())
    ]
    images = [prepare(data, Provenance()) for data in files]
    store.add_images("cat", images)
    store.add_bag("cat", Bag("folder", "en", "cat", tuple(image.record.id for image in images)))
    return {images[number].record.id: [cats[number][1]] for number in range(2)}


def test_drawn_boxes_and_the_relevant_images_give_a_versioned_detector(store, encoders, boxes):
    detectors, rounds = Detectors(store, encoders), []
    version = detectors.train_from_boxes(Job("Nose", QUICK, rounds.append), "cat", boxes)
    assert (version.version, version.summary["labels"], version.summary["unlabelled_images"]) == (1, 2, 6)
    assert [(report.number, report.total) for report in rounds] == [(0, 2), (1, 2 + version.summary["rounds"][0])]
    assert Image.open(io.BytesIO(rounds[1].montage)).format == "PNG"

    data, nose = cat(99)
    (found,) = detectors.detect("nose", data)
    assert hits(as_boxes(found.bbox), as_boxes(nose)).all()
    assert len(detectors.detect("nose", data, weak=True)) > 1
    with pytest.raises(UnreadableImageError):
        detectors.detect("nose", b"<html>")

    first = detectors.load("nose")
    detectors.train_from_boxes(Job("nose", TrainingOptions(method="wavelet", rounds=0)), "cat", boxes)
    assert [stored.version for stored in store.detectors.all_current()] == [2]
    assert detectors.load("nose") is not first
    store.detectors.rollback("nose")
    assert detectors.detect("nose", data) == [found]


def test_a_discovered_part_can_be_kept(store, encoders, boxes):
    detectors = Detectors(store, encoders)
    part = detectors.discover("cat")[0]
    detectors.keep(Job("part", QUICK), part)
    seed = part.proposal.examples[0]
    best = detectors.detect("part", png(seed.photo.pixels))[0]
    assert hits(as_boxes(best.bbox), seed.boxes).any()


def test_a_detector_of_another_encoder_is_refused_by_name_unless_it_needs_none(store, encoders, tmp_path):
    labels, detectors = write_coco(tmp_path / "set", scenes(0, 1)), Detectors(store, encoders)
    for method in ("tokens", "wavelet"):
        detectors.train_from_file(Job(method, TrainingOptions(method, rounds=0)), labels)
        store.detectors.put(method, detectors.load(method).to_bytes("another encoder"), {})
    image = (labels.parent / "0.png").read_bytes()
    assert detectors.detect("wavelet", image)
    with pytest.raises(InvalidInputError, match=r"'tokens'.*Train it again"):
        detectors.detect("tokens", image)


def test_folders_that_hold_nothing_to_use_are_refused(store, encoders, tmp_path):
    labels, detectors = write_coco(tmp_path / "set", scenes(0, 2)), Detectors(store, encoders)
    (tmp_path / "empty").mkdir()
    with pytest.raises(InvalidInputError, match="holds no images"):
        detectors.train_from_file(Job("eye", QUICK), labels, unlabelled=tmp_path / "empty")
    with pytest.raises(InvalidInputError, match="have boxes"):
        detectors.train_from_file(Job("eye", QUICK), labels, negatives=labels.parent)


def test_a_refused_or_cancelled_training_stores_nothing(store, encoders, boxes):
    def cancel(*_):
        raise KeyboardInterrupt

    detectors, image = Detectors(store, encoders), next(iter(boxes))
    for drawn, error in (
        ({}, InvalidInputError),
        ({image: [(900, 0, 9, 9)]}, InvalidInputError),
        ({"00": [(0, 0, 9, 9)]}, NotFoundError),
    ):
        with pytest.raises(error):
            detectors.train_from_boxes(Job("nose", QUICK), "cat", drawn)
    with pytest.raises(NotFoundError, match="dog"):
        detectors.train_from_boxes(Job("nose", QUICK), "dog", boxes)
    with pytest.raises(KeyboardInterrupt):
        detectors.train_from_boxes(Job("nose", QUICK, on_round=cancel), "cat", boxes)
    with pytest.raises(NotFoundError, match="nose"):
        detectors.detect("nose", cat(0)[0])
