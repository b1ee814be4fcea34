"""Which new words are read as known ones, and which are left out as harmless."""

import pytest

from smtvqa.text.fillers import filler_spans, places_without
from smtvqa.text.spelling import Speller

NOUNS = {"block", "box", "color", "cube", "cubes", "glass", "it", "people", "side", "sphere"}
KNOWN = NOUNS | set(
    """? . , 3 a and are beside blue center count for front gray how in is many most not one red
    right share smallest the there three two what yellow yelow""".split()  # noqa: SIM905
)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("smallestt", "smallest"),
        ("cbue", "cube"),
        ("hte", "the"),
        ("sphre", "sphere"),
        ("bloxk", "block"),
        ("yellw", "yellow"),  # and not the typo that training had
        ("cubse", "cubes"),
        ("cube/", "cube"),
        ("colour", "color"),
        ("centre", "center"),
        ("grey", "gray"),
        ("boxes", "box"),
        ("person", "people"),
        ("2", "two"),
        ("1", "one"),
        ("n't", "not"),
        ("n\N{RIGHT SINGLE QUOTATION MARK}t", "not"),
        ("whats", "what is"),
        ("infront", "in front"),
    ],
)
def test_another_spelling_is_read_as_the_known_word(typed, meant):
    assert Speller(KNOWN, NOUNS).read(typed) == meant


@pytest.mark.parametrize(
    "words",
    [
        "cone tube pink black bed fight cups four",  # English, a letter or two from a known word
        "tbue blck sqare thre cne rde2",  # typos that may be of another word
        "its besides glasses colors sides",  # no plurals, or with another meaning
        "frontmost 4 33 's",
    ],
)
def test_a_word_that_may_mean_something_else_stays_unknown(words):
    speller = Speller(KNOWN, NOUNS)
    assert {it: speller.read(it) for it in words.split()} == dict.fromkeys(words.split())


def test_only_the_word_before_tells_is_from_a_possessive():
    speller = Speller(KNOWN, NOUNS)
    assert [speller.read("'s", before) for before in ("what", "cube")] == ["is", None]


def without_fillers(text, known=KNOWN):
    words = text.split()
    return " ".join(words[n] for n in places_without(words, filler_spans(words, known, NOUNS)))


@pytest.mark.parametrize(
    "text",
    [
        "please , how many cubes are there ?",
        "hi ! could you tell me how many cubes are there , please ? thanks !",
        "how many cubes are there in this picture ?",
        "how many total cubes are there in all ?",
        "in the photo , how many cubes shown are there ?",
        "how many cubes are there here altogether ?",
    ],
)
def test_harmless_words_are_left_out(text):
    assert without_fillers(text) == "how many cubes are there ?"


@pytest.mark.parametrize(
    "text",
    [
        "is the cube partly visible ?",
        "what color is not shown ?",
        "what color is n't in this picture ?",
        "are the cubes in all boxes red ?",
        "is there a red present ?",
        "what is the total of cubes ?",
        "is the cube in the picture frame ?",
        "do you see a cube ?",
        "are only the other cubes all red ?",
    ],
)
def test_words_that_may_matter_stay(text):
    assert without_fillers(text) == text


def test_a_run_reads_the_fillers_that_it_knows():
    text = "how many cubes are in the picture ?"
    assert without_fillers(text, KNOWN | {"picture"}) == text
