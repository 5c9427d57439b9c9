"""Pages become bags in which no picture counts twice: not as a copy, and not through a page that repeats another."""

from collections import Counter, defaultdict

from msgspec.structs import replace

from ...features.signature import DuplicateIndex
from ..records import Bag
from ..store import Store

REPEAT_SHARE = 0.75  # of the smaller page


class Bagger:
    """Adds bags to one category. Adding the same bags again changes nothing."""

    def __init__(self, store: Store, keyword: str) -> None:
        self._store = store
        self._keyword = keyword
        self._bags: dict[Bag, set[str]] = {}  # keyed by the bag without its ids
        self._bags_of: dict[str, list[Bag]] = defaultdict(list)
        self._index = DuplicateIndex()
        self._indexed: list[str] = []  # the image of each signature in the index
        for bag in store.bags(keyword):
            self._note(bag)
        self._resolve_looks(list(self._bags_of))

    def add(self, bag: Bag, only_new: bool = False) -> int:
        """Returns how many images are new to the category."""
        originals = self._resolve([image for image in dict.fromkeys(bag.ids) if image not in self._bags_of])
        ids = tuple(dict.fromkeys(originals.get(image, image) for image in bag.ids))
        if only_new:
            ids = tuple(image for image in ids if image not in self._bags_of)
        home = self._home(replace(bag, ids=()), ids)
        new = sum(image not in self._bags_of for image in ids)
        if not self._bags.get(home, set()).issuperset(ids):
            self._store.add_bag(self._keyword, replace(home, ids=ids))
            self._note(replace(home, ids=ids))
        copies = {image: original for image, original in originals.items() if image != original}
        if copies:
            self._store.drop_copies(self._keyword, copies, {f"copy:{image}": copies[image] for image in copies})
        return new

    def _resolve(self, ids: list[str]) -> dict[str, str]:
        """For each image, the earlier one that it is a copy of, or itself."""
        dropped_for = {image: self._store.state(f"copy:{image}", str, self._keyword) for image in ids}
        by_look = self._resolve_looks([image for image in ids if not dropped_for[image]])
        return {image: dropped_for[image] or by_look.get(image, image) for image in ids}

    def _resolve_looks(self, ids: list[str]) -> dict[str, str]:
        images = [image for image in self._store.images(ids) if image]
        earlier = self._index.extend([image.signature for image in images])
        self._indexed += [image.id for image in images]
        return {image.id: self._indexed[at] for image, at in zip(images, earlier, strict=True) if at is not None}

    def _home(self, own: Bag, ids: tuple[str, ...]) -> Bag:
        """The bag that a page goes into: its own, or the one that it repeats."""
        if own not in self._bags:
            shared = Counter(bag for image in ids for bag in self._bags_of.get(image, ()))
            for bag, count in shared.most_common():
                if count >= REPEAT_SHARE * min(len(ids), len(self._bags[bag])):
                    return bag
        return own

    def _note(self, bag: Bag) -> None:
        name = replace(bag, ids=())
        members = self._bags.setdefault(name, set())
        for image in bag.ids:
            if image not in members:
                members.add(image)
                self._bags_of[image].append(name)
