"""The SearXNG adapter against a real server: Debian's `searx`, with one `json_engine` that asks a stand-in."""

import os
import shutil
import socket
import subprocess

import pytest
from aiohttp.web import json_response
from tenacity import retry, stop_after_delay, stop_any, wait_fixed

from tests.corpus.standins import Server, picture

# Whole settings, so that none of the default engines is there.
SETTINGS = """
general: {debug: false, instance_name: test, contact_url: false}
brand: {git_url: "", git_branch: "", issue_url: "", docs_url: "", public_instances: "", wiki_url: "", twitter_url: ""}
search: {safe_search: 0, autocomplete: "", default_lang: "", ban_time_on_fail: 0, max_ban_time_on_fail: 0}
server: {port: PORT, bind_address: 127.0.0.1, secret_key: test, base_url: false, image_proxy: false}
ui:
  static_path: /usr/share/python3-searx/static
  templates_path: /usr/share/python3-searx/templates
  default_theme: oscar
  default_locale: ""
  theme_args: {}
outgoing: {request_timeout: 30.0, useragent_suffix: "", pool_connections: 10, pool_maxsize: 10}
locales: {en: English}
doi_resolvers: {none: "http://127.0.0.1/"}
default_doi_resolver: none
engines:
  - name: stand in
    shortcut: si
    engine: json_engine
    categories: images
    search_url: UPSTREAM/find?q={query}&page={pageno}
    paging: true
    enable_http: true
    results_query: hits
    url_query: image
    title_query: title
    content_query: title
"""


@pytest.fixture
def searx(tmp_path):
    if not shutil.which("searx-run"):
        pytest.skip("Debian's searx package is not installed")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with Server() as upstream:
        (tmp_path / "searx.yml").write_text(SETTINGS.replace("PORT", str(port)).replace("UPSTREAM", upstream.url))
        process = subprocess.Popen(["searx-run"], env=os.environ | {"SEARX_SETTINGS_PATH": str(tmp_path / "searx.yml")})
        try:
            stop = stop_any(stop_after_delay(60), lambda _: process.poll() is not None)
            connect = retry(stop=stop, wait=wait_fixed(0.2))(socket.create_connection)
            connect(("127.0.0.1", port)).close()
            yield f"http://127.0.0.1:{port}", upstream
        finally:
            process.kill()
            process.wait()


def test_a_crawl_through_a_real_searx(searx, bagrank):
    address, upstream = searx

    async def find(request):
        first = 100 * int(request.query["page"]) + 10 * (request.query["q"] == "Katze")
        urls = [upstream.add(f"/image/{seed}", picture(seed)) for seed in range(first, first + 5)]
        return json_response({"hits": [{"image": url, "title": "a cat"} for url in urls]})

    upstream.add("/find", find)
    crawl = ("crawl", "--engine", "searxng", "--allow-host", "127.0.0.1")
    bagrank(*crawl, "!cat", "--term", "de=Katze", "--pages", 2, env={"BAGRANK_SEARXNG_URL": address})
    bags = bagrank("show", "!cat", "--json").json["bags"]
    assert [(bag["engine"], bag["language"], bag["page"], bag["images"]) for bag in bags] == [
        ("searxng/stand in", language, page, 5) for language in ("en", "de") for page in (1, 2)
    ]
    env = {"BAGRANK_SEARXNG_URL": address, "BAGRANK_SEARXNG_ENGINES": "stand-in"}
    assert "Choose from stand in." in bagrank(*crawl, "dog", "--term", "en=dog", env=env, check=False).stderr
    upstream.routes["/find"] = b"<html></html>"
    failed = bagrank(*crawl, "dog", "--term", "en=dog", env={"BAGRANK_SEARXNG_URL": address}, check=False)
    assert failed.returncode == 1 and "did not answer (stand in" in failed.stderr
