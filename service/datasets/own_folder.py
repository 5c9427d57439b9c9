"""An output folder that a command can fill again, in which it replaces only the files that it wrote."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

import msgspec
from filelock import FileLock, Timeout

from ...errors import InvalidInputError

STATE = ".bagrank"
"""How the names of the hidden files start that the next run needs.

They are in no subfolder, which torchvision would take for a class.
"""


def is_state(file: Path) -> bool:
    return file.name.startswith(STATE)


class _Manifest(msgspec.Struct):
    owner: str
    files: list[bytes] = []


class OwnFolder:
    """Use it in a `with`, which keeps other runs out. `owner` says what the folder holds, in words for a message."""

    def __init__(self, path: Path, owner: str) -> None:
        self.path, self._owner = path, owner
        self._manifest = path / f"{STATE}-written.msgpack"
        self._lock = FileLock(path / f"{STATE}-lock", timeout=0)

    def __enter__(self) -> Self:
        if self._manifest.exists():
            if (owner := self._read().owner) != self._owner:
                raise InvalidInputError(f"{self.path} holds {owner}. Give another folder.")
        elif self.path.exists() and (not self.path.is_dir() or not all(map(is_state, self.path.iterdir()))):
            raise InvalidInputError(
                f"{self.path} is not an empty folder. Give a new one, so that nothing is overwritten."
            )
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire()
        except Timeout:
            raise InvalidInputError(f"Another run is writing to {self.path}. Wait until it has ended.") from None
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    @contextmanager
    def replacing(self) -> Iterator[Path]:
        """An empty folder to write to. If all goes well, its files then take the place of the last run's."""
        draft = self.path / f"{STATE}-draft"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        try:
            yield draft
            self._move_in(draft)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def _move_in(self, draft: Path) -> None:
        names = [os.fsdecode(name) for name in self._read().files] if self._manifest.exists() else []
        home = self.path.resolve()
        old = {Path(name) for name in names if (home / name).parent.resolve().is_relative_to(home)}
        new = {Path(folder, name).relative_to(draft) for folder, _, files in os.walk(draft) for name in files}
        for file in new - old:
            if os.path.lexists(self.path / file):
                raise InvalidInputError(f"{self.path / file} is in the way, and bagrank did not write it. Move it.")
        self._write(old | new)  # so that a run that is cut short here still owns all of them
        for file in old - new:
            (self.path / file).unlink(missing_ok=True)
        for folder in sorted({folder for file in old - new for folder in file.parents[:-1]}, reverse=True):
            with suppress(OSError):  # it holds other files
                (self.path / folder).rmdir()
        for file in sorted(new, key=lambda file: (-len(file.parts), is_state(file))):  # the report last
            (self.path / file).parent.mkdir(parents=True, exist_ok=True)
            (draft / file).replace(self.path / file)
        self._write(new)

    def _read(self) -> _Manifest:
        try:
            return msgspec.msgpack.decode(self._manifest.read_bytes(), type=_Manifest)
        except msgspec.DecodeError:
            raise InvalidInputError(f"{self._manifest} is damaged. Give a new folder.") from None

    def _write(self, files: Iterable[Path]) -> None:
        manifest = _Manifest(self._owner, sorted(os.fsencode(file.as_posix()) for file in files))
        draft = self._manifest.with_suffix(".draft")
        draft.write_bytes(msgspec.msgpack.encode(manifest))
        draft.replace(self._manifest)
