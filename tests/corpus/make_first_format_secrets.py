"""How first_format_secrets.mdb.xz was made: this module, run with the release that wrote format 1.

Its imports have moved since; don't run it again. The file is no backup, so it has free pages.
"""

import asyncio
import lzma
import tempfile
from pathlib import Path

from bagrank.corpus.crawl.crawler import Crawler
from bagrank.corpus.crawl.plan import CrawlRequest
from bagrank.corpus.download.fetcher import Fetcher
from bagrank.corpus.settings import CrawlSettings
from bagrank.corpus.store import Store
from bagrank.service.datasets.transfer import import_images
from tests.corpus.standins import Standins, picture


async def fill(store):
    with Standins() as web:
        settings = CrawlSettings(**web.settings)
        urls = web.add_images(picture(seed, (40, 32)) for seed in range(24))
        for password, more in (("SECRET-ONE", urls[1:8]), ("SECRET-TWO", urls[8:16])):
            given = [url.replace("//", f"//ann:{password}@") for url in (urls[0], *more, web.add_broken("html"))]
            await import_images(store, "own", given, settings)
        web.add_item("Q2", "car maker", en="Jaguar", de="Jaguar Cars")
        web.results["Jaguar"] = [f"{url}?w=3&api_key=SECRET-KEY" for url in urls[16:]]
        crawler, fetcher = Crawler(store, settings), Fetcher(settings)
        request = CrawlRequest("jaguar", engines=("searxng",), sense="Q2")
        await crawler.crawl(request, await crawler.plan(request), fetcher)
        await crawler.aclose()
        await fetcher.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(fill(Store.open(folder)))
        data = lzma.compress(Path(folder, "data.mdb").read_bytes())
        Path(__file__).with_name("first_format_secrets.mdb.xz").write_bytes(data)
