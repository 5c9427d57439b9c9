"""Real result pages, cut short so that they encode in about a minute."""

import numpy as np
import pytest
from msgspec.structs import replace

from bagrank.corpus.lists.sources import image_files
from bagrank.corpus.store import Store
from bagrank.mil.metrics import average_precision
from bagrank.service.client import Client
from bagrank.service.reranker import Reranker
from bagrank.service.scoring.combiner import weighed
from bagrank.service.server.app import local_server
from bagrank.tools.evaluation.labelled_lists import read_lists
from bagrank.tools.evaluation.scoring import scores_in_order
from bagrank.tools.shipped.fitting import Case, fit_odds, fit_order


@pytest.fixture(scope="module")
def client(encoders):
    with local_server(Reranker(None, encoders)) as address, Client(address) as connected:
        yield connected


def shortened(page, right=10, wrong=26):
    rows = [*np.flatnonzero(page.relevant)[:right], *np.flatnonzero(np.logical_not(page.relevant))[:wrong]]
    return replace(page, images=[page.images[row] for row in rows], relevant=[page.relevant[row] for row in rows])


@pytest.mark.parametrize(
    ("suite", "lowest"), [("shop", 0.9), ("scene", 0.6), ("caption", 0.6), ("variety", 0.8), ("web", 0.85)]
)
def test_the_first_pages_of_each_suite_are_ranked_well(client, data, suite, lowest):
    pages = [shortened(page) for page in read_lists(data / "pages.json") if page.suite == suite][:2]
    scores = [scores_in_order(client.rerank(page.query, page.images)) for page in pages]
    precisions = [average_precision(page.relevant, one) for page, one in zip(pages, scores, strict=True)]
    assert np.mean(precisions) > lowest
    relevant, scores = np.concatenate([page.relevant for page in pages]), np.concatenate(scores)
    assert relevant[scores >= 0.5].mean() > 1.5 * relevant.mean()


def test_smil_and_the_photo_prior_lead_on_a_crowded_page(client, data):
    """Zero-shot SigLIP 2 puts this search's many drawings first."""
    (page,) = (one for one in read_lists(data / "lists.json") if (one.suite, one.query) == ("real", "airplane"))
    assert average_precision(page.relevant, scores_in_order(client.rerank(page.query, page.images))) > 0.8


def test_broad_words_accept_their_kinds_and_no_others(client, data):
    kinds = ("ferry", "emu", "dolphin", "chair", "cup")
    images = [file for kind in kinds for file in image_files(data / "objects" / kind)[:5]]
    for query, right in (("boat", slice(5)), ("animal", slice(5, 15)), ("giraffe", slice(0))):
        accepted = scores_in_order(client.rerank(query, images)) >= 0.5
        assert accepted[right].sum() >= 0.8 * len(accepted[right])
        assert accepted.sum() - accepted[right].sum() <= 1


def test_a_page_of_a_neighbouring_kind_is_not_accepted(client, data):
    antelopes = image_files(data / "objects/gerenuk")[:20]
    for query in ("bird", "giraffe"):
        assert (scores_in_order(client.rerank(query, antelopes)) >= 0.5).mean() < 0.25


@pytest.mark.parametrize("mark", ["right", "wrong"])
def test_one_mark_does_not_spoil_a_page_of_look_alikes(data, encoders, own_store, mark):
    reranker = Reranker(Store.open(own_store), encoders)
    page = shortened(next(one for one in read_lists(data / "pages.json") if one.query == "red handbag"), 6, 12)
    relevant, before = np.array(page.relevant), scores_in_order(reranker.rerank(page.query, page.images))
    best = [page.images[np.where(relevant == (mark == "right"), before, 0).argmax()]]
    reranker.feedback(page.query, *((best, []) if mark == "right" else ([], best)), others=page.images)
    after = scores_in_order(reranker.rerank(page.query, page.images))
    assert average_precision(relevant, after) >= average_precision(relevant, before) - 0.02
    assert abs((after >= 0.5).sum() - (before >= 0.5).sum()) <= 2


def test_fitting_finds_the_piece_that_matters():
    random = np.random.default_rng(0)
    cases = []
    for _ in range(30):
        signal, noise = random.normal(size=(2, 50))
        relevant = signal + random.normal(size=50) / 3 > 1
        cases.append(Case({"bias": np.ones(50), "signal": signal, "noise": noise}, relevant, ""))
    order, odds = fit_order(cases, ["signal", "noise"]), fit_odds(cases)
    assert order["signal"] > 10 * abs(order["noise"])
    assert np.mean([(weighed(odds, case.pieces) > 0) == case.relevant for case in cases]) > 0.88
