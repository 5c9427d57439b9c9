"""How detectors are named. One that was trained on a category belongs to it, and its full name is `CATEGORY/PART`.

The part's name alone will do while no other category has a detector of that name. This module imports nothing heavy.
"""

from collections import Counter
from typing import NamedTuple

from msgspec.structs import replace

from ...corpus.records import Version, normalise
from ...corpus.storage.layout import checked_name
from ...corpus.store import Store
from ...errors import InvalidInputError, NotFoundError


class Named(NamedTuple):
    """A detector's current version, whose own `name` is its key in the store. `name` is the shortest that finds it."""

    name: str
    part: str
    keyword: str | None
    version: Version


def all_detectors(store: Store) -> list[Named]:
    """Sorted by name."""
    found = []
    for version in store.detectors.all_current():
        keyword = _canonical(store, version.summary.get("keyword"))
        found.append(Named(version.name, _part(version.name, keyword), keyword, version))
    namesakes = Counter(normalise(one.part) for one in found)
    named = [
        one._replace(name=_full_name(one.part, one.keyword) if namesakes[normalise(one.part)] > 1 else one.part)
        for one in found
    ]
    return sorted(named, key=lambda one: one.name.casefold())


def find(store: Store, name: str, keyword: str | None = None) -> Named:
    """The detector that a name means. Of several, `keyword` prefers its own."""
    candidates = _called(store, name)
    candidates = _of_category(candidates, _canonical(store, keyword)) or _of_category(candidates, None) or candidates
    if not candidates:
        raise NotFoundError(f"There is no detector named {name!r}. `bagrank detector train` makes one.")
    if len(candidates) > 1:
        names = ", ".join(repr(one.name) for one in candidates)
        raise InvalidInputError(f"Several categories have a detector {name!r}. Name one of {names}.")
    return candidates[0]


def shown(store: Store, version: Version) -> Version:
    """The version under the name by which users know its detector."""
    known = (one.name for one in all_detectors(store) if normalise(one.version.name) == normalise(version.name))
    return replace(version, name=next(known, version.name))


def place(store: Store, name: str, keyword: str | None) -> tuple[str, str | None]:
    """The key and the category of a training's new version. It never replaces another category's detector."""
    name, keyword = checked_name(name), _canonical(store, keyword)
    candidates = _called(store, name)
    if keyword is None:
        known = find(store, name) if candidates else None
        return (known.version.name, known.keyword) if known else (name, None)
    if own := _of_category(candidates, keyword) or _of_category(candidates, None):
        return own[0].version.name, keyword
    key = _full_name(_part(name, keyword), keyword) if candidates else name
    if store.detectors.current(key):
        raise InvalidInputError(f"Another category's detector is called {key!r}. Choose another name.")
    return key, keyword


def _canonical(store: Store, keyword: str | None) -> str | None:
    category = store.find(keyword) if keyword else None
    return category.keyword if category else keyword


def _full_name(part: str, keyword: str | None) -> str:
    return f"{keyword}/{part}" if keyword else part


def _part(name: str, keyword: str | None) -> str:
    for at in (at for at, letter in enumerate(name[:-1]) if letter == "/"):
        if keyword and normalise(name[:at]) == normalise(keyword):
            return name[at + 1 :]
    return name


def _called(store: Store, name: str) -> list[Named]:
    return [
        one
        for one in all_detectors(store)
        if normalise(name) in (normalise(one.part), normalise(_full_name(one.part, one.keyword)))
    ]


def _of_category(detectors: list[Named], keyword: str | None) -> list[Named]:
    return [one for one in detectors if normalise(one.keyword or "") == normalise(keyword or "")]
