import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from skimage import data as samples

from bagrank.features.sift import SiftEncoder
from bagrank.features.sift_points import interest_points
from bagrank.features.sift_vocabulary import learn

NAMES = ("astronaut", "camera", "chelsea", "coffee", "coins", "rocket")


@pytest.fixture(scope="module")
def photos():
    return [Image.fromarray(getattr(samples, name)()).convert("RGB") for name in NAMES]


def drawn(shape, box):
    image = Image.new("L", (128, 128), 30)
    getattr(ImageDraw.Draw(image), shape)(box, fill=220)
    return np.asarray(image)


def test_corners_and_edges_lie_on_a_square():
    corners, _, edges, _ = interest_points(drawn("rectangle", (40, 40, 88, 88)), 50)
    offsets = np.abs(corners[:4, :2] - 64)
    assert (np.abs(offsets - 24) <= 4).all()
    assert len(edges) == 50
    assert np.abs(edges[:, :2] - 64).max(axis=1) == pytest.approx(np.full(50, 24), abs=2)


@pytest.mark.parametrize("radius", [4, 8])
def test_blobs_and_salient_regions_find_a_disc_and_its_size(radius):
    _, blobs, _, salient = interest_points(drawn("ellipse", (50 - radius, 70 - radius, 50 + radius, 70 + radius)), 50)
    assert blobs[0] == pytest.approx((50, 70, radius / 2**0.5), abs=1.3)
    assert np.hypot(*(salient[0, :2] - (50, 70))) <= radius + 2


def test_a_smaller_dimmer_copy_is_nearest_to_its_original(photos):
    encoder = SiftEncoder()
    originals = np.stack([encoder.encode(photo) for photo in photos])
    copies = np.stack([encoder.encode(photo.reduce(3).point(lambda value: value * 0.7)) for photo in photos])
    assert (copies @ originals.T).argmax(axis=1).tolist() == list(range(len(photos)))


@given(st.integers(1, 900), st.integers(1, 900), st.sampled_from([1, 256]))
def test_any_size_and_a_blank_image_give_a_unit_vector(width, height, greys):
    pixels = np.random.default_rng(0).integers(0, greys, (height, width, 3), dtype=np.uint8)
    encoder = SiftEncoder()
    vector = encoder.encode(Image.fromarray(pixels))
    assert (vector.shape, vector.dtype) == ((encoder.dimensions,), np.float32)
    assert np.linalg.norm(vector) == pytest.approx(1, abs=1e-5)


def test_threads_get_the_same_vectors(photos):
    encoder = SiftEncoder()
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(encoder.encode, photos)), [encoder.encode(photo) for photo in photos])


def test_a_learned_vocabulary_has_its_own_fingerprint(photos):
    files = [io.BytesIO() for _ in photos]
    for photo, file in zip(photos, files, strict=True):
        photo.save(file, "JPEG")
    learned = learn([file.getvalue() for file in files], words=10, negatives=2)
    encoder = SiftEncoder(learned["vocabulary"])
    assert learned["background"].shape == (2, encoder.dimensions)
    assert encoder.fingerprint != SiftEncoder().fingerprint
    assert SiftEncoder().background.shape[1] == SiftEncoder().dimensions
