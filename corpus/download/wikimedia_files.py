"""Wikimedia's image hosts, which throttle originals and serve thumbnails in a few widths only."""

import re
from urllib.parse import unquote_to_bytes

# Its robot policy, over all its hosts together.
CONNECTIONS = 2
BYTES_A_SECOND = 25e6 / 8

THUMBNAIL_WIDTH = 500
CONTACT_ADVICE = (
    "Set BAGRANK_CONTACT to your e-mail address or URL. Without a contact, Wikimedia allows 10 searches a minute "
    "in place of 200, and in the end blocks searches and downloads."
)

_STANDARD_WIDTHS = (20, 40, 60, 120, 250, 330, 500, 960, 1280, 1920, 3840)
_SMALLEST_USEFUL_WIDTH = 120
_LONGEST_NAME = 160  # bytes; the thumbnails of a longer name are all called "thumbnail"

_WIKI = r"(?P<wiki>https?://(?:upload|thumb)\.wikimedia\.org(?::\d+)?/[\w-]+/[\w-]+)"
_FILE = r"(?P<file>[0-9a-f]/[0-9a-f]{2}/(?P<name>[^/?#]+\.(?P<kind>\w+)))"
_ORIGINAL = re.compile(rf"{_WIKI}/{_FILE}(?:[?#].*)?")
_THUMBNAIL = re.compile(rf"{_WIKI}/thumb/{_FILE}/(?:[a-z0-9-]+?-)??(?P<width>\d{{1,5}})px-.+")
_THUMBNAIL_NAMES = (
    dict.fromkeys(("jpg", "jpeg", "png", "gif", "webp"), "{width}px-{name}")
    | dict.fromkeys(("tif", "tiff"), "lossy-page1-{width}px-{name}.jpg")
    | {"svg": "{width}px-{name}.png"}
)


def is_host(host: str) -> bool:
    return f".{host}".endswith(".wikimedia.org")


def is_original(url: str) -> bool:
    return bool(_ORIGINAL.fullmatch(url))


def standard_thumbnail(url: str, file_width: int | None = None) -> str:
    """For an original, or a thumbnail of an odd width, one that is served. For any other URL, nothing."""
    if odd := _THUMBNAIL.fullmatch(url):
        width = int(odd["width"]) not in _STANDARD_WIDTHS and _width_below(int(odd["width"]))
        return f"{url[: odd.start('width')]}{width}{url[odd.end('width') :]}" if width else ""
    original = _ORIGINAL.fullmatch(url)
    kind = original["kind"].lower() if original else ""
    width = _width_below(file_width) if file_width and kind != "svg" else THUMBNAIL_WIDTH
    if not original or kind not in _THUMBNAIL_NAMES or not width:
        return ""
    name = original["name"] if len(unquote_to_bytes(original["name"])) <= _LONGEST_NAME else f"thumbnail.{kind}"
    return f"{original['wiki']}/thumb/{original['file']}/{_THUMBNAIL_NAMES[kind].format(width=width, name=name)}"


def _width_below(limit: int) -> int:
    """A file is never scaled up."""
    useful = (width for width in _STANDARD_WIDTHS if _SMALLEST_USEFUL_WIDTH <= width <= THUMBNAIL_WIDTH)
    return max((width for width in useful if width < limit), default=0)
