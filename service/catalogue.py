"""The categories that a server knows, from its store or from its folder of models."""

import msgspec

from ..corpus.records import Bag, Category, Version, normalise
from ..errors import NotFoundError
from .reranker import Reranker


class Entry(msgspec.Struct, frozen=True):
    category: Category
    model: Version | None


class Catalogue:
    """Its methods block."""

    def __init__(self, reranker: Reranker) -> None:
        self._store = reranker.store
        self._models = reranker.store.models if reranker.store else reranker.models

    def entries(self) -> list[Entry]:
        """Sorted by `normalise(keyword)`."""
        models = {model.name: model for model in self._models.all_current()} if self._models else {}
        categories = self._store.categories() if self._store else map(Category, models)
        entries = (Entry(category, models.get(category.keyword)) for category in categories)
        return sorted(entries, key=lambda entry: normalise(entry.category.keyword))

    def entry(self, keyword: str) -> Entry:
        if self._store:
            return Entry(self._store.category(keyword), self._store.models.current(keyword))
        for entry in self.entries():
            if normalise(entry.category.keyword) == normalise(keyword):
                return entry
        raise NotFoundError(f"This server has no model for {keyword!r}. Export one into its folder of models.")

    def bags(self, keyword: str) -> list[Bag]:
        return self._store.bags(keyword) if self._store else []
