"""Images with their scores and credits, as an ImageFolder or as WebDataset shards."""

import io
import re
import tarfile
import tempfile
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
from PIL import ExifTags, Image

from ..errors import InvalidInputError
from ..features.decode import decode
from .records import StoredImage
from .redaction import shown_provenance, shown_text

Layout = Literal["imagefolder", "webdataset"]

SHARD_SIZE = 1000
JPEG_QUALITY = 95
MAX_CLASS_LENGTH = 60  # characters, of up to four bytes

_SUFFIXES = {"JPEG": "jpg", "PNG": "png", "WEBP": "webp"}
_PLAIN_MODES = ("1", "L", "LA", "P", "RGB", "RGBA")
# Hugging Face takes a folder with one of these words for a split, and then misses metadata.jsonl.
_SPLIT_WORD = re.compile(r"(?<![^_\d])(train(ing)?|val(id(ation)?)?|dev|test(ing)?|eval(uation)?)(?![^_\d])")


class Sample(NamedTuple):
    image: StoredImage
    data: bytes
    score: float


class _Entry(NamedTuple):
    name: str
    data: bytes
    row: bytes


def check_destination(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InvalidInputError(f"{folder} is not an empty folder. Give a new one, so that nothing is overwritten.")


def write_dataset(folder: Path, keyword: str, samples: Iterable[Sample], layout: Layout) -> None:
    """File names are the rank and the id, so no title ever becomes part of a path."""
    write = _write_image_folder if layout == "imagefolder" else _write_shards
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="partial-", dir=folder) as partial:  # one cut short must not look whole
        write(Path(partial), keyword, samples)
        for file in sorted(Path(partial).iterdir()):
            file.rename(folder / file.name)


def class_folder(keyword: str) -> str:
    """The keyword's letters and digits, with `_` between its words."""
    letters = "".join(letter if unicodedata.category(letter)[0] in "LMN" else " " for letter in keyword)
    name = "_".join(letters[:MAX_CLASS_LENGTH].split()) or "images"
    return _SPLIT_WORD.sub(lambda word: word[0].capitalize(), name)


def _write_image_folder(folder: Path, keyword: str, samples: Iterable[Sample]) -> None:
    """torchvision wants a folder for the class, and Hugging Face's `datasets` finds it through metadata.jsonl."""
    subfolder = class_folder(keyword)
    (folder / subfolder).mkdir()
    with (folder / "metadata.jsonl").open("wb") as metadata:
        for entry in _entries(keyword, samples, ("PNG", "JPEG", "WEBP"), f"{subfolder}/"):
            (folder / entry.name).write_bytes(entry.data)
            metadata.write(entry.row + b"\n")


def _write_shards(folder: Path, keyword: str, samples: Iterable[Sample]) -> None:
    """Only JPEG: a sample's keys are its files' suffixes, and every sample must have the same."""
    entries = enumerate(_entries(keyword, samples, ("JPEG",)))
    for shard, group in groupby(entries, key=lambda pair: pair[0] // SHARD_SIZE):
        with tarfile.open(folder / f"{shard:05}.tar", "w") as archive:
            for _, entry in group:
                _add(archive, entry.name, entry.data)
                _add(archive, f"{entry.name.partition('.')[0]}.json", entry.row)


def _entries(keyword: str, samples: Iterable[Sample], formats: tuple[str, ...], prefix: str = "") -> Iterator[_Entry]:
    """An image stays as it is if it loads well in one of `formats`. The others are converted to the first."""
    for rank, (image, data, score) in enumerate(samples, 1):
        kind = image.format
        if kind not in formats or not _loads_as_shown(data):
            kind, data = formats[0], _converted(data, formats[0])
        name = f"{prefix}{rank:06}-{image.id[:12]}.{_SUFFIXES[kind]}"
        credit = msgspec.structs.asdict(shown_provenance(image.provenance))
        credit |= {field: shown_text(credit[field]) for field in ("title", "author", "licence")}
        row = {"file_name": name, "label": keyword, "score": score, "id": image.id}
        yield _Entry(name, data, msgspec.json.encode(row | {"width": image.width, "height": image.height} | credit))


def _loads_as_shown(data: bytes) -> bool:
    """Loaders call plain Pillow, which neither turns a photo upright, applies its profile nor forgives a flaw."""
    try:
        with Image.open(io.BytesIO(data)) as image:
            image.load()
            is_upright = image.getexif().get(ExifTags.Base.Orientation, 1) == 1
            return is_upright and image.mode in _PLAIN_MODES and b"sRGB" in (image.info.get("icc_profile") or b"sRGB")
    except (OSError, SyntaxError, ValueError):
        return False


def _converted(data: bytes, kind: str) -> bytes:
    file = io.BytesIO()
    decode(data).save(file, kind, quality=JPEG_QUALITY, subsampling=0, icc_profile=None)
    return file.getvalue()


def _add(archive: tarfile.TarFile, name: str, data: bytes) -> None:
    member = tarfile.TarInfo(name)
    member.size = len(data)
    archive.addfile(member, io.BytesIO(data))
