"""Copies of one picture, resized or recompressed: signatures propose them, and their pixels confirm them."""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import TypeVar

from PIL import Image

from .decode import TRANSPARENT, UnreadableImageError, decode
from .signature import DuplicateIndex

T = TypeVar("T")

COMPARED_SIDE = 1024
"""Larger images are compared at this size."""

MOST_COMPARISONS = 6
"""For one image, so that a thousand pages that look alike from afar take time in proportion."""

_BLACK = (0, 0, 0)


def same_picture(first: bytes | Image.Image, second: bytes | Image.Image) -> bool:
    """Whether two files, or images from `decode`, show the same in every detail that the smaller one can hold.

    A crop or a mirror image is another picture. A file that can't be read is the same only as its own bytes.
    """
    if isinstance(first, bytes) and first == second:
        return True
    from .comparison import look_the_same  # OpenCV is slow to import, and most lists propose no pair

    try:
        one, other = (decode(item, COMPARED_SIDE) if isinstance(item, bytes) else item for item in (first, second))
        if not look_the_same(one, other, COMPARED_SIDE):
            return False
        if isinstance(first, bytes) and isinstance(second, bytes) and one.info[TRANSPARENT] and other.info[TRANSPARENT]:
            return look_the_same(*(decode(data, COMPARED_SIDE, _BLACK) for data in (first, second)), side=COMPARED_SIDE)
    except UnreadableImageError:
        return False
    return True


def confirmed(image: T, proposals: Iterable[T], read: Callable[[T], bytes | Image.Image | None]) -> T | None:
    """The first of the proposals that is the same picture. `read` gives None for an image whose pixels are gone."""
    others = list(islice(dict.fromkeys(proposals), MOST_COMPARISONS))
    own = read(image) if others else None
    if own is None:
        return None
    return next((other for other in others if (theirs := read(other)) and same_picture(own, theirs)), None)


def find_copies(signatures: Sequence[bytes], read: Callable[[int], bytes | Image.Image | None]) -> list[int | None]:
    """As `duplicate_of`, but confirmed. `read` is called only for the positions of proposed pairs.

    Each image is held against the first of a group. Put the largest first, or a thumbnail may join two that differ.
    """
    firsts: list[int | None] = []
    for position, proposals in enumerate(DuplicateIndex().propose(signatures)):
        originals = (other if (first := firsts[other]) is None else first for other in proposals)
        firsts.append(confirmed(position, originals, read))
    return firsts
