"""Test sets with a folder for each category and one of background, as Caltech-101 and Caltech-256 unpack."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from ...corpus.lists.sources import image_files
from ...corpus.records import normalise
from ...errors import InvalidInputError, NotFoundError

_BACKGROUND_NAMES = ("background google", "background", "clutter", "negatives", "negative")
_MAX_DEPTH = 3


class CategoryFolders:
    """The categories are the folders beside the background, which may lie a few levels below `root`."""

    def __init__(self, root: Path, background: str | None = None) -> None:
        if not root.is_dir():
            raise NotFoundError(f"{root} is not a folder. Give a test set with one folder for each category.")
        self.background = _find_background(root, background)
        self.folders = [folder for folder in subfolders(self.background.parent) if folder != self.background]

    def match(self, name: str) -> Path | None:
        """The folder of that name, failing that without its number (`129.leopards-101`), failing that as a plural."""
        for form in (normalise, _bare, _singular):
            matches = [folder for folder in self.folders if form(folder.name) == form(name)]
            if len(matches) > 1:
                names = " and ".join(folder.name for folder in matches)
                raise InvalidInputError(f"{name!r} could mean {names}. Choose one with KEYWORD=SUBFOLDER.")
            if matches:
                return matches[0]
        return None

    def pair(self, arguments: Sequence[str], known: Iterable[str]) -> tuple[dict[str, Path], list[str]]:
        """The folder of each `KEYWORD[=SUBFOLDER]`, or else of each `known` keyword, and those that have none."""
        if not arguments:
            matches = {keyword: self.match(keyword) for keyword in known}
            return {key: path for key, path in matches.items() if path}, [key for key in matches if not matches[key]]
        pairs: dict[str, Path] = {}
        for argument in arguments:
            keyword, _, name = (part.strip() for part in argument.partition("="))
            folder = self.match(Path(name).name or keyword)
            if folder is None:
                raise NotFoundError(f"There is no folder for {argument!r}. {self.hint()}")
            pairs[keyword] = folder
        return pairs, []

    def hint(self) -> str:
        names = ", ".join(folder.name for folder in self.folders[:20]) + ", ..." * (len(self.folders) > 20)
        return f"Write KEYWORD=SUBFOLDER; {self.background.parent} has: {names}"


def images_in(folder: Path) -> list[Path]:
    files = image_files(folder)
    if not files:
        raise InvalidInputError(f"There are no images in {folder}. Check the path.")
    return files


def subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not path.name.startswith((".", "__MACOSX")))


def _find_background(root: Path, given: str | None) -> Path:
    names = [_bare(Path(given).name)] if given else _BACKGROUND_NAMES
    level = [root]
    for _ in range(_MAX_DEPTH):
        level = [child for folder in level for child in subfolders(folder)]
        for name in names:
            if found := next((path for path in level if _bare(path.name) == name and image_files(path)), None):
                return found
    wanted = repr(given) if given else "BACKGROUND_Google, background or clutter"
    raise NotFoundError(f"{root} has no folder of images named {wanted}. Name its subfolder with --background.")


def _bare(name: str) -> str:
    return normalise(re.sub(r"^\d+\.|-101$|[-_]", " ", name))


def _singular(name: str) -> str:
    return re.sub(r"e?s$|e$", "", _bare(name))
