"""Put a backup in a store's place, without losing what the store held."""

import tempfile
import time
from pathlib import Path

import msgspec

from ..errors import InvalidInputError
from .storage.database import DATA_FILE, LOCK_FILE, DamagedStoreError, Transaction, make_private_folder
from .storage.maintenance import backup, check
from .storage.upgrade import upgrade, wipe
from .store import Store, training_turn


class RestoreReport(msgspec.Struct):
    """`previous` is the folder with what the store held. `needs_restart` if programs that have it open must reopen."""

    path: str
    categories: int
    images: int
    previous: str | None = None
    needs_restart: bool = False


def restore(source: Path, folder: Path) -> RestoreReport:
    """One transaction, which running programs see at their next call. Only a damaged store has its file replaced."""
    copy, folder = Store.open(source, readonly=True), folder.expanduser().resolve()
    if copy.database.is_at(folder):
        raise InvalidInputError(f"{source} is the store itself. Name a backup, and the store to replace with --store.")
    checked = check(copy)
    if not checked.ok:
        raise InvalidInputError(f"The backup in {source} is damaged, so nothing was changed: {checked.problems[0]}")
    if not checked.categories and not copy.detectors.all_current():
        raise InvalidInputError(f"The backup in {source} is empty, so nothing was changed. Name another.")
    report = RestoreReport(str(folder), checked.categories, checked.images)
    make_private_folder(folder)
    with training_turn(folder):
        if (folder / DATA_FILE).exists() or (folder / LOCK_FILE).exists():
            stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
            report.previous = tempfile.mkdtemp(prefix=f"replaced-{stamp}-", dir=folder)
            try:
                backup(Store.open(folder), Path(report.previous))
            except DamagedStoreError:
                _move_aside(folder, Path(report.previous))
                report.needs_restart = True
        _copy_into(Store.open(folder), copy)
    return report


def _move_aside(folder: Path, aside: Path) -> None:
    """The lock file goes first: it says which commit of its own data file is the last, and would mislead a new one."""
    (folder / LOCK_FILE).unlink(missing_ok=True)
    (folder / DATA_FILE).rename(aside / DATA_FILE)


def _copy_into(store: Store, copy: Store) -> None:
    def write(transaction: Transaction, source: Transaction) -> bool:
        for key in [key for key in transaction.keys(b"") if not source.has(key)]:
            transaction.delete(key)
        for key, value in source.items(b""):
            if transaction.get(key) != value:  # so the file grows only by what differs
                transaction.put(key, value)
        return upgrade(transaction, store.path)

    if copy.database.read(lambda source: store.database.write(lambda transaction: write(transaction, source))):
        wipe(store.database)
