"""Lists of images and of keywords, as people and spreadsheets save them: text, CSV or JSON Lines."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import msgspec

from ...errors import InvalidInputError
from ...features import IMAGE_SUFFIXES
from ..records import Provenance, distinct, normalise

LIST_SUFFIXES = (".txt", ".csv", ".tsv", ".tab", ".jsonl", ".ndjson", ".json", ".lst", ".list", ".urls")
MAX_LIST_BYTES = 256 * 2**20

# Column names without case and punctuation, the likeliest first.
_COLUMNS = {
    "source": (
        *map("".join, product(("image", "img", "photo", "photoimage", "picture"), ("url", "src", "link"))),
        *("url", "urls", "originalurl", "filename", "filepath", "imagepath", "path", "file", "image", "images"),
        *("photo", "picture", "link", "href", "src", "source"),
    ),
    "page": ("page", "pageurl", "pagelink", "foreignlandingurl", "originallandingurl"),
    "title": ("title", "caption", "text"),
    "author": ("author", "creator", "artist"),
    "licence": ("licence", "license"),
    "licence_url": ("licenceurl", "licenseurl"),
}
_KEYWORD_COLUMNS = ("keyword", "keywords", "query", "queries", "searchterm", "searchterms", "term", "terms")
_EVERYDAY_WORDS = ("term", "terms", "query", "queries")
_SEPARATORS = "\t;,|"
_TRAILING = ",; \t\n\xa0"  # as empty columns leave them
_TITLE_ROWS = 20
_URL = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_LISTED_URL = re.compile(r"(?:[-*]|\d+[.)]?)?\s*<?(https?://[^\s>]+)", re.IGNORECASE)
_FENCE = re.compile(r"^```\w*$", re.MULTILINE)  # round a list that was copied from Markdown
_JSON_COMMENT = re.compile(r"^(#|//).*", re.MULTILINE)
_SEPARATOR_HINT = re.compile(r'"?sep=.', re.IGNORECASE)


def is_url(text: str) -> bool:
    return bool(_URL.match(text))


def read_images(path: Path) -> list[Provenance]:
    """Each listed image's path or URL, with whatever credit the list gives."""
    text = read_text(path)
    if is_json(text):
        rows = json_rows(path, text)
    elif table := table_rows(path, text, _COLUMNS["source"]):
        rows = table
    else:
        rows = [{"url": source} for source in _bare_sources(path, text)]
    found = list(map(_provenance, rows))
    if not any(image.source for image in found) and text.strip():
        raise InvalidInputError(f"{path} lists no images. Give one path or URL a line, or a column named 'url'.")
    return [image for image in found if image.source]


def _provenance(row: dict[str, Any]) -> Provenance:
    fields = {field: _cell(row, names) for field, names in _COLUMNS.items()}
    if fields["source"] == _cell(row, ["url"]) and is_url(image := _cell(row, ["image"])):  # then `url` is its page
        fields["source"] = image
    return Provenance(**fields)


def read_keywords(path: Path) -> list[str]:
    """Distinct keywords: one a line, or the column `keyword` of a table."""
    text = read_text(path)
    if is_json(text):
        keywords = [_cell(row, _KEYWORD_COLUMNS) for row in json_rows(path, text, bare="keyword")]
    elif table := table_rows(path, text, _KEYWORD_COLUMNS):
        keywords = [_cell(row, _KEYWORD_COLUMNS) for row in table]
    else:
        keywords = [_bare_keyword(path, line) for line in _lines(text)]
    keywords = distinct(" ".join(keyword.split()) for keyword in keywords if normalise(keyword))
    if not keywords:
        raise InvalidInputError(f"{path} lists no keywords. Give one a line, or a column named 'keyword'.")
    return keywords


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_LIST_BYTES:
        raise InvalidInputError(f"{path} is over the limit of {MAX_LIST_BYTES >> 20} MiB for a list. Split it.")
    not_text = InvalidInputError(f"{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, as 'CSV UTF-8').")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise not_text from None
    if "\0" in text:
        raise not_text
    return _FENCE.sub("", text).rstrip("\x1a")


def _lines(text: str) -> list[str]:
    """Without empty rows, comments and Excel's `sep=` line."""
    lines = (line.strip() for line in text.split("\n"))
    return [
        line for line in lines if line.strip(_SEPARATORS + '" ') and line[0] != "#" and not _SEPARATOR_HINT.match(line)
    ]


def _name(column: str) -> str:
    return re.sub(r"[\W_]", "", column.lower())


def _cell(row: dict[str, Any], names: Sequence[str]) -> str:
    cells = (row.get(name) for name in names)
    return next(filter(None, (cell.rstrip(_TRAILING).lstrip() for cell in cells if isinstance(cell, str))), "")


def _split(path: Path, lines: Iterable[str], separator: str) -> list[list[str]]:
    try:
        return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise InvalidInputError(f"Can't read {path} as a table: {error}. Look for an unclosed quote.") from error


def table_rows(path: Path, text: str, wanted: Sequence[str]) -> list[dict[str, Any]] | None:
    """The rows under the line that names a wanted column, or None if no line near the top does."""
    header = _header(path, _lines(text[:100_000])[:_TITLE_ROWS], wanted)
    if header is None:
        return None
    separator = max(_SEPARATORS, key=header.count)  # a single column's commas are text
    start = re.search(rf"^[^\S\n]*{re.escape(header)}[^\S\n]*$", text, re.MULTILINE)
    first, *rows = _split(path, io.StringIO(text[start.start() if start else 0 :]), separator)
    names = [_name(cell) for cell in first]
    column = next((names.index(name) for name in wanted if name in names), 0)
    if any(_swallowed(cell, index == column) for row in rows for index, cell in enumerate(row) if "\n" in cell):
        raise InvalidInputError(f"A cell of {path} runs over several rows. Look for an unclosed quote.")
    filled = [row for row in rows if any(row) and not row[0].startswith("# ") and list(map(_name, row)) != names]
    if filled and len(names) > 1 and _name(filled[-1][0]) in ("total", "grandtotal"):
        filled.pop()
    return [dict(zip(names, row, strict=False)) for row in filled] or [{}]


def _header(path: Path, lines: list[str], wanted: Sequence[str]) -> str | None:
    """A title such as "Images" names a column too, so the widest line wins, or else the last one above an image."""
    found: list[tuple[int, str]] = []
    for place, line in enumerate(lines):
        separator = max(_SEPARATORS, key=line.count)
        cells = [cell.strip() for cell in _split(path, [line], separator)[0] if cell.strip()]
        if any(map(_is_image, cells)):
            found.reverse()
            break
        names = set(map(_name, cells)).intersection(wanted)
        heads_a_table = len(cells) > 1 and separator in "".join(lines[place + 1 : place + 2])
        if names.difference(_EVERYDAY_WORDS) or (names and (not place or heads_a_table)):
            found.append((len(cells), line))
    return max(found, key=lambda pair: pair[0])[1] if found else None


def _swallowed(cell: str, is_main: bool) -> bool:
    """Whether a cell of several lines has taken in the rows below it. A caption may well have a line break."""
    later = cell.strip().partition("\n")[2]
    return bool(later) and (is_main or "://" in later)


def is_json(text: str) -> bool:
    return _JSON_COMMENT.sub("", text[:100_000]).lstrip().startswith(("{", "["))


def json_rows(path: Path, text: str, bare: str = "url") -> list[dict[str, Any]]:
    try:
        values = msgspec.json.Decoder().decode_lines(_JSON_COMMENT.sub("", text))
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidInputError(f"Can't read {path} as JSON Lines: {error}. Give one object a line.") from error
    items = [item for value in values for item in (value if isinstance(value, list) else [value])]
    return [
        {_name(key): value for key, value in item.items()} if isinstance(item, dict) else {bare: item} for item in items
    ]


def _is_image(cell: str) -> bool:
    return is_url(cell) or cell.lower().endswith(IMAGE_SUFFIXES)


def _bare_sources(path: Path, text: str) -> list[str]:
    """Without a header: each line's path or URL. Lines above the first one are a title."""
    lines = _lines(text)
    # Commas are common inside URLs, so they separate only in a CSV file, or in front of the URL.
    is_csv = path.suffix.lower() == ".csv"
    separator = next((mark for mark in _SEPARATORS if all(mark in line for line in lines[-3:])), "\t")
    sources: list[str] = []
    for line in lines:
        cells = [cell.strip() for cell in _split(path, [line], separator)[0]]
        whole = line.rstrip(_SEPARATORS)
        if separator != "\t" and not is_csv and is_url(whole) and not cells[0].lower().endswith(IMAGE_SUFFIXES):
            cells = [whole]
        images = [cell for cell in map(_unwrapped, cells) if _is_image(cell)]
        if images or sources or _exists(path.parent / cells[0]):
            sources.append((images or cells)[0])
    return sources


def _unwrapped(cell: str) -> str:
    """A URL without its bullet, number, angle brackets or caption. One that ends like an image keeps its spaces."""
    match = _LISTED_URL.match(cell)
    if match is None:
        return cell
    return cell[match.start(1) :] if cell.lower().endswith(IMAGE_SUFFIXES) else match[1]


def _exists(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # too long for a name
        return False


def _bare_keyword(path: Path, line: str) -> str:
    is_table = "\t" in line or path.suffix.lower() == ".csv"
    separator = max(_SEPARATORS, key=line.count) if is_table else "\t"
    quoted = is_table or (line[0] == line[-1] == '"')
    cells = [cell for cell in _split(path, [line], separator)[0] if cell.strip()] if quoted else [line]
    if len(cells) > 1:
        raise InvalidInputError(f"{path} has several columns, as in {line[:80]!r}. Name one of them 'keyword'.")
    return "".join(cells).rstrip(_TRAILING)
