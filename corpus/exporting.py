"""Images with their scores and credits, as an ImageFolder or as WebDataset shards."""

import io
import re
import tarfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from ..errors import InvalidInputError
from .records import StoredImage

Layout = Literal["imagefolder", "webdataset"]

SHARD_SIZE = 1000


class Sample(NamedTuple):
    image: StoredImage
    data: bytes
    score: float


def licence_code(licence: str) -> str:
    """`CC BY-SA 4.0` as `by-sa`. Public domain is `pd`, and no licence at all `unknown`."""
    words = re.findall(r"[a-z]+0?", licence.casefold().replace("creative commons", "cc"))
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
    entries = _entries(keyword, samples)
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
