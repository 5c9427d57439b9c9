"""Bounds on the calls in progress and on the bytes that they hold. What doesn't fit is refused, never queued."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import TypeVar

from ..records import CancelledCallError
from ..settings import ServeSettings
from .status import OverloadedError, StoppingError, TooLargeError

T = TypeVar("T")

SILENCE_SECONDS = 60


class Admission:
    """Use it in one event loop. Each admitted call has a thread to itself, so none waits for another's."""

    def __init__(self, settings: ServeSettings) -> None:
        self.settings = settings
        self.calls = 0
        self.bytes = 0
        self.threads = ThreadPoolExecutor(settings.max_calls, "call")
        self.stopping = False

    @asynccontextmanager
    async def admit(self, seconds: float | None = None) -> AsyncIterator["Call"]:
        """Enter before reading the request, so that a refusal costs nothing. `seconds` is the caller's deadline."""
        if self.stopping:
            raise StoppingError("The server is shutting down. Try another, or try again later.")
        if self.calls >= self.settings.max_calls:
            raise OverloadedError(f"The server is busy with {self.calls} calls. Try again in a moment.")
        self.calls += 1
        try:
            async with asyncio.timeout(self.settings.max_call_seconds) as limit:
                call = Call(self, limit)
                call.shorten(seconds)
                try:
                    yield call
                finally:
                    call.end()
        except TimeoutError:
            raise CancelledCallError("The call ran out of time. Allow more, or send fewer images.") from None

    async def drain(self) -> None:
        """Refuse new calls, and give those in progress `drain_seconds` to end."""
        self.stopping = True
        end = time.monotonic() + self.settings.drain_seconds
        while self.calls and time.monotonic() < end:  # noqa: ASYNC110
            await asyncio.sleep(0.02)


class Call:
    """One admitted call. `cancel` is set when it ends for any reason, which stops its thread's work."""

    def __init__(self, admission: Admission, limit: asyncio.Timeout) -> None:
        self.cancel = threading.Event()
        self._admission = admission
        self._limit = limit
        self._loop = asyncio.get_running_loop()
        self._bytes = 0
        self._work: asyncio.Future | None = None

    @property
    def seconds_left(self) -> float:
        return (self._limit.when() or 0) - self._loop.time()

    @property
    def room(self) -> int:
        """The bytes that this call may still take."""
        return (self._admission.settings.max_call_mib << 20) - self._bytes

    def shorten(self, seconds: float | None) -> None:
        if seconds is not None and seconds < self.seconds_left:
            self._limit.reschedule(self._loop.time() + seconds)

    def check(self, size: int) -> None:
        """Raises unless `size` more bytes fit, in this call and in the server."""
        mib = self._admission.settings.max_call_mib
        if size > self.room:
            raise TooLargeError(f"The call's images are over the limit of {mib} MiB. Split the list, or shrink them.")
        if self._admission.bytes + size > 2 * mib << 20:
            raise OverloadedError("The server holds as many images as it may. Try again in a moment.")

    def hold(self, size: int) -> None:
        self.check(size)
        self._bytes += size
        self._admission.bytes += size

    async def receive(self, piece: Awaitable[T]) -> T:
        """A caller that stops sending gives up its place."""
        async with asyncio.timeout(SILENCE_SECONDS):
            return await piece

    async def run(self, work: Callable[[], T]) -> T:
        """Do blocking work off the event loop."""
        self._work = self._loop.run_in_executor(self._admission.threads, work)
        return await asyncio.shield(self._work)

    def end(self) -> None:
        """The place and the bytes stay taken until the thread has really stopped."""
        self.cancel.set()
        work, self._work = self._work, None
        if work and not work.done():
            work.add_done_callback(self._release)
        else:
            self._release(work)

    def _release(self, work: asyncio.Future | None) -> None:
        self._admission.calls -= 1
        self._admission.bytes -= self._bytes
        if work and not work.cancelled():
            work.exception()  # nobody is left to hear of it
