"""Result lists with a label for each image, from JSON, JSON Lines or a table."""

import os
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import msgspec

from ...corpus.lists.tables import Row, read_rows, rows_of
from ...corpus.records import language_code, normalise
from ...corpus.store import Store
from ...errors import InvalidInputError, NotFoundError
from ...service.records import check_request

_IMAGE_COLUMNS = ("images", "image", "imagepath", "filepath", "filename", "path", "file", "source")
_LABEL_COLUMNS = ("relevant", "relevance", "labels", "label")
_LABELS = {"true": True, "yes": True, "y": True, "false": False, "no": False, "n": False}
_SHAPE = "Give each list a query, images and relevant (0 or 1 for each image), or a table with one image a row."


class LabelledList(msgspec.Struct, frozen=True):
    """`images` are in the order in which the search returned them."""

    suite: str
    query: str
    language: str | None
    images: list[Path]
    relevant: list[bool]


def read_lists(path: Path) -> list[LabelledList]:
    """Image paths are relative to the file. Rows of single images with the same suite and query form one list."""
    if not path.is_file():
        raise NotFoundError(f"{path} is not a file. Give a JSON or CSV file of labelled lists.")
    rows = read_rows(path, _IMAGE_COLUMNS)
    if isinstance(rows, list) and len(rows) == 1 and isinstance(rows[0].cells.get("lists"), list):
        rows = rows_of(rows[0].cells["lists"], _IMAGE_COLUMNS[0])
    if isinstance(rows, str) or not any(row.cells for row in rows):
        raise InvalidInputError(f"{path} holds no lists. {_SHAPE}")
    entries = [(_entry(path, row), row) for row in rows]
    lists: list[LabelledList] = []
    for is_whole, group in groupby(entries, lambda pair: isinstance(_field(pair[1], _IMAGE_COLUMNS), list)):
        parts = [entry for entry, _ in group]
        lists += parts if is_whole else _joined(parts)
    for found in lists:
        check_request(found.query, len(found.images))
    return lists


def in_suites(lists: list[LabelledList], suites: Sequence[str]) -> list[LabelledList]:
    """Those of the named suites, or all if none is named."""
    known = dict.fromkeys(one.suite for one in lists)
    if unknown := [suite for suite in suites if suite not in known]:
        raise NotFoundError(f"There is no suite {unknown[0]!r}. Choose from {', '.join(known)}.")
    return [one for one in lists if not suites or one.suite in suites]


def with_models(lists: list[LabelledList], store: Store) -> list[LabelledList]:
    """Those whose query has a trained model."""
    categories = (store.find(one.query, one.language) for one in lists)
    chosen = [
        one for one, found in zip(lists, categories, strict=True) if found and store.models.current(found.keyword)
    ]
    if not chosen:
        raise NotFoundError("No list's query has a model. Run `bagrank train` first, or leave out --trained.")
    return chosen


def _field(row: Row, names: tuple[str, ...]) -> Any:
    return next((row.cells[name] for name in names if name in row.cells), None)


def _label(word: str) -> bool | None:
    """0 and 1 in any spelling, such as NumPy's `1.0e+00` or a German spreadsheet's `1,00`."""
    try:
        return {0.0: False, 1.0: True}.get(float(word.replace(",", ".")))
    except ValueError:
        return _LABELS.get(word)


def _entry(path: Path, row: Row) -> LabelledList:
    entry = f"{row.place.capitalize()} of {path}"

    def wrong(problem: str) -> InvalidInputError:
        return InvalidInputError(f"{entry} {problem}. {_SHAPE}")

    query, suite, language = (
        " ".join(str(_field(row, names) or "").split()) for names in (("query", "keyword"), ("suite",), ("language",))
    )
    images, labels = (
        value if isinstance(value, list) else [value]
        for value in (_field(row, _IMAGE_COLUMNS), _field(row, _LABEL_COLUMNS))
    )
    if row.surplus:
        raise wrong("has more cells than the header")
    if not normalise(query):
        raise wrong("has no query")
    if not images or not all(isinstance(image, str) and image.strip() for image in images):
        raise wrong("lacks an image's path")
    if labels in ([None], [""]):
        raise wrong("has no label")
    if len(labels) != len(images):
        raise wrong(f"has {len(images)} images but {len(labels)} labels")
    words = [str(label).strip().lower() for label in labels]
    if unknown := [word for word in words if _label(word) is None]:
        raise wrong(f"has the label {unknown[0][:40]!r}")
    files = [path.parent / image.strip().replace("\\", "/") for image in images]
    if missing := [file for file in files if not os.path.isfile(file)]:  # noqa: PTH113 (never raises)
        raise NotFoundError(
            f"{entry} names {str(missing[0])[:200]!r}, which is not a file. "
            "Give local paths, relative to the list's own folder."
        )
    return LabelledList(
        suite or "all", query, language_code(language) or None, files, [bool(_label(word)) for word in words]
    )


def _joined(rows: list[LabelledList]) -> list[LabelledList]:
    lists: dict[tuple[str, str, str | None], LabelledList] = {}
    for row in rows:
        whole = lists.setdefault((normalise(row.suite), normalise(row.query), row.language), row)
        if whole is not row:
            whole.images.extend(row.images)
            whole.relevant.extend(row.relevant)
    return list(lists.values())
