"""Words for the learning benchmark, with folders of the evaluation data. The senses' descriptions are model-written."""

from typing import NamedTuple


class BroadWord(NamedTuple):
    """A model is taught one kind of it, and tested on another."""

    word: str
    taught: str
    tested: str


class Homonym(NamedTuple):
    word: str
    chosen: tuple[str, str, str]
    """The less common sense: its label, its description and its folder."""
    usual: tuple[str, str, str]


JUNK_CRAWL = ("objects/anchor", "objects/buddha")
UNRELATED = tuple(f"objects/{name}" for name in ("chair", "cup", "wrench", "umbrella", "soccer-ball", "saxophone"))

BROAD_WORDS = (
    BroadWord("animal", "objects/dolphin", "objects/gerenuk"),
    BroadWord("bird", "objects/emu", "crawls/real/crow"),
    BroadWord("cat", "caltech7/leopard", "crawls/real/leopard"),
    BroadWord("flower", "flowers/daisy", "flowers/crocus"),
    BroadWord("yellow flower", "flowers/daffodil", "flowers/buttercup"),
    BroadWord("plant", "objects/bonsai", "flowers/pansy"),
    BroadWord("tree", "objects/joshua-tree", "objects/bonsai"),
    BroadWord("weapon", "objects/revolver", "objects/cannon"),
    BroadWord("vehicle", "objects/ferry", "caltech7/motorbike"),
    BroadWord("aircraft", "caltech7/airplane", "objects/helicopter"),
    BroadWord("sea creature", "objects/hawksbill", "objects/nautilus"),
    BroadWord("shellfish", "objects/crab", "objects/lobster"),
)

_CAR, _CAT, _MOTORBIKE = "crawls/real/car", "crawls/real/leopard", "crawls/real/motorbike"
_ANTELOPE, _HELICOPTER, _WATCH = "objects/gerenuk", "objects/helicopter", "caltech7/wrist-watch"

HOMONYMS = (
    Homonym("face", ("clock face", "dial of a clock or watch", _WATCH), ("face", "front of the head", "caltech7/face")),
    Homonym("chopper", ("chopper", "type of motorcycle", _MOTORBIKE), ("helicopter", "rotorcraft", _HELICOPTER)),
    Homonym("jaguar", ("Jaguar", "British car manufacturer", _CAR), ("jaguar", "species of big cat", _CAT)),
    Homonym("impala", ("Chevrolet Impala", "car model", _CAR), ("impala", "species of antelope", _ANTELOPE)),
    Homonym("panther", ("Panther", "British motorcycle brand", _MOTORBIKE), ("panther", "big cat", _CAT)),
    Homonym("gazelle", ("Gazelle", "French light helicopter", _HELICOPTER), ("gazelle", "antelope", _ANTELOPE)),
    Homonym("nautilus", ("Nautilus", "line of wrist watches", _WATCH), ("nautilus", "mollusc", "objects/nautilus")),
    Homonym(
        "bass",
        ("bass", "name of many species of fish", "objects/bass-fish"),
        ("bass guitar", "plucked string instrument", "caltech7/guitar"),
    ),
)
