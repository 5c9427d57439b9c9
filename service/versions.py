"""Models as they are loaded from a store or a folder. A version that amends another is put together here."""

import threading
from typing import Protocol

from cachetools import LRUCache

from ..corpus.records import Version
from ..errors import InvalidInputError
from .scoring.model import Amendment, Model
from .scoring.model_format import parse

LOADED_MODELS = 64


class ModelSource(Protocol):
    def load(self, name: str, version: int | None = None, /) -> tuple[Version, bytes]: ...


class Versions:
    """Thread-safe. It keeps the models that were used last."""

    def __init__(self, source: ModelSource | None) -> None:
        self._source = source
        self._loaded = LRUCache[str, Model](LOADED_MODELS)
        self._lock = threading.Lock()

    def loaded(self, version: Version) -> Model | None:
        with self._lock:
            return self._loaded.get(version.token)

    def load(self, wanted: Version) -> Model:
        if model := self.loaded(wanted):
            return model
        assert self._source
        name, number = f"The model of {wanted.name!r}", wanted.version
        changes, tokens = list[Amendment](), list[str]()
        while model is None:
            version, data = self._source.load(wanted.name, number)
            tokens.append(version.token)
            found = self.loaded(version) or parse(data, name)
            if isinstance(found, Model):
                model = found
            elif 0 < found.base < number:
                changes.append(found)
                number = found.base
            else:
                raise InvalidInputError(f"{name} is damaged. Train it again.")
        for change in reversed(changes):
            model = change.apply(model)
        with self._lock:
            if changes:  # a stream of marks must not push other keywords' models out
                self._loaded.pop(tokens[-1], None)
            self._loaded[tokens[0]] = model
        return model


def summary(model: Model) -> dict[str, object]:
    label, learned = model.label, model.learned
    return {
        "features": label.features,
        "fingerprint": label.fingerprint,
        "images": len(label.ids),
        "bags": label.bags,
        "guided": learned is None or learned.is_guided,
        "accepted": int((learned.training_odds >= 0).sum()) if learned else 0,
        "negatives": label.negatives,
        "negatives_from": label.negatives_from,
        "marks": len(model.marks),
        "warnings": model.warnings,
    }
