"""Versioned models and detectors: opaque bytes with a summary, and a pointer to the current version."""

import os
import time
import zlib
from collections.abc import Callable, Mapping
from typing import Any

from ...errors import NotFoundError
from ..records import Version
from .database import StoreError, Transaction
from .layout import (
    ARTEFACTS,
    CURRENT,
    MARKED,
    MARKS,
    VERSIONS,
    category_key,
    checked_name,
    ensure_category,
    fetch,
    hold,
    name_key,
    pack,
    unpack,
)

Run = Callable[[Callable[[Transaction], Any]], Any]


class Artefacts:
    """`store.models` and `store.detectors`. Names match as keywords do; a model's name is its category's keyword."""

    def __init__(self, kind: str, read: Run, write: Run) -> None:
        self.kind = kind
        self._tag = kind[0].encode()
        self._read = read
        self._write = write

    def put(
        self, name: str, data: bytes, summary: Mapping[str, Any], marks: Mapping[str, bool] | None = None
    ) -> Version:
        """Store a new version with all the marks that it was made with, and make it current, in one transaction.

        A model gets a category if it has none. Marked images must be in the store: see `Store.add_images`.
        """

        def write(transaction: Transaction) -> Version:
            key, shown = self._key(transaction, name), checked_name(name)
            if self.kind == "model":
                owner, category = ensure_category(transaction, name)
                shown = category.keyword
                for image_id in marks or {}:
                    hold(transaction, owner, image_id, MARKED)
            number = 1 + max(map(int.from_bytes, transaction.keys(VERSIONS + key)), default=0)
            current = fetch(transaction, CURRENT + key, Version)
            parent = current.version if current else None
            version = Version(shown, number, os.urandom(8).hex(), time.time(), dict(summary), zlib.crc32(data), parent)
            numbered = key + number.to_bytes(4)
            transaction.put(ARTEFACTS + numbered, data)
            transaction.put(MARKS + numbered, pack(dict(marks or {})))
            transaction.put(VERSIONS + numbered, pack(version))
            transaction.put(CURRENT + key, pack(version))
            return version

        return self._write(write)

    def current(self, name: str) -> Version | None:
        """Cheap enough to ask on every request; cache what you load under its `token`."""
        return self._read(lambda transaction: fetch(transaction, CURRENT + self._key(transaction, name), Version))

    def load(self, name: str, version: int | None = None) -> tuple[Version, bytes]:
        """A version, by default the current one, and its bytes."""

        def read(transaction: Transaction) -> tuple[Version, bytes]:
            found = self._version(transaction, name, version)
            data = transaction.get(ARTEFACTS + self._key(transaction, name) + found.version.to_bytes(4))
            if data is None or zlib.crc32(data) != found.checksum:
                raise StoreError(f"Version {found.version} of the {self.kind} {name!r} is damaged. Train it again.")
            return found, data

        return self._read(read)

    def marks(self, name: str) -> dict[str, bool]:
        """The current version's feedback: image id to whether it is right."""
        return self._read(lambda transaction: _current_marks(transaction, self._key(transaction, name)))

    def versions(self, name: str) -> list[Version]:
        """Oldest first."""
        return self._read(lambda transaction: _all(transaction, VERSIONS + self._key(transaction, name)))

    def all_current(self) -> list[Version]:
        """The current version of every name, sorted by name."""
        current = self._read(lambda transaction: _all(transaction, CURRENT + self._tag))
        return sorted(current, key=lambda version: version.name.casefold())

    def rollback(self, name: str, version: int | None = None) -> Version:
        """Make a version current again, with its marks: by default the one that the current one replaced."""

        def write(transaction: Transaction) -> Version:
            number = self._version(transaction, name, None).parent if version is None else version
            if number is None:
                raise NotFoundError(f"The {self.kind} {name!r} has no earlier version to roll back to.")
            found = self._version(transaction, name, number)
            transaction.put(CURRENT + self._key(transaction, name), pack(found))
            return found

        return self._write(write)

    def delete(self, name: str) -> None:
        """Delete every version."""

        def write(transaction: Transaction) -> None:
            self._version(transaction, name, None)
            self.erase(transaction, name)

        self._write(write)

    def erase(self, transaction: Transaction, name: str) -> None:
        for table in (CURRENT, VERSIONS, ARTEFACTS, MARKS):
            transaction.clear(table + self._key(transaction, name))

    def unmark(self, transaction: Transaction, name: str, ids: set[str]) -> set[str]:
        """Take those of the images that the current version has no mark on out of the others' marks; return them."""
        key = self._key(transaction, name)
        gone = ids - _current_marks(transaction, key).keys()
        for number in list(transaction.keys(MARKS + key)) if gone else ():
            marks = fetch(transaction, MARKS + key + number, dict[str, bool]) or {}
            if not gone.isdisjoint(marks):
                transaction.put(
                    MARKS + key + number, pack({image: marks[image] for image in marks if image not in gone})
                )
        return gone

    def _key(self, transaction: Transaction, name: str) -> bytes:
        return self._tag + (category_key(transaction, name) if self.kind == "model" else name_key(name))

    def _version(self, transaction: Transaction, name: str, number: int | None) -> Version:
        key = self._key(transaction, name)
        current = fetch(transaction, CURRENT + key, Version)
        if current is None:
            raise NotFoundError(f"There is no {self.kind} named {name!r}. Train one first.")
        if number is None:
            return current
        found = fetch(transaction, VERSIONS + key + number.to_bytes(4), Version) if 0 < number < 2**32 else None
        if found is None:
            last = max(map(int.from_bytes, transaction.keys(VERSIONS + key)))
            raise NotFoundError(f"The {self.kind} {name!r} has no version {number}. Choose from 1 to {last}.")
        return found


def _all(transaction: Transaction, prefix: bytes) -> list[Version]:
    return [unpack(value, Version) for _, value in transaction.items(prefix)]


def _current_marks(transaction: Transaction, key: bytes) -> dict[str, bool]:
    current = fetch(transaction, CURRENT + key, Version)
    return (current and fetch(transaction, MARKS + key + current.version.to_bytes(4), dict[str, bool])) or {}
