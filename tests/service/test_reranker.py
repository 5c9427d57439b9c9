import io
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ImageOps

from bagrank.corpus.records import Category, Sense
from bagrank.errors import InvalidInputError
from bagrank.service.records import CancelledCallError, Failed, Stored
from bagrank.service.reranker import Reranker
from bagrank.service.scoring.query import Query
from tests.photos import photo
from tests.service.mixed import CATS, CUPS, MIXED, accepted
from tests.service.serving import cat, crop, other


def scores(ranking):
    return [result.score for result in sorted(ranking.results, key=lambda result: result.index)]


def jpeg(image):
    image.save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def test_a_new_query_is_guided_by_its_words(reranker):
    for query, right in (("cat", range(8, 12)), ("Rakete", range(4, 8)), ("animal", range(8, 12)), ("saxophone", ())):
        ranking = reranker.rerank(query, MIXED)
        assert (ranking.method, ranking.calibrated, ranking.reads) == ("guided", True, 12)
        assert accepted(ranking) == set(right)
        assert bool(ranking.warnings) == (not right)


def test_thorough_asks_the_large_model(reranker):
    images = MIXED[::4]
    balanced, thorough = (reranker.rerank("cat", images, effort=effort) for effort in ("balanced", "thorough"))
    assert accepted(thorough) == {2}
    assert scores(thorough) != scores(balanced)


@pytest.mark.parametrize("effort", ["fast", "balanced"])
@given(order=st.permutations(range(15)))
def test_the_order_of_a_list_changes_no_score(encoders, seen_before, effort, order):
    reranker = Reranker(None, encoders)
    reranker.pictures._cache = seen_before
    images = [*MIXED, CATS[0], b"", CATS[1] + b"\0"]
    before = scores(reranker.rerank("cat", images, effort=effort))
    assert scores(reranker.rerank("cat", [images[i] for i in order], effort=effort)) == [before[i] for i in order]


def test_words_exclude(reranker):
    assert accepted(reranker.rerank("cat", MIXED, exclude=["rocket", "lion"])) == {8, 9, 10, 11}
    assert accepted(reranker.rerank("animal", MIXED, exclude=["dog", "cat"])) == set()
    with pytest.raises(InvalidInputError, match="another effort"):
        reranker.rerank("animal", MIXED, exclude=["cat"], effort="fast")


@pytest.mark.parametrize("effort", ["fast", "balanced"])
def test_an_example_stands_for_words(reranker, effort):
    ranking = reranker.rerank("", MIXED, like=[crop("rocket.jpg", 1)], effort=effort)
    assert (accepted(ranking), ranking.calibrated) == ({4, 5, 6, 7}, effort != "fast")


def test_an_example_orders_what_the_words_find(reranker):
    assert reranker.rerank("cat", MIXED, like=CATS[2:3]).results[0].index == 10


@pytest.mark.parametrize(
    ("query", "like", "message"),
    [
        ("cat", [CATS[0], b"text"], "Example image 2"),
        ("https://a.example/a", [], "as `like`"),
        (" ", [], "empty"),
    ],
)
def test_unusable_examples_are_refused(reranker, query, like, message):
    with pytest.raises(InvalidInputError, match=message):
        reranker.rerank(query, MIXED, like=like)


def test_a_diverse_page_holds_back_a_mirror_image_and_keeps_the_scores(reranker):
    woman = photo("astronaut.png")
    images = [jpeg(woman), jpeg(ImageOps.mirror(woman)), jpeg(photo("camera.png").convert("RGB")), CUPS[0]]
    plain, diverse = (reranker.rerank("", images, like=images[:3], diverse=wanted) for wanted in (False, True))
    assert scores(plain) == scores(diverse)
    assert [result.index for result in plain.results][2:] == [2, 3]
    assert [result.index for result in diverse.results][1::2] == [2, 3]


def test_the_best_region_is_where_the_thing_is(reranker):
    scene = photo("coffee.png").resize((448, 448))
    scene.paste(photo("chelsea.png").resize((170, 170)), (278, 0))
    left, top, width, height = reranker.rerank("cat", [jpeg(scene)], regions=True).results[0].region
    assert (left + width, top, width < 1, height < 1) == (1, 0, True, True)


def test_a_query_that_is_cut_short_says_so(reranker):
    assert "only its start" in " ".join(reranker.rerank("a cat and " * 40, CATS).warnings)


def test_a_file_is_encoded_once_and_again_when_it_changes(reranker, tmp_path):
    file = tmp_path / "photo.jpg"
    for data, expected in ((CATS[0], {0}), (CUPS[0], set())):
        file.write_bytes(data)
        assert accepted(reranker.rerank("cat", [file])) == expected


def test_consensus_ignores_the_query(reranker):
    images = [*map(other, range(7)), *map(cat, range(8))]
    first, second = (reranker.rerank(query, images, effort="fast") for query in ("cat", "rocket"))
    assert (first.method, first.calibrated, first.reads, first.results) == ("consensus", False, 0, second.results)
    assert {result.index for result in first.results[:8]} == set(range(7, 15))


@pytest.mark.parametrize("effort", ["fast", "balanced"])
@pytest.mark.parametrize("count", [0, 1, 3, 1000])
def test_lists_of_any_length(reranker, effort, count):
    results = reranker.rerank("cat", [MIXED[-1 - index % 12] for index in range(count)], effort=effort).results
    assert sorted(result.index for result in results) == list(range(count))
    assert [result.score for result in results] == sorted((result.score for result in results), reverse=True)
    assert all(0 <= result.score <= 1 for result in results)


def test_unreadable_images_come_last_with_their_reasons(reranker, tmp_path):
    images = [b"", CATS[0], CATS[1][:900], Stored("0" * 64), Failed("dead link"), tmp_path / "gone.jpg", CUPS[0]]
    results = reranker.rerank("cat", images).results
    assert [result.index for result in results] == [1, 6, 0, 2, 3, 4, 5]
    for result, word in zip(results[2:], ["empty", "truncated", "id", "dead link", "No such file"], strict=True):
        assert result.score == 0
        assert word in result.error


def test_a_request_gives_the_same_scores_whatever_else_goes_on(reranker):
    images = [*map(other, range(4)), *CATS]
    alone = reranker.rerank("cat", images).results
    assert reranker.rerank("cat", images).results == alone
    reranker = Reranker(reranker.store, reranker.encoders)
    with ThreadPoolExecutor() as threads:
        rankings = list(threads.map(reranker.rerank, ["cup", "cat", "cat"], [MIXED, images, images[5:]]))
    assert rankings[1].results == alone
    assert reranker.store.categories() == []


def test_copies_are_marked_and_can_be_pushed_down(reranker):
    images = [b"", CATS[0], CUPS[0], CATS[0] + b"\0"]
    assert {result.index: result.duplicate_of for result in reranker.rerank("cat", images).results}[3] == 1
    assert [result.index for result in reranker.rerank("cat", images, push_down_duplicates=True).results] == [
        1,
        2,
        3,
        0,
    ]


def test_a_cancelled_call_stops(reranker):
    cancel = threading.Event()
    cancel.set()
    with pytest.raises(CancelledCallError):
        reranker.rerank("cat", [CATS[0] + bytes(size) for size in range(1000)], cancel=cancel)


def test_the_photo_prior_turns_round_for_drawings(encoders):
    queries = ("airplane", "anchor", "airplane clip art", "dessin de chat")
    assert [Query.of(Category(query), encoders.base).wants_photos for query in queries] == [1, 1, -1, -1]


def test_a_category_is_ranked_in_its_sense_and_language(reranker):
    drink = Sense("Q1", "Java", "coffee in a cup")
    pet = Sense("Q2", "Java", "breed of domestic cat")
    for sense, other_sense, expected in ((drink, pet, {0, 1, 2, 3}), (pet, drink, {8, 9, 10, 11})):
        category = reranker.store.claim(Category("java", sense=sense, other_senses=(other_sense,)))
        assert {result.index for result in reranker.rerank(category.keyword, MIXED).results[:4]} == expected
    assert accepted(reranker.rerank("chat", MIXED, language="fr")) == {8, 9, 10, 11}
