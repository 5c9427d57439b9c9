"""`report.csv`: a verdict for each file, and the verdicts that the user has changed in it."""

import csv
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from ...corpus.exporting import class_folder
from ...corpus.lists.tables import Row, read_rows
from ...corpus.records import StoredImage, normalise
from ...errors import InvalidInputError
from .own_folder import STATE

REPORT = "report.csv"
USER = "user"
"""The reason of a verdict that the user gave."""

_COLUMNS = "file,class,score,verdict,reason,suggested_class,duplicate_of,split,output,shrunk,source"
_AS_WRITTEN = f"{STATE}-verdicts.json"
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
# A spreadsheet that expects semicolons starts a cell at each, whatever the quotes.
_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[-=+@#＝＋－＠])")


@dataclass
class Line:
    """One input file. `label` is the class that it was filed under, and `id` its content hash."""

    file: str
    label: str
    id: str = ""
    score: float | None = None
    verdict: Literal["keep", "move", "drop"] = "drop"
    reason: str = ""
    suggested: str = ""
    duplicate_of: str = ""
    split: str = ""
    output: str = ""
    shrunk: bool = False
    source: str = ""

    @property
    def destination(self) -> str:
        """The class in which it is delivered, or empty."""
        return {"keep": self.label, "move": self.suggested, "drop": ""}[self.verdict]


class Decision(msgspec.Struct, frozen=True):
    """The class that the user wants for the file with this content; empty for none."""

    id: str
    label: str


class _Written(msgspec.Struct):
    lines: list[Line] = []
    decisions: dict[str, Decision] = {}


def stored_name(keyword: str, image: StoredImage) -> str:
    return f"{class_folder(keyword)}/{image.id[:12]}.{'jpg' if image.format == 'JPEG' else image.format.lower()}"


def one_line(text: str) -> str:
    """With escapes for control characters, and for the bytes of a file name that is not UTF-8."""
    return _CONTROL.sub(lambda character: ascii(character[0])[1:-1], text)


def cell(text: str) -> str:
    """Text that no spreadsheet takes for a formula."""
    return _FORMULA.sub(r"\1'", one_line(text))


def write_report(folder: Path, lines: Sequence[Line], decisions: Mapping[str, Decision] | None = None) -> None:
    """A copy stays in the folder, to tell what the user changes. It also keeps `decisions` for the next run."""
    with (folder / REPORT).open("w", encoding="utf-8-sig", newline="") as file:  # Excel needs the mark to read UTF-8
        writer = csv.writer(file)
        writer.writerow(_COLUMNS.split(","))
        for line in lines:
            score = "" if line.score is None else f"{line.score:.3f}"
            verdict = (score, line.verdict, line.reason, line.suggested, line.duplicate_of)
            delivery = (line.split, line.output, "yes" if line.shrunk else "", line.source)
            writer.writerow(map(cell, (line.file, line.label, *verdict, *delivery)))
    (folder / _AS_WRITTEN).write_bytes(msgspec.json.encode(_Written(list(lines), dict(decisions or {}))))


def read_decisions(folder: Path, labels: Iterable[str]) -> dict[str, Decision]:
    """By file: the decisions that the last run kept, and the changes to its report. A missing row is no change."""
    if not (folder / _AS_WRITTEN).exists():
        return {}
    try:
        written = msgspec.json.decode((folder / _AS_WRITTEN).read_bytes(), type=_Written)
    except msgspec.DecodeError:
        raise InvalidInputError(f"{folder / _AS_WRITTEN} is damaged. Give a new folder.") from None
    path = folder / REPORT
    rows = read_rows(path, ("file",)) if path.exists() else []
    if isinstance(rows, str) or (rows and not any("verdict" in row.cells for row in rows)):
        raise InvalidInputError(f"{path} has lost its column `file` or `verdict`. Put it back, or delete the report.")
    lines = {_file_key(line.file): line for line in written.lines} | {cell(line.file): line for line in written.lines}
    known = list(labels)
    classes = {_class_key(label): label for label in known} | {cell(label): label for label in known}
    changes: dict[str, Decision | None] = {}
    for row in rows:
        name, place = row.text(["file"]), f"{path}, {row.place}"
        if not (line := lines.get(name) or lines.get(_file_key(name))):
            raise InvalidInputError(f"{place}: the report had no file {name!r}. Put its name back, or delete the row.")
        if row.surplus:
            raise InvalidInputError(f"{place} has more cells than the header. Put quotes round text with commas.")
        if not row.text(["verdict"]):
            changes.setdefault(line.file, None)
            continue
        wanted = Decision(line.id, _wanted(row, line, classes, place))
        is_confirmed = normalise(row.text(["reason"])) == USER != line.reason
        if (wanted.label != line.destination or is_confirmed) and changes.setdefault(line.file, wanted) != wanted:
            raise InvalidInputError(f"{place}: {name!r} has another verdict further up. Delete one of the rows.")
    return {file: decision for file, decision in (written.decisions | changes).items() if decision}


def _wanted(row: Row, line: Line, classes: Mapping[str, str], place: str) -> str:
    def label_in(column: str, was: str) -> str:
        text = row.text([column])
        if was and (not text or _class_key(text) == _class_key(was)):
            return was
        if label := classes.get(text) or classes.get(_class_key(text)):
            return label
        some = ", ".join(sorted(set(classes.values()))[:20])
        raise InvalidInputError(f"{place}: there is no class {text!r} to put the file in. Choose from {some}.")

    match normalise(row.text(["verdict"])):
        case "drop":
            return ""
        case "keep":
            return label_in("class", line.label)
        case "move":
            return label_in("suggestedclass", line.suggested)
    raise InvalidInputError(f"{place}: the verdict is {row.text(['verdict'])!r}. Write keep, drop or move.")


def _file_key(name: str) -> str:
    """The same for a name and for what a spreadsheet saves of its cell."""
    return unicodedata.normalize("NFC", " ".join(cell(name).replace(";'", ";").lstrip("' ").split()))


def _class_key(label: str) -> str:
    """A spreadsheet also saves the class 007 as 7."""
    return normalise(_file_key(label).replace("_", " ")).lstrip("0")
