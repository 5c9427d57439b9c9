"""Images with their scores and credits, as an ImageFolder or as WebDataset shards."""

import io
import re
import tarfile
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from ..errors import InvalidInputError
from .records import StoredImage

Layout = Literal["imagefolder", "webdataset"]

SHARD_SIZE = 1000

_SPELLINGS = {
    r"^.*creativecommons\.org/publicdomain/zero": "cc0",
    r"^.*creativecommons\.org/(publicdomain|licenses/publicdomain)": "pd",
    r"^.*creativecommons\.org/licenses|creative commons": "cc",
    r"attribution": "by",
    r"non\W?commercial": " nc",
    r"no\W?deriv\w*": " nd",
    r"share\W?alike": " sa",
}


class Sample(NamedTuple):
    image: StoredImage
    data: bytes
    score: float


def licence_code(licence: str) -> str:
    """`CC BY-SA 4.0` as `by-sa`. Public domain is `pd`, and no licence at all `unknown`."""
    text = licence.casefold()
    for spelling, code in _SPELLINGS.items():
        text = re.sub(spelling, code, text)
    words = re.findall(r"[a-z]+0?", text)
    if words[:2] == ["public", "domain"] or words[:1] in (["pd"], ["pdm"]):
        return "pd"
    if words[:1] == ["cc0"] or words[:2] == ["cc", "zero"]:
        return "cc0"
    if "by" in words[:2] and words[0] in ("cc", "by"):
        return "-".join(word for word in ("by", "nc", "nd", "sa") if word in words)
    return "-".join(words) or "unknown"


def licence_codes(wanted: Iterable[str]) -> set[str]:
    """What a `--licence` option names; each may list several, with commas."""
    return {licence_code(part) for text in wanted for part in text.split(",") if part.strip()}


def check_destination(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InvalidInputError(f"{folder} is not an empty folder. Give a new one, so that nothing is overwritten.")


def write_dataset(folder: Path, keyword: str, samples: Iterable[Sample], layout: Layout) -> None:
    """File names are the rank and the id, so no keyword or title ever becomes part of a path."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="partial-", dir=folder) as partial:  # one cut short must not look whole
        _write(Path(partial), _entries(keyword, samples), layout)
        for file in sorted(Path(partial).iterdir()):
            file.rename(folder / file.name)


def _write(folder: Path, entries: Iterable[tuple[int, str, bytes, bytes]], layout: Layout) -> None:
    if layout == "imagefolder":
        with (folder / "metadata.jsonl").open("wb") as metadata:
            for _, name, data, row in entries:
                (folder / name).write_bytes(data)
                metadata.write(row + b"\n")
        return
    for shard, group in groupby(entries, key=lambda entry: entry[0] // SHARD_SIZE):
        with tarfile.open(folder / f"{shard:05}.tar", "w") as archive:
            for _, name, data, row in group:
                _add(archive, [(name, data), (f"{name.partition('.')[0]}.json", row)])


def _entries(keyword: str, samples: Iterable[Sample]) -> Iterator[tuple[int, str, bytes, bytes]]:
    for rank, (image, data, score) in enumerate(samples):
        name = f"{rank + 1:06}-{image.id[:12]}.{'jpg' if image.format == 'JPEG' else image.format.lower()}"
        row = {"file_name": name, "label": keyword, "score": score, "id": image.id}
        row |= {"width": image.width, "height": image.height} | msgspec.structs.asdict(image.provenance)
        yield rank, name, data, msgspec.json.encode(row)


def _add(archive: tarfile.TarFile, files: Sequence[tuple[str, bytes]]) -> None:
    for name, data in files:
        member = tarfile.TarInfo(name)
        member.size = len(data)
        archive.addfile(member, io.BytesIO(data))
