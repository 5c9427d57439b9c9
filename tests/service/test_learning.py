import tarfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from bagrank.corpus.records import Term, content_id
from bagrank.corpus.storage.maintenance import check
from bagrank.corpus.store import Store
from bagrank.errors import InvalidInputError, NotFoundError
from bagrank.mil import convex
from bagrank.service import history
from bagrank.service.datasets.export import selection
from bagrank.service.learn import rank_stored
from bagrank.service.model_files import ModelFolder, export_model
from bagrank.service.records import Stored
from bagrank.service.reranker import Reranker
from bagrank.service.scoring.category import SHORT_PAGE, merge_short_pages
from bagrank.service.scoring.model_format import dump, parse
from tests.service.mixed import CATS, CUPS, MIXED, ROCKETS, accepted
from tests.service.serving import cat, crop, other


def test_training_learns_the_keyword_and_not_the_most_common_picture(with_cat):
    for query in ("cat", "  ＣＡＴ "):
        ranking = with_cat.rerank(query, MIXED)
        assert (ranking.method, ranking.model_version, accepted(ranking)) == ("model", 1, {8, 9, 10, 11})
    assert accepted(with_cat.rerank("cat", MIXED, effort="fast")) == {8, 9, 10, 11}
    weights = with_cat.weights("cat")
    assert sum(weights.get(content_id(cat(seed)), 0) for seed in range(6)) > 0.85


def test_cvxpy_trains_the_same_model(with_cat, monkeypatch):
    solved, solve = [], convex.solve_as_written
    monkeypatch.setattr(convex, "solve_as_written", lambda programme: solved.append(programme) or solve(programme))
    before = with_cat.weights("cat")
    with_cat.train("cat", solver="cvxpy")
    assert solved
    assert with_cat.weights("cat") == pytest.approx(before, abs=0.01)


def test_a_model_answers_alone_only_for_pictures_like_its_own(with_cat):
    assert with_cat.rerank("cat", CATS).reads == 0
    assert with_cat.rerank("cat", ROCKETS).reads == 4
    ranking = with_cat.rerank("cat", CATS, use_model=False)
    assert (ranking.method, ranking.model_version, ranking.reads) == ("guided", None, 4)
    plain, boxed = (with_cat.rerank("cat", MIXED, regions=wanted).results for wanted in (False, True))
    assert [msgspec.structs.replace(result, region=None) for result in boxed] == plain
    assert all(result.region for result in boxed)


def test_a_phrase_is_left_to_the_text_and_fast_admits_what_it_does_not_know(reranker, add):
    before = reranker.rerank("tabby cat", MIXED).results
    add("tabby cat", list(map(cat, range(6))))
    reranker.train("tabby cat")
    assert reranker.rerank("tabby cat", MIXED).results == before
    assert [reranker.rerank("tabby cat", images, effort="fast").calibrated for images in (CATS, ROCKETS)] == [
        True,
        False,
    ]


def test_a_mark_does_not_change_the_language_of_a_word(reranker):
    reranker.feedback("chat", [], CUPS[:1])
    assert accepted(reranker.rerank("chat", MIXED, language="fr")) == {8, 9, 10, 11}


def test_a_narrow_crawl_or_one_mark_leaves_other_kinds_to_the_text(reranker, add):
    motorbikes = [crop("motorcycle_left.png", seed) for seed in range(3)]
    images = [*motorbikes, *CUPS]
    before = accepted(reranker.rerank("vehicle", images))
    assert before == {0, 1, 2}
    reranker.feedback("vehicle", ROCKETS[:1], [], others=MIXED)
    assert accepted(reranker.rerank("vehicle", images)) == before
    add("vehicle", ROCKETS)
    reranker.train("vehicle")
    assert accepted(reranker.rerank("vehicle", images)) == before


@pytest.mark.parametrize("word", ["giraffe", "rose", "stapler", "Pikachu", "жираф"])
def test_nothing_is_learned_from_a_crawl_without_the_word(reranker, add, word):
    add(word, ROCKETS)
    version = reranker.train(word)
    ranking = reranker.rerank(word, ROCKETS)
    assert (version.summary["accepted"], accepted(ranking), ranking.method) == (0, set(), "guided")
    assert "nothing was learned" in version.summary["warnings"][0]
    assert version.summary["warnings"][0] in ranking.warnings


def test_a_word_that_means_nothing_is_learned_from_its_bags(reranker, add):
    add("xq17", [*map(cat, range(10)), *map(other, range(1, 3))])
    reranker.train("xq17")
    ranking = reranker.rerank("xq17", MIXED)
    assert accepted(ranking) == {8, 9, 10, 11}
    assert "in common" in ranking.warnings[0]


def test_other_searches_are_negatives_unless_they_match(with_cat, add):
    add("tabby", list(map(cat, range(20, 23))))
    add("rocket", ROCKETS)
    assert with_cat.train("cat").summary["negatives_from"] == {"rocket": 4}


def test_marks_make_a_version_that_can_be_rolled_back(with_cat):
    before = with_cat.rerank("cat", MIXED).results
    assert with_cat.feedback("cat", ROCKETS[:3], CUPS[:1]).version == 2
    assert accepted(with_cat.rerank("cat", MIXED)) == set(range(4, 12))
    assert with_cat.train("cat").summary["marks"] == 4
    history.rollback(with_cat.store, "cat", 1, undoing=3)
    assert with_cat.rerank("cat", MIXED).results == before
    assert with_cat.store.images([content_id(ROCKETS[0])]) == [None]
    history.rollback(with_cat.store, "cat", 2)
    assert accepted(with_cat.rerank("cat", MIXED)) == set(range(4, 12))
    assert with_cat.feedback("cat", [], CUPS[1:2]).summary["marks"] == 5
    assert check(with_cat.store).ok


def test_a_mark_can_be_forgotten_with_its_photo(with_cat):
    before = with_cat.rerank("cat", MIXED).results
    with_cat.feedback("cat", ROCKETS[:1], [cat(0)])
    assert with_cat.feedback("cat", [], [], forget=[ROCKETS[0], Stored(content_id(cat(0)))]).summary["marks"] == 0
    assert with_cat.rerank("cat", MIXED).results == before
    assert [bool(one) for one in with_cat.store.images([content_id(ROCKETS[0]), content_id(cat(0))])] == [False, True]
    with pytest.raises(NotFoundError, match="no mark"):
        with_cat.feedback("cat", [], [], forget=ROCKETS[:1])


def test_an_image_marked_wrong_is_not_exported_however_many_are_asked_for(with_cat):
    with_cat.feedback("cat", [], [cat(0)])
    choices = selection(with_cat.store, rank_stored(with_cat.store, with_cat, "cat"), top=100)
    assert [choice.image.id for choice in choices if choice.reason] == [content_id(cat(0))]


def test_a_version_costs_what_changed(with_cat):
    version = with_cat.feedback("cat", [], CUPS[:1])
    assert len(with_cat.store.models.load("cat", version.version)[1]) < 4000


def test_wrong_marks_alone_generalise(reranker):
    reranker.feedback("cat", [], [cat(1), cat(2), cat(3)])
    assert accepted(reranker.rerank("cat", MIXED)) == set()


def test_one_wrong_mark_leaves_the_fast_order(reranker):
    images = [*map(other, range(1, 4)), *CATS, *map(cat, range(4))]
    reranker.feedback("cat", [], CUPS[:1])
    ranking = reranker.rerank("cat", images, effort="fast")
    assert (accepted(ranking), ranking.calibrated) == (set(range(3, 11)), False)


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


def test_one_clear_picture_among_junk_is_what_a_crawl_learns(reranker, add):
    add("cat", [cat(0), *(crop("coffee.png", seed) for seed in range(6))])
    reranker.train("cat")
    assert accepted(reranker.rerank("cat", MIXED)) == {8, 9, 10, 11}


def test_marks_teach_a_word_that_means_nothing(reranker):
    reranker.feedback("xq17", [cat(1), cat(2)], CUPS[:1])
    ranking = reranker.rerank("xq17", MIXED)
    assert {result.index for result in ranking.results[:4] if result.score > 0.5} == {8, 9, 10, 11}


def test_marks_turn_a_model_to_the_other_sense(with_cat):
    with_cat.feedback("cat", [crop("coffee.png", 0), crop("coffee.png", 1)], [cat(0), cat(1)])
    assert accepted(with_cat.rerank("cat", MIXED)) == {0, 1, 2, 3}


def test_a_mark_overrules_those_on_copies(with_cat):
    with_cat.feedback("cat", ROCKETS[:1], [])
    with_cat.feedback("cat", [], [ROCKETS[0] + b"\0"])
    assert list(with_cat.store.models.marks("cat").values()) == [False]


def test_an_imported_models_marks_last_through_training(reranker, add, encoders, tmp_path):
    elsewhere = Reranker(Store.open(tmp_path / "elsewhere"), encoders)
    elsewhere.feedback("cat", ROCKETS[:1], [])
    add("cat", CATS)
    reranker.feedback("cat", [], CUPS[:1])
    reranker.import_model(export_model(elsewhere.store, "cat", tmp_path)[1])
    assert reranker.train("cat").summary["marks"] == 2
    assert 4 in accepted(reranker.rerank("cat", MIXED))


def test_a_category_that_is_deleted_during_training_stays_deleted(with_cat):
    model = with_cat.changes().fit(with_cat.store.category("cat"), "dinov2")
    history.delete(with_cat.store, "cat")
    with pytest.raises(NotFoundError, match="meanwhile"):
        with_cat.changes().put_trained(model)
    assert with_cat.store.categories() == []


def test_a_model_that_cannot_be_used_is_rebuilt_or_left_out(with_cat, encoders, tmp_path):
    model = with_cat.model("cat")
    old = dump(replace(model, label=msgspec.structs.replace(model.label, fingerprint="older")))
    with_cat.store.models.put("cat", old, {})
    assert with_cat.rerank("cat", MIXED).model_version == 3
    (tmp_path / "cat.bagrank").write_bytes(old)
    with pytest.raises(InvalidInputError, match="another encoder"):
        with_cat.import_model(tmp_path / "cat.bagrank")
    with_cat.store.models.put("cat", b"damaged", {})
    for reranker, cause in (
        (Reranker(None, encoders, ModelFolder(tmp_path)), "another encoder"),
        (with_cat, "damaged"),
    ):
        ranking = reranker.rerank("cat", MIXED[::4])
        assert (ranking.method, accepted(ranking)) == ("guided", {2})
        assert cause in ranking.warnings[0]


def test_an_exported_model_ranks_the_same_elsewhere(with_cat, encoders, tmp_path):
    with_cat.store.put_category("cat", translations=(Term("fr", "chat"),))
    with_cat.feedback("cat", [], CUPS[:1])
    _, file = export_model(with_cat.store, "cat", tmp_path)
    second = Store.open(tmp_path / "second")
    Reranker(second, encoders).import_model(file)
    expected = with_cat.rerank("cat", MIXED).results
    for replica in (Reranker(second, encoders), Reranker(None, encoders, ModelFolder(tmp_path))):
        assert replica.rerank("CAT", MIXED).results == expected
        assert replica.rerank("chat", MIXED, language="fr").results == expected
        assert replica.rerank("chat", [], language="en").method == replica.rerank("chat", []).method == "guided"


def test_what_the_first_release_wrote_keeps_answering(encoders, tmp_path):
    with tarfile.open(Path(__file__).with_name("first_models.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    stored = Reranker(Store.open(tmp_path / "store"), encoders)
    images = MIXED[::4]
    for reranker in (stored, Reranker(None, encoders, ModelFolder(tmp_path / "models"))):
        ranking = reranker.rerank("chat", images, language="fr")
        assert (ranking.method, ranking.model_version, accepted(ranking)) == ("model", 2, {1, 2})
    assert stored.feedback("cat", CATS[:1], []).summary["marks"] == stored.train("cat").summary["marks"] == 3
    history.rollback(stored.store, "cat", 1)
    assert accepted(stored.rerank("cat", images)) == {2}
    assert check(stored.store).ok


def test_damaged_and_newer_model_files_are_refused(with_cat):
    with_cat.feedback("cat", CATS[:1], CUPS[:1])
    data = dump(with_cat.model("cat"))
    arrays = safetensors.numpy.load(data)
    newer = arrays | {"header": np.frombuffer(b'{"format": 3}', np.uint8)}
    with pytest.raises(InvalidInputError, match="Upgrade bagrank"):
        parse(safetensors.numpy.save(newer), "it")
    shortened = (safetensors.numpy.save(arrays | {name: array[1:].copy()}) for name, array in arrays.items())
    for damaged in (b"", data[:-1], *shortened):
        with pytest.raises(InvalidInputError, match="damaged"):
            parse(damaged, "it")


@given(st.lists(st.lists(st.integers(0, 60), max_size=25, unique=True), max_size=8))
def test_merged_pages_keep_every_image_and_none_is_short(pages):
    merged = merge_short_pages(pages)
    assert {image for bag in merged for image in bag} == {image for page in pages for image in page}
    assert len(merged) == 1 or all(len(set(bag)) == len(bag) >= SHORT_PAGE for bag in merged)


def test_ids_follow_the_store(with_cat, add):
    ids = [Stored(content_id(image)) for image in (cat(0), ROCKETS[0])]
    assert [bool(result.error) for result in with_cat.rerank("cat", ids).results] == [False, True]
    add("rocket", ROCKETS)
    results = with_cat.rerank("cat", ids).results
    assert not any(result.error for result in results)
    with_cat.store.delete("rocket")
    assert with_cat.rerank("cat", ids).results[1].error
