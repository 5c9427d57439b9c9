"""The first pass, and encoding while downloads are on their way."""

import asyncio
import threading

import numpy as np
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from hypothesis import given
from hypothesis import strategies as st

from bagrank.corpus.images import prepare
from bagrank.corpus.records import Category, Provenance
from bagrank.corpus.settings import CrawlSettings
from bagrank.corpus.store import Store
from bagrank.errors import BagrankError
from bagrank.service.client import Client
from bagrank.service.judge import Judge, Question
from bagrank.service.records import CancelledCallError, Stored, Url
from bagrank.service.reranker import Reranker
from bagrank.service.scoring.cascade import FIRST_PLACES, MOST_ROUNDS, SAMPLE, Doubt, Regions
from bagrank.service.server.admission import Admission
from bagrank.service.server.app import server_in_thread
from bagrank.service.settings import ServeSettings
from bagrank.service.vectors.fetching import fetch_urls
from bagrank.service.vectors.image_list import ImageList
from bagrank.tools.evaluation.scoring import scores_in_order
from tests.service.mixed import accepted
from tests.service.serving import cat, other

CAT = "close-up of a tabby cat's face"
EASY = [*map(cat, range(4)), *map(other, range(20))]


@pytest.fixture(scope="module")
def warm(encoders):
    return Reranker(None, encoders)


def test_an_easy_list_is_mostly_left_to_the_first_pass_and_gets_the_same_verdicts(warm):
    ranking = warm.rerank(CAT, EASY)
    assert accepted(ranking) == {0, 1, 2, 3}
    assert ranking.reads <= len(EASY) // 3


def test_neither_the_cache_nor_the_order_changes_a_score(warm):
    warm.pictures.clear_cache()
    first = warm.rerank(CAT, EASY)
    warm.pictures.matrix(warm.encoders.base, EASY)
    again = warm.rerank(CAT, EASY[::-1])
    assert list(scores_in_order(again)[::-1]) == list(scores_in_order(first))
    assert again.reads == first.reads < len(EASY)


def test_estimates_are_near_the_exact_log_odds(warm):
    estimated, exact = (
        Judge(warm.encoders, ImageList(warm.pictures, EASY), Question(Category(CAT), full_size=full)).log_odds()
        for full in (False, True)
    )
    assert 0 < np.abs(estimated - exact).mean() < 1


def test_examples_short_lists_and_lists_on_topic_are_seen_at_full_size(warm):
    assert warm.rerank(CAT, EASY, like=EASY[:1]).reads == len(EASY)
    assert warm.rerank(CAT, [*EASY[: SAMPLE - 1], b"<html>", b""]).reads == SAMPLE - 1
    cats = [EASY[number % 4] + bytes(number) for number in range(SAMPLE)]
    assert Judge(warm.encoders, ImageList(warm.pictures, cats), Question(Category(CAT))).needs(100) == [
        warm.encoders.base
    ]


def test_unreadable_files_change_no_score(warm):
    with_junk = warm.rerank(CAT, [*EASY, Stored("0" * 64), *(b"<html>%d" % number for number in range(200))])
    assert list(scores_in_order(with_junk)[: len(EASY)]) == list(scores_in_order(warm.rerank(CAT, EASY)))


def test_only_an_id_that_the_store_has_does_away_with_the_first_pass(warm, own_store):
    store, image = Store.open(own_store), prepare(other(30), Provenance())
    store.add_images("other", [image])
    reranker = Reranker(store, warm.encoders)
    reranker.pictures._cache = warm.pictures._cache
    with_unknown = reranker.rerank(CAT, [*EASY, Stored("0" * 64)])
    assert list(scores_in_order(with_unknown)[:-1]) == list(scores_in_order(warm.rerank(CAT, EASY)))
    assert reranker.rerank(CAT, [*EASY, Stored("0" * 64), Stored(image.record.id)]).reads == len(EASY) + 1


def test_exclusions_keep_the_saving_in_any_order(warm):
    one, another = (warm.rerank(CAT, EASY, exclude=["saxophone", "giraffe"][::step]) for step in (1, -1))
    assert one.results == another.results
    assert one.reads < len(EASY)


def test_a_cancelled_call_stops_comparing_copies(warm):
    cancel, copies = threading.Event(), [EASY[0], EASY[0] + b"\0"]
    listed = ImageList(Reranker(None, warm.encoders).pictures, copies, cancel)
    listed.readable(warm.encoders.small)
    cancel.set()
    with pytest.raises(CancelledCallError):
        _ = listed.originals


def test_unreadable_images_and_excluded_words_go_with_a_first_pass(warm):
    ranking = warm.rerank("animal", [*EASY, *(bytes([number]) for number in range(30))], exclude=["cat"], regions=True)
    assert accepted(ranking) == set()
    assert [result.region is None for result in ranking.results] == [False] * len(EASY) + [True] * 30


@given(st.lists(st.tuples(st.floats(-15, 8), st.floats(-2, 2), st.booleans()), min_size=1, max_size=40))
def test_only_doubtful_rows_are_asked_for_once_and_an_unreadable_one_keeps_its_estimate(rows):
    estimates, errors, fails = map(np.array, zip(*rows, strict=True))
    regions, asked, doubt = Regions.of(estimates.reshape(-1, 1, 1).copy(), False), [], Doubt(5, 3, 7)

    def exact(wanted):
        asked.extend(wanted)
        return np.where(fails, np.nan, estimates + errors)[wanted].reshape(-1, 1, 1)

    settled = regions.settle(lambda: regions.vectors.ravel().copy(), exact, doubt.covers)
    assert sorted(asked) == list(np.flatnonzero(regions.is_exact))
    assert list(settled) == list(np.where(regions.is_exact & ~fails, estimates + errors, estimates))
    assert regions.is_exact[doubt.covers(estimates)].all() and regions.is_exact[estimates.argmax()]
    assert regions.is_exact[estimates >= 3].sum() <= MOST_ROUNDS * FIRST_PLACES or len(set(estimates)) < len(rows)


async def test_a_server_encodes_what_has_come_while_a_download_is_on_its_way(warm):
    expected, reranker = warm.rerank(CAT, EASY), Reranker(None, warm.encoders)

    async def serve(request):
        number = int(request.match_info["number"])
        async with asyncio.timeout(60):
            while number == 0 and len(reranker.pictures._cache) <= SAMPLE:
                await asyncio.sleep(0.01)
        return web.Response(body=EASY[number])

    def rerank(urls):
        crawling = CrawlSettings(allow_hosts=("127.0.0.1",))
        settings = ServeSettings(grpc="127.0.0.1:0", http="off")
        with server_in_thread(reranker, settings, crawling) as running, Client(running.grpc) as client:
            return client.rerank(CAT, urls)

    app = web.Application()
    app.router.add_get("/{number:\\d+}", serve)
    async with TestServer(app) as server:
        ranking = await asyncio.to_thread(rerank, [Url(str(server.make_url(f"/{n}"))) for n in range(len(EASY))])
    assert scores_in_order(ranking) == pytest.approx(scores_in_order(expected))


async def test_work_that_ends_after_its_caller_left_logs_no_error(caplog):
    def work():
        call.cancel.wait()
        raise CancelledCallError("cancelled")

    admission = Admission(ServeSettings())
    with pytest.raises(BagrankError, match="out of time"):
        async with admission.admit(0.01) as call:
            await call.run(work)
    while admission.calls:
        await asyncio.sleep(0.01)
    assert not caplog.records


async def test_work_that_fails_meanwhile_loses_no_download():
    failed = asyncio.Event()

    class Host:
        async def fetch(self, url):
            if url == "late":
                await failed.wait()
            return url.encode()

    async def fail(files):
        failed.set()
        raise RuntimeError(files)

    assert await fetch_urls([Url("late"), b"", Url("soon")], Host(), 30, meanwhile=fail) == [b"late", b"", b"soon"]
