"""Ray workers that fetch and encode with the same code as a local run. They never see the store."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import count
from typing import Any

from ...corpus.download.downloader import DownloadError
from ...corpus.download.fetcher import Encode, Failure, Fetcher, failure_of, read_file
from ...corpus.download.limits import LocalLimits, PausedError
from ...corpus.lists.sources import Source
from ...corpus.records import NewImage
from ...corpus.settings import IngestSettings
from ...errors import BagrankError
from .connection import NodeAffinitySchedulingStrategy, RayActorError, RayError, ray

TRIES = 3
_UNLIMITED = 1_000_000  # calls that wait for a turn must never keep out the call that ends one


class _SharedLimits:
    """The actor that holds every host's limits for the whole cluster, and lends turns to the workers."""

    def __init__(self) -> None:
        self._limits = LocalLimits()
        self._turns: dict[int, dict[int, AsyncExitStack]] = defaultdict(dict)
        self._dead: set[int] = set()

    async def begin(self, worker: int, turn: int, name: str, in_flight: int, interval: float) -> bool:
        stack = self._turns[worker][turn] = AsyncExitStack()
        try:
            await stack.enter_async_context(self._limits.slot(name, in_flight, interval))
        except PausedError:
            return False
        if worker in self._dead:
            await stack.aclose()
        return True

    async def end(self, worker: int, turn: int) -> None:
        await self._turns[worker].pop(turn, AsyncExitStack()).aclose()

    async def pause(self, name: str, seconds: float) -> None:
        await self._limits.pause(name, seconds)

    async def forget(self, worker: int) -> None:
        """Take back a dead worker's turns."""
        self._dead.add(worker)
        for stack in self._turns.pop(worker, {}).values():
            await stack.aclose()


class _BorrowedLimits:
    def __init__(self, shared: Any, worker: int) -> None:
        self._shared = shared
        self._worker = worker
        self._turns = count()

    @asynccontextmanager
    async def slot(self, name: str, in_flight: int, interval: float = 0) -> AsyncIterator[None]:
        turn = next(self._turns)
        try:
            if not await self._shared.begin.remote(self._worker, turn, name, in_flight, interval):
                raise PausedError(name)
            yield
        finally:
            self._shared.end.remote(self._worker, turn)

    async def pause(self, name: str, seconds: float) -> None:
        await self._shared.pause.remote(name, seconds)


class _FetchWorker:
    async def start(
        self, settings: IngestSettings, shared: Any, number: int, make_encode: Callable[[], Encode] | None
    ) -> None:
        self._fetcher = Fetcher(settings, _BorrowedLimits(shared, number), make_encode and make_encode(), threads=1)

    async def get(self, source: Source, data: bytes | None) -> NewImage | Failure:
        return await self._fetcher.get(source, data)


class RayWorkers:
    """One worker a core. A worker that dies is replaced when a core is free, and the others take over its images."""

    def __init__(self, cores: int, settings: IngestSettings, make_encode: Callable[[], Encode] | None) -> None:
        self.capacity = cores * settings.connections
        self.keeps_bytes = settings.keep == "images"
        self._settings = settings
        self._make_encode = make_encode
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
        self._shared = _spawn(_SharedLimits, num_cpus=0, scheduling_strategy=here, max_restarts=-1, max_task_retries=-1)
        self._numbers = count()
        self._ready: dict[int, Any] = {}
        self._load = Counter[int]()
        self._starting = {asyncio.create_task(self._start()) for _ in range(cores)}

    async def get(self, source: Source) -> NewImage | Failure:
        try:  # other machines don't have this one's files
            data = None if source.is_url else await asyncio.to_thread(read_file, source.location)
        except DownloadError as error:
            return failure_of(error)
        for _ in range(TRIES):
            number = await self._least_busy()
            self._load[number] += 1
            try:
                return await self._ready[number].get.remote(source, data)
            except RayActorError:
                self._replace(number)
            except RayError as error:
                raise explained(error) from error
            finally:
                self._load[number] -= 1
        return Failure("worker_died", f"{TRIES} workers died while they had this image")

    async def close(self) -> None:
        for task in self._starting:
            task.cancel()
        for worker in (*self._ready.values(), self._shared):
            ray.kill(worker)

    async def _start(self) -> None:
        number, worker = next(self._numbers), _spawn(_FetchWorker, num_cpus=1, scheduling_strategy="SPREAD")
        await worker.start.remote(self._settings, self._shared, number, self._make_encode)
        self._ready[number] = worker

    async def _least_busy(self) -> int:
        while not self._ready:
            started, _ = await asyncio.wait(self._starting, return_when=asyncio.FIRST_COMPLETED)
            failures = [error for task in started if (error := task.exception())]
            if not self._ready and self._starting <= started and failures:
                raise explained(failures[0])
            if self._starting - started or not failures:
                self._starting -= started
        return min(self._ready, key=self._load.__getitem__)

    def _replace(self, number: int) -> None:
        if worker := self._ready.pop(number, None):
            ray.kill(worker)
            self._shared.forget.remote(number)
            self._starting.add(asyncio.create_task(self._start()))


def _spawn(kind: type, **options: Any) -> Any:
    return ray.remote(kind).options(max_concurrency=_UNLIMITED, **options).remote()


def explained(error: BaseException) -> BagrankError:
    cause = getattr(error, "cause", None) or error
    if isinstance(cause, BagrankError):
        return cause
    return BagrankError(f"A Ray worker failed: {cause}. Every node needs this release of bagrank, with its Ray extra.")
