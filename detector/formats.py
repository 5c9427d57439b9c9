"""Parsers of the JSON and XML label formats. They read what a file says, and check no image."""

import cmath
import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path, PureWindowsPath
from typing import Any
from xml.etree import ElementTree

import msgspec

from ..errors import InvalidInputError

MAX_FILE_BYTES = 512 * 2**20  # above COCO's own training file
Corners = tuple[float, float, float, float]


@dataclass(frozen=True)
class DrawnBox:
    """One box as left, top, right and bottom. `landmarks` are x + iy, by name."""

    part: str
    corners: Corners
    ignored: bool = False
    landmarks: dict[str, complex] = field(default_factory=dict)


@dataclass(frozen=True)
class ImageEntry:
    """What `file` says of one image. `names` are its possible paths, and `size` is the marks' frame, if stated.

    With `unturned_size`, the marks are in the upright image although `size` may be that before its EXIF rotation.
    """

    file: Path
    names: Sequence[str]
    marks: list[DrawnBox]
    size: tuple[float, float] | None = None
    fractions: bool = False
    unturned_size: bool = False


def label_bytes(file: Path) -> bytes:
    if file.stat().st_size > MAX_FILE_BYTES:
        raise InvalidInputError(f"{file} is over the limit of {MAX_FILE_BYTES >> 20} MiB for labels. Export fewer.")
    return file.read_bytes()


def corners_of(x: float, y: float, width: float, height: float) -> Corners:
    return x, y, x + width, y + height


def enclosing(points: Sequence[complex]) -> Corners:
    xs, ys = [point.real for point in points], [point.imag for point in points]
    return min(xs), min(ys), max(xs), max(ys)


def around_polygon(values: Sequence[float]) -> Corners:
    """`values` are each point's x and y in turn."""
    if len(values) % 2:
        raise ValueError("a polygon's last point has only one number")
    return enclosing([complex(x, y) for x, y in batched(values, 2, strict=True)])


def _turned(corners: Corners, degrees: float) -> Corners:
    """The upright box round one that CVAT turned about its centre."""
    if not degrees:
        return corners
    left, top, right, bottom = corners
    centre, turn = complex(left + right, top + bottom) / 2, cmath.rect(1, math.radians(degrees))
    return enclosing([centre + (complex(x, y) - centre) * turn for x in (left, right) for y in (top, bottom)])


def _paired_names(file: Path, *stated: str) -> list[str]:
    """One image's label file goes with the image of its own name. The name in it is stale once both are renamed."""
    names = [name.strip() for name in stated if name.strip()]
    return [*(name for name in names if PureWindowsPath(name).stem == file.stem), file.stem, *names]


def parse_number(text: str | None, what: str) -> float:
    try:
        return float((text or "").replace(",", "."))
    except ValueError:
        raise ValueError(f"{what} is {text or ''!r}, not a number") from None


class _CocoImage(msgspec.Struct):
    id: int | str
    file_name: str
    width: float | None = None
    height: float | None = None


class _CvatAttributes(msgspec.Struct):
    rotation: float | None = None


class _CocoAnnotation(msgspec.Struct):
    image_id: int | str
    bbox: tuple[float, float, float, float]
    category_id: int | str | None = None
    iscrowd: bool | None = False
    ignore: bool | None = False
    keypoints: list[float] | None = None
    segmentation: Any = None
    attributes: _CvatAttributes | list[Any] | None = None


class _CocoCategory(msgspec.Struct):
    id: int | str
    name: str


class _Coco(msgspec.Struct):
    images: list[_CocoImage]
    annotations: list[_CocoAnnotation]
    categories: list[_CocoCategory] = []
    info: Any = None


class _LabelmeShape(msgspec.Struct):
    label: str
    points: list[tuple[float, float]]
    shape_type: str | None = None
    group_id: int | None = None


class _Labelme(msgspec.Struct, rename="camel"):
    shapes: list[_LabelmeShape]
    image_path: str = ""
    image_width: float | None = None
    image_height: float | None = None


def read_json(file: Path) -> list[ImageEntry]:
    content = json.loads(label_bytes(file))
    if isinstance(content, list):
        raise ValueError("it is a list, as Label Studio's own JSON and COCO's results are; export the labels as COCO")
    if isinstance(content, dict) and "shapes" in content:
        return [_labelme_image(file, msgspec.convert(content, _Labelme, strict=False))]
    return _coco_images(file, msgspec.convert(content, _Coco, strict=False))


def is_labelme(file: Path) -> bool:
    return b'"shapes"' in label_bytes(file).replace(b"\0", b"")


def _labelme_image(file: Path, image: _Labelme) -> ImageEntry:
    """Shapes with an area are parts. Points are the landmarks of the part whose group they are in."""
    marks = []
    for shape in image.shapes:
        if shape.shape_type in ("point", "points", "line", "linestrip"):
            continue
        points = [complex(*point) for point in shape.points]
        if shape.shape_type == "circle":
            centre, rim = points
            points = [centre + corner * abs(rim - centre) for corner in (1 + 1j, -1 - 1j)]
        landmarks = {
            other.label: complex(*other.points[0])
            for other in image.shapes
            if other.shape_type == "point" and other.group_id is not None and other.group_id == shape.group_id
        }
        marks.append(DrawnBox(shape.label, enclosing(points), False, landmarks))
    return ImageEntry(
        file, _paired_names(file, image.image_path), marks, (image.image_width or 0, image.image_height or 0)
    )


def _coco_images(file: Path, coco: _Coco) -> list[ImageEntry]:
    """Label Studio states each image's size before its EXIF rotation, and scales polygons, but not boxes, by that."""
    from_studio = isinstance(coco.info, dict) and coco.info.get("contributor") == "Label Studio"
    parts = {str(category.id): category.name for category in coco.categories}
    entries = {
        str(image.id): ImageEntry(
            file, [image.file_name], [], (image.width or 0, image.height or 0), unturned_size=from_studio
        )
        for image in coco.images
    }
    if len(entries) < len(coco.images):
        raise ValueError("two images have the same id")
    polygons = []
    for note in coco.annotations:
        entry = entries.get(str(note.image_id))
        if entry is None:
            raise ValueError(f"a box belongs to image {note.image_id!r}, which is not among the images")
        points = note.keypoints or []
        seen = {str(at): complex(*points[at : at + 2]) for at in range(0, len(points) - 2, 3) if points[at + 2]}
        part = parts.get(str(note.category_id), "" if note.category_id is None else str(note.category_id))
        degrees = note.attributes.rotation if isinstance(note.attributes, _CvatAttributes) else None
        left, top, right, bottom = corners = _turned(corners_of(*note.bbox), degrees or 0)
        if from_studio and note.segmentation and entry.size and min(entry.size) > 0:
            width, height = entry.size
            mark = DrawnBox(part, (left / width, top / height, right / width, bottom / height))
            polygons.append(ImageEntry(file, entry.names, [mark], fractions=True))
        elif not (from_studio and points):  # it gathers all of an image's points in one box of its own making
            entry.marks.append(DrawnBox(part, corners, bool(note.iscrowd or note.ignore), seen))
    return [*entries.values(), *polygons]


def read_xml(file: Path) -> list[ImageEntry]:
    root = ElementTree.fromstring(label_bytes(file).lstrip())
    if root.tag == "dataset":
        return [_dlib_image(file, image) for image in root.iter("image")]
    if root.tag == "annotation":
        return [_voc_image(file, root)]
    if root.tag == "annotations":
        if root.find("track") is not None:
            raise ValueError("it has CVAT's video tracks; export it as CVAT for images")
        return [_cvat_image(file, image) for image in root.findall("image")]
    raise ValueError(f"it starts with <{root.tag}>, not VOC's <annotation>, CVAT's <annotations> or dlib's <dataset>")


def _is_set(flag: str | None) -> bool:
    return (flag or "").strip().lower() in ("1", "true", "yes")


def _dlib_image(file: Path, image: ElementTree.Element) -> ImageEntry:
    marks = []
    for box in image.findall("box"):
        corners = corners_of(
            *(parse_number(box.get(key), f"a box's {key}") for key in ("left", "top", "width", "height"))
        )
        landmarks = {
            point.get("name", ""): complex(
                parse_number(point.get("x"), "a part's x"), parse_number(point.get("y"), "a part's y")
            )
            for point in box.findall("part")
        }
        marks.append(DrawnBox(box.findtext("label", ""), corners, _is_set(box.get("ignore")), landmarks))
    return ImageEntry(file, [image.get("file", "")], marks)


def _voc_image(file: Path, root: ElementTree.Element) -> ImageEntry:
    marks = []
    for thing in root.findall("object"):
        left, top, right, bottom = (
            parse_number(thing.findtext(f"bndbox/{key}"), f"a box's {key}") for key in ("xmin", "ymin", "xmax", "ymax")
        )
        degrees = parse_number(thing.findtext("attributes/attribute[name='rotation']/value") or "0", "a box's rotation")
        corners = _turned((left, top, right, bottom), degrees)
        marks.append(DrawnBox(thing.findtext("name", ""), corners, _is_set(thing.findtext("difficult"))))
    width, height = (parse_number(root.findtext(f"size/{key}") or "0", f"the {key}") for key in ("width", "height"))
    names = _paired_names(file, root.findtext("filename", ""), root.findtext("path", ""))
    return ImageEntry(file, names, marks, (width, height))


def _cvat_image(file: Path, image: ElementTree.Element) -> ImageEntry:
    marks = []
    for box in image.findall("box"):
        left, top, right, bottom = (
            parse_number(box.get(key), f"a box's {key}") for key in ("xtl", "ytl", "xbr", "ybr")
        )
        degrees = parse_number(box.get("rotation", "0"), "a box's rotation")
        marks.append(DrawnBox(box.get("label", ""), _turned((left, top, right, bottom), degrees)))
    for polygon in image.findall("polygon"):
        values = [parse_number(word, "a polygon's point") for word in re.split("[,;]", polygon.get("points", ""))]
        marks.append(DrawnBox(polygon.get("label", ""), around_polygon(values)))
    if (other := next((shape.tag for shape in image if shape.tag in ("ellipse", "mask")), None)) is not None:
        raise ValueError(f"it has a shape <{other}>; export it as COCO, which gives each shape a box")
    width, height = (parse_number(image.get(key, "0"), f"the {key}") for key in ("width", "height"))
    return ImageEntry(file, [image.get("name", "")], marks, (width, height))
