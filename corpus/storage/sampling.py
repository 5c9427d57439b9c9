"""A bounded, repeatable sample of other categories' images, to train against."""

from itertools import chain, islice

from ..records import Category
from . import layout
from .database import Transaction
from .layout import category_key, fetch

SAMPLED_CATEGORIES = 32


def sample_others(transaction: Transaction, keyword: str, limit: int) -> dict[str, list[str]]:
    own = category_key(transaction, keyword)
    negatives = _neighbours(transaction, layout.NEGATIVES, own)
    searches = [key for key in _neighbours(transaction, layout.CATEGORIES, own) if key not in negatives]
    taken: dict[bytes, bytes] = {}
    for keys, total in ((negatives, limit // 2), (searches, limit), (negatives, limit)):
        _draw(transaction, keys, own, taken, total)
    names = {key: fetch(transaction, layout.CATEGORIES + key, Category) for key in set(taken.values())}
    sample: dict[str, list[str]] = {}
    for image, key in taken.items():
        if category := names[key]:
            sample.setdefault(category.keyword, []).append(image.hex())
    return sample


def _neighbours(transaction: Transaction, table: bytes, own: bytes) -> list[bytes]:
    """The keys that follow `own`, round the ring. Keys are hashes, so these are a fair sample."""
    ring = chain(transaction.keys(table, own), transaction.keys(table))
    return list(dict.fromkeys(islice((key for key in ring if key != own), SAMPLED_CATEGORIES)))


def _draw(transaction: Transaction, keys: list[bytes], own: bytes, taken: dict[bytes, bytes], total: int) -> None:
    """Take images from the categories in turn until there are `total`."""
    streams = {key: transaction.keys(layout.MEMBERS + key) for key in keys}
    while streams and len(taken) < total:
        for key, stream in list(streams.items())[: total - len(taken)]:
            image = next(stream, None)
            if image is None:
                del streams[key]
                continue
            in_bag = transaction.get(layout.MEMBERS + key + image) == layout.IN_BAG
            if in_bag and not transaction.has(layout.MEMBERS + own + image):
                taken.setdefault(image, key)
