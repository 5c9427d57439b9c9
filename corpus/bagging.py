"""Pages become bags in which no picture counts twice: not as a copy, and not through a page that repeats another."""

from collections import Counter, defaultdict

from msgspec.structs import replace

from ..features.signature import DuplicateIndex
from .records import Bag
from .store import Store

REPEAT_SHARE = 0.75  # of the smaller page


class Bagger:
    """Adds bags to one category. Adding the same bags again changes nothing."""

    def __init__(self, store: Store, keyword: str) -> None:
        self._store = store
        self._keyword = keyword
        self._bags: dict[Bag, set[str]] = {}  # keyed by the bag without its ids
        self._bags_of: dict[str, list[Bag]] = defaultdict(list)
        self._index = DuplicateIndex()
        self._originals: list[str] = []  # for each signature in the index, the image that stands for it
        for bag in store.bags(keyword):
            self._note(bag)
        for image in store.images(list(self._bags_of)):
            if image:
                self._original(image.id, image.signature)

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
        originals = {}
        for image_id, image in zip(ids, self._store.images(ids), strict=True):
            dropped_for = self._store.state(f"copy:{image_id}", str, self._keyword)
            originals[image_id] = dropped_for or (self._original(image_id, image.signature) if image else image_id)
        return originals

    def _original(self, image_id: str, signature: bytes) -> str:
        earlier = self._index.add(signature)
        self._originals.append(image_id if earlier is None else self._originals[earlier])
        return self._originals[-1]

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
