"""From a keyword and the user's choices to the terms that the engines are asked."""

import re

import msgspec
from msgspec.structs import replace

from ...errors import InvalidInputError
from .. import senses
from ..engines.api import ServiceError
from ..engines.base import plain_words
from ..engines.translate import Meaning, Translator
from ..records import Category, Sense, Term, base_language, distinct, language_code, normalise
from ..storage.layout import checked_name
from ..store import Store

MAX_KEYWORD_LENGTH = 200
MAX_LANGUAGES = 100
MAX_PAGES = 100

_LANGUAGE = re.compile(r"[a-z]{2,3}(-[a-z0-9]{2,8}){0,2}")
_ITEM = re.compile(r"Q[1-9][0-9]*", re.I)


class CrawlRequest(msgspec.Struct, frozen=True):
    """`keyword` is in `keyword_language`: by default that of its stored category, or else English.

    Empty `languages` and `engines` mean the settings' own. `terms` replace Wikidata's translations. `pages` and
    `limit` count for each engine and term: with neither, one page.
    """

    keyword: str
    keyword_language: str | None = None
    languages: tuple[str, ...] = ()
    engines: tuple[str, ...] = ()
    sense: str | None = None
    terms: tuple[Term, ...] = ()
    pages: int | None = None
    limit: int | None = None
    negative: bool = False

    @property
    def meaning(self) -> tuple[str, str]:
        """Requests for one keyword that differ in this may end in different categories."""
        return base_language(self.keyword_language or ""), (self.sense or "").strip().upper()


class Plan(msgspec.Struct, frozen=True):
    """`terms` are asked, each once; `translations` are stored, also those that repeat across languages.

    `category` is what the results are for. `alternatives` are all of Wikidata's other suggestions.
    """

    terms: tuple[Term, ...]
    translations: tuple[Term, ...] = ()
    sense: Sense | None = None
    alternatives: tuple[Sense, ...] = ()
    notes: tuple[str, ...] = ()
    category: Category = Category("")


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
    for language in (request.keyword_language or "en", *request.languages):
        checked_language(language)


def stored_category(store: Store, request: CrawlRequest) -> Category | None:
    """The category that holds the request's word in its language and sense. Another word's translation is not it."""
    known, language = store.namesakes(request.keyword), request.keyword_language
    found = senses.find(known, request.keyword, language)
    if found and language and not senses.split(request.keyword)[1] and not senses.is_in(found, language):
        found = None
    if request.sense and not (found and found.sense and found.sense.id == request.meaning[1]):
        word = found.word if found else request.keyword
        return senses.find(store.namesakes(word), f"{word} ({request.meaning[1]})") or found
    return found


async def make_plan(
    request: CrawlRequest, default_languages: tuple[str, ...], translator: Translator, store: Store
) -> Plan:
    """A category keeps its language and sense, so that two meanings never share its bags."""
    check_request(request)
    typed, stored = checked_words(request.keyword), stored_category(store, request)
    word, qualifier = (stored.word, "") if stored else senses.split(typed)
    language = checked_language(request.keyword_language or (stored.language if stored else "en"))
    if stored and senses.split(typed)[1]:  # its name says what it is, whatever language the caller's default is
        language = stored.language
    languages = list(dict.fromkeys(map(checked_language, request.languages or (language, *default_languages))))
    named = (
        await _item_named(Term(language, word), qualifier, languages, translator)
        if qualifier and not request.terms
        else ""
    )
    item, own = request.meaning[1] or named, Term(language, word if named or stored else typed)

    if request.terms:
        plan, passed_over, is_likeliest = _from_terms(own, languages, request.terms), (), True
    else:
        plan, likely = await _from_wikidata(own, languages, translator, item, stored)
        passed_over = tuple(sense for sense in likely if plan.sense and sense.id != plan.sense.id)
        is_likeliest = not plan.sense or [plan.sense.id] == [sense.id for sense in likely[:1]]
    wanted = Category(own.text, request.negative, language, plan.translations, plan.sense, other_senses=passed_over)
    # Images of no stated sense are taken to show the likeliest one.
    if stored and (not item or (stored.sense.id == item if stored.sense else is_likeliest)):
        name = stored.keyword
    else:
        name = _free_name(store, wanted, typed, may_take_word=not stored and normalise(own.text) == normalise(typed))
    return replace(plan, category=replace(wanted, keyword=name))


def _free_name(store: Store, wanted: Category, typed: str, may_take_word: bool) -> str:
    known = store.namesakes(wanted.word, wanted.language)
    qualifier = senses.split(typed)[1]
    if qualifier and not _ITEM.fullmatch(qualifier):
        wanted = replace(wanted, keyword=typed)
    return senses.place(known, wanted, may_take_word).keyword


async def _item_named(own: Term, qualifier: str, languages: list[str], translator: Translator) -> str:
    """The id of the sense that the text in brackets names, or "" if it is just part of the keyword."""
    if _ITEM.fullmatch(qualifier):
        return qualifier.upper()
    try:
        meanings = await translator.meanings(own.text, own.language, languages)
    except ServiceError:
        return ""
    return next((meaning.sense.id for meaning in meanings if normalise(qualifier) in meaning.sense.names), "")


def _as_typed(own: Term, languages: list[str]) -> list[Term]:
    return [own] if base_language(own.language) in map(base_language, languages) else []


def _from_terms(own: Term, languages: list[str], terms: tuple[Term, ...]) -> Plan:
    given = tuple(Term(checked_language(term.language), checked_words(term.text)) for term in terms)
    replaced = any(base_language(term.language) == base_language(own.language) for term in given)
    return Plan(_distinct([*([] if replaced else _as_typed(own, languages)), *given]), given)


async def _from_wikidata(
    own: Term, languages: list[str], translator: Translator, item: str, stored: Category | None
) -> tuple[Plan, list[Sense]]:
    """Also gives the things that have exactly that name, likeliest first."""
    kept = stored.sense if stored and stored.sense and item in ("", stored.sense.id) else None
    try:
        meanings = await translator.meanings(own.text, own.language, languages)
    except ServiceError as error:
        if stored and kept:  # as typed, it may well mean something else
            plan = _from_meaning(own, [], languages, Meaning(kept, stored.translations, True), [])
            return replace(plan, notes=(f"Wikidata failed ({error}), so the stored translations are searched.",)), []
        if not item:
            return Plan((own,), notes=(f"Wikidata failed ({error}), so the keyword is searched as typed.",)), []
        meanings = []
    likely = [meaning for meaning in meanings if meaning.likely]
    chosen, first = next(iter(likely), None), _as_typed(own, languages)
    item = kept.id if kept else item
    if item and not (chosen and chosen.sense.id == item):  # the keyword as typed mostly means something else
        chosen, first = await translator.meaning(item, own.language, languages), []
    return _from_meaning(own, first, languages, chosen, meanings), [meaning.sense for meaning in likely]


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
