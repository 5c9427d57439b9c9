import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from bagrank.corpus.records import Term, content_id
from bagrank.corpus.store import Store
from bagrank.errors import InvalidInputError
from bagrank.service.datasets.transfer import import_images
from bagrank.service.model_files import ModelFolder, export_model
from bagrank.service.records import CancelledCallError, Failed, Stored
from bagrank.service.reranker import Reranker
from bagrank.service.scoring import category_model
from bagrank.service.scoring.judging import Judgement, read_budget
from bagrank.service.scoring.meaning import Meaning
from bagrank.service.scoring.training import SHORT_PAGE, merge_short_pages
from tests.service.serving import cat, crop, other

CATS = [cat(seed) for seed in range(100, 104)]
CUPS = [crop("coffee.png", seed) for seed in range(100, 104)]
ROCKETS = [crop("rocket.jpg", seed) for seed in range(100, 104)]
MIXED = [*CUPS, *ROCKETS, *CATS]


@pytest.fixture
def reranker(own_store, encoders):
    return Reranker(Store.open(own_store), encoders)


@pytest.fixture
def add(reranker, tmp_path):
    def add_images(keyword, images):
        folder = tmp_path / content_id(keyword.encode())
        folder.mkdir()
        for number, data in enumerate(images):
            (folder / f"{number}.jpg").write_bytes(data)
        asyncio.run(import_images(reranker.store, keyword, [str(folder)]))

    return add_images


@pytest.fixture
def with_cat(reranker, add):
    """The most common picture of the crawl is the wrong one."""
    add("Cat", [*map(cat, range(6)), *(crop("coffee.png", seed) for seed in range(10))])
    reranker.train("cat")
    return reranker


def accepted(ranking):
    return {result.index for result in ranking.results if result.score >= 0.5}


@pytest.mark.parametrize("effort", ["balanced", "thorough"])
def test_a_new_query_is_guided_by_its_words(reranker, effort):
    for query, right in (("cat", range(8, 12)), ("Rakete", range(4, 8)), ("saxophone", ())):
        ranking = reranker.rerank(query, MIXED, effort=effort)
        assert (ranking.method, ranking.calibrated, accepted(ranking)) == ("guided", True, set(right))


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
    images = [*map(other, range(20)), *CATS]
    alone = reranker.rerank("cat", images).results
    assert reranker.rerank("cat", images).results == alone
    reranker.pictures.clear_cache()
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


def test_training_learns_the_keyword_and_not_the_most_common_picture(with_cat):
    for query in ("cat", "  ＣＡＴ "):
        ranking = with_cat.rerank(query, MIXED)
        assert (ranking.method, ranking.model_version, ranking.reads, accepted(ranking)) == (
            "model",
            1,
            0,
            {8, 9, 10, 11},
        )
    thorough = with_cat.rerank("cat", MIXED, effort="thorough")
    assert (thorough.reads, accepted(thorough)) == (12, {8, 9, 10, 11})
    weights = with_cat.weights("cat")
    assert sum(weights.get(content_id(cat(seed)), 0) for seed in range(6)) > 0.95


def test_a_keyword_that_means_nothing_is_learned_from_its_bags(reranker, add):
    add("xq17", [*map(cat, range(10)), *map(other, range(1, 5))])
    reranker.train("xq17")
    assert {result.index for result in reranker.rerank("xq17", MIXED).results[:4]} == {8, 9, 10, 11}


def test_other_searches_are_negatives_unless_they_match(with_cat, add):
    add("tabby", list(map(cat, range(20, 26))))
    add("rocket", ROCKETS)
    assert with_cat.train("cat").summary["negatives_from"] == {"rocket": 4}


def test_shipped_negatives_that_match_are_dropped(encoders):
    counts = {query: len(Meaning.of(query, encoders).negatives()) for query in ("elephant", "wrist watch")}
    assert counts["elephant"] < counts["wrist watch"]


def test_the_photo_prior_turns_round_for_drawings(encoders):
    queries = ("airplane", "anchor", "airplane clip art", "dessin de chat")
    assert [Meaning.of(query, encoders).wants_photos for query in queries] == [1, 1, -1, -1]


def test_marks_make_a_version_that_can_be_rolled_back(with_cat):
    before = with_cat.rerank("cat", MIXED).results
    assert with_cat.feedback("cat", ROCKETS[:2], CUPS[:1]).version == 2
    assert accepted(with_cat.rerank("cat", MIXED)) == set(range(4, 12))
    assert with_cat.train("cat").summary["marks"] == 3
    with_cat.store.models.rollback("cat", 1)
    assert with_cat.rerank("cat", MIXED).results == before


def test_marks_at_the_same_time_are_all_kept(with_cat):
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda image: with_cat.feedback("cat", [], [image]), ROCKETS))
    assert with_cat.store.models.marks("cat") == dict.fromkeys(map(content_id, ROCKETS), False)


@pytest.mark.parametrize("others", [(), MIXED])
def test_feedback_without_a_model_makes_one_and_stores_only_the_marked(reranker, others):
    reranker.feedback("cat", CATS[:1], CUPS[:1], others=others)
    ranking = reranker.rerank("cat", MIXED)
    assert (ranking.method, accepted(ranking)) == ("model", {8, 9, 10, 11})
    assert set(reranker.store.members("cat")) == {content_id(CATS[0]), content_id(CUPS[0])}


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [([], [], "no marks"), (CATS, CATS, "both right and wrong"), ([CATS[0], b""], [], "Image 2 of the right")],
)
def test_bad_marks_change_nothing(reranker, right, wrong, message):
    with pytest.raises(InvalidInputError, match=message):
        reranker.feedback("cat", right, wrong)
    assert reranker.store.categories() == []


@pytest.mark.parametrize("right", [[], CATS[:1]])
def test_marks_on_a_list_of_junk_do_not_make_the_junk_right(reranker, right):
    reranker.feedback("cat", right, CUPS[:1], others=[*CUPS, *ROCKETS, *(crop("coffee.png", n) for n in range(8))])
    assert accepted(reranker.rerank("cat", MIXED)) == {8, 9, 10, 11}


def test_a_short_marked_list_is_still_read(reranker):
    reranker.feedback("cat", [], CUPS[:1], others=MIXED)
    assert reranker.rerank("cat", MIXED).reads == len(MIXED)


def test_one_clear_picture_among_junk_is_what_a_crawl_learns(reranker, add):
    add("cat", [cat(0), *(crop("coffee.png", seed) for seed in range(12))])
    reranker.train("cat")
    assert accepted(reranker.rerank("cat", MIXED)) == {8, 9, 10, 11}


def test_marks_teach_a_word_that_means_nothing(reranker):
    reranker.feedback("xq17", [cat(1), cat(2)], CUPS[:1])
    assert accepted(reranker.rerank("xq17", MIXED)) == {8, 9, 10, 11}


def test_marks_turn_a_model_to_the_other_sense(with_cat):
    with_cat.feedback("cat", [crop("coffee.png", 0)], [cat(0)])
    assert accepted(with_cat.rerank("cat", MIXED)) == {0, 1, 2, 3}


def test_a_mark_overrules_those_on_copies(with_cat):
    with_cat.feedback("cat", ROCKETS[:1], [])
    with_cat.feedback("cat", [], [ROCKETS[0] + b"\0"])
    assert list(with_cat.store.models.marks("cat").values()) == [False, False]


def test_training_and_importing_keep_a_lists_lesson_and_the_marks(reranker, tmp_path):
    images = reranker.feedback("cat", CATS[:1], [], others=MIXED).summary["images"]
    assert reranker.train("cat").summary["images"] == images == 12
    _, file = export_model(reranker.store, "cat", tmp_path)
    reranker.feedback("cat", ROCKETS[:1], [])
    reranker.import_model(file)
    assert 4 in accepted(reranker.rerank("cat", MIXED))


def test_a_model_of_another_encoder_is_rebuilt_or_refused(with_cat, encoders, tmp_path):
    label, model = category_model.parse(with_cat.store.models.load("cat")[1], "")
    old = category_model.dump(msgspec.structs.replace(label, fingerprint="older"), model)
    with_cat.store.models.put("cat", old, {})
    assert with_cat.rerank("cat", MIXED).model_version == 3
    (tmp_path / "cat.bagrank").write_bytes(old)
    with pytest.raises(InvalidInputError, match="another encoder"):
        Reranker(None, encoders, ModelFolder(tmp_path)).rerank("cat", MIXED)
    with pytest.raises(InvalidInputError, match="another encoder"):
        with_cat.import_model(tmp_path / "cat.bagrank")


def test_an_exported_model_ranks_the_same_elsewhere(with_cat, encoders, tmp_path):
    with_cat.store.put_category("cat", translations=(Term("fr", "chat"),))
    _, file = export_model(with_cat.store, "cat", tmp_path)
    second = Store.open(tmp_path / "second")
    Reranker(second, encoders).import_model(file)
    expected = with_cat.rerank("cat", MIXED).results
    for replica in (Reranker(second, encoders), Reranker(None, encoders, ModelFolder(tmp_path))):
        assert replica.rerank("CAT", MIXED).results == expected
        assert replica.rerank("chat", MIXED, language="fr").results == expected
        assert replica.rerank("chat", [], language="en").method == replica.rerank("chat", []).method == "guided"


def test_damaged_and_newer_model_files_are_refused(with_cat):
    data = with_cat.store.models.load("cat")[1]
    arrays = safetensors.numpy.load(data)
    newer = arrays | {"header": np.frombuffer(b'{"format": 2}', np.uint8)}
    with pytest.raises(InvalidInputError, match="Upgrade bagrank"):
        category_model.parse(safetensors.numpy.save(newer), "it")
    shortened = (
        safetensors.numpy.save(arrays | {name: array[1:].copy()})
        for name, array in arrays.items()
        if name != "lesson.negatives"
    )
    for damaged in (b"", data[:-1], *shortened):
        with pytest.raises(InvalidInputError, match="damaged"):
            category_model.parse(damaged, "it")


@given(st.lists(st.lists(st.integers(0, 60), max_size=25, unique=True), max_size=8))
def test_merged_pages_keep_every_image_and_none_is_short(pages):
    merged = merge_short_pages(pages)
    assert {image for bag in merged for image in bag} == {image for page in pages for image in page}
    assert len(merged) == 1 or all(len(set(bag)) == len(bag) >= SHORT_PAGE for bag in merged)


@given(st.floats(-50, 50).filter(lambda evidence: abs(evidence) > 1e-9), st.floats(-100, 100))
def test_appeal_never_moves_an_image_across_the_cut(evidence, appeal):
    assert (Judgement(np.array([evidence]), np.array([appeal])).scores()[0] > 0.5) == (evidence > 0)


def test_the_share_that_is_read_shrinks():
    assert [read_budget(images) for images in (0, 10, 100, 1000)] == [(0, 0), (10, 10), (16, 44), (52, 140)]


def test_ids_follow_the_store(with_cat, add):
    ids = [Stored(content_id(image)) for image in (cat(0), ROCKETS[0])]
    assert [bool(result.error) for result in with_cat.rerank("cat", ids).results] == [False, True]
    add("rocket", ROCKETS)
    results = with_cat.rerank("cat", ids).results
    assert not any(result.error for result in results)
    assert with_cat.rerank_if_cheap("cat", ids).results == results
    with_cat.store.delete("rocket")
    assert with_cat.rerank_if_cheap("cat", ids).results[1].error
