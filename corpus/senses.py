"""A category is a word in one sense: how a query names one, and how a new one gets its name.

The first category of a word is named by the word. The first in another language is `chat (fr)`, and any further sense
is `jaguar (car maker)`. These are pure functions over `Category` records, so that stores and replicas agree.
"""

import re
import textwrap
from collections.abc import Collection, Iterable, Iterator

from msgspec.structs import replace

from ..errors import InvalidInputError
from .records import Category, base_language, normalise

MAX_QUALIFIER_LENGTH = 60

_QUALIFIED = re.compile(r"\s*([^(（]*[^(（\s])\s*[(（](.+)[)）]\s*")


def split(query: str) -> tuple[str, str]:
    """`jaguar (car maker)` as its word and its qualifier. The qualifier of a bare word is empty."""
    match = _QUALIFIED.fullmatch(query)
    return (match[1], match[2].strip()) if match else (query, "")


def find(categories: Iterable[Category], query: str, language: str | None = None) -> Category | None:
    """The category that a query names, whatever the order of `categories`.

    A query is a category's keyword, or its word followed in brackets by its sense's id, label or description. With a
    `language`, the word may be a translation, and a word that is known to be of another language is not found.
    """
    name = normalise(query)
    word, qualifier = split(name)
    ranked, unstated = [], None
    for category in categories:
        is_named = normalise(category.keyword) == name
        if is_named and (not language or qualifier or is_in(category, language)):
            return category
        if qualifier in _qualifiers(category) and _is_called(category, word, language):
            ranked.append((normalise(category.word) != word, category))
        elif language and _translates(category, name, language):
            ranked.append((1 + (normalise(category.word) != name or not is_in(category, language)), category))
        elif is_named and category.language == "en" and not (category.sense or category.translations):
            unstated = category  # imported or marked, so nobody said which language it is in
    best = min(ranked, key=lambda pair: (not _is_usual(pair[1]), pair[0], normalise(pair[1].keyword)), default=None)
    return best[1] if best else unstated


def place(categories: Collection[Category], wanted: Category, may_take_word: bool = True) -> Category:
    """The stored category that holds `wanted`'s word, language and sense, or else `wanted` under a name that is free.

    Its own keyword is tried first. A word that already leads to another sense is never taken over.
    """
    usual = find(categories, wanted.word, wanted.language)
    is_taken = bool(usual and usual.sense and wanted.sense and usual.sense.id != wanted.sense.id)
    for name in _names(wanted):
        renamed = replace(wanted, keyword=name)
        holder = find(categories, name)
        if holder and _agree(holder, wanted) and (may_take_word or holder.sense or not _is_usual(holder)):
            return holder
        if holder is None and (not _is_usual(renamed) or (may_take_word and not is_taken)):
            return renamed
    raise InvalidInputError(f"Other categories have all the names of {wanted.keyword!r}. Use another keyword.")


def is_in(category: Category, language: str) -> bool:
    return base_language(category.language) == base_language(language)


def _is_usual(category: Category) -> bool:
    """Whether it is what its word means by itself, in its language."""
    return normalise(category.keyword) in (normalise(category.word), normalise(_with_language(category)))


def _with_language(category: Category) -> str:
    return f"{category.word} ({base_language(category.language)})"


def _names(category: Category) -> Iterator[str]:
    yield category.keyword
    yield _with_language(category)
    if sense := category.sense:
        if description := textwrap.shorten(sense.description, MAX_QUALIFIER_LENGTH, placeholder=""):
            yield f"{category.word} ({description})"
        yield f"{category.word} ({sense.id})"


def _agree(one: Category, other: Category) -> bool:
    return one.sense.id == other.sense.id if one.sense and other.sense else is_in(one, other.language)


def _qualifiers(category: Category) -> set[str]:
    texts = [split(category.keyword)[1], base_language(category.language) if _is_usual(category) else ""]
    return {*map(normalise, texts), *(category.sense.names if category.sense else ())} - {""}


def _is_called(category: Category, word: str, language: str | None) -> bool:
    return normalise(category.word) == word or bool(language and word in _translations(category, language))


def _translates(category: Category, word: str, language: str) -> bool:
    """A further sense never answers to its bare word, even when the first has been deleted."""
    if normalise(category.word) != word:
        return word in _translations(category, language)
    return _is_usual(category) and (is_in(category, language) or word in _translations(category, language))


def _translations(category: Category, language: str) -> set[str]:
    terms = () if category.negative else category.translations
    return {normalise(term.text) for term in terms if base_language(term.language) == base_language(language)}
