"""The routes of Categories."""

import tempfile
from functools import partial
from pathlib import Path
from typing import IO

from aiohttp import web

from ....errors import BagrankError
from ...datasets.export import export, selection
from ...datasets.own_folder import is_state
from ...learn import rank_stored
from ..core import Core, warnings_of
from ..http.messages import CORE, read, reply
from .common import Keyword, marks_of, send_zip, store_of, zipped

routes = web.RouteTableDef()


@routes.get("/api/categories")
async def categories(request: web.Request) -> web.Response:
    core = request.app[CORE]
    async with core.admission.admit() as call:
        entries = await call.run(core.catalogue.entries)
    return reply([{"category": entry.category, "version": entry.model and entry.model.version} for entry in entries])


@routes.post("/api/category")
async def category(request: web.Request) -> web.Response:
    core = request.app[CORE]
    async with core.admission.admit() as call:
        return reply(await call.run(partial(_details, core, (await read(request, call, Keyword)).keyword)))


@routes.post("/api/selection")
async def selected(request: web.Request) -> web.Response:
    """Every image, best first. /api/export delivers those that have no `reason`."""
    core = request.app[CORE]
    store = store_of(core)
    async with core.admission.admit() as call:
        keyword = (await read(request, call, Keyword)).keyword
        await core.loaded.wait()
        choices = await call.run(
            lambda: selection(store, rank_stored(store, core.reranker, keyword, cancel=call.cancel))
        )
    return reply([{"id": choice.image.id, "score": choice.score, "reason": choice.reason} for choice in choices])


@routes.post("/api/export")
async def export_zip(request: web.Request) -> web.StreamResponse:
    """What `bagrank export` writes, as a ZIP file."""
    core = request.app[CORE]
    async with core.admission.admit() as call:
        keyword = (await read(request, call, Keyword)).keyword
        await core.loaded.wait()
        archive = await call.run(partial(_exported, core, keyword))
    return await send_zip(request, archive)


@routes.post("/api/delete")
async def delete(request: web.Request) -> web.Response:
    core = request.app[CORE]
    async with core.admission.admit() as call:
        return reply({"freed_images": await core.delete(call, (await read(request, call, Keyword)).keyword)})


def _details(core: Core, keyword: str) -> dict[str, object]:
    entry = core.catalogue.entry(keyword)
    try:
        weights = core.reranker.weights(keyword)
    except BagrankError:  # a category with a damaged model must still be there to delete
        weights = {}
    return {
        "category": entry.category,
        "version": entry.model and entry.model.version,
        "warnings": warnings_of(entry.model) if entry.model else [],
        "bags": core.catalogue.bags(keyword),
        "weights": weights,
        "marks": marks_of(core, keyword),
    }


def _exported(core: Core, keyword: str) -> IO[bytes]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "export")
        export(store_of(core), core.reranker, keyword, folder)
        files = (file for file in sorted(folder.rglob("*")) if file.is_file() and not is_state(file))
        return zipped((file.relative_to(folder).as_posix(), file.read_bytes()) for file in files)
