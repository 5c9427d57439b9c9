"""The real commands, against stand-ins on loopback."""

import json
import os
import random
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from bagrank.corpus.store import Store
from tests.corpus.standins import BROKEN, OPENVERSE_SECRET, OPENVERSE_TOKEN, SERPAPI_KEY, Standins, answer, picture

LANGUAGES = ("en", "de", "fr", "es", "it", "ru")


@pytest.fixture
def web():
    with Standins() as running:
        yield running


def pictures(web, first, count=3):
    return web.add_images(map(picture, range(first, first + count)))


def test_a_keyword_becomes_bags_in_several_languages(bagrank, web, own_store):
    web.add_item("Q1", "timepiece", 50, en="wrist watch", de="Armbanduhr", fr="montre", it="Wrist watch")
    web.add_item("Q2", "1999 film", 5, en="Wrist Watch")
    for number, key in enumerate(
        (engine, term) for term in ("wrist watch", "Armbanduhr") for engine in ("commons", "openverse")
    ):
        web.results[key] = pictures(web, 10 * number)
    done = bagrank("crawl", "wrist watch", env=web.env | {"BAGRANK_CONTACT": ""})
    for told in ("Q1 wrist watch (timepiece)", "Q2 Wrist Watch (1999 film)", "BAGRANK_CONTACT", "not endorsed"):
        assert told in done.stderr
    assert "12 stored" in done.stdout
    assert [request.query["q"] for request in web.seen("/openverse")] == ["wrist watch", "Armbanduhr", "montre"]
    assert all(request.headers["User-Agent"].startswith("bagrank/") for request in web.log)
    assert not any("(" in request.headers["User-Agent"] for request in web.log)
    store = Store.open(own_store)
    assert [(bag.engine, bag.language) for bag in store.bags("wrist watch")] == [
        (engine, language) for language in ("en", "de") for engine in ("commons", "openverse")
    ]
    assert store.find("armbanduhr", "de").keyword == "wrist watch"


def test_every_engine_works_and_no_key_is_kept(bagrank, web, own_store):
    pytest.importorskip("ddgs")
    names = ("commons", "openverse", "searxng", "serpapi", "ddgs")
    web.results = {(name, "cat"): pictures(web, 10 * number) for number, name in enumerate(names)}
    env = web.env | {"BAGRANK_OPENVERSE_CLIENT_ID": "me", "BAGRANK_OPENVERSE_CLIENT_SECRET": OPENVERSE_SECRET}
    done = bagrank("crawl", "cat", "--term", "en=cat", "--engine", ",".join(names), "--negative", "--json", env=env)
    assert {name: engine["results"] for name, engine in done.json[0]["engines"].items()} == dict.fromkeys(names, 3)
    assert Store.open(own_store).category("cat").negative and web.seen("/wikidata") == []
    everything = (own_store / "data.mdb").read_bytes() + (done.stdout + done.stderr).encode()
    assert not any(secret.encode() in everything for secret in (SERPAPI_KEY[-10:], OPENVERSE_SECRET, OPENVERSE_TOKEN))


def test_when_every_engine_fails_each_gives_its_reason(bagrank, web, own_store):
    web.add("/commons", answer(body="<html></html>"))
    web.add("/openverse/v1/images/", answer(429, {"detail": "Request was throttled."}, Retry_After="7200"))
    web.add("/searxng/search", answer(403))
    env = web.env | {"BAGRANK_SERPAPI_KEY": "a-wrong-key", "BAGRANK_ENGINES": "commons,openverse,searxng,serpapi"}
    done = bagrank("crawl", "apple", env=env, check=False)
    assert done.returncode == 1 and "a-wrong-key" not in done.stderr
    for reason in (
        "commons: the reply is not",
        "openverse: it asked for a pause",
        "search.formats",
        "serpapi: HTTP 401",
    ):
        assert reason in done.stderr
    assert Store.open(own_store).categories() == []


def test_a_dry_run_downloads_nothing(bagrank, web, own_store):
    web.results["cat"] = pictures(web, 0)
    rows = bagrank("crawl", "cat", "--engine", "commons", "--dry-run", "--json", env=web.env).json
    assert [(row["source"], row["author"]) for row in rows] == [(url, "A & B") for url in web.results["cat"]]
    assert web.seen("/images") == [] and Store.open(own_store).categories() == []


def test_a_dry_run_outlives_a_failed_keyword(bagrank, web):
    web.results["cat"] = pictures(web, 0)
    done = bagrank("crawl", "???", "cat", "--engine", "searxng", "--dry-run", env=web.env, check=False)
    assert (done.returncode, done.stdout.split()) == (1, web.results["cat"]) and "1 of 2" in done.stderr


def test_a_resumed_batch_estimates_and_asks_only_what_is_left(bagrank, web):
    web.results |= {"cat": pictures(web, 0), "dog": pictures(web, 10)}
    options = ("--engine", "searxng,openverse", "--language", "en")
    bagrank("crawl", "cat", *options, env=web.env)
    web.once["/openverse/v1/images/"].append(answer(403))
    bagrank("crawl", "dog", *options, env=web.env)
    web.log.clear()
    assert "Openverse: up to 1 requests" in bagrank("crawl", "cat", "dog", *options, env=web.env).stderr
    assert [request.query["q"] for request in web.log] == ["dog"]


def test_a_batch_says_how_long_it_takes_and_outlives_a_failure(bagrank, web, tmp_path):
    web.results |= {"cat": pictures(web, 0), "dog": pictures(web, 10)}
    (tmp_path / "keywords.csv").write_text("keyword;note\ncat;\nnothing;\n???;\nDog;\nCAT;\n".replace("Dog", "dog"))
    many = [f"--language=a{first}{second}" for first in "abcde" for second in "abcdefghijklmno"]
    options = ("--from", tmp_path / "keywords.csv", "--engine", "openverse", "--json", *many)
    done = bagrank("crawl", *options, env=web.env, check=False)
    assert "Openverse: up to 300 requests, which its limits spread over 2 days" in done.stderr
    assert done.returncode == 1 and [outcome.get("images") for outcome in done.json] == [3, None, None, 3]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_the_same_command_resumes_and_downloads_nothing_twice(bagrank, web, own_store, stop):
    web.results["cat"] = [*pictures(web, 0, 10), stuck := web.add_broken("drip")]
    arguments = ["crawl", "cat", "--engine", "searxng"]
    command = [Path(sys.executable).with_name("bagrank"), *arguments]
    process = subprocess.Popen(command, env=os.environ | web.env, stderr=subprocess.PIPE, text=True)
    while process.poll() is None and len(Store.open(own_store).members("cat")) < 10:
        threading.Event().wait(0.05)
    process.send_signal(stop)
    assert "Traceback" not in process.communicate()[1] and process.returncode != 0
    web.add(stuck.removeprefix(web.url), picture(99))
    web.log.clear()
    assert bagrank(*arguments, "--json", env=web.env).json[0]["images"] == 11
    assert [web.url + request.path for request in web.log] == [f"{web.url}/robots.txt", stuck]


def serve_crawl(web, data, keyword, rivals):
    """A simulated crawl as a page for each language, with a third of the URLs broken. Returns the relevant URLs.

    A page has 6 relevant images and 14 unrelated ones, and gains 10 of the `rivals` if there are any.
    """
    chance = random.Random(keyword)
    relevant = {data / path for path in json.loads((data / "crawls" / "relevant.json").read_text())}
    bags = sorted((data / "crawls" / "simulated" / keyword).iterdir())
    names, wanted = {}, set()
    for number, (language, bag) in enumerate(zip(LANGUAGES, bags, strict=True)):
        files = sorted(bag.iterdir()) + rivals[10 * number : 10 * number + 10]
        urls = web.add_images(file.read_bytes() for file in files)
        wanted |= {url for url, file in zip(urls, files, strict=True) if file in relevant}
        urls += [web.add_broken(BROKEN[place % len(BROKEN)]) for place in range(len(urls) // 2)]
        chance.shuffle(urls)
        names[language] = keyword.replace("-", " ") if language == "en" else f"{keyword} in {language}"
        web.results["commons", names[language]] = urls
    web.add_item("Q1", "a thing", **names)
    return wanted


SIMULATED = ("wrist-watch", "airplane", "car-rear", "face", "guitar", "leopard", "motorbike")
EVERY_SEARCH = [(keyword, outnumbered) for keyword in SIMULATED for outnumbered in (True, False)]


@pytest.mark.parametrize(("keyword", "outnumbered"), EVERY_SEARCH[: None if os.environ.get("BAGRANK_TEST_LONG") else 1])
def test_the_top_of_a_search_is_all_relevant(bagrank, web, data, keyword, outnumbered):
    rival = SIMULATED[(SIMULATED.index(keyword) + 3) % len(SIMULATED)].replace("guitar", "leopard")  # too few guitars
    rivals = sorted((data / "caltech7" / rival).iterdir())[:60] if outnumbered else []
    assert len(rivals) == 60 * outnumbered
    relevant = serve_crawl(web, data, keyword, rivals)
    env = web.env | {"BAGRANK_DOWNLOAD_SECONDS": "3"}
    found = bagrank("search", keyword.replace("-", " "), "--top", 15, "--json", env=env).json
    assert found["method"] == "model"
    assert [result["source"] in relevant for result in found["results"]] == [True] * 15


def test_a_search_writes_a_gallery_with_credits_and_is_not_trained_twice(bagrank, web, tmp_path, own_store):
    web.results["commons", "colours"] = pictures(web, 0, 12)
    web.results["searxng", "colours"] = pictures(web, 20, 2)
    options = ("--term", "en=colours", "--engine", "commons,searxng")
    first = bagrank("search", "colours", *options, "--html", tmp_path / "page.html", "--json", env=web.env).json
    page = (tmp_path / "page.html").read_text()
    assert "A &amp; B" in page and "CC BY-SA 4.0" in page and "<b>colours" not in page
    assert sorted(result["index"] for result in first["results"]) == list(range(14))
    web.log.clear()
    assert first["results"][0]["source"] in bagrank("search", "Colours", *options, "--top", 1, env=web.env).stdout
    assert web.log == [] and len(Store.open(own_store).models.versions("colours")) == 1
