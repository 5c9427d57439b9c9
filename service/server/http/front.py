"""The HTTP front: the rerank convention that Cohere's and Jina's clients speak, health and metrics."""

import logging
import time
import uuid
from typing import Annotated, Any, cast

import msgspec
import prometheus_client
from aiohttp import ClientConnectionResetError, web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from ...records import Effort
from ..core import Core, Options
from ..listening import Address, Tls, listen
from ..parts import Part
from ..status import status_of
from . import guard as http_guard
from .messages import CORE, Document, Documents, images_of, read, reply

routes = web.RouteTableDef()

log = logging.getLogger("bagrank.http")
log.addFilter(  # a malformed request is answered with 400, and is no fault of the server's
    lambda record: not isinstance((record.exc_info or (0, 0))[1], HttpProcessingError | web.RequestPayloadError)
)

Seconds = Annotated[float, msgspec.Meta(gt=0)]


class RerankBody(msgspec.Struct, frozen=True):
    """Other fields, such as `model`, are ignored."""

    query: str
    documents: Documents
    top_n: Annotated[int, msgspec.Meta(ge=1)] | None = None
    return_documents: bool | None = None
    effort: str | None = None
    language: str | None = None
    push_down_duplicates: bool | None = None
    detectors: list[str] | None = None
    timeout: Seconds | None = None


class DetectBody(msgspec.Struct, frozen=True):
    detector: str
    documents: Documents
    all: bool = False
    timeout: Seconds | None = None


class Scored(msgspec.Struct, frozen=True, omit_defaults=True):
    index: int
    relevance_score: float
    error: str | None = None
    duplicate_of: int | None = None
    parts: list[Part] | None = None
    document: dict[str, Any] | None = None


@routes.post("/v1/rerank")
@routes.post("/v2/rerank")
async def rerank(request: web.Request) -> web.Response:
    core = request.app[CORE]
    async with core.admission.admit() as call:
        body = await read(request, call, RerankBody)
        call.shorten(body.timeout)
        images = await images_of(call, body.documents)
        effort, push_down = cast(Effort, body.effort or "balanced"), bool(body.push_down_duplicates)
        options = Options(effort, body.language or None, push_down, body.detectors or (), body.top_n)
        ranking, parts = await core.rerank(call, body.query, images, options)
    results = [
        Scored(
            result.index,
            result.score,
            result.error,
            result.duplicate_of,
            parts.get(result.index),
            _echo(body.documents[result.index]) if body.return_documents else None,
        )
        for result in ranking.results[: body.top_n]
    ]
    return reply({"id": str(uuid.uuid4())} | msgspec.structs.asdict(ranking) | {"results": results})


def _echo(document: Document) -> dict[str, Any]:
    if isinstance(document, str):
        return {"text": document}
    return {key: value for key, value in msgspec.structs.asdict(document).items() if value is not None}


@routes.post("/v1/detect")
async def detect(request: web.Request) -> web.Response:
    core = request.app[CORE]
    async with core.admission.admit() as call:
        body = await read(request, call, DetectBody)
        call.shorten(body.timeout)
        return reply(
            {"results": await core.detect(call, body.detector, await images_of(call, body.documents), body.all)}
        )


@routes.get("/v1/info")
async def info(request: web.Request) -> web.Response:
    return reply(request.app[CORE].info())


@routes.get("/healthz")
async def healthz(request: web.Request) -> web.Response:
    core = request.app[CORE]
    status = "serving" if core.healthy else "stopping" if core.admission.stopping else "loading"
    return reply({"status": status}, 200 if core.healthy else 503)


@routes.get("/metrics")
async def metrics(request: web.Request) -> web.Response:
    text = prometheus_client.generate_latest(request.app[CORE].telemetry.registry)
    return web.Response(body=text, headers={"Content-Type": prometheus_client.CONTENT_TYPE_LATEST})


@web.middleware
async def _guard_and_explain(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Every error is JSON with a `detail`. Cohere's own errors have a `message`, so that is there too."""
    core, start, status = request.app[CORE], time.perf_counter(), 499
    try:
        http_guard.check(request, core)
        response = await handler(request)
        status = response.status
        return response
    except ClientConnectionResetError:  # the caller left during a streamed reply
        return web.Response(status=status)
    except web.HTTPError as error:
        status, detail = error.status, f"{error.reason}. The API is at POST /v1/rerank, and the page at /."
        headers = {"Allow": error.headers["Allow"]} if "Allow" in error.headers else {}
    except Exception as error:
        _, status, detail = status_of(error)
        headers = {429: {"Retry-After": "1"}, 401: {"WWW-Authenticate": "Bearer"}}.get(status, {})
    finally:
        resource = request.match_info.route.resource
        route = resource.canonical if resource else "unknown"
        if route not in ("/healthz", "/metrics", "/static/{name}", "/api/images/{id}"):
            core.telemetry.called("http", route, str(status), time.perf_counter() - start)
    response = reply({"detail": detail, "message": detail}, status)
    response.headers.update(headers)
    return response


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    for name, value in http_guard.HEADERS.items():
        response.headers.setdefault(name, value)


class HttpFront:
    def __init__(self, core: Core, page: web.RouteTableDef, stop_seconds: float) -> None:
        app = web.Application(middlewares=[_guard_and_explain])
        app[CORE] = core
        app.add_routes([*routes, *page])
        app.on_response_prepare.append(_add_headers)
        self._runner = web.AppRunner(
            app,
            handler_cancellation=True,
            shutdown_timeout=stop_seconds,
            access_log=None,
            logger=log,
            read_bufsize=2**20,
        )

    async def start(self, address: Address, tls: Tls | None) -> Address:
        listener = listen("http", address)
        await self._runner.setup()
        await web.SockSite(self._runner, listener, ssl_context=tls.context if tls else None, backlog=1024).start()
        return Address(address.host, listener.getsockname()[1])

    async def stop(self) -> None:
        await self._runner.cleanup()
