"""Wikimedia's throttling and Openverse's robots.txt. The stub resolver sends every host name to the stand-ins."""

from contextlib import aclosing

import pytest

from bagrank.corpus.crawl.crawler import Crawler
from bagrank.corpus.crawl.plan import CrawlRequest
from bagrank.corpus.download.downloader import Downloader, DownloadError
from bagrank.corpus.download.fetcher import Fetcher
from bagrank.corpus.download.wikimedia_files import standard_thumbnail
from bagrank.corpus.records import Term
from bagrank.corpus.settings import CrawlSettings, DownloadSettings
from bagrank.corpus.store import Store
from tests.corpus.standins import WIKIMEDIA_HOSTS, Standins, StubResolver, answer, picture

COMMONS = "https://upload.wikimedia.org/wikipedia/commons"


@pytest.fixture
def web(monkeypatch):
    monkeypatch.setattr("bagrank.corpus.download.guard.ThreadedResolver", StubResolver)
    with Standins() as running:
        yield running


async def crawl(web, folder, engines=()):
    settings = CrawlSettings(**web.settings | {"allow_hosts": ("127.0.0.1", *WIKIMEDIA_HOSTS)})
    request = CrawlRequest("cat", engines=engines, terms=(Term("en", "cat"),))
    fetcher = Fetcher(settings)
    try:
        async with aclosing(Crawler(Store.open(folder), settings)) as crawler:
            return (await crawler.crawl(request, await crawler.plan(request), fetcher)).tally
    finally:
        await fetcher.close()


@pytest.mark.parametrize("engine", ["commons", "openverse", "searxng"])
async def test_no_original_is_asked_for(web, own_store, engine):
    web.results["cat"] = [web.add_wikimedia_file(seed, width) for seed, width in enumerate([2000, 500, 330, 200])]
    assert (await crawl(web, own_store, (engine,))).stored == 4
    names = sorted(request.path.rpartition("/")[2] for request in web.seen("/wikipedia"))
    assert names == ["120px-3.jpg", "250px-2.jpg", "330px-1.jpg", "500px-0.jpg"]


async def test_a_throttled_original_stops_no_thumbnail_in_a_default_crawl(web, own_store):
    tiny = [web.add_wikimedia_file(seed, width=100) for seed in range(100, 106)]
    web.results["commons", "cat"] = tiny + [web.add_wikimedia_file(seed) for seed in range(15)]
    web.results["openverse", "cat"] = [web.add_wikimedia_file(seed) for seed in range(15, 20)]
    tally = await crawl(web, own_store)
    assert (tally.stored, tally.failed) == (20, {"rate_limited": 6})
    assert len(web.seen("/wikipedia/commons/a/")) <= 3  # those under way when the pause was asked for


async def test_a_pause_on_thumbnails_holds_for_all_and_asks_for_a_contact(web):
    original = web.add_wikimedia_file(1)
    web.once["/wikipedia/commons/thumb/a/ab/1.jpg/500px-1.jpg"].append(answer(429, Retry_After="600"))
    async with Downloader(DownloadSettings(WIKIMEDIA_HOSTS)) as downloader:
        for url in (standard_thumbnail(original), standard_thumbnail(original, 400), original):
            with pytest.raises(DownloadError, match=r"long pause.*BAGRANK_CONTACT.*blocks"):
                await downloader.fetch(url)
    assert len(web.log) == 1


async def test_openverses_thumbnails_are_left_alone(web, own_store):
    web.results["cat"] = [dead := web.add_broken("missing"), *web.add_images([picture(1)])]
    web.thumbnails[dead] = web.add("/openverse/v1/images/1/thumb/", picture(2))
    tally = await crawl(web, own_store, ("openverse",))
    assert (tally.stored, tally.failed, web.seen("/openverse/v1/images/1")) == (1, {"not_found": 1}, [])


@pytest.mark.parametrize(
    ("path", "width", "thumbnail"),
    [
        ("4/4a/A%27s.JPG?utm_content=original", None, "4/4a/A%27s.JPG/500px-A%27s.JPG"),
        ("4/4a/A.png", 500, "4/4a/A.png/330px-A.png"),
        ("4/4a/A.svg", 16, "4/4a/A.svg/500px-A.svg.png"),
        ("4/4a/A.tif", 9000, "4/4a/A.tif/lossy-page1-500px-A.tif.jpg"),
        (f"4/4a/{'%C3%A9' * 80}.jpg", 900, f"4/4a/{'%C3%A9' * 80}.jpg/500px-thumbnail.jpg"),
        ("thumb/4/4a/A.jpg/1200px-A.jpg", None, "4/4a/A.jpg/500px-A.jpg"),
        (
            "thumb/4/4a/8px-A.tif/lossy-page1-300px-8px-A.tif.jpg",
            None,
            "4/4a/8px-A.tif/lossy-page1-250px-8px-A.tif.jpg",
        ),
        ("thumb/4/4a/A.jpg/960px-A.jpg", None, None),
        ("4/4a/A.jpg", 120, None),
        ("4/4a/A.ogv", 900, None),
    ],
)
def test_standard_thumbnails(path, width, thumbnail):
    assert standard_thumbnail(f"{COMMONS}/{path}", width) == (f"{COMMONS}/thumb/{thumbnail}" if thumbnail else "")
    assert standard_thumbnail(f"https://upload.wikimedia.org.test/wikipedia/commons/{path}", width) == ""
