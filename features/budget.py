"""A bound on the memory that threads use at once."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Budget:
    """Large claims wait their turn. Those of at most `free` bytes never wait, so that large ones can't stall them."""

    def __init__(self, total: int, free: int) -> None:
        self._total = self._left = total
        self._free = free
        self._queue = threading.Lock()  # its holder is next, so smaller claims can't starve it
        self._returned = threading.Condition()

    @contextmanager
    def claim(self, size: int) -> Iterator[None]:
        """A claim above the total runs alone. Never nest claims: the inner one could wait for the outer."""
        if size <= self._free:
            yield
            return
        size = min(size, self._total)
        with self._queue, self._returned:
            self._returned.wait_for(lambda: self._left >= size)
            self._left -= size
        try:
            yield
        finally:
            with self._returned:
                self._left += size
                self._returned.notify()
