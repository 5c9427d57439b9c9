import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import lmdb
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from bagrank.corpus.records import Bag, NewImage, Provenance, StoredImage, Term, content_id, normalise
from bagrank.corpus.storage import database, layout
from bagrank.corpus.storage.maintenance import backup, check
from bagrank.corpus.store import Store, StoreError
from bagrank.errors import InvalidInputError, NotFoundError


def blob(number, size=64):
    data = str(number).encode().ljust(size, b".")
    return NewImage(StoredImage(content_id(data), "JPEG", 1, 1, zlib.crc32(data), Provenance(f"{number}.jpg")), data)


def fill(store, keyword, numbers, size=64, page=1):
    images = [blob(number, size) for number in numbers]
    ids = tuple(image.record.id for image in images)
    store.add_images(keyword, images)
    store.add_bag(keyword, Bag("test", "en", keyword, ids, page))
    return ids


def in_a_process(code, path, **options):
    head = "import sys, time; from tests.corpus.test_store import *; store = Store.open(sys.argv[1]); "
    root = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))  # noqa: PTH120
    return subprocess.Popen([sys.executable, "-c", head + code, path], cwd=root, text=True, **options)


@pytest.fixture
def store(own_store):
    opened = Store.open(own_store)
    yield opened
    opened.close()


def test_keywords_match_whatever_their_case_spacing_and_form(store):
    fill(store, " Café  Straße ", [1])
    assert store.category("CAFE\u0301\u00a0ｓｔｒａｓｓｅ\u200b").keyword == "Café Straße"
    assert store.find("cafe strasse") is None


@given(st.text())
def test_normalising_twice_changes_nothing(text):
    assert normalise(normalise(text)) == normalise(text)


@pytest.mark.parametrize("keyword", ["../../etc", "猫" * 5000, "a/b\\c", "=1+1", "<b>"])
def test_any_keyword_is_a_safe_key(store, keyword):
    ids = fill(store, keyword, [1, 2])
    assert store.bags(keyword)[0].ids == ids
    assert sorted(path.name for path in store.path.iterdir()) == ["data.mdb", "lock.mdb"]


@pytest.mark.parametrize("keyword", ["", " \u200b", "a\0b", "\x1b[2J", "\udcff"])
def test_empty_and_broken_keywords_are_refused(store, keyword):
    assert store.find(keyword) is None
    with pytest.raises(InvalidInputError):
        store.put_category(keyword)


def test_a_translation_is_found_only_in_its_own_language(store):
    store.put_category("cat", translations=(Term("fr", "chat"), Term("de", "Katze")))
    assert [store.find("chat"), store.find("chat", "en"), store.find("chat", "de")] == [None] * 3
    store.put_category("chat")
    assert [store.find("Chat", code).keyword for code in ("fr", "FR_ca", "en", None)] == ["cat", "cat", "chat", "chat"]
    store.put_category("cat", translations=())
    assert store.find("Katze", "de") is None
    assert check(store).ok


def test_a_bag_is_stored_whole_or_not_at_all(store):
    ids = fill(store, "cat", [1, 2])
    store.add_images("cat", [blob(3)])
    with pytest.raises(StoreError, match="not in the store"):
        store.add_bag("cat", Bag("test", "en", "other", (blob(3).record.id, blob(4).record.id)))
    assert [bag.ids for bag in store.bags("cat")] == [ids]
    assert store.category("cat").images == 2
    assert check(store).ok


def test_an_image_that_was_stored_only_for_a_mark_is_released(store):
    (bagged,), (shared,) = fill(store, "cat", [1]), fill(store, "dog", [2])
    store.add_images("cat", [blob(3), blob(4)])
    forgotten, marked = blob(3).record.id, blob(4).record.id
    ids = [bagged, shared, forgotten, marked]
    store.models.put("cat", b"first", {}, dict.fromkeys(ids, True))
    store.models.put("cat", b"second", {}, {marked: True})
    assert store.release_images("cat", [*ids, "unknown"]) == 1
    assert [data is not None for data in store.image_bytes(ids)] == [True, True, False, True]
    assert sorted(store.members("cat")) == sorted([bagged, marked])
    store.models.rollback("cat")
    assert store.models.marks("cat") == {bagged: True, marked: True} and check(store).problems == []


def test_signatures_are_those_of_the_records(store):
    image = blob(1)
    store.add_images("cat", [NewImage(replace(image.record, signature=b"signed"), image.data)])
    assert store.signatures([image.record.id, "0" * 64]) == [b"signed", None]


def test_vectors_belong_to_their_encoder(store):
    ids = fill(store, "cat", [1, 2])
    store.put_vectors("small", [ids[1], "0" * 64], np.array([[1.5, 2], [3, 4]]))
    first, second, unknown, malformed = store.vectors("small", [*ids, "0" * 64, "../x"])
    assert (first, unknown, malformed) == (None, None, None)
    assert second.dtype == np.float32 and second.tolist() == [1.5, 2]
    assert store.vectors("large", ids) == [None, None]


def test_delete_frees_only_what_no_other_category_uses(store):
    cat, dog = fill(store, "cat", [1, 2, 3]), fill(store, "dog", [3, 4])
    store.put_vectors("small", cat, np.ones((3, 2)))
    store.models.put("dog", b"model", {}, {cat[1]: False})
    store.models.put("cat", b"model", {})
    store.put_state("page", 1, "cat")
    assert store.delete("CAT") == 1
    assert [data is not None for data in store.image_bytes([*cat, *dog])] == [False, True, True, True, True]
    assert [vector is not None for vector in store.vectors("small", cat)] == [False, True, True]
    assert (store.models.current("cat"), store.state("page", int, "cat"), store.bags("cat")) == (None, None, [])
    assert check(store).ok
    with pytest.raises(NotFoundError):
        store.delete("cat")


def test_rollback_restores_a_version_with_its_marks(store):
    (image,) = fill(store, "cat", [1])
    first = store.models.put("cat", b"one", {"bags": 1})
    store.models.put("cat", b"two", {}, {image: True})
    assert store.models.marks("cat") == {image: True}
    assert store.models.rollback("cat") == first
    assert (store.models.load("cat"), store.models.marks("cat")) == ((first, b"one"), {})
    assert store.models.put("cat", b"three", {}).version == 3
    assert store.models.rollback("cat").version == 1
    with pytest.raises(NotFoundError, match="no earlier version"):
        store.models.rollback("cat")
    with pytest.raises(NotFoundError, match="from 1 to 3"):
        store.models.rollback("cat", 2**40)
    assert store.detectors.current("cat") is None


def test_a_name_that_is_made_again_gets_a_new_token(store):
    before = store.detectors.put("eye", b"x", {})
    store.detectors.delete("eye")
    after = store.detectors.put("eye", b"x", {})
    assert before.version == after.version and before.token != after.token
    assert store.categories() == []


def test_the_sample_is_bounded_repeatable_and_favours_negatives(store):
    own = fill(store, "cat", range(10))
    for number in range(50):
        fill(store, f"other {number}", range(number * 10, number * 10 + 10))
    fill(store, "clutter", range(1000, 1100))
    store.put_category("clutter", negative=True)
    sample = store.sample_others("cat", 80)
    ids = [image for images in sample.values() for image in images]
    assert len(ids) == len(set(ids)) == 80 and not set(ids) & set(own)
    assert len(sample["clutter"]) == 40
    assert sample == store.sample_others("cat", 80)


def test_one_handle_serves_a_process(store, tmp_path):
    (tmp_path / "link").symlink_to(store.path)
    assert Store.open(tmp_path / "link") is store
    reader = Store.open(store.path, readonly=True)
    ids = fill(store, "cat", [1])
    assert reader.bags("cat")[0].ids == ids
    with pytest.raises(StoreError, match="read-only"):
        reader.delete("cat")
    with pytest.raises(NotFoundError, match="no store"):
        Store.open(tmp_path / "absent", readonly=True)


def test_the_map_grows_and_writes_fail_under_busy_reading_threads(store):
    ids = fill(store, "cat", range(20))
    done, seen = threading.Event(), set()

    def read():
        while not done.is_set():
            seen.add(store.bags("cat")[0].ids)

    def write(keyword):
        fill(store, keyword, range(3), size=database.FIRST_MAP_SIZE)
        for _ in range(20):
            with pytest.raises(NotFoundError):
                store.delete("absent")

    with ThreadPoolExecutor(10) as threads:
        readers = [threads.submit(read) for _ in range(8)]
        try:
            list(threads.map(write, ("large", "larger"), timeout=60))
        finally:
            done.set()
    assert [reader.result() for reader in readers] == [None] * 8
    assert seen == {ids} and store.category("large").images == store.category("larger").images == 3


def test_a_nested_write_is_refused_and_the_store_stays_usable(store):
    with pytest.raises(StoreError, match="another write transaction"):
        store.database.write(lambda _: fill(store, "cat", [0]))
    assert store.find("cat") is None and fill(store, "cat", [0]) == store.bags("cat")[0].ids


def test_a_reader_follows_two_writers_that_grow_the_map(store):
    fill(store, "cat", [0])
    code = "[fill(store, 'both', [page], 2**20, page) for page in range({}, 41, 2)]"
    writers = [in_a_process(code.format(first), store.path) for first in (1, 2)]
    while any(writer.poll() is None for writer in writers):
        assert all(all(store.images(bag.ids)) for bag in store.bags("both"))
        threading.Event().wait(0.01)
    assert [writer.returncode for writer in writers] == [0, 0]
    assert (store.category("both").bags, store.category("both").images) == (40, 40)
    assert check(store).ok


def test_the_slots_of_killed_readers_are_freed(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "MAX_READERS", 4)
    store = Store.open(tmp_path / "few")
    fill(store, "cat", [1])
    code = "import lmdb, os, sys; env = lmdb.open(sys.argv[1], max_readers=4); held = [env.begin() for _ in range(4)]"
    killed = subprocess.run([sys.executable, "-c", f"{code}; os.kill(os.getpid(), 9)", store.path])
    assert killed.returncode == -signal.SIGKILL
    assert store.category("cat").images == 1


def test_a_forked_child_is_refused_and_the_parent_unharmed(store):
    fill(store, "cat", [1])

    def child():
        with pytest.raises(StoreError, match="spawn"):
            store.find("cat")

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0 and store.category("cat").images == 1


@pytest.mark.parametrize("text", ["Function not implemented", "No locks available"])
def test_a_network_file_system_gets_advice(tmp_path, monkeypatch, text):
    def refuse(path, **_):
        raise lmdb.Error(f"{path}: {text}")

    monkeypatch.setattr(lmdb, "Environment", refuse)
    with pytest.raises(StoreError, match="local disk"):
        Store.open(tmp_path / "nfs")


@pytest.mark.parametrize(("key", "message"), [(layout.FORMAT_KEY, "Upgrade bagrank"), (b"x", "another program")])
def test_other_formats_are_refused_and_left_alone(tmp_path, key, message):
    with lmdb.open(str(tmp_path)) as environment, environment.begin(write=True) as transaction:
        transaction.put(key, b"3")
    before = (tmp_path / "data.mdb").read_bytes()
    with pytest.raises(StoreError, match=message):
        Store.open(tmp_path)
    assert (tmp_path / "data.mdb").read_bytes() == before


@pytest.mark.parametrize("keep", [0.0001, 0.5])
def test_a_file_cut_short_is_refused(store, tmp_path, keep):
    fill(store, "cat", range(50), size=10_000)
    data = (store.path / "data.mdb").read_bytes()
    (tmp_path / "data.mdb").write_bytes(data[: int(len(data) * keep)])
    with pytest.raises(StoreError, match="damaged"):
        Store.open(tmp_path)


@pytest.mark.parametrize("name", "IMAGES BYTES CATEGORIES BAGS MEMBERS USERS TERMS VERSIONS ARTEFACTS MARKS".split())  # noqa: SIM905
def test_check_notices_a_lost_entry(store, name):
    table = getattr(layout, name)
    fill(store, "cat", [1, 2])
    store.put_category("cat", translations=(Term("fr", "chat"),))
    store.models.put("cat", b"model", {})
    assert check(store).ok
    store.database.write(lambda transaction: transaction.delete(table + next(transaction.keys(table))))
    assert not check(store).ok


def test_check_notices_changed_bytes(store):
    (image,) = fill(store, "cat", [1])
    store.database.write(lambda transaction: transaction.put(layout.BYTES + bytes.fromhex(image), b"rot"))
    assert check(store).problems == [f"The image {image} from 1.jpg is damaged."]


def test_a_backup_is_compact_and_opens(store, tmp_path):
    ids = fill(store, "cat", [1])
    fill(store, "large", range(10), size=2**20)
    store.delete("large")
    assert backup(store, tmp_path / "copy") < (store.path / "data.mdb").stat().st_size / 20
    copy = Store.open(tmp_path / "copy")
    assert copy.image_bytes(ids) == store.image_bytes(ids) and check(copy).ok
    with pytest.raises(InvalidInputError, match="new folder"):
        backup(store, tmp_path / "copy")
