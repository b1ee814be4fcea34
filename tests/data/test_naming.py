import pytest

from smtvqa.data.naming import Names, key_of, names_of, spellings_of
from smtvqa.world.english.phrasebook import parsed
from smtvqa.world.english.pruning import without, words_in


@pytest.mark.parametrize(
    ("label", "said"),
    [
        ("Platelets", "platelet"),
        ("RBCs", "RBC"),
        ("GPS", "GPS"),
        ("thrombocytes", "thrombocyte"),
        ("TrafficLight", "traffic light"),
        ("Hard-Hats", "hard-hat"),
        ("people", "person"),
        ("bus", "bus"),
        ("pasta", "pasta"),
        ("canvas", "canvas"),
        ("7", "class 7"),
        ("Other", "class other"),
    ],
)
def test_a_class_is_said_in_the_singular(label, said):
    assert names_of({"category": [label]})["category", label].said == said


def test_no_two_labels_share_a_word():
    attributes = {
        "category": ["glass", "glasses", "people", "person", "orange"],
        "shirt": ["orange", "red"],
        "trousers": ["red"],
    }
    words = {label: it.word for label, it in names_of(attributes).items()}
    names = Names(spellings_of(attributes))
    assert len(set(words.values())) == 8
    for value in attributes["category"]:
        assert names.word_for(value) == words["category", value]
    assert names.word_for(key_of("trousers red")) == words["trousers", "red"]
    assert names.word_for("red") == "red" not in words.values()


def test_lines_that_need_an_avoided_word_or_label_are_dropped():
    lines = parsed({"it": "on the {table|mat}|{floor|table} one|[T=size]big|(lies/lie) here"})["it"]
    assert words_in(without(lines, {"table", "floor", "size", "lie"})) == {"on", "the", "mat"}
