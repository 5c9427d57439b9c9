"""Parsers of the label formats: COCO, Pascal VOC, YOLO and dlib XML. They read what a file says, and check no image."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import msgspec
import yaml

from ..errors import InvalidInputError

MAX_FILE_BYTES = 512 * 2**20  # above COCO's own training file
CLASS_LISTS = ("classes.txt", "obj.names", "classes.names", "labels.txt", "_darknet.labels")
Corners = tuple[float, float, float, float]


@dataclass(frozen=True)
class Mark:
    """One box as left, top, right and bottom. `landmarks` are x + iy, by name."""

    part: str
    corners: Corners
    ignored: bool = False
    landmarks: dict[str, complex] = field(default_factory=dict)


@dataclass(frozen=True)
class Entry:
    """What `file` says of one image. `names` are its possible paths, and `size` is the marks' frame, if stated."""

    file: Path
    names: Sequence[str]
    marks: list[Mark]
    size: tuple[float, float] | None = None
    fractions: bool = False


def _content(file: Path) -> bytes:
    if file.stat().st_size > MAX_FILE_BYTES:
        raise InvalidInputError(f"{file} is over the limit of {MAX_FILE_BYTES >> 20} MiB for labels. Export fewer.")
    return file.read_bytes()


def _corners(x: float, y: float, width: float, height: float) -> Corners:
    return x, y, x + width, y + height


def _number(text: str | None, what: str) -> float:
    try:
        return float((text or "").replace(",", "."))
    except ValueError:
        raise ValueError(f"{what} is {text or ''!r}, not a number") from None


class _CocoImage(msgspec.Struct):
    id: int | str
    file_name: str
    width: float | None = None
    height: float | None = None


class _CocoAnnotation(msgspec.Struct):
    image_id: int | str
    bbox: tuple[float, float, float, float]
    category_id: int | str | None = None
    iscrowd: bool | None = False
    ignore: bool | None = False
    keypoints: list[float] | None = None


class _CocoCategory(msgspec.Struct):
    id: int | str
    name: str


class _Coco(msgspec.Struct):
    images: list[_CocoImage]
    annotations: list[_CocoAnnotation]
    categories: list[_CocoCategory] = []


def read_coco(file: Path) -> list[Entry]:
    coco = msgspec.convert(json.loads(_content(file)), _Coco, strict=False)
    parts = {str(category.id): category.name for category in coco.categories}
    entries = {
        str(image.id): Entry(file, [image.file_name], [], (image.width or 0, image.height or 0))
        for image in coco.images
    }
    if len(entries) < len(coco.images):
        raise ValueError("two images have the same id")
    for note in coco.annotations:
        if str(note.image_id) not in entries:
            raise ValueError(f"a box belongs to image {note.image_id!r}, which is not among the images")
        points = note.keypoints or []
        seen = {str(at): complex(*points[at : at + 2]) for at in range(0, len(points) - 2, 3) if points[at + 2]}
        part = parts.get(str(note.category_id), "" if note.category_id is None else str(note.category_id))
        entries[str(note.image_id)].marks.append(
            Mark(part, _corners(*note.bbox), bool(note.iscrowd or note.ignore), seen)
        )
    return list(entries.values())


def read_xml(file: Path) -> list[Entry]:
    root = ElementTree.fromstring(_content(file).lstrip())
    if root.tag == "dataset":
        return [_dlib_image(file, image) for image in root.iter("image")]
    if root.tag == "annotation":
        return [_voc_image(file, root)]
    raise ValueError(f"it starts with <{root.tag}>, where Pascal VOC has <annotation> and dlib has <dataset>")


def _is_set(flag: str | None) -> bool:
    return (flag or "").strip().lower() in ("1", "true", "yes")


def _dlib_image(file: Path, image: ElementTree.Element) -> Entry:
    marks = []
    for box in image.findall("box"):
        corners = _corners(*(_number(box.get(key), f"a box's {key}") for key in ("left", "top", "width", "height")))
        landmarks = {
            point.get("name", ""): complex(_number(point.get("x"), "a part's x"), _number(point.get("y"), "a part's y"))
            for point in box.findall("part")
        }
        marks.append(Mark(box.findtext("label", ""), corners, _is_set(box.get("ignore")), landmarks))
    return Entry(file, [image.get("file", "")], marks)


def _voc_image(file: Path, root: ElementTree.Element) -> Entry:
    marks = []
    for thing in root.findall("object"):
        left, top, right, bottom = (
            _number(thing.findtext(f"bndbox/{key}"), f"a box's {key}") for key in ("xmin", "ymin", "xmax", "ymax")
        )
        marks.append(Mark(thing.findtext("name", ""), (left, top, right, bottom), _is_set(thing.findtext("difficult"))))
    width, height = (_number(root.findtext(f"size/{key}") or "0", f"the {key}") for key in ("width", "height"))
    names = [root.findtext("filename", "").strip(), root.findtext("path", "").strip(), file.stem]
    return Entry(file, [name for name in names if name], marks, (width, height))


def read_lines(file: Path) -> list[str]:
    lines = (line.strip() for line in _content(file).decode("utf-8-sig").splitlines())
    return [line for line in lines if line and not line.startswith("#")]


class YoloDataset(msgspec.Struct):
    """The keys of `data.yaml` that matter here."""

    names: list[str | int] | dict[int, str | int] = []
    path: str | None = None
    train: str | list[str] | None = None
    kpt_shape: tuple[int, int] | None = None

    @classmethod
    def read(cls, file: Path) -> "YoloDataset":
        if file.name in CLASS_LISTS:
            return cls(list(read_lines(file)))
        settings: Any = yaml.safe_load(_content(file))
        return msgspec.convert(settings, cls, strict=False)

    def part(self, number: int) -> str:
        names = self.names if isinstance(self.names, dict) else dict(enumerate(self.names))
        return str(names.get(number, number))


def read_yolo(file: Path, dataset: YoloDataset) -> list[Entry]:
    return [Entry(file, [file.stem], list(_yolo_marks(file, dataset)), fractions=True)]


def _yolo_marks(file: Path, dataset: YoloDataset) -> Iterator[Mark]:
    """A line is a class, then a box (with a score or landmarks after it) or a polygon."""
    for line in read_lines(file):
        words = re.split(r"[\s;,]+" if "." in line else r"[\s;]+", line.rstrip(",;"))
        values = [_number(word, f"a value in the line {line[:60]!r}") for word in words]
        number, values = values[0], values[1:]
        is_box = len(values) in (4, 5) or (len(values) > 4 and dataset.kpt_shape)
        if not number.is_integer() or not (is_box or (len(values) >= 6 and len(values) % 2 == 0)):
            raise ValueError(f"the line {line[:60]!r} is not a class number, x, y, width and height")
        if max(values[:4]) > 2:
            raise ValueError(f"the line {line[:60]!r} is in pixels, where YOLO has fractions of the image")
        if is_box:
            x, y, width, height = values[:4]
            step = 3 if dataset.kpt_shape and dataset.kpt_shape[1] == 3 else 2
            points = [values[at : at + step] for at in range(4, len(values) - step + 1, step)]
            seen = {str(index): complex(*point[:2]) for index, point in enumerate(points) if point[-1]}
            yield Mark(dataset.part(int(number)), _corners(x - width / 2, y - height / 2, width, height), False, seen)
        else:
            xs, ys = values[::2], values[1::2]
            yield Mark(dataset.part(int(number)), (min(xs), min(ys), max(xs), max(ys)))
