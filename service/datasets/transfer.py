"""Bring data sets in: import folders and lists, and crawl many keywords."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from functools import partial
from typing import Protocol

import msgspec

from ...corpus.crawl.crawler import Crawler, CrawlError, CrawlReport, Estimate
from ...corpus.crawl.importing import ImportReport, import_pages, pages_of
from ...corpus.crawl.ingest import Page, check_role, together
from ...corpus.crawl.plan import CrawlRequest, Plan
from ...corpus.download.fetcher import Encode, Fetcher, Workers
from ...corpus.engines.api import ServiceError
from ...corpus.lists.sources import Skipped
from ...corpus.settings import CrawlSettings, IngestSettings
from ...corpus.store import Store, vector_bytes
from ...errors import InvalidInputError
from ...features.decode import decode
from ...features.encoders import Encoders, pack
from ...progress import Progress, silent

KEYWORDS_AT_ONCE = 8
HOPELESS_FAILURES = 16  # keywords in a row for which every engine failed


class FailedCrawl(msgspec.Struct, frozen=True):
    keyword: str
    error: str


def make_encode() -> Encode:
    """What gives an image the vectors that training needs. Each process that encodes makes its own."""
    encoders = Encoders()

    def encode(data: bytes) -> dict[str, bytes]:
        return {
            encoder.fingerprint: vector_bytes(pack(encoder.encode(decode(data, encoder.min_side))))
            for encoder in (encoders.small, encoders.base)
        }

    return encode


@asynccontextmanager
async def open_workers(settings: IngestSettings, ray: str | None, encode: bool) -> AsyncIterator[Workers]:
    """This process's own, or those of the Ray cluster at that address. Keeping only vectors implies encoding."""
    encode = encode or settings.keep == "vectors"
    async with AsyncExitStack() as stack:
        if ray:
            from ..cluster.connection import connected
            from ..cluster.ingest import RayWorkers

            workers = RayWorkers(stack.enter_context(connected(ray)), settings, make_encode if encode else None)
        else:
            workers = Fetcher(settings, encode=make_encode() if encode else None)
        stack.push_async_callback(workers.close)
        yield workers


async def import_images(
    store: Store,
    keyword: str,
    arguments: Sequence[str],
    settings: IngestSettings | None = None,
    *,
    negative: bool = False,
    encode: bool = False,
    ray: str | None = None,
    progress: Progress = silent,
) -> ImportReport:
    """`arguments` are folders, lists, files or URLs. Each subfolder is a bag; all else is cut into pages."""
    check_role(store, keyword, negative)
    skipped: list[Skipped] = []
    pages = await asyncio.to_thread(pages_of, arguments, skipped)
    async with open_workers(settings or IngestSettings(), ray, encode) as workers:
        return await import_pages(store, keyword, pages, workers, negative, progress, skipped)


class CrawlWatcher(Protocol):
    """What a batch tells its caller."""

    def estimated(self, estimates: list[Estimate]) -> None: ...

    def planned(self, keyword: str, plan: Plan) -> None: ...

    def finished(self, outcome: CrawlReport | FailedCrawl) -> None: ...


async def crawl_keywords(
    store: Store,
    requests: Sequence[CrawlRequest],
    settings: CrawlSettings,
    watcher: CrawlWatcher,
    *,
    encode: bool = False,
    ray: str | None = None,
    progress: Progress = silent,
) -> list[CrawlReport | FailedCrawl]:
    """An outcome for each request, in order. One keyword's failure does not stop the others."""
    async with aclosing(Crawler(store, settings)) as crawler:
        watcher.estimated(crawler.estimate(requests))
        async with open_workers(settings, ray, encode) as workers:
            crawl = partial(crawler.crawl, workers=workers, progress=silent if requests[1:] else progress)
            return await _for_each(crawler, requests, crawl, watcher, progress)


async def preview_keywords(
    store: Store, requests: Sequence[CrawlRequest], settings: CrawlSettings, watcher: CrawlWatcher
) -> tuple[list[CrawlReport | FailedCrawl], dict[str, list[Page]]]:
    """As `crawl_keywords`, but nothing is downloaded. Also gives each keyword's pages."""
    pages: dict[str, list[Page]] = {request.keyword: [] for request in requests}

    async def preview(request: CrawlRequest, plan: Plan) -> CrawlReport:
        report, pages[request.keyword] = await crawler.preview(request, plan)
        return report

    async with aclosing(Crawler(store, settings)) as crawler:
        watcher.estimated(crawler.estimate(requests))
        return await _for_each(crawler, requests, preview, watcher, silent), pages


async def _for_each(
    crawler: Crawler,
    requests: Sequence[CrawlRequest],
    job: Callable[[CrawlRequest, Plan], Awaitable[CrawlReport]],
    watcher: CrawlWatcher,
    progress: Progress,
) -> list[CrawlReport | FailedCrawl]:
    """Unfinished keywords go first: else, in a batch of many days, pages that have expired would use up each quota."""
    outcomes: dict[int, CrawlReport | FailedCrawl] = {}
    finished = [not crawler.unanswered(request) for request in requests]
    waiting = iter(sorted(range(len(requests)), key=finished.__getitem__))
    hopeless = 0

    async def work() -> None:
        nonlocal hopeless
        for index in waiting:
            request = requests[index]
            if hopeless >= HOPELESS_FAILURES and not finished[index]:
                continue
            try:
                plan = await crawler.plan(request)
                watcher.planned(request.keyword, plan)
                outcomes[index] = await job(request, plan)
                hopeless = 0
            except (CrawlError, ServiceError, InvalidInputError) as error:
                outcomes[index] = FailedCrawl(request.keyword, str(error))
                hopeless += isinstance(error, CrawlError) and error.every_engine_failed
            watcher.finished(outcomes[index])
            if requests[1:]:
                progress("Keywords", len(outcomes), len(requests))

    await together(*(work() for _ in range(KEYWORDS_AT_ONCE)))
    skipped = "Not tried, since every engine had failed for many keywords in a row."
    return [outcomes.get(index) or FailedCrawl(request.keyword, skipped) for index, request in enumerate(requests)]
