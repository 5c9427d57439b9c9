"""Lists of images and of keywords, as people, spreadsheets and data sets save them."""

from itertools import chain, product
from pathlib import Path

from ...errors import InvalidInputError
from ..records import Provenance, distinct, normalise
from .headerless import headerless_rows
from .tables import (
    SEPARATORS,
    SPREADSHEET_SUFFIXES,
    TABLE_SUFFIXES,
    TRAILING,
    Row,
    ends_like_an_image,
    filled_lines,
    format_of,
    is_url,
    read_rows,
    split_line,
)

__all__ = ["LIST_SUFFIXES", "UnusableRow", "is_url", "read_images", "read_keywords"]

LIST_SUFFIXES = (
    *(".txt", ".lst", ".list", ".urls", ".jsonl", ".ndjson", ".json", ".parquet", ".gz", *TABLE_SUFFIXES),
    *SPREADSHEET_SUFFIXES,  # to say how to save them
)

# Column names without case and punctuation, the likeliest first.
_SOURCE_COLUMNS = (
    *map("".join, product(("image", "img", "photo", "photoimage", "picture"), ("url", "src", "link"))),
    *("url", "urls", "originalurl", "filename", "filepath", "imagepath", "path", "file", "image", "images"),
    *("photo", "picture", "link", "href", "src", "source"),
)
_CREDIT_COLUMNS = {
    "page": ("page", "pageurl", "pagelink", "foreignlandingurl", "originallandingurl"),
    "title": ("title", "caption", "text"),
    "author": ("author", "creator", "artist"),
    "licence": ("licence", "license"),
    "licence_url": ("licenceurl", "licenseurl"),
}
_KEYWORD_COLUMNS = ("keyword", "keywords", "query", "queries", "searchterm", "searchterms", "term", "terms")
_SURPLUS = "has more cells than the header. Put quotes round a cell that holds the separator"


class UnusableRow(Provenance, frozen=True):
    """It stands where the row's image would, so that the row is counted. `source` names the list and the line."""

    problem: str = ""


def read_images(path: Path) -> list[Provenance]:
    """For each row, the image's path or URL with whatever credit the list gives, or else an UnusableRow."""
    rows = read_rows(path, _SOURCE_COLUMNS, [*chain(*_CREDIT_COLUMNS.values())])
    if isinstance(rows, str):
        if not rows.strip():
            return []
        rows = headerless_rows(path, rows)
    if not any(map(_source, rows)):
        raise InvalidInputError(f"{path} lists no images. Give one path or URL a line, or a column named 'url'.")
    return [_provenance(path, row) for row in rows]


def _source(row: Row) -> str:
    source, image = row.text(_SOURCE_COLUMNS), row.text(["image"])
    return image if is_url(image) and source == row.text(["url"]) else source  # then `url` is its page


def _provenance(path: Path, row: Row) -> Provenance:
    source = _source(row)
    if not source or (row.surplus and not ends_like_an_image(source)):
        problem = _SURPLUS if source else "has no path or URL"
        return UnusableRow(f"{path.name}, {row.place}", problem=f"this row {problem}")
    return Provenance(source, **{field: row.text(names) for field, names in _CREDIT_COLUMNS.items()})


def read_keywords(path: Path) -> list[str]:
    """Distinct keywords: one a line, or the column `keyword` of a table."""
    rows = read_rows(path, _KEYWORD_COLUMNS, ())
    if isinstance(rows, str):
        keywords = [_bare_keyword(path, line) for _, line in filled_lines(rows) if not line.startswith("#")]
    else:
        keywords = [_keyword(path, row) for row in rows]
    keywords = distinct(" ".join(keyword.split()) for keyword in keywords if normalise(keyword))
    if not keywords:
        raise InvalidInputError(f"{path} lists no keywords. Give one a line, or a column named 'keyword'.")
    return keywords


def _keyword(path: Path, row: Row) -> str:
    value = next((row.cells[name] for name in _KEYWORD_COLUMNS if row.cells.get(name) not in (None, "")), "")
    if row.surplus or not isinstance(value, str | int):
        problem = _SURPLUS if row.surplus else "has a keyword that is not text. Give one keyword in each entry"
        raise InvalidInputError(f"{row.place.capitalize()} of {path} {problem}.")
    return str(value)


def _bare_keyword(path: Path, line: str) -> str:
    is_table = "\t" in line or format_of(path) == ".csv"
    separator = max(SEPARATORS, key=line.count) if is_table else "\t"
    cells = split_line(path, line, separator) if is_table or (line[0] == line[-1] == '"') else [line]
    if len(cells) > 1:
        raise InvalidInputError(f"{path} has several columns, as in {line[:80]!r}. Name one of them 'keyword'.")
    return "".join(cells).rstrip(TRAILING)
