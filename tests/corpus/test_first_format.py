import lzma
from pathlib import Path

from bagrank.corpus.records import content_id
from bagrank.corpus.storage.maintenance import check
from bagrank.corpus.store import Store
from bagrank.features.encoders import Encoders
from bagrank.service.records import Stored
from bagrank.service.reranker import Reranker


def test_a_store_of_the_first_format_opens_and_serves(tmp_path):
    (tmp_path / "data.mdb").write_bytes(lzma.decompress(Path(__file__).with_name("first_format.mdb.xz").read_bytes()))
    store = Store.open(tmp_path)
    assert check(store).problems == []
    assert [(one.keyword, one.negative, one.images) for one in store.categories()] == [
        ("clutter", True, 0),
        ("Colours", False, 6),
    ]
    assert store.find("farben", "de").sense.id == "Q1"
    first, second = store.bags("colours")
    assert (first.engine, second.language, second.term) == ("commons", "de", "Farben")
    assert tuple(map(content_id, store.image_bytes(first.ids))) == first.ids
    assert store.images(first.ids)[0].provenance.licence == "CC BY-SA 4.0"
    assert store.detectors.load("spot")[1] == b"opaque"
    current = store.models.current("colours")
    assert (current.version, list(store.models.marks("colours").values())) == (2, [True])
    assert all(vector.shape == (384,) for vector in store.vectors(current.summary["fingerprint"], first.ids))
    ranking = Reranker(store, Encoders()).rerank("colours", list(map(Stored, first.ids)))
    assert ranking.method == "model" and not any(result.error for result in ranking.results)
    assert store.delete("colours") == 7 and check(store).ok
