"""Settings of downloading, importing and crawling."""

from typing import Annotated, Literal

import msgspec

MAX_SIDE = 1024

Count = Annotated[int, msgspec.Meta(ge=1, le=100_000)]
Seconds = Annotated[float, msgspec.Meta(gt=0, le=3600)]


class DownloadSettings(msgspec.Struct, frozen=True):
    """`contact` is the operator's e-mail address or URL, for the User-Agent."""

    allow_hosts: tuple[str, ...] = ()
    contact: Annotated[str, msgspec.Meta(pattern=r"\A[ -~]*\Z")] = ""
    connections: Count = 64
    host_connections: Count = 8
    download_seconds: Seconds = 15.0


class IngestSettings(DownloadSettings, frozen=True):
    max_side: Annotated[int, msgspec.Meta(ge=16)] = MAX_SIDE
    keep: Literal["images", "vectors"] = "images"


class CrawlSettings(IngestSettings, frozen=True):
    engines: tuple[str, ...] = ("commons", "openverse")
    languages: tuple[str, ...] = ("en", "de", "fr", "es", "it", "ru", "ja", "zh")
    engine_seconds: Seconds = 30.0
    wikidata_url: str = "https://www.wikidata.org/w/api.php"
    commons_url: str = "https://commons.wikimedia.org/w/api.php"
    openverse_url: str = "https://api.openverse.org"
    openverse_token: str = ""
    openverse_client_id: str = ""
    openverse_client_secret: str = ""
    searxng_url: str = ""
    searxng_engines: tuple[str, ...] = ()
    serpapi_url: str = "https://serpapi.com/search.json"
    serpapi_key: str = ""
    ddgs_url: str = "https://duckduckgo.com"
