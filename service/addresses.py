"""Images that a request gives as text."""

import pybase64

from ..errors import InvalidInputError
from .records import Failed, Url

_HEAD = 256


def image_at(text: str, may_be_bare: bool = False) -> bytes | Url | Failed | None:
    """What a URL or a base64 data URI stands for, or bare base64 if that is allowed. None for any other text."""
    text = text.strip()
    start = text[:_HEAD].lower()
    if start.startswith(("http://", "https://")):
        return None if "\n" in text else Url(text)  # a text document's first line may be a link
    head, found, _ = start.partition(";base64,")
    if start.startswith("data:") and found:
        text = text[len(head) + len(found) :]
    elif not (may_be_bare and text) or ":" in start:
        return None
    try:
        return pybase64.b64decode(text if text.endswith("=") else text + "==")  # some encoders leave out the padding
    except ValueError:
        return Failed("the image's base64 is damaged")


def example_at(address: str) -> bytes | Url | Failed:
    """The image that a query stands for, as `records.split_query` gives its address."""
    image = image_at(address)
    if image is None:
        raise InvalidInputError("The query is a data URI that is not in base64. Give it as data:image/jpeg;base64,...")
    return image
