"""Ask every engine for every term, and hand the pages to the writer."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing

import msgspec
from msgspec.structs import replace

from ...errors import BagrankError
from ...progress import Progress, silent
from ..download.fetcher import Workers
from ..engines import make_engine, wikimedia
from ..engines.api import ApiSession, Quota, ServiceError
from ..engines.base import Cursor, Engine, Results
from ..engines.translate import Translator
from ..records import Sense, Term
from ..settings import CrawlSettings
from ..store import Store
from .ingest import Ingest, Page, Tally, check_role
from .plan import MAX_PAGES, CrawlRequest, Plan, checked_language, checked_words, make_plan, stored_category

PAGES_KEPT_SECONDS = 30 * 86_400
FAILED_TERMS = 2  # in a row, after which an engine is asked no more
_ANSWERED = "answered by"
_LAST_CRAWL = "last crawl"


class CrawlError(BagrankError):
    """A crawl ended with no image. The message says why, for each engine."""

    every_engine_failed = False


class EngineReport(msgspec.Struct):
    pages: int = 0
    results: int = 0
    error: str | None = None


class CrawlReport(msgspec.Struct):
    """`keyword` names the category, and `images` and `bags` are its totals. `tally` counts each result once."""

    keyword: str
    plan: Plan
    engines: dict[str, EngineReport]
    tally: Tally = msgspec.field(default_factory=Tally)
    notes: list[str] = []
    images: int = 0
    bags: int = 0

    @property
    def engine_errors(self) -> str:
        return "".join(f"\n  {name}: {engine.error}" for name, engine in self.engines.items() if engine.error)


class CrawlAccount(msgspec.Struct, frozen=True):
    """What a category keeps of its last crawl. `pages` were asked for, and the tally has no entries."""

    pages: int
    engines: dict[str, EngineReport]
    tally: Tally
    notes: list[str]


def last_crawl(store: Store, keyword: str) -> CrawlAccount | None:
    return store.state(_LAST_CRAWL, CrawlAccount, keyword)


class Estimate(msgspec.Struct, frozen=True):
    """The least time that one service's limits allow for a batch. `days` counts the days' quotas that it uses."""

    quota: Quota
    requests: int
    minutes: float
    days: int


class Crawler:
    """Share one between all the crawls of a process, since it keeps the services' limits. Use it in one event loop."""

    def __init__(self, store: Store, settings: CrawlSettings) -> None:
        self._store = store
        self._settings = settings
        self._client = ApiSession(store, settings)
        self._translator = Translator(store, self._client)
        self._made: dict[str, Engine] = {}

    async def aclose(self) -> None:
        await self._client.close()

    def engines(self, request: CrawlRequest) -> list[Engine]:
        names = list(dict.fromkeys(name.strip().lower() for name in request.engines or self._settings.engines))
        self._made |= {name: make_engine(name, self._client) for name in names if name not in self._made}
        return [self._made[name] for name in names]

    async def senses(self, keyword: str, language: str = "en") -> list[Sense]:
        """What Wikidata knows by that name, likeliest first."""
        language = checked_language(language)
        languages = list(dict.fromkeys(map(checked_language, (language, *self._settings.languages))))
        try:
            meanings = await self._translator.meanings(checked_words(keyword), language, languages)
        except ServiceError as error:
            raise ServiceError(f"Can't get the senses from Wikidata: {error}") from error
        return [meaning.sense for meaning in meanings]

    async def plan(self, request: CrawlRequest) -> Plan:
        self.engines(request)  # a wrong name or a missing key stops the crawl before anything is asked
        plan = await make_plan(request, self._settings.languages, self._translator, self._store)
        check_role(self._store, plan.category.keyword, request.negative)
        return plan

    def unanswered(self, request: CrawlRequest) -> list[Engine]:
        """The engines that no earlier run has heard out for this keyword."""
        stored = stored_category(self._store, request)
        answered = self._answered(stored.keyword) if stored else set()
        return [engine for engine in self.engines(request) if engine.name not in answered]

    def estimate(self, requests: Sequence[CrawlRequest]) -> list[Estimate]:
        """For what earlier runs left to do, if each keyword is translated into every language."""
        needed = Counter[Quota]()
        for request in requests:
            terms = len(request.terms or request.languages or self._settings.languages)
            if not request.terms and stored_category(self._store, request) is None:
                needed[wikimedia.quota(self._settings)] += 2
            for engine in self.unanswered(request):
                needed[engine.quota] += terms * (request.pages or 1)
        estimates = []
        for quota, count in needed.items():
            if quota.a_minute:
                later = max(0, count - (self._client.left_today(quota) or 0))
                days = 1 + (math.ceil(later / quota.a_day) if quota.a_day else 0)
                estimates.append(Estimate(quota, count, count / quota.a_minute, days))
        return estimates

    async def preview(self, request: CrawlRequest, plan: Plan) -> tuple[CrawlReport, list[Page]]:
        """The engines' results, with no image downloaded and no category made."""
        request = replace(request, keyword=plan.category.keyword)
        report = self._new_report(request, plan)
        pages = [page async for page in self._pages(request, report, silent, remember=False)]
        if not any(engine.pages for engine in report.engines.values()):
            raise _failure(report)
        return report, pages

    async def crawl(
        self,
        request: CrawlRequest,
        plan: Plan,
        workers: Workers,
        progress: Progress = silent,
        on_stored: Callable[[list[str]], object] | None = None,
    ) -> CrawlReport:
        """Raises CrawlError if every engine fails or nothing can be downloaded. A second run resumes the first."""
        store = self._store
        keyword = (await asyncio.to_thread(store.claim, plan.category)).keyword  # another job may have taken the name
        request = replace(request, keyword=keyword)
        report = self._new_report(request, plan)
        ingest = Ingest(store, keyword, workers, report.tally, progress, on_stored)
        async with aclosing(self._pages(request, report, progress, remember=True)) as pages:
            await ingest.run(pages)
        if not report.tally.stored + report.tally.duplicates:
            await asyncio.to_thread(store.delete_if_empty, keyword)
            raise _failure(report)
        answered = {name for name, engine in report.engines.items() if not engine.error}
        await asyncio.to_thread(store.put_state, _ANSWERED, answered | self._answered(keyword), keyword)
        tally, notes = replace(report.tally, entries=[]), [*plan.notes, *report.notes]
        account = CrawlAccount(request.pages or 1, report.engines, tally, notes)
        await asyncio.to_thread(store.put_state, _LAST_CRAWL, account, keyword)
        category = store.category(keyword)
        report.images, report.bags = category.images, category.bags
        return report

    def _answered(self, keyword: str) -> set[str]:
        return self._store.state(_ANSWERED, set[str], keyword) or set()

    def _new_report(self, request: CrawlRequest, plan: Plan) -> CrawlReport:
        engines = self.engines(request)
        notes = [text for engine in engines for text in (engine.notice, engine.quota.to_lift) if text]
        return CrawlReport(request.keyword, plan, {engine.name: EngineReport() for engine in engines}, notes=notes)

    async def _pages(
        self, request: CrawlRequest, report: CrawlReport, progress: Progress, remember: bool
    ) -> AsyncGenerator[Page]:
        """The engines work side by side, but their pages come out in a fixed order: term by term."""
        engines, terms = self.engines(request), report.plan.terms
        searches = {engine.name: _Search(self._store, engine, request, report, remember) for engine in engines}
        tasks = [asyncio.create_task(searches[engine.name].pages(term)) for term in terms for engine in engines]
        try:
            for done, task in enumerate(tasks):
                progress("Searching", done, len(tasks))
                for page in await task:
                    yield page
            progress("Searching", len(tasks), len(tasks))
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)


class _Search:
    """One engine's part in one crawl. It asks for one term at a time, and stops asking once it keeps failing."""

    def __init__(
        self, store: Store, engine: Engine, request: CrawlRequest, report: CrawlReport, remember: bool
    ) -> None:
        self._store = store
        self._engine = engine
        self._request = request
        self._report = report
        self._own = report.engines[engine.name]
        self._remember = remember
        self._turn = asyncio.Lock()
        self._failures = 0

    async def pages(self, term: Term) -> list[Page]:
        pages: list[Page] = []
        async with self._turn:
            try:
                await self._turn_pages(term, pages)
            except ServiceError as error:
                self._own.error = str(error)
                self._failures += not error.term_only
        return pages

    async def _turn_pages(self, term: Term, pages: list[Page]) -> None:
        """Stops at the limit, at the last page, or at a page with nothing new."""
        limit = self._request.limit
        seen: set[str] = set()
        taken = Counter[str]()
        cursor: Cursor | None = {}
        for number in range(1, 1 + (self._request.pages or (MAX_PAGES if limit else 1))):
            results = None if cursor is None else await self._results(term, cursor)
            if results is None:
                return
            self._own.pages += 1
            self._report.notes += [note for note in results.notes if note not in self._report.notes]
            locations = {source.location for sources in results.lists.values() for source in sources}
            if seen and locations <= seen:
                return
            for reason in results.skipped:
                self._own.results += 1
                self._report.tally.fail(reason, f"{self._engine.name} gave a result that is not a photo's address")
            for name, sources in results.lists.items():
                if wanted := sources[: limit - taken[name] if limit else None]:
                    taken[name] += len(wanted)
                    self._own.results += len(wanted)
                    pages.append(Page(name, term.language, term.text, number, wanted))
            if not locations or (limit and all(taken[name] >= limit for name in results.lists)):
                return
            seen |= locations
            cursor = results.next

    async def _results(self, term: Term, cursor: Cursor) -> Results | None:
        """Pages are remembered with the category, so that a resumed crawl spends no quota on them. Refusals are not."""
        key = f"page:{self._engine.name} {self._engine.address} {term.language} {sorted(cursor.items())} {term.text}"
        kept = self._store.state(key, tuple[float, Results], self._request.keyword)
        if kept and time.time() - kept[0] < PAGES_KEPT_SECONDS:
            return kept[1]
        if self._failures >= FAILED_TERMS:
            return None
        results = await self._engine.search(term, cursor)
        self._failures = 0
        if self._remember and not results.notes:  # notes tell of engines behind this one that failed
            await asyncio.to_thread(self._store.put_state, key, (time.time(), results), self._request.keyword)
        return results


def _failure(report: CrawlReport) -> CrawlError:
    keyword, errors = report.keyword, report.engine_errors
    if not any(engine.pages for engine in report.engines.values()):
        failure = CrawlError(f"Every engine failed for {keyword!r}:{errors}")
        failure.every_engine_failed = True
        return failure
    if not report.tally.failed:
        return CrawlError(f"The engines found nothing for {keyword!r}. Try other words, or other engines.{errors}")
    return CrawlError(f"None of the results for {keyword!r} could be stored:{report.tally.reasons()}{errors}")
