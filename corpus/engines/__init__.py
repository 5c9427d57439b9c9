"""The search engines. To add one, subclass `Engine` and list it here."""

from ...errors import InvalidInputError
from .api import ApiSession
from .base import Engine
from .commons import Commons
from .duckduckgo import DuckDuckGo
from .openverse import Openverse
from .searxng import Searxng
from .serpapi import SerpApi

ENGINES: dict[str, type[Engine]] = {kind.name: kind for kind in (Commons, Openverse, Searxng, SerpApi, DuckDuckGo)}


def make_engine(name: str, client: ApiSession) -> Engine:
    if name not in ENGINES:
        raise InvalidInputError(f"There is no engine {name!r}. Choose from {', '.join(ENGINES)}.")
    return ENGINES[name](client)
