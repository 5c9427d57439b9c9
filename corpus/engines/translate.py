"""A keyword's senses and their names in other languages, from Wikidata."""

import asyncio
import re
import time
from collections.abc import Sequence
from typing import Any

import msgspec

from ...errors import InvalidInputError
from ..records import Sense, Term, base_language, normalise, plain_text
from ..store import Store
from . import wikimedia
from .api import ApiSession, ServiceError

CANDIDATES = 10
KEPT_SECONDS = 30 * 86_400
MAX_SEARCH_LENGTH = 250

# Judged by the English description, since an item's statements can run to hundreds of kilobytes.
_NOT_A_THING = re.compile(
    r"wiki[mp]edia|disambiguation|(family|given) name|surname|(scholarly|scientific) article", re.I
)
# Local works often have no English description, so these words are in the default languages.
_A_WORK = re.compile(
    r"\b(album|song|single|film|novel|episode|painting|book|poem|series|video game|band"
    r"|lied|roman (von|de)|chanson|álbum|canción|película|canzone|singolo|песня|альбом|фильм)\b"
    r"|楽曲|シングル|アルバム|映画|小説|歌曲|单曲|單曲|专辑|專輯|电影|電影|小说|小說",
    re.I,
)
_CAPITALISE_NOUNS = ("de", "lb")
_ITEM_ID = re.compile(r"Q[1-9][0-9]{0,11}")


class _Match(msgspec.Struct, frozen=True):
    text: str = ""


class _Hit(msgspec.Struct, frozen=True):
    id: str
    label: str = ""
    description: str = ""
    match: _Match = _Match()


class _Hits(msgspec.Struct, frozen=True):
    search: list[_Hit]


class _Text(msgspec.Struct, frozen=True):
    language: str
    value: str


class _Entity(msgspec.Struct, frozen=True):
    """Wikibase writes an empty map as an empty list."""

    labels: dict[str, _Text] | list[None] = {}
    descriptions: dict[str, _Text] | list[None] = {}
    sitelinks: dict[str, Any] | list[None] = {}
    missing: str | bool | None = None


class _Entities(msgspec.Struct, frozen=True):
    entities: dict[str, _Entity]


class Meaning(msgspec.Struct, frozen=True):
    """`likely` is set if the keyword names this thing exactly, so that it may be chosen without asking."""

    sense: Sense
    names: tuple[Term, ...]
    likely: bool


class Translator:
    """Answers are kept in the store for a month."""

    def __init__(self, store: Store, client: ApiSession) -> None:
        self._store = store
        self._client = client

    async def meanings(self, keyword: str, language: str, languages: Sequence[str]) -> list[Meaning]:
        """What a keyword in `language` may mean, likeliest first, each with its names in `languages`."""
        key = f"senses:{self._client.settings.wikidata_url} {language} {sorted(languages)} {normalise(keyword)}"
        kept = self._store.state(key, tuple[float, list[Meaning]])
        if kept and time.time() - kept[0] < KEPT_SECONDS:
            return kept[1]
        hits = [hit for hit in await self._search(keyword, language) if _ITEM_ID.fullmatch(hit.id)][:CANDIDATES]
        entities = await self._entities([hit.id for hit in hits], [language, *languages]) if hits else {}
        found = _rank(keyword, language, languages, [(hit, entities[hit.id]) for hit in hits if hit.id in entities])
        await asyncio.to_thread(self._store.put_state, key, (time.time(), found))
        return found

    async def meaning(self, item: str, language: str, languages: Sequence[str]) -> Meaning:
        """The meaning that the user chose by its Wikidata id."""
        item = item.strip().upper()
        if not _ITEM_ID.fullmatch(item):
            raise InvalidInputError(f"--sense takes a Wikidata id such as Q146, not {item!r}.")
        key = f"sense:{self._client.settings.wikidata_url} {language} {sorted(languages)} {item}"
        if kept := self._store.state(key, Meaning):
            return kept
        try:
            entity = next(iter((await self._entities([item], [language, *languages])).values()), None)
        except ServiceError as error:
            raise ServiceError(f"Can't get {item} from Wikidata: {error}. Check the id, or use --term.") from error
        if entity is None:
            raise InvalidInputError(f"Wikidata has no item {item}. Check the id, or leave out --sense.")
        found = _meaning(_Hit(item), entity, language, languages, likely=True)
        await asyncio.to_thread(self._store.put_state, key, found)
        return found

    async def _search(self, keyword: str, language: str) -> list[_Hit]:
        """Wikidata refuses a regional code that it lacks, such as es-mx. Then the wider language is asked."""
        search = {"search": keyword[:MAX_SEARCH_LENGTH], "language": language, "uselang": language}
        params = {"action": "wbsearchentities", "type": "item", "limit": str(CANDIDATES)} | search
        try:
            return (await wikimedia.call(self._client, self._client.settings.wikidata_url, params, _Hits)).search
        except ServiceError as error:
            if not error.term_only or "-" not in language:
                raise
        return await self._search(keyword, language.rpartition("-")[0])

    async def _entities(self, ids: list[str], languages: Sequence[str]) -> dict[str, _Entity]:
        """Without `languagefallback`, which would pass one English name off as many languages."""
        codes = dict.fromkeys([*languages, *map(base_language, languages), "en", "mul"])
        params = {"action": "wbgetentities", "ids": "|".join(ids), "props": "labels|descriptions|sitelinks"}
        params |= {"languages": "|".join(codes)} if len(codes) <= 50 else {}
        reply = await wikimedia.call(self._client, self._client.settings.wikidata_url, params, _Entities)
        return {item: entity for item, entity in reply.entities.items() if entity.missing is None}


def _rank(keyword: str, language: str, languages: Sequence[str], found: list[tuple[_Hit, _Entity]]) -> list[Meaning]:
    """Exact matches first, and of those the one that most Wikipedias describe."""
    ranked = []
    for hit, entity in found:
        description = _text(entity.descriptions, "en") or hit.description
        if _NOT_A_THING.search(description):
            continue
        name = hit.match.text or hit.label
        exact = normalise(name) == normalise(keyword)
        likely = exact and (not _is_a_work(entity, description) or _typed_as_a_title(keyword, name, language))
        ranked.append(((likely, exact, len(entity.sitelinks)), _meaning(hit, entity, language, languages, likely)))
    return [meaning for _, meaning in sorted(ranked, key=lambda pair: pair[0], reverse=True)]


def _is_a_work(entity: _Entity, description: str) -> bool:
    """A song or film, but not the thing "book". English labels tell them apart, since only names have capitals."""
    return bool(_A_WORK.search(description)) and not _text(entity.labels, "en")[:1].islower()


def _typed_as_a_title(keyword: str, title: str, language: str) -> bool:
    """Only capitals tell the song "Red Car" from a red car, and not in every language."""
    has_capitals = keyword != keyword.lower() and base_language(language) not in _CAPITALISE_NOUNS
    return has_capitals and keyword.split() == title.split()


def _meaning(hit: _Hit, entity: _Entity, language: str, languages: Sequence[str], likely: bool) -> Meaning:
    default = _text(entity.labels, "mul")  # the label for all languages that have none of their own
    names = (Term(code, _text(entity.labels, code) or default) for code in dict.fromkeys([language, *languages]))
    label = _text(entity.labels, language) or default or plain_text(hit.label) or _text(entity.labels, "en")
    description = (
        _text(entity.descriptions, language) or _text(entity.descriptions, "en") or plain_text(hit.description)
    )
    english = _text(entity.labels, "en") or default, _text(entity.descriptions, "en")
    return Meaning(Sense(hit.id, label, description, *english), tuple(name for name in names if name.text), likely)


def _text(texts: dict[str, _Text] | list[None], language: str) -> str:
    for code in (language, base_language(language)):
        if isinstance(texts, dict) and code in texts and texts[code].language == code:
            return plain_text(texts[code].value)
    return ""
