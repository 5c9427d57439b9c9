"""YOLO's label files. A line is a class, then a box (with a score or keypoints after it) or a polygon."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import yaml

from .formats import DrawnBox, ImageEntry, around_polygon, corners_of, label_bytes, parse_number

CLASS_LISTS = ("classes.txt", "obj.names", "classes.names", "labels.txt", "_darknet.labels")
_MARGIN = 0.25  # of a box's size, by which its keypoints may lie outside it and it outside the image


class YoloLine(NamedTuple):
    text: str
    number: int
    values: list[float]


def read_lines(file: Path) -> list[str]:
    lines = (line.strip() for line in label_bytes(file).decode("utf-8-sig").splitlines())
    return [line for line in lines if line and not line.startswith("#")]


class YoloDataset(msgspec.Struct):
    """The keys of `data.yaml` that matter here."""

    names: list[str | int] | dict[int, str | int] = []
    path: str | None = None
    train: str | list[str] | None = None
    kpt_shape: tuple[int, int] | None = None
    task: str | None = None

    @classmethod
    def read(cls, file: Path) -> YoloDataset:
        if file.name in CLASS_LISTS:
            return cls(list(read_lines(file)))
        settings: Any = yaml.safe_load(label_bytes(file))
        return msgspec.convert(settings, cls, strict=False)

    def part(self, number: int) -> str:
        names = self.names if isinstance(self.names, dict) else dict(enumerate(self.names))
        return str(names.get(number, number))


def parse_lines(file: Path) -> list[YoloLine]:
    lines = []
    for line in read_lines(file):
        words = re.split(r"[\s;,]+" if "." in line else r"[\s;]+", line.rstrip(",;"))
        number, *values = (parse_number(word, f"a value in the line {line[:60]!r}") for word in words)
        if not number.is_integer() or len(values) < 4:
            raise ValueError(f"the line {line[:60]!r} is not a class number, x, y, width and height")
        if max(values[:4]) > 2:
            raise ValueError(f"the line {line[:60]!r} is in pixels, where YOLO has fractions of the image")
        lines.append(YoloLine(line[:60], int(number), values))
    return lines


def point_size(lines: Sequence[YoloLine], dataset: YoloDataset) -> int | None:
    """How many values a keypoint has in a data set's lines, or None if its long lines are polygons.

    One line seldom tells. But poses all have one length, and most have their keypoints in their box.
    """
    if dataset.kpt_shape:
        return 3 if dataset.kpt_shape[1] == 3 else 2
    long = [line for line in lines if len(line.values) > 5]
    if any(_is_flagged(line.values) for line in long):
        return 3
    if dataset.task in ("segment", "obb") or len({len(line.values) for line in long}) != 1:
        return None
    table = np.clip(np.nan_to_num([line.values for line in long]), -9, 9)
    if not table[:, 4:].any():  # no point was placed
        return 3 if table.shape[1] % 3 == 1 else 2
    if table.shape[1] == 8 and np.allclose(table[:, 0:2] + table[:, 4:6], table[:, 2:4] + table[:, 6:8], atol=1e-3):
        return None  # turned boxes
    for size in (3, 2):
        count, rest = divmod(table.shape[1] - 4, size)
        if count and not rest and _could_be_poses(table, size).mean() >= 0.5:
            raise ValueError(
                f"lines such as {long[0].text!r} may be polygons or boxes with keypoints; say which in a data.yaml "
                f"beside the class list or the labels, with `task: segment` or `kpt_shape: [{count}, {size}]`"
            )
    return None


def _is_flagged(values: Sequence[float]) -> bool:
    """Whether a box is followed by triples of x, y and visibility that no polygon could be mistaken for."""
    flags = set(values[6::3])
    return len(values) % 3 == 1 and flags <= {0, 1, 2} and (2 in flags or len(values) % 2 == 1)


def _could_be_poses(table: np.ndarray, size: int) -> np.ndarray:
    """Whether each row, read so, is a box in the image with most of its points in it. (0, 0) is a point not placed."""
    centres, sizes, points = table[:, :2], table[:, 2:4], table[:, 4:].reshape(len(table), -1, size)[..., :2]
    near = (np.abs(points - centres[:, None]) <= (0.5 + _MARGIN) * sizes[:, None]).all(axis=2) | ~points.any(axis=2)
    in_image = (np.abs(centres - 0.5) + (0.5 - _MARGIN) * sizes <= 0.5).all(axis=1)
    return in_image & (near.mean(axis=1) > 0.5)


def yolo_image(file: Path, lines: Sequence[YoloLine], dataset: YoloDataset, size: int | None) -> ImageEntry:
    """`size` is the data set's `point_size`."""
    return ImageEntry(file, [file.stem], [_box(line, dataset, size) for line in lines], fractions=True)


def _box(line: YoloLine, dataset: YoloDataset, size: int | None) -> DrawnBox:
    part, values = dataset.part(line.number), line.values
    if len(values) > 5 and size is None:
        if len(values) % 2:
            raise ValueError(
                f"the line {line.text!r} is no box or polygon; for keypoints, give `kpt_shape` in data.yaml"
            )
        return DrawnBox(part, around_polygon(values))
    step = size or 2
    count, rest = divmod(len(values) - 4, step)
    if dataset.kpt_shape:
        fits = count == dataset.kpt_shape[0] and rest < 2  # a score may follow
    else:
        fits = not rest and set(values[6::3]) <= {0, 1, 2}
    if len(values) > 5 and not fits:
        raise ValueError(f"the line {line.text!r} is not a box with keypoints, as `kpt_shape` or other lines say it is")
    points = [values[4 + index * step :][:step] for index in range(count)]
    seen = {str(index): complex(*point[:2]) for index, point in enumerate(points) if point[-1]}
    x, y, width, height = values[:4]
    return DrawnBox(part, corners_of(x - width / 2, y - height / 2, width, height), False, seen)
