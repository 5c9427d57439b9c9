"""How first_format.mdb.xz was made: `python -m tests.corpus.make_first_format`, with the release that wrote format 1.

Later releases must keep opening that file, so don't make it again. A new format gets a file of its own.
"""

import asyncio
import lzma
import tempfile
from pathlib import Path

import msgspec

from bagrank.corpus.crawl.plan import CrawlRequest
from bagrank.corpus.settings import CrawlSettings
from bagrank.corpus.storage.maintenance import backup
from bagrank.corpus.store import Store
from bagrank.features.encoders import Encoders
from bagrank.service.learn import Learner
from bagrank.service.reranker import Reranker
from tests.corpus.standins import Standins, picture

FILE = Path(__file__).with_name("first_format.mdb.xz")


async def fill(store):
    reranker = Reranker(store, Encoders())
    with Standins() as web:
        web.add_item("Q1", "a field of colours", en="colours", de="Farben")
        web.results["Colours"] = web.add_images(map(picture, range(3)))
        web.results["Farben"] = web.add_images(map(picture, range(3, 6)))
        settings = msgspec.convert(web.settings, CrawlSettings)
        async with Learner(store, reranker, settings) as learner:
            await learner.learn(CrawlRequest("Colours", engines=("commons",)))
    reranker.feedback("colours", [picture(6)], [])
    store.put_category("clutter", negative=True)
    store.detectors.put("spot", b"opaque", {"labels": 4})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        store = Store.open(Path(folder, "store"))
        asyncio.run(fill(store))
        backup(store, Path(folder, "copy"))
        FILE.write_bytes(lzma.compress(Path(folder, "copy", "data.mdb").read_bytes()))
