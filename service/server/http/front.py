"""The HTTP front: its listener, and what all routes share."""

import logging
import time

from aiohttp import ClientConnectionResetError, web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from ..core import Core
from ..listening import Address, Tls, listen
from ..status import status_of
from . import guard as http_guard
from .messages import CORE, reply
from .routes import routes

log = logging.getLogger("bagrank.http")
log.addFilter(  # a malformed request is answered with 400, and is no fault of the server's
    lambda record: not isinstance((record.exc_info or (0, 0))[1], HttpProcessingError | web.RequestPayloadError)
)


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
