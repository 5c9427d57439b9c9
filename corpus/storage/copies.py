"""Putting a better copy of a picture in the place of the one that a category has."""

from msgspec.structs import replace

from ..records import Bag
from . import layout
from .database import Transaction
from .layout import hold, image_key, pack, release, unpack


def swap_copy(transaction: Transaction, category: bytes, old: str, new: str) -> bool:
    """In every bag. An image that a model's marks name stays, since the verdict was given on it: then this is False."""
    roles = [transaction.get(layout.MEMBERS + category + image_key(image)) for image in (old, new)]
    if roles[0] != layout.IN_BAG or roles[1] in (None, layout.IN_BAG):  # another writer came between
        return False
    if any(old.encode() in marks for _, marks in transaction.items(layout.MARKS + layout.MODEL + category)):
        return False
    for key, value in [entry for entry in transaction.items(layout.BAGS + category) if old.encode() in entry[1]]:
        position, bag = unpack(value, tuple[int, Bag])
        ids = tuple(new if image == old else image for image in bag.ids)
        transaction.put(layout.BAGS + category + key, pack((position, replace(bag, ids=ids))))
    hold(transaction, category, new, layout.IN_BAG)
    release(transaction, category, image_key(old))
    return True
