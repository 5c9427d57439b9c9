"""Start the fronts, load the models, and stop cleanly."""

import asyncio
import gc
import os
import signal
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from typing import NamedTuple

from ...corpus.settings import CrawlSettings
from ...errors import InvalidInputError
from ..reranker import Reranker
from ..settings import ServeSettings
from .core import Core
from .grpc.front import GrpcFront
from .http.front import HttpFront
from .listening import address_of, tls_of
from .telemetry import event
from .web.routes import routes as page

FLUSH_SECONDS = 1.0  # after the drain, for the last replies to leave


class Running(NamedTuple):
    """`grpc` is HOST:PORT and `http` a URL; a front that is off has "". `loading` ends when the server is healthy."""

    grpc: str
    http: str
    core: Core
    loading: asyncio.Task[None]


@asynccontextmanager
async def open_server(reranker: Reranker, settings: ServeSettings, crawling: CrawlSettings) -> AsyncIterator[Running]:
    """Listens at once, and answers health checks while the models load. Leaving the block drains the server."""
    grpc_address, http_address, tls = address_of("grpc", settings), address_of("http", settings), tls_of(settings)
    if not (grpc_address or http_address):
        raise InvalidInputError("Both --grpc and --http are off. Give an address for at least one.")
    async with AsyncExitStack() as stack:
        core = Core(reranker, settings, crawling)
        stack.push_async_callback(core.close)
        grpc_front, http_front, target, url = GrpcFront(core), HttpFront(core, page, FLUSH_SECONDS), "", ""
        if http_address:
            stack.push_async_callback(http_front.stop)
            url = f"{'https' if tls else 'http'}://{await http_front.start(http_address, tls)}"
        if grpc_address:
            target = str(await grpc_front.start(grpc_address, tls))
            stack.push_async_callback(grpc_front.stop, FLUSH_SECONDS)
        event("listening", grpc=target or "off", http=url or "off")

        async def load() -> None:
            await asyncio.wrap_future(_in_daemon_thread(lambda: reranker.load(text=settings.text_model)))
            core.loaded.set()
            await grpc_front.report_health()
            event("ready")

        loading = asyncio.create_task(load())
        try:
            yield Running(target, url, core, loading)
        finally:
            loading.cancel()
            event("draining", calls=core.admission.calls, jobs=len(core.jobs))
            core.admission.stopping = True
            await grpc_front.report_health()
            await core.jobs.stop()
            await core.admission.drain()


async def serve(reranker: Reranker, settings: ServeSettings, crawling: CrawlSettings) -> None:
    """Run until SIGTERM or SIGINT, or until the models fail to load. A second signal ends the process at once."""
    loop = asyncio.get_running_loop()
    stop = loop.create_future()

    def on_signal(*_: object) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, signal.SIG_DFL)
        loop.call_soon_threadsafe(stop.set_result, None)

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, on_signal)
    async with open_server(reranker, settings, crawling) as running:
        await asyncio.wait([stop, running.loading], return_when=asyncio.FIRST_COMPLETED)
        if not stop.done():
            running.loading.result()
            gc.freeze()  # or each full collection stalls the event loop while it walks the libraries' objects
            await stop
    event("stopped")
    if not running.core.loaded.is_set():
        os._exit(0)  # the interpreter's own exit would abort on the thread that is still compiling a model


@contextmanager
def server_in_thread(
    reranker: Reranker, settings: ServeSettings, crawling: CrawlSettings | None = None
) -> Iterator[Running]:
    """A healthy server for as long as the block lasts, for callers that have no event loop."""
    started, stop = Future[Running](), Future[None]()

    async def run() -> None:
        try:
            async with open_server(reranker, settings, crawling or CrawlSettings()) as running:
                await running.loading
                started.set_result(running)
                await asyncio.wrap_future(stop)
        except Exception as error:
            if started.done():
                raise
            started.set_exception(error)

    ended = _in_daemon_thread(lambda: asyncio.run(run()))
    running = started.result()
    try:
        yield running
    finally:
        stop.set_result(None)
        ended.result()


@contextmanager
def local_server(reranker: Reranker, text: bool = True) -> Iterator[str]:
    """Serve gRPC on a free loopback port, and give its HOST:PORT. `text` is as for `Reranker.load`."""
    with server_in_thread(reranker, ServeSettings(grpc="127.0.0.1:0", http="off", text_model=text)) as running:
        yield running.grpc


def _in_daemon_thread(work: Callable[[], object]) -> Future[object]:
    """So that the process can end in the middle of a long download."""
    future = Future[object]()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
