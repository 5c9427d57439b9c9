"""Detections as labels in COCO and YOLO, to train a larger model or to correct in a labelling tool."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import yaml

from ..errors import InvalidInputError
from ..features.decode import decode, inspect
from .model import THRESHOLD

_INFO = {"info": {"description": "Detections by bagrank"}}


def _is_replaceable(file: Path) -> bool:
    """Whether the file is empty or starts as our exports do. A labelling tool that saves it changes that start."""
    start = json.dumps(_INFO).encode()[:-1]
    with file.open("rb") as old:
        return old.read(len(start)) in (b"", start)


def _check_empty(folder: Path) -> None:
    if any(path.is_file() for path in folder.rglob("*")):
        raise InvalidInputError(f"{folder} is not empty, and its labels could be lost. Name a new folder.")


class CocoWriter:
    """One JSON file. Local images are named by their paths from that file, others by their URLs."""

    def __init__(self, file: Path, part: str) -> None:
        if file.is_dir() or (file.is_file() and not _is_replaceable(file)):
            raise InvalidInputError(f"{file} exists and is no earlier export, so it could be lost. Name a new file.")
        self.file = file
        self.coco: dict[str, list[dict]] = {"images": [], "annotations": [], "categories": [{"id": 1, "name": part}]}
        file.parent.mkdir(parents=True, exist_ok=True)

    def add(self, location: str, data: bytes, detections: np.ndarray, ignored: np.ndarray | None = None) -> None:
        """`location` is an absolute path or a URL; `detections` are boxes, with or without a score."""
        _, width, height = inspect(data)
        images, annotations = self.coco["images"], self.coco["annotations"]
        name = (
            Path(os.path.relpath(location, self.file.parent)).as_posix() if Path(location).is_absolute() else location
        )
        images.append({"id": len(images) + 1, "file_name": name, "width": width, "height": height})
        for crowd, rows in enumerate((detections.tolist(), [] if ignored is None else ignored.tolist())):
            for row in rows:
                known = {"id": len(annotations) + 1, "image_id": len(images), "category_id": 1, "iscrowd": crowd}
                score = {"score": row[4]} if len(row) > 4 else {}
                annotations.append(known | {"bbox": row[:4], "area": round(row[2] * row[3], 2)} | score)

    def close(self, replaceable: bool = True) -> None:
        self.file.write_text(json.dumps((_INFO if replaceable else {"info": {}}) | self.coco), encoding="utf-8")


def write_labelled(folder: Path, part: str, images: Iterable[tuple[str, bytes, np.ndarray, np.ndarray]]) -> Path:
    """Write each (id, file, boxes, ignored regions) into a new folder, and return their COCO file."""
    _check_empty(folder)
    coco = CocoWriter(folder.absolute() / "labels.json", part)
    (folder / "images").mkdir(exist_ok=True)
    for image_id, data, boxes, ignored in images:
        file = folder.absolute() / "images" / f"{image_id[:16]}.{inspect(data).format.lower().replace('jpeg', 'jpg')}"
        file.write_bytes(data)
        coco.add(str(file), data, boxes, ignored)
    coco.close(replaceable=False)
    return folder / coco.file.name


class YoloWriter:
    """A data set folder: `images/`, `labels/`, `data.yaml` and `classes.txt`.

    Boxes are cut at the image's edge, as YOLO demands. Its labels have no score, so weak detections are left out.
    """

    def __init__(self, folder: Path, part: str) -> None:
        _check_empty(folder)
        self.folder, self.part = folder, part
        self.stems = {"classes"}
        for name in ("images", "labels"):
            (folder / name).mkdir(parents=True, exist_ok=True)

    def add(self, location: str, data: bytes, detections: np.ndarray) -> None:
        kind, width, height = inspect(data)
        stem = Path(location).stem if Path(location).is_absolute() else "download"
        while stem.casefold() in self.stems:
            stem = f"{stem[:200]}-{len(self.stems)}"
        self.stems.add(stem.casefold())
        if kind in ("JPEG", "PNG"):
            (self.folder / "images" / f"{stem}.{'jpg' if kind == 'JPEG' else 'png'}").write_bytes(data)
        else:
            decode(data).save(self.folder / "images" / f"{stem}.png")
        detections = detections[detections[:, 4] >= THRESHOLD]
        starts = np.clip(detections[:, :2] / (width, height), 0, 1)
        ends = np.clip((detections[:, :2] + detections[:, 2:4]) / (width, height), 0, 1)
        rows = np.hstack([(starts + ends) / 2, ends - starts])
        lines = ("0 " + " ".join(f"{value:.6f}" for value in row) + "\n" for row in rows)
        (self.folder / "labels" / f"{stem}.txt").write_text("".join(lines), encoding="utf-8")

    def close(self) -> None:
        settings = {"train": "images", "val": "images", "names": {0: self.part}}
        (self.folder / "data.yaml").write_text(yaml.safe_dump(settings, allow_unicode=True), encoding="utf-8")
        for folder in (self.folder, self.folder / "labels"):  # where Label Studio and LabelImg look
            (folder / "classes.txt").write_text(f"{self.part}\n", encoding="utf-8")
