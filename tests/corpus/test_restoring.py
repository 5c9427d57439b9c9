import shutil
import subprocess
import threading
from pathlib import Path

import pytest

from bagrank.corpus.restoring import restore
from bagrank.corpus.storage import layout
from bagrank.corpus.storage.maintenance import backup, check
from bagrank.corpus.store import Store, StoreError, training_turn
from bagrank.errors import InvalidInputError
from tests.corpus.test_store import fill, in_a_process


@pytest.fixture
def copy(tmp_path):
    """A backup that holds "cat"."""
    store = Store.open(tmp_path / "origin")
    store.models.put("cat", b"model", {}, {fill(store, "cat", [1, 2])[0]: True})
    backup(store, tmp_path / "copy")
    return tmp_path / "copy"


def keywords(folder):
    store = Store.open(folder)
    assert check(store).problems == []
    return [category.keyword for category in store.categories()]


def server(folder, before="pass"):
    """Another process, which has the store open, and writes to it when its input ends."""
    code = f"{before}; print(flush=True); sys.stdin.read(); fill(store, 'late', [9])"
    process = in_a_process(code, folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    process.stdout.readline()
    return process


def test_a_running_program_goes_on_with_the_restored_store(copy, own_store):
    running = server(own_store, "fill(store, 'dog', [2, 3])")
    report = restore(copy, own_store)
    assert running.communicate(timeout=60)[1] == "" and not report.needs_restart
    assert (keywords(own_store), keywords(report.previous)) == (["cat", "late"], ["dog"])
    assert Store.open(own_store).models.load("cat")[1] == b"model"


@pytest.mark.parametrize("keep", [0.0001, 0.5])
def test_a_damaged_store_is_moved_aside(copy, own_store, keep):
    store = Store.open(own_store)
    fill(store, "dog", range(50), size=10_000)
    store.close()
    data = (own_store / "data.mdb").read_bytes()
    (own_store / "data.mdb").write_bytes(data := data[: int(len(data) * keep)])
    report = restore(copy, own_store)
    assert keywords(own_store) == ["cat"] and report.needs_restart
    assert Path(report.previous, "data.mdb").read_bytes() == data


def test_a_bad_backup_changes_nothing(copy, own_store, tmp_path):
    fill(Store.open(own_store), "dog", [3])
    Store.open(copy).database.write(lambda transaction: transaction.clear(layout.BYTES))
    for source, cause in ((copy, "damaged"), (own_store, "itself"), (Store.open(tmp_path / "new").path, "empty")):
        with pytest.raises(InvalidInputError, match=cause):
            restore(source, own_store)
    assert keywords(own_store) == ["dog"]


def test_restore_waits_for_a_change_to_a_model(copy, own_store):
    store, restoring = Store.open(own_store), threading.Thread(target=restore, args=(copy, own_store))
    with training_turn(own_store):
        restoring.start()
        restoring.join(0.5)
        assert store.categories() == []
    restoring.join(60)
    assert keywords(own_store) == ["cat"]


@pytest.mark.parametrize("put", [shutil.move, shutil.copyfile])
@pytest.mark.parametrize("commits", [1, 2])
def test_a_data_file_put_in_by_hand_is_never_wiped(copy, own_store, put, commits):
    running = server(own_store, f"[store.put_state('a', number) for number in range({commits})]")
    put(copy / "data.mdb", own_store / "data.mdb")
    with pytest.raises(StoreError, match="replaced"):
        Store.open(own_store)
    assert "replaced" in running.communicate(timeout=60)[1]
    assert keywords(own_store) == ["cat"]


def test_no_write_is_acknowledged_into_a_folder_that_was_replaced(copy, own_store):
    store = Store.open(own_store)
    shutil.rmtree(own_store)
    copy.rename(own_store)
    with pytest.raises(StoreError, match="replaced"):
        fill(store, "dog", [3])
    store.close()
    assert keywords(own_store) == ["cat"]


def test_stores_and_backups_are_private(copy, own_store):
    restore(copy, own_store)
    for folder in (copy, own_store, copy.with_name("origin")):
        assert [path.stat().st_mode & 0o777 for path in (folder, folder / "data.mdb")] == [0o700, 0o600]
