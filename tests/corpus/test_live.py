"""One small crawl with the default engines. It uses the internet only when asked to, with a contact of your own:

BAGRANK_TEST_LIVE=1 BAGRANK_CONTACT=you@example.org pytest tests/corpus/test_live.py
"""

import os

import pytest

from tests.corpus.standins import Standins, picture


def check_a_small_crawl(bagrank, env=None):
    languages = ("--language", "en", "--language", "de")
    (report,) = bagrank("crawl", "lighthouse", *languages, "--limit", 5, "--json", env=env).json
    assert {"language": "de", "text": "Leuchtturm"} in report["plan"]["terms"]
    assert report["engines"] == {name: {"pages": 2, "results": 10, "error": None} for name in ("commons", "openverse")}
    assert report["tally"]["stored"] >= 10 and "rate_limited" not in report["tally"]["failed"]


@pytest.mark.skipif(
    os.environ.get("BAGRANK_TEST_LIVE") != "1" or not os.environ.get("BAGRANK_CONTACT"),
    reason="it uses the live services; set BAGRANK_TEST_LIVE=1 and BAGRANK_CONTACT",
)
def test_the_live_services(bagrank):
    check_a_small_crawl(bagrank)


def test_the_same_checks_hold_for_the_stand_ins(bagrank):
    with Standins() as web:
        web.add_item("Q1", "tower with a light", en="lighthouse", de="Leuchtturm")
        web.results["lighthouse"] = web.add_images(map(picture, range(5)))
        web.results["Leuchtturm"] = web.add_images(map(picture, range(5, 10)))
        check_a_small_crawl(bagrank, web.env)
