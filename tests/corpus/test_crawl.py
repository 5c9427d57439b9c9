import asyncio
import io
import shutil

import pytest
from PIL import Image

from bagrank.corpus.crawl.crawler import Crawler, CrawlError
from bagrank.corpus.crawl.importing import import_pages, pages_of
from bagrank.corpus.crawl.plan import CrawlRequest
from bagrank.corpus.download.fetcher import Fetcher
from bagrank.corpus.records import Term, content_id
from bagrank.corpus.settings import CrawlSettings, IngestSettings
from bagrank.corpus.storage.maintenance import check
from bagrank.corpus.store import Store
from bagrank.errors import InvalidInputError
from tests.corpus.standins import BROKEN, Standins, answer, picture


@pytest.fixture
def web():
    with Standins() as running:
        yield running


@pytest.fixture
def store(own_store):
    yield Store.open(own_store)
    assert check(Store.open(own_store)).problems == []


@pytest.fixture
def crawl(web, store):
    async def run(keyword="cat", engines=("searxng",), on_stored=None, settings=None, **options):
        options.setdefault("terms", () if "sense" in options else (Term("en", keyword),))
        chosen = CrawlSettings(**web.settings | {"download_seconds": 3} | (settings or {}))
        request, crawler, fetcher = (
            CrawlRequest(keyword, engines=engines, **options),
            Crawler(store, chosen),
            Fetcher(chosen),
        )
        try:
            return await crawler.crawl(request, await crawler.plan(request), fetcher, on_stored=on_stored)
        finally:
            await crawler.aclose()
            await fetcher.close()

    return run


async def imported(store, *paths, keyword="cat", negative=False, **settings):
    fetcher = Fetcher(IngestSettings(**settings))
    try:
        return await import_pages(store, keyword, pages_of(list(map(str, paths))), fetcher, negative)
    finally:
        await fetcher.close()


def pictures(seeds):
    return [picture(seed) for seed in seeds]


def ids(seeds):
    return tuple(map(content_id, pictures(seeds)))


def write(folder, seeds):
    folder.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        (folder / f"{seed}.jpg").write_bytes(picture(seed))
    return folder


def late(data):
    async def handle(request):
        await asyncio.sleep(0.3)
        return await answer(body=data)(request)

    return handle


async def test_every_result_ends_as_stored_duplicate_or_a_reason(web, store, crawl):
    huge = io.BytesIO()
    Image.new("1", (20_000, 20_000)).save(huge, "PNG")
    good = web.add_images([late(picture(1)), picture(2, kind="PNG"), picture(3)])
    copies = web.add_images([picture(1, (80, 60)), picture(3), huge.getvalue()])
    web.results["cat"] = [*map(web.add_broken, BROKEN), *good, *copies, good[0], "data:image/png;base64,AAAA"]
    report = await crawl()
    assert (report.tally.stored, report.tally.duplicates, report.engines["searxng"].results) == (3, 3, 14)
    reasons = ("not_found", "forbidden", "html", "truncated", "timeout", "server_error", "too_many_pixels", "no_url")
    assert report.tally.failed == dict.fromkeys(reasons, 1)
    (bag,) = store.bags("cat")
    assert [image.provenance.source for image in store.images(bag.ids[:2])] == good[:2]
    assert [image.format for image in store.images(bag.ids)] == ["JPEG", "PNG", "JPEG"]
    assert len(store.members("cat")) == 3 and set(web.counts("/images").values()) == {1}


async def test_a_second_run_asks_only_for_what_may_have_changed(web, store, crawl):
    images = web.add_images([picture(1), picture(1, (80, 60)), picture(2)])
    web.results["cat"] = [*images, web.add_broken("html")]
    path = images[2].removeprefix(web.url)
    web.once[path] += [answer(500)] * 3
    assert (await crawl()).tally.failed == {"server_error": 1, "html": 1}
    web.log.clear()
    again = await crawl()
    assert [request.path for request in web.log] == ["/robots.txt", path]
    assert (again.tally.stored, again.tally.duplicates, again.tally.failed) == (1, 2, {"html": 1})
    assert [bag.ids for bag in store.bags("cat")] == [ids([1, 2])]


async def test_the_thumbnail_stands_in_unless_the_owner_opted_out(web, store, crawl):
    web.results["cat"] = [web.add_broken("missing"), web.add("/no.jpg", answer(body=picture(9), X_Robots_Tag="noai"))]
    web.thumbnails = dict(zip(web.results["cat"], web.add_images(pictures([1, 2])), strict=True))
    assert (await crawl()).tally.failed == {"opted_out": 1}
    assert store.bags("cat")[0].ids == ids([1])


async def test_pages_that_repeat_each_other_are_one_bag(web, store, crawl):
    urls = web.add_images(pictures(range(20)))
    resized = web.add_images([picture(seed, (80, 60)) for seed in range(9)])
    web.results |= {"cat": urls[:10], "Katze": [*resized, urls[10]], "chat": urls[8:]}
    await crawl(terms=(Term("de", "Katze"), Term("fr", "chat")))
    assert [(bag.language, bag.ids) for bag in store.bags("cat")] == [("en", ids(range(11))), ("fr", ids(range(8, 20)))]
    assert store.find("KATZE", "de").keyword == "cat"


async def test_new_images_are_announced_while_others_download(web, crawl):
    announced, loop = asyncio.Event(), asyncio.get_running_loop()

    async def only_after_an_announcement(request):
        await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(announced.wait(), loop))
        return await answer(body=picture(1))(request)

    web.results["cat"] = web.add_images([only_after_an_announcement, picture(2)])
    assert (await crawl(on_stored=lambda _: loop.call_soon_threadsafe(announced.set))).tally.stored == 2


@pytest.mark.parametrize(
    ("options", "images", "requests"), [({"limit": 2}, 2, 1), ({"limit": 50}, 10, 4), ({"pages": 2}, 8, 2)]
)
async def test_paging_keeps_to_the_request_and_ends(web, crawl, options, images, requests):
    web.searxng_page_size = 4
    web.results["cat"] = web.add_images(pictures(range(10)))
    assert (await crawl(**options)).images == len(web.seen("/images")) == images
    assert len(web.seen("/searxng")) == requests


async def test_paging_ends_when_a_page_repeats(web, crawl):
    (url,) = web.add_images(pictures([1]))
    web.add("/searxng/search", answer(body={"results": [{"img_src": url}]}))
    assert (await crawl(limit=50)).bags == 1 and len(web.seen("/searxng")) == 2


async def test_one_failed_engine_does_not_stop_the_others_and_is_not_remembered(web, crawl):
    web.results["cat"] = web.add_images(pictures([1]))
    web.results["commons", "cat"] = web.add_images(pictures([2]))
    web.once["/commons"].append(answer(body="<html></html>"))
    report = await crawl(engines=("commons", "openverse"))
    assert report.images == 1 and report.engines["commons"].error and not report.engines["openverse"].error
    assert (await crawl(engines=("commons", "openverse"))).images == 2


async def test_a_crawl_that_gets_nothing_says_why_and_leaves_nothing(web, store, crawl):
    with pytest.raises(CrawlError, match="found nothing"):
        await crawl()
    web.results["cat"] = web.add_images(pictures([1]))
    with pytest.raises(CrawlError, match=r"1 private_address.*--allow-host 127"):
        await crawl(settings={"allow_hosts": ()})
    assert store.categories() == [] and web.seen("/images") == []


@pytest.fixture
def jaguars(web):
    web.add_item("Q1", "big cat", 50, en="jaguar", de="Jaguar (Tier)")
    web.add_item("Q2", "car maker", 20, en="Jaguar", de="Jaguar Cars")
    web.add_item("Q3", "small wild cat", 30, en="jaguarundi")
    web.results |= {"jaguar": web.add_images(pictures([1])), "Jaguar": web.add_images(pictures([2]))}


def held(store):
    """Each category's sense and images."""
    return {one.keyword: (one.sense and one.sense.id, store.bags(one.keyword)[0].ids) for one in store.categories()}


@pytest.mark.parametrize(("keyword", "sense"), [("jaguar", "q2"), ("jaguar (Q2)", None), ("jaguar (car maker)", None)])
async def test_two_senses_are_stored_side_by_side(jaguars, store, crawl, keyword, sense):
    for _ in range(2):
        assert (await crawl("jaguar", terms=())).keyword == "jaguar"
        assert (await crawl(keyword, sense=sense)).keyword == "jaguar (car maker)"
    assert held(store) == {"jaguar": ("Q1", ids([1])), "jaguar (car maker)": ("Q2", ids([2]))}
    maker = store.category("jaguar (Q2)")
    assert (maker.word, maker.sense.english_description) == ("jaguar", "car maker")
    assert [other.description for other in maker.other_senses] == ["big cat"]
    assert maker.translations == (Term("en", "Jaguar"), Term("de", "Jaguar Cars"))


async def test_the_first_sense_keeps_the_bare_word(jaguars, store, crawl):
    await crawl("jaguar", sense="Q2")
    assert (await crawl("jaguar", terms=())).plan.sense.id == "Q2"
    await crawl("jaguar", sense="Q1")
    assert held(store) == {"jaguar": ("Q2", ids([2])), "jaguar (big cat)": ("Q1", ids([1]))}


async def test_a_qualified_name_leaves_the_bare_word_alone(jaguars, store, crawl):
    await crawl("jaguar (Q2)", terms=())
    assert (await crawl("jaguar", sense="Q2")).keyword == "jaguar (car maker)" and store.find("jaguar") is None


async def test_brackets_that_name_no_sense_are_part_of_the_keyword(web, jaguars, store, crawl):
    web.results["jaguar black"] = web.add_images(pictures([3]))
    await crawl("jaguar (black)", terms=())
    assert held(store) == {"jaguar (black)": (None, ids([3]))}


async def test_two_senses_that_are_crawled_at_once_do_not_mix(jaguars, store, crawl):
    await asyncio.gather(crawl("jaguar", sense="Q1"), crawl("jaguar", sense="Q2"))
    assert sorted(held(store).values()) == [("Q1", ids([1])), ("Q2", ids([2]))]


async def test_imported_images_join_only_the_likeliest_sense(jaguars, store, crawl, tmp_path):
    await imported(store, write(tmp_path / "own", [5]), keyword="jaguar")
    assert [(await crawl("jaguar", sense=item)).keyword for item in ("Q2", "Q1")] == ["jaguar (car maker)", "jaguar"]


async def test_a_word_in_another_language_is_another_category(web, store, crawl):
    web.add_item("Q1", "online talk", en="chat")
    web.add_item("Q2", "small feline", en="cat", fr="chat")
    web.results["chat"] = web.add_images(pictures([1]))
    await crawl("chat", terms=())
    web.results["chat"] = web.add_images(pictures([2]))
    await crawl("chat", terms=(), keyword_language="fr")
    assert (await crawl("chat (fr)", terms=(), keyword_language="en")).keyword == "chat (fr)"
    assert held(store) == {"chat": ("Q1", ids([1])), "chat (fr)": ("Q2", ids([2]))}
    french = store.find("chat", "fr")
    assert (french.word, french.language, french.sense.english_label) == ("chat", "fr", "cat")


async def test_each_subfolder_is_a_bag_and_importing_again_changes_nothing(store, tmp_path):
    folder = tmp_path / "unpacked"
    write(folder / "cat" / "page-10", [3, 4])
    write(folder / "cat" / "page-2", [10, 2])
    (folder / "cat" / "page-2" / "bad.jpg").write_bytes(b"")
    assert (await imported(store, folder)).tally.failed == {"empty": 1}
    assert [bag.ids for bag in store.bags("cat")] == [ids([2, 10]), ids([3, 4])]
    before = store.bags("cat"), store.categories()
    for path in (folder, shutil.copytree(folder, tmp_path / "copy")):
        assert (await imported(store, path)).tally.stored == 0
        assert (store.bags("cat"), store.categories()) == before


async def test_a_flat_folder_is_cut_into_equal_pages_and_only_grows(store, tmp_path):
    folder = write(tmp_path / "flat", range(1, 61))
    await imported(store, folder)
    assert [bag.ids for bag in store.bags("cat")] == [ids(range(1, 31)), ids(range(31, 61))]
    for seed in (1, 2, 3):
        (folder / f"{seed}.jpg").unlink()
    await imported(store, write(folder, [61]))
    assert [len(bag.ids) for bag in store.bags("cat")] == [30, 31]


async def test_images_are_kept_as_they_came_unless_too_large(store, tmp_path):
    small, large = picture(1, kind="PNG"), picture(2, (300, 600))
    (tmp_path / "small.jpg").write_bytes(small)
    (tmp_path / "large.jpg").write_bytes(large)
    await imported(store, tmp_path / "small.jpg", tmp_path / "large.jpg", max_side=96)
    kept, shrunk = store.image_bytes([content_id(small), content_id(large)])
    assert kept == small and Image.open(io.BytesIO(shrunk)).size == (48, 96)


async def test_negatives_and_positives_are_not_mixed(store, tmp_path):
    await imported(store, write(tmp_path / "a", [1]), negative=True)
    with pytest.raises(InvalidInputError, match="import --negative"):
        await imported(store, write(tmp_path / "b", [2]))
    assert (store.category("cat").negative, store.category("cat").images) == (True, 1)


async def test_an_engine_outlives_one_failed_term_but_not_two_in_a_row(web, crawl):
    languages = ("de", "fr", "es", "it", "ru")
    web.results["de"] = web.add_images(pictures([1]))
    broken = answer(body="<html></html>")
    web.once["/searxng/search"] += [broken, web.routes["/searxng/search"], broken, broken]
    report = await crawl(terms=tuple(Term(code, code) for code in languages))
    assert report.images == 1 and report.engines["searxng"].error
    assert [request.query["q"] for request in web.seen("/searxng")] == ["cat", "de", "fr", "es"]


async def test_a_block_is_not_remembered(web, crawl):
    web.results["cat"] = web.add_images(pictures([1, 2]))
    web.once[web.results["cat"][0].removeprefix(web.url)].append(answer(403))
    assert [(await crawl()).images for _ in range(2)] == [1, 2]


async def test_a_category_keeps_its_sense_while_wikidata_is_down(web, crawl):
    web.add_item("Q2", "car maker", 20, en="Jaguar Cars")
    web.results |= {"Jaguar Cars": web.add_images(pictures([1])), "jaguar": web.add_images(pictures([2]))}
    await crawl("jaguar", sense="Q2")
    web.add("/wikidata", answer(403))
    again = await crawl("jaguar", terms=())
    assert (again.plan.terms, again.images) == ((Term("en", "Jaguar Cars"),), 1)


async def test_a_listed_name_that_no_file_can_have_is_a_counted_reason(store, tmp_path):
    write(tmp_path, [1])
    (tmp_path / "list.jsonl").write_text('{"path": "a\\u0000\\u001b[2J.jpg"}\n{"path": "1.jpg"}\n')
    tally = (await imported(store, tmp_path / "list.jsonl")).tally
    assert (tally.stored, tally.failed) == (1, {"unreadable_file": 1})
    assert tally.examples["unreadable_file"].isprintable()
