"""From a keyword and the user's choices to the terms that the engines are asked."""

import re

import msgspec
from msgspec.structs import replace

from ...errors import InvalidInputError
from ..engines.api import ServiceError
from ..engines.base import plain_words
from ..engines.translate import Meaning, Translator
from ..records import Category, Sense, Term, base_language, distinct, language_code
from ..storage.layout import checked_name

MAX_KEYWORD_LENGTH = 200
MAX_LANGUAGES = 100
MAX_PAGES = 100

_LANGUAGE = re.compile(r"[a-z]{2,3}(-[a-z0-9]{2,8}){0,2}")


class CrawlRequest(msgspec.Struct, frozen=True):
    """`keyword` is in `keyword_language`. Empty `languages` and `engines` mean the settings' own.

    `terms` replace Wikidata's translations. `pages` and `limit` count for each engine and term: with neither, one page.
    """

    keyword: str
    keyword_language: str = "en"
    languages: tuple[str, ...] = ()
    engines: tuple[str, ...] = ()
    sense: str | None = None
    terms: tuple[Term, ...] = ()
    pages: int | None = None
    limit: int | None = None
    negative: bool = False


class Plan(msgspec.Struct, frozen=True):
    """`terms` are asked, each once; `translations` are stored, also those that repeat across languages."""

    terms: tuple[Term, ...]
    translations: tuple[Term, ...] = ()
    sense: Sense | None = None
    alternatives: tuple[Sense, ...] = ()
    notes: tuple[str, ...] = ()


def checked_language(language: str) -> str:
    if not _LANGUAGE.fullmatch(code := language_code(language)):
        raise InvalidInputError(f"{language!r} is not a language code. Give one such as en, de or pt-br.")
    return code


def checked_words(text: str) -> str:
    if len(text) > MAX_KEYWORD_LENGTH:
        raise InvalidInputError(f"A keyword or term has {len(text):,} characters; the limit is {MAX_KEYWORD_LENGTH}.")
    if not plain_words(words := checked_name(text)):
        raise InvalidInputError(f"{text!r} has no word to search for. Give at least one.")
    return words


def parse_term(text: str) -> Term:
    language, equals, words = text.partition("=")
    if not equals:
        raise InvalidInputError(f"--term takes CODE=TEXT, such as de=Armbanduhr, not {text!r}.")
    return Term(checked_language(language), checked_words(words))


def check_request(request: CrawlRequest) -> None:
    """Everything but the keyword, which in a batch fails by itself."""
    if max(len(request.languages), len(request.terms)) > MAX_LANGUAGES:
        raise InvalidInputError(f"A crawl takes at most {MAX_LANGUAGES} languages or terms. Give fewer.")
    if not 1 <= (request.pages or 1) <= MAX_PAGES or (request.limit or 1) < 1:
        raise InvalidInputError(f"Ask for 1 to {MAX_PAGES} pages, and for a limit of at least 1.")
    if request.terms and request.sense:
        raise InvalidInputError("--term replaces Wikidata's translations, so it can't go with --sense. Give one.")
    for language in (request.keyword_language, *request.languages):
        checked_language(language)


async def make_plan(
    request: CrawlRequest, default_languages: tuple[str, ...], translator: Translator, stored: Category | None
) -> Plan:
    """A category keeps its sense, so that two meanings never share its bags."""
    check_request(request)
    own = Term(checked_language(request.keyword_language), checked_words(request.keyword))
    languages = list(dict.fromkeys(map(checked_language, request.languages or (own.language, *default_languages))))
    wanted = [own] if base_language(own.language) in map(base_language, languages) else []
    if request.terms:
        given = tuple(Term(checked_language(term.language), checked_words(term.text)) for term in request.terms)
        replaced = any(base_language(term.language) == base_language(own.language) for term in given)
        return Plan(_distinct([*([] if replaced else wanted), *given]), given)

    kept = stored.sense if stored and stored.bags else None
    if kept and request.sense and request.sense.strip().upper() != kept.id:
        raise InvalidInputError(
            f"{own.text!r} is stored with the sense {kept.id} ({kept.description}). "
            "Delete it first with `bagrank delete`, or use another keyword for the other sense."
        )
    try:
        meanings = [] if request.sense else await translator.meanings(own.text, own.language, languages)
    except ServiceError as error:
        if stored and kept:  # as typed, it may well mean something else
            plan = _from_meaning(own, [], languages, Meaning(kept, stored.translations, True), [])
            return replace(plan, notes=(f"Wikidata failed ({error}), so the stored translations are searched.",))
        note = f"Wikidata failed ({error}), so the keyword is searched as typed."
        return Plan((own,), notes=(note,))
    chosen = next((meaning for meaning in meanings if meaning.likely), None)
    item = request.sense or (kept and kept.id)
    if item and not (chosen and chosen.sense.id == item):  # the keyword as typed mostly means something else
        chosen, wanted = await translator.meaning(item, own.language, languages), []
    return _from_meaning(own, wanted, languages, chosen, meanings)


def _from_meaning(
    own: Term, first: list[Term], languages: list[str], chosen: Meaning | None, meanings: list[Meaning]
) -> Plan:
    others = tuple(meaning.sense for meaning in meanings if not chosen or meaning.sense.id != chosen.sense.id)
    if chosen is None:
        return Plan((own,), alternatives=others, notes=("Wikidata has no such thing, so it is searched as typed.",))
    covered = {term.language for term in first}
    names = [name for name in chosen.names if name.language in languages and name.language not in covered]
    usable = [name for name in names if plain_words(name.text)]
    return Plan(_distinct([*first, *usable]) or (own,), chosen.names, chosen.sense, others)


def _distinct(terms: list[Term]) -> tuple[Term, ...]:
    return tuple(distinct(terms, lambda term: term.text))
