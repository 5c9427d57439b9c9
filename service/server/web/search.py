"""The routes of Search. Only /api/learn changes anything."""

from collections import Counter

import msgspec
from aiohttp import web

from ....corpus.crawl.crawler import last_crawl
from ....corpus.crawl.plan import CrawlRequest, stored_category
from ....corpus.records import Category
from ....corpus.store import Store
from ...learn import Learned
from ..core import Core
from ..http.messages import CORE, read, reply
from ..jobs import Job
from ..telemetry import without_secrets
from .common import JobState, state_of, store_of, stream_job

routes = web.RouteTableDef()


class Search(msgspec.Struct, frozen=True):
    keyword: str
    language: str | None = None
    sense: str | None = None
    pages: int | None = None

    @property
    def request(self) -> CrawlRequest:
        return CrawlRequest(self.keyword, self.language, sense=self.sense, pages=self.pages)


@routes.post("/api/search")
async def where_it_stands(request: web.Request) -> web.Response:
    """The category that a search leads to, its last crawl, the word's other categories, and the search's job."""
    core = request.app[CORE]
    store = store_of(core)
    async with core.admission.admit() as call:
        category, job = _find(core, (await read(request, call, Search)).request)
    if category is None:
        return reply({"job": state_of(job)})
    return reply(
        {
            "job": state_of(job),
            "category": category,
            "trained": store.models.current(category.keyword) is not None,
            "crawl": _account(store, category.keyword),
            "namesakes": [other for other in store.namesakes(category.word) if other.keyword != category.keyword],
        }
    )


@routes.post("/api/senses")
async def senses(request: web.Request) -> web.Response:
    """Each with the category that holds it, if one does."""
    core = request.app[CORE]
    async with core.admission.admit() as call:
        body = await read(request, call, Search)
        found = await core.senses(body.keyword, body.language or "en")
    stored = {category.sense.id: category for category in store_of(core).namesakes(body.keyword) if category.sense}
    return reply([{"sense": sense, "category": stored.get(sense.id)} for sense in found])


@routes.post("/api/learn")
async def learn(request: web.Request) -> web.Response:
    core = request.app[CORE]
    async with core.admission.admit() as call:
        core.learn((await read(request, call, Search)).request)
    return reply({})


@routes.post("/api/learning")
async def learning(request: web.Request) -> web.StreamResponse:
    core = request.app[CORE]
    async with core.admission.admit() as call:
        _, job = _find(core, (await read(request, call, Search)).request)
    return await stream_job(request, job)


def _find(core: Core, asked: CrawlRequest) -> tuple[Category | None, Job[Learned] | None]:
    store = store_of(core)
    category = stored_category(store, asked)
    if category and asked.sense and not (category.sense and category.sense.id == asked.meaning[1]):
        category = None
    job = core.learning(asked, category and category.keyword)
    if category is None and job and state_of(job) == JobState():  # as when two languages' words mean one thing
        category = store.find(job.result().crawl.keyword)
    return category, job


def _account(store: Store, keyword: str) -> dict[str, object] | None:
    crawl = last_crawl(store, keyword)
    if crawl is None:
        return None
    tally = crawl.tally
    return {
        "pages": crawl.pages,
        "added": tally.stored,
        "results": tally.stored + tally.duplicates + sum(tally.failed.values()),
        "failed": [
            {"reason": reason, "count": count, "example": without_secrets(tally.examples[reason])}
            for reason, count in Counter(tally.failed).most_common()
        ],
        "engines": {name: without_secrets(engine.error) for name, engine in crawl.engines.items() if engine.error},
        "notes": list(map(without_secrets, crawl.notes)),
    }
