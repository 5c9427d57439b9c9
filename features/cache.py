"""Files that are made once on each machine, and made again if they are damaged."""

import zlib
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock


def cached_file(path: Path, write: Callable[[Path], object]) -> Path:
    """Return `path`, after `write` has made it if it is missing or fails its checksum."""
    if _is_sound(path):
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not _is_sound(path):
            draft = path.with_suffix(".draft")
            draft.unlink(missing_ok=True)
            write(draft)
            path.with_suffix(".crc").write_bytes(_checksum(draft))
            draft.replace(path)
    return path


def _is_sound(path: Path) -> bool:
    try:
        return path.with_suffix(".crc").read_bytes() == _checksum(path)
    except FileNotFoundError:
        return False


def _checksum(path: Path) -> bytes:
    crc = 0
    with path.open("rb") as content:
        while chunk := content.read(1 << 20):
            crc = zlib.crc32(chunk, crc)
    return b"%08x" % crc
