"""Train, feedback, rollback, delete and restore at once, checked against what was acknowledged."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest

from bagrank.corpus.images import prepare
from bagrank.corpus.records import Bag, Provenance, content_id
from bagrank.corpus.restoring import restore
from bagrank.corpus.storage.maintenance import backup, check
from bagrank.errors import BagrankError
from bagrank.service import history
from tests.service.mixed import CATS, CUPS, ROCKETS


class Change(NamedTuple):
    kind: str
    start: float
    end: float
    photo: str
    version: object


def fill(store):
    images = [prepare(data, Provenance()) for data in CATS]
    store.add_images("cat", images)
    store.add_bag("cat", Bag("test", "en", "cat", tuple(image.record.id for image in images)))


def can_explain(changes, state, final):
    """Whether some order of the changes, true to their times, gives each its version and leads to the final marks.

    A state is each version's parent and marks, and the current version.
    """
    versions, current = state
    if not changes:
        return (versions[current][1] if current else None) == final
    for change in changes:
        if any(other.end < change.start for other in changes):
            continue
        parent, marks = versions[current] if current else (None, frozenset())
        number = max(versions, default=0) + 1
        after = {
            "train": (versions | {number: (current, marks)}, number),
            "feedback": (versions | {number: (current, marks | {change.photo})}, number),
            "rollback": (versions, parent),
            "delete": ({}, None),
            "restore": ({1: (None, frozenset())}, 1),
        }[change.kind]
        rest = [other for other in changes if other is not change]
        if change.version in (None, after[1]) and can_explain(rest, after, final):
            return True
    return False


@pytest.mark.parametrize("seed", range(12))
def test_no_acknowledged_change_is_undone(reranker, tmp_path, seed):
    store, chance = reranker.store, random.Random(seed)
    fill(store)
    reranker.train("cat")
    backup(store, tmp_path / "backup")
    actions = {
        "train": lambda _: reranker.train("cat").version,
        "feedback": lambda photo: reranker.feedback("cat", [], [photo]).version,
        "rollback": lambda _: history.rollback(store, "cat").version,
        "delete": lambda _: history.delete(store, "cat") and None,
        "restore": lambda _: restore(tmp_path / "backup", store.path) and None,
    }

    def run(kind, photo, delay):
        time.sleep(delay)
        start = time.monotonic()
        try:
            version = actions[kind](photo) or None
        except BagrankError:
            return None
        return Change(kind, start, time.monotonic(), content_id(photo), version)

    photos = [*CUPS, *ROCKETS]
    kinds = chance.choices(list(actions), [2, 6, 3, 1, 1], k=len(photos))
    with ThreadPoolExecutor(len(photos)) as threads:
        done = [one for one in threads.map(run, kinds, photos, [chance.random() / 10 for _ in photos]) if one]
    model = reranker.model("cat")
    assert done
    assert can_explain(done, ({1: (None, frozenset())}, 1), model and frozenset(model.marks)), done
    assert (store.find("cat") is None) == (model is None)
    assert check(store).ok
