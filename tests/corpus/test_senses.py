import pytest
from hypothesis import given
from hypothesis import strategies as st

from bagrank.corpus import senses
from bagrank.corpus.records import Category, Sense, Term
from bagrank.corpus.storage.maintenance import check
from bagrank.corpus.store import Store
from tests.corpus.test_store import fill

ANIMAL = Category("jaguar", sense=Sense("Q1", "jaguar", "big cat"), translations=(Term("de", "Jaguar"),))
MAKER = Category(
    "jaguar",
    sense=Sense("Q2", "Jaguar Cars", "car maker (British)"),
    translations=(Term("en", "Jaguar Cars"), Term("de", "Jaguar")),
)
TALK = Category("chat", sense=Sense("Q3", "chat", "online talk"))
CHAT = Category("chat", language="fr", sense=Sense("Q4", "chat", "félin", "cat", "small feline"))
CAT = Category("cat", sense=Sense("Q4", "cat", "small feline"), translations=(Term("fr", "chat"),))
FRENCH_TALK = Category("chat", language="fr", sense=Sense("Q3", "chat", "dialogue en ligne"))
SECOND = "jaguar (car maker (British))"
QUERIES = [
    ("Jaguar", None, "jaguar"),
    ("jaguar", "en", "jaguar"),
    ("jaguar", "de", "jaguar"),
    ("jaguar (q1)", None, "jaguar"),
    ("jaguar(Big Cat)", None, "jaguar"),
    ("jaguar (Q2)", None, SECOND),
    ("jaguar （Q2）", "de", SECOND),
    ("jaguar (Jaguar Cars)", None, SECOND),
    (SECOND, "fr", SECOND),
    ("Jaguar Cars", "en", SECOND),
    ("Jaguar Cars", None, None),
    ("jaguar (Q3)", None, None),
    ("jaguar ()", None, None),
    ("chat", None, "chat"),
    ("chat", "fr-CA", "chat (fr)"),
    ("chat (small feline)", None, "chat (fr)"),
    ("chat", "de", None),
]


@pytest.fixture
def store(own_store):
    yield Store.open(own_store)
    assert check(Store.open(own_store)).problems == []


def test_a_store_and_a_list_of_records_find_the_same(store):
    names = [store.claim(wanted).keyword for wanted in (ANIMAL, MAKER, TALK, CHAT, MAKER, CHAT, ANIMAL)]
    assert names == ["jaguar", SECOND, "chat", "chat (fr)", SECOND, "chat (fr)", "jaguar"]
    records = store.categories()
    for query, language, keyword in QUERIES:
        found = store.find(query, language)
        assert (found and found.keyword) == keyword, (query, language)
        assert found == senses.find(records, query, language) == senses.find(records[::-1], query, language)


def test_every_operation_takes_any_name_of_a_category(store):
    store.claim(ANIMAL), store.claim(MAKER)
    ids = fill(store, "jaguar (Q2)", [1, 2])
    assert store.models.put("jaguar (q2)", b"model", {}).name == SECOND
    assert store.bags(SECOND)[0].ids == ids and store.bags("jaguar") == []
    assert store.models.load("jaguar (Jaguar Cars)")[1] == b"model" and store.models.current("jaguar") is None
    assert store.delete("jaguar (Q2)") == 2 and store.models.all_current() == []
    assert store.categories() == [ANIMAL]


def test_a_bare_word_never_passes_to_another_sense(store):
    store.claim(ANIMAL), store.claim(MAKER), store.claim(CAT)
    store.delete("jaguar")
    assert [store.find("jaguar", language) for language in (None, "en", "de")] == [None] * 3
    assert store.claim(FRENCH_TALK).keyword == "chat (dialogue en ligne)"
    assert store.find("chat", "fr").keyword == "cat"


@given(st.lists(st.sampled_from([ANIMAL, MAKER, TALK, CHAT, CAT, FRENCH_TALK]), max_size=8))
def test_whatever_is_added_each_query_keeps_its_sense(added):
    stored, meant = set(), {}
    for wanted in added:
        stored.add(placed := senses.place(stored, wanted))
        assert placed.sense.id == wanted.sense.id and senses.find(stored, placed.keyword) == placed
        for query, language, _ in QUERIES:
            if language != "de" and (found := senses.find(stored, query, language)):
                assert meant.setdefault((query, language), found.sense.id) == found.sense.id
