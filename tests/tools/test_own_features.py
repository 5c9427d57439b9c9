"""Vectors out with `embed`, and vectors in with `evaluate --features`."""

import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from bagrank.corpus.images import prepare
from bagrank.corpus.records import Bag, Provenance
from bagrank.corpus.store import Store
from bagrank.errors import BagrankError
from bagrank.features.decode import decode
from bagrank.features.sift import SiftEncoder
from bagrank.tools.evaluation.caltech import evaluate_own_features
from bagrank.tools.evaluation.layout import CategoryFolders
from bagrank.tools.evaluation.own_features import OwnFeatures
from bagrank.tools.evaluation.vector_file import VectorFile
from tests.corpus.standins import Standins, picture

FOLDERS = ("crawls/cat/1", "crawls/cat/2", "crawls/dog/1", "test/cat", "test/background", "others")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """The pictures are noise, so only the file's vectors, on a large scale, can tell a cat."""
    root, rng, vectors = tmp_path_factory.mktemp("own"), np.random.default_rng(0), {}
    for folder in FOLDERS:
        (root / folder).mkdir(parents=True)
        for number in range(8):
            name = f"{folder}/{number}.png"
            Image.fromarray(rng.integers(0, 256, (16, 16, 3), dtype=np.uint8)).save(root / name)
            is_cat = folder == "test/cat" or ("cat" in folder and number < 4)
            vectors[name] = 1000 * (rng.normal(size=16) + 8 * is_cat * np.eye(16)[0])
    (root / "test/cat/broken.jpg").write_text("not a picture")
    np.savez(root / "own.npz", files=list(vectors), vectors=list(vectors.values()))
    store = Store.open(root / "store")
    for bag in sorted(root.glob("crawls/*/*")):
        images = [prepare(file.read_bytes(), Provenance(file.name)) for file in sorted(bag.iterdir())]
        store.add_images(bag.parent.name, images)
        store.add_bag(bag.parent.name, Bag("folder", "", bag.name, tuple(image.record.id for image in images)))
    return root


def rewritten(root, path, change):
    with np.load(root / "own.npz") as archive:
        np.savez(path, **change(archive["files"], archive["vectors"]))
    return path


def caltech(root, file, negatives=None):
    features = OwnFeatures(file, negatives, [root / "test"])
    return evaluate_own_features(Store.open(root / "store"), features, CategoryFolders(root / "test"))[0]


def test_embed_writes_the_encoders_vectors_under_the_names_given(bagrank, root, tmp_path):
    out = tmp_path / "out.npz"
    with Standins() as web:
        (url,) = web.add_images([picture(0)])
        options = "--out", out, "--features", "sift", "--allow-host", "127.0.0.1", "--json"
        done = bagrank("embed", "test/cat", url, *options, cwd=root, env=web.env)
    assert list(done.json["failed"]) == ["test/cat/broken.jpg"]
    with np.load(out) as archive:
        assert archive["files"].tolist() == [*(f"test/cat/{number}.png" for number in range(8)), url]
        expected = SiftEncoder().encode(decode((root / "test/cat/3.png").read_bytes()))
        assert np.array_equal(archive["vectors"][3], expected)
    crawled = prepare(picture(0), Provenance(url)).record
    assert VectorFile(out).of_stored(crawled, None) is not None
    before = out.read_bytes()
    assert "nothing was written" in bagrank("embed", root / "gone.jpg", *options, check=False).stderr
    assert out.read_bytes() == before


def test_embed_overwrites_no_photo(bagrank, root):
    assert "ends in .npz" in bagrank("embed", "--out", *root.glob("others/*"), check=False).stderr


def test_both_commands_learn_from_the_files_vectors(bagrank, root):
    own = "--features", root / "own.npz", "--json"
    errors = bagrank("evaluate", "poster", root / "crawls", root / "test", *own).json["own.npz"]["mean"]
    assert errors == {"single_instance": 0, "smil": 0, "refined": 0}
    options = "--negatives", root / "others", "--store", root / "store"
    cat = bagrank("evaluate", "caltech", root / "test", *own, *options).json["categories"]["cat"]
    assert (cat["ap"], cat["features"], cat["positives"], len(cat["unreadable"])) == (1, "own.npz", 8, 1)


@pytest.mark.parametrize(
    "rename",
    [str, str.encode, lambda name: name.replace("/", "\\"), lambda name: f"./{name}", "absolute"],
)
def test_names_are_found_however_they_were_written(root, tmp_path, rename):
    rename = (lambda name: str(root / name)) if rename == "absolute" else rename
    file = rewritten(
        root, tmp_path / "a.npz", lambda f, v: {"files": [*map(rename, f[::-1])], "vectors": v[::-1].astype(np.int32)}
    )
    assert caltech(root, file).mean_ap == 1


def test_images_that_were_trained_on_are_not_tested(root, tmp_path):
    copy = Path(shutil.copytree(root, tmp_path / "copy"))
    shutil.copy(copy / "crawls/cat/1/0.png", copy / "test/cat/0.png")
    assert caltech(copy, copy / "own.npz").categories["cat"].in_training == [str(copy / "test/cat/0.png")]
    with pytest.raises(BagrankError, match="was in the training set"):
        caltech(root, root / "own.npz", negatives=root / "test/background")


def without(prefix):
    return lambda f, v: {"files": f[(kept := ~np.char.startswith(f, prefix))], "vectors": v[kept]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f, v: {"files": f}, "vectors is not a file in the archive"),
        (lambda f, v: {"files": f.astype(object), "vectors": v}, "path as str"),
        (lambda f, v: {"files": f, "vectors": v[1:]}, r"files \(48,\)"),
        (lambda f, v: {"files": f, "vectors": v * np.nan}, "crawls/cat/1/0.png .* has NaN"),
        (without("test/cat/3"), "no vector for .*test/cat/3.png"),
        (without("crawls/cat/2/3"), "no vector for '3.png', an image of 'cat'"),
        (without("crawls/dog"), "--negatives"),
    ],
)
def test_a_faulty_file_is_named(root, tmp_path, change, message):
    with pytest.raises(BagrankError, match=message):
        caltech(root, rewritten(root, tmp_path / "a.npz", change))


def test_a_damaged_file_gives_a_message_or_its_vectors(tmp_path):
    sound, rng, file = io.BytesIO(), np.random.default_rng(0), tmp_path / "a.npz"
    np.savez_compressed(sound, files=["a.jpg"], vectors=[[1.0, 2.0]])
    for _ in range(500):
        data = bytearray(sound.getvalue())
        data[rng.integers(len(data))] = rng.integers(256)
        file.write_bytes(data[: rng.choice([len(data), rng.integers(len(data))], p=[0.9, 0.1])])
        try:
            vectors = VectorFile(file)
        except BagrankError:
            continue
        assert vectors.of_files([Path("a.jpg")])[Path("a.jpg")].tolist() == [1, 2]
