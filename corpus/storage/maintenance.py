"""Checking a store, and copying it."""

import os
import tempfile
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

import msgspec

from ...errors import InvalidInputError
from ..records import Bag, Category, StoredImage, Version, content_id
from ..redaction import shown
from . import layout
from .database import DATA_FILE, Database, StoreError, Transaction, make_private_folder
from .layout import fetch, image_key, index_keys, name_key, unpack


class Opened(Protocol):
    """A `Store`, which is built on this folder."""

    database: Database


class CheckReport(msgspec.Struct):
    ok: bool
    categories: int
    images: int
    problems: list[str]


def check(store: Opened) -> CheckReport:
    """Read everything in one snapshot: every checksum, every count, and every reference in both directions."""

    def read(transaction: Transaction) -> CheckReport:
        problems: list[str] = []
        for part in (_check_images, _check_uses, _check_categories, _check_vectors, _check_artefacts):
            try:
                problems.extend(part(transaction))
            except StoreError as error:
                problems.append(str(error))
        categories, images = (sum(1 for _ in transaction.keys(table)) for table in (layout.CATEGORIES, layout.IMAGES))
        return CheckReport(not problems, categories, images, problems)

    return store.database.read(read)


def backup(store: Opened, folder: Path) -> int:
    """Write a compact copy, which is a store itself, while others read and write. Returns its size in bytes."""
    if (folder / DATA_FILE).exists() or folder.is_file():
        raise InvalidInputError(f"{folder} is a store or a file already. Give a new folder, so that nothing is lost.")
    make_private_folder(folder)
    with tempfile.TemporaryDirectory(prefix="partial-", dir=folder) as partial:  # a copy cut short must not open
        store.database.copy(Path(partial))
        (Path(partial) / DATA_FILE).chmod(0o600)
        with (Path(partial) / DATA_FILE).open("rb+") as file:
            os.fsync(file.fileno())
        return (Path(partial) / DATA_FILE).rename(folder / DATA_FILE).stat().st_size


def _check_images(transaction: Transaction) -> Iterator[str]:
    for key, value in transaction.items(layout.IMAGES):
        image, data = unpack(value, StoredImage), transaction.get(layout.BYTES + key)
        if data is None:
            if not any(
                transaction.has(layout.VECTORS + encoder + key) for encoder in transaction.keys(layout.ENCODERS)
            ):
                yield f"The image {key.hex()} has neither bytes nor a vector."
        elif zlib.crc32(data) != image.checksum or not (image.shrunk or content_id(data) == key.hex()):
            yield f"The image {key.hex()} from {shown(image.provenance.source)} is damaged."
        if not any(transaction.keys(layout.USERS + key)):
            yield f"No category uses the image {key.hex()}."
    for key in transaction.keys(layout.BYTES):
        if not transaction.has(layout.IMAGES + key):
            yield f"The image {key.hex()} has no record."


def _check_uses(transaction: Transaction) -> Iterator[str]:
    for key in transaction.keys(layout.MEMBERS):
        category, image = key[:16], key[16:]
        needed = (layout.CATEGORIES + category, layout.IMAGES + image, layout.USERS + image + category)
        if not all(map(transaction.has, needed)):
            yield f"The image {image.hex()} is in use, but it or its category is missing."
    for key in transaction.keys(layout.USERS):
        if not transaction.has(layout.MEMBERS + key[32:] + key[:32]):
            yield f"The image {key[:32].hex()} is held by a category that does not list it."


def _check_categories(transaction: Transaction) -> Iterator[str]:
    indexed = set()
    for key, value in transaction.items(layout.CATEGORIES):
        category = unpack(value, Category)
        bags = [unpack(bag, tuple[int, Bag])[1] for _, bag in transaction.items(layout.BAGS + key)]
        in_bags = {image_key(image) for bag in bags for image in bag.ids}
        listed = {image for image, role in transaction.items(layout.MEMBERS + key) if role == layout.IN_BAG}
        if (category.bags, category.images) != (len(bags), len(in_bags)) or in_bags != listed:
            yield f"The bags of {category.keyword!r} do not agree with its counts or its list of images."
        indexed.update(index_keys(key, category))
    if indexed != {table + key for table in (layout.TERMS, layout.NEGATIVES) for key in transaction.keys(table)}:
        yield "The index of translations and negatives does not agree with the categories."
    if not all(transaction.has(layout.CATEGORIES + key[:16]) for key in transaction.keys(layout.BAGS)):
        yield "There are bags of a category that is missing."


def _check_vectors(transaction: Transaction) -> Iterator[str]:
    for encoder, fingerprint in transaction.items(layout.ENCODERS):
        sizes = Counter[int]()
        for image, vector in transaction.items(layout.VECTORS + encoder):
            sizes[len(vector)] += 1
            if not transaction.has(layout.IMAGES + image):
                yield f"The image {image.hex()} has a vector but no record."
        if len(sizes) > 1:
            yield f"The vectors of the encoder {fingerprint.decode(errors='replace')} differ in length."


def _check_artefacts(transaction: Transaction) -> Iterator[str]:
    for key, value in transaction.items(layout.VERSIONS):
        version, data = unpack(value, Version), transaction.get(layout.ARTEFACTS + key)
        marks = fetch(transaction, layout.MARKS + key, dict[str, bool])
        if data is None or marks is None or zlib.crc32(data) != version.checksum:
            yield f"Version {version.version} of {version.name!r} is damaged."
        if key.startswith(layout.MODEL):
            own = name_key(version.name)
            needed = [layout.CATEGORIES + own, *(layout.MEMBERS + own + image_key(image) for image in marks or {})]
            if not all(map(transaction.has, needed)):
                yield f"Version {version.version} of {version.name!r} lacks its category or an image that was marked."
    for key, value in transaction.items(layout.CURRENT):
        version = unpack(value, Version)
        if transaction.get(layout.VERSIONS + key + version.version.to_bytes(4)) != value:
            yield f"The current version of {version.name!r} is missing."
