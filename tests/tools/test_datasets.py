import json
import tarfile

import pytest

from bagrank.corpus.images import prepare
from bagrank.corpus.licences import licence_code
from bagrank.corpus.records import Bag, Provenance, content_id
from bagrank.corpus.store import Store
from bagrank.errors import InvalidInputError
from bagrank.features.encoders import Encoders
from bagrank.service.datasets.export import export
from bagrank.service.reranker import Reranker
from bagrank.tools.bench.clean_scale import MadeVectors, made_picture
from tests.corpus.standins import Standins, picture
from tests.photos import saved

KEYWORD = "../=colour <field>"


@pytest.fixture(scope="module")
def store(bagrank, tmp_path_factory):
    """Twelve images from a spreadsheet of URLs; every third is CC BY, and the rest have no licence."""
    folder = tmp_path_factory.mktemp("datasets")
    with Standins() as web:
        urls = web.add_images(picture(seed, kind="PNG" if seed else "JPEG") for seed in range(12))
        rows = [f"{url};Ann;{'' if seed % 3 else 'CC BY 4.0'};http://page.test/{seed}" for seed, url in enumerate(urls)]
        (folder / "urls.csv").write_text(
            "\n".join(["My list", "URL;Author;License;Page", *rows, web.add_broken("html")])
        )
        arguments = ("import", KEYWORD, folder / "urls.csv", "--store", folder / "store")
        refused = bagrank(*arguments, check=False)
        assert refused.returncode == 1 and "13 private_address" in refused.stderr and web.log == []
        assert "12 stored" in bagrank(*arguments, "--allow-host", "127.0.0.1").stdout
    return Store.open(folder / "store")


@pytest.fixture(scope="module")
def reranker(store):
    return Reranker(store, Encoders())


def metadata(folder):
    return [json.loads(line) for line in (folder / "metadata.jsonl").read_text().splitlines()]


def test_an_image_folder_keeps_scores_and_credits(bagrank, store, tmp_path):
    options = ("--top", 3, "--licence", "cc0,by", "--store", store.path, "--json")
    report = bagrank("export", KEYWORD, tmp_path / "out", *options).json
    assert (report["images"], report["left_out"]) == (3, {"licence": 8, "past_top": 1})
    rows = metadata(tmp_path / "out")
    files = {path.relative_to(tmp_path / "out").as_posix() for path in (tmp_path / "out").rglob("*")}
    visible = {file for file in files if not file.startswith(".")}
    assert visible == {"metadata.jsonl", "README.md", "report.csv", "colour_field", *(row["file_name"] for row in rows)}
    assert [row["score"] for row in rows] == sorted((row["score"] for row in rows), reverse=True)
    for row in rows:
        original = picture(seed := int(row["page"].rpartition("/")[2]), kind="PNG" if seed else "JPEG")
        assert (tmp_path / "out" / row["file_name"]).read_bytes() == original and row["id"] == content_id(original)
        assert (row["label"], row["author"], row["licence"]) == (KEYWORD, "Ann", "CC BY 4.0")
        assert row["source"].startswith("http://127.0.0.1") and row["file_name"].endswith(".png" if seed else ".jpg")


def test_shards_pair_each_image_with_its_row(store, reranker, tmp_path, monkeypatch):
    monkeypatch.setattr("bagrank.corpus.exporting.SHARD_SIZE", 10)
    export(store, reranker, KEYWORD, tmp_path / "shards", min_score=0, layout="webdataset")
    assert sorted(path.name for path in (tmp_path / "shards").glob("*.tar")) == ["00000.tar", "00001.tar"]
    with tarfile.open(tmp_path / "shards" / "00001.tar") as shard:
        image, row, *rest = shard.getmembers()
        assert len(rest) == 2 and image.name.split(".")[0] == row.name.split(".")[0]
        assert json.load(shard.extractfile(row))["file_name"] == image.name


def test_the_cut_is_kept_and_nothing_is_overwritten(store, reranker, tmp_path):
    export(store, reranker, KEYWORD, tmp_path / "all", top=99)
    rows = metadata(tmp_path / "all")
    export(store, reranker, KEYWORD, tmp_path / "cut", min_score=rows[4]["score"])
    assert len(rows) == 12 and metadata(tmp_path / "cut") == rows[:5]
    with pytest.raises(InvalidInputError, match="not an empty folder"):
        export(store, reranker, KEYWORD, tmp_path, top=1)
    with pytest.raises(InvalidInputError, match="12 licence"):
        export(store, reranker, KEYWORD, tmp_path / "none", top=1, licences=["pd"])


def test_an_export_that_is_cut_short_leaves_the_last_one(store, reranker, tmp_path, monkeypatch):
    def no_space(ids):
        raise OSError("No space left on device")

    export(store, reranker, KEYWORD, tmp_path / "out", top=2)
    rows = metadata(tmp_path / "out")
    monkeypatch.setattr("bagrank.corpus.exporting._loads_as_shown", no_space)
    with pytest.raises(OSError, match="No space"):
        export(store, reranker, KEYWORD, tmp_path / "out", top=5)
    assert metadata(tmp_path / "out") == rows and len(list((tmp_path / "out").rglob("0*"))) == 2


def test_a_second_export_learns_from_the_report_and_replaces_only_its_own(tmp_path):
    store, out = Store.open(tmp_path / "own"), tmp_path / "out"
    images = [prepare(saved(made_picture(1, seed)), Provenance("=1+1"), 64 if seed else 96) for seed in range(4)]
    store.add_images("blot", images)
    store.add_bag("blot", Bag("import", "en", "blot", tuple(image.record.id for image in images)))
    reranker = Reranker(store, Encoders(backend=MadeVectors()))
    assert export(store, reranker, "blot", out, top=4).shrunk == 3
    assert {row["id"]: row["shrunk"] for row in metadata(out)} == {one.record.id: one.record.shrunk for one in images}
    best = metadata(out)[0]
    (out / "notes.txt").write_text("mine")
    report = (out / "report.csv").read_text("utf-8")
    assert report.count(",'=1+1") == report.count(",keep,") == 4
    (out / "report.csv").write_text(report.replace(",keep,", ",drop,", 1), "utf-8")
    export(store, reranker, "blot", out, top=3)
    assert store.models.marks("blot") == {best["id"]: False} and best["id"] not in {row["id"] for row in metadata(out)}
    assert len(list((out / "blot").iterdir())) == 3 and (out / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("licence", "code"),
    [
        ("CC BY-SA 3.0 de", "by-sa"),
        ("cc-by-nc-nd-4.0", "by-nc-nd"),
        ("BY", "by"),
        ("CC BY NonCommercial", "by-nc"),
        ("Creative Commons Attribution-ShareAlike 4.0", "by-sa"),
        ("Attribution-NonCommercial-NoDerivs License", "by-nc-nd"),
        ("https://creativecommons.org/licenses/by-nc/2.0/", "by-nc"),
        ("http://creativecommons.org/publicdomain/zero/1.0/", "cc0"),
        ("https://creativecommons.org/publicdomain/mark/1.0/", "pd"),
        ("CC0 1.0", "cc0"),
        ("Public Domain Mark 1.0", "pd"),
        ("PD-US", "pd"),
        ("Photo by Ann", "photo-by-ann"),
        ("", "unknown"),
    ],
)
def test_licence_codes(licence, code):
    assert licence_code(licence) == code
