import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from smtvqa.core.errors import InputError
from smtvqa.core.schema import Parses, clean_question
from smtvqa.data import questions
from smtvqa.data.dataset import EncodedSplit
from smtvqa.text.phrases import _ROLE_OF_TAG, CUTTERS, NO_PHRASE, usual_roles, usual_tags


def parses_of(*questions):
    """Each question is a list of (word, tag, head)."""
    rows = [row for question in questions for row in question]
    words, tags = (sorted({row[column] for row in rows}) for column in (0, 1))
    starts = np.cumsum([0, *map(len, questions)])
    heads = [start + row[2] for start, q in zip(starts, questions, strict=False) for row in q]
    return Parses(
        starts,
        np.array([words.index(row[0]) for row in rows]),
        np.array([tags.index(row[1]) for row in rows]),
        np.array(heads),
        words,
        tags,
    )


def written(text):
    return [(w, tag, int(head)) for w, tag, head in (item.split("/") for item in text.split())]


def phrases(cutter, question, roles=None):
    numbers_WK = CUTTERS[cutter](parses_of(question), roles or {})
    return [
        " ".join(row[0] for row, own in zip(question, numbers_WK, strict=True) if number in own)
        for number in range(numbers_WK.max() + 1)
    ]


def test_the_papers_phrases_are_a_head_and_its_children():
    question = written("There/expl/1 is/ROOT/1 another/det/3 cube/attr/1 ?/punct/1")
    assert phrases("heads", question) == ["There is cube", "another cube"]


def test_chunks_go_clause_by_clause_and_last_first():
    question = written(
        "there/expl/1 is/ROOT/1 a/det/3 cat/attr/1 ;/punct/1 "
        "is/ROOT/5 it/nsubj/5 near/prep/5 the/det/10 old/amod/10 dog/pobj/7 or/cc/10 not/neg/5"
    )
    assert phrases("chunks", question) == [
        *["a cat", "there is"],
        *["not", "or", "the old dog", "near", "it", "is"],
    ]


def test_a_words_usual_role_overrules_one_wrong_tag():
    right, wrong = (
        written("a/det/2 tin/compound/2 can/ROOT/2"),
        written("a/det/1 tin/dobj/2 can/ROOT/2"),
    )
    roles = usual_roles(parses_of(right, right, wrong))
    assert phrases("chunks", wrong) == ["can", "a tin"]
    assert phrases("chunks", wrong, roles) == ["a tin can"]


def test_a_chunk_of_unknown_words_is_left_out():
    question = written("any/det/2 teal/amod/2 cats/ROOT/2 ?/punct/2 thanks/ROOT/4")
    assert phrases("chunks", question, {"cats": "noun"}) == ["any teal cats"]


@st.composite
def any_parse(draw):
    words = draw(st.lists(st.sampled_from(["a", "b", ";", "?", ","]), max_size=8))
    words.insert(draw(st.integers(0, len(words))), "word")
    tags, heads = (
        st.sampled_from(["det", "pobj", "cc", "prep", "punct"]),
        st.integers(0, len(words) - 1),
    )
    return [(word, draw(tags), draw(heads)) for word in words]


@pytest.mark.parametrize("cutter", ["heads", "chunks"])
@given(questions=st.lists(any_parse(), min_size=1, max_size=3))
def test_no_word_is_lost_and_no_phrase_is_empty(cutter, questions):
    together = CUTTERS[cutter](parses_of(*questions), {})
    alone = [CUTTERS[cutter](parses_of(question), {}) for question in questions]
    assert np.array_equal(together, np.concatenate(alone))
    for question, numbers_WK in zip(questions, alone, strict=True):
        assert (numbers_WK.max(axis=1) > NO_PHRASE).tolist() == [r[0].isalpha() for r in question]
        assert set(numbers_WK.flat) - {NO_PHRASE} == set(range(numbers_WK.max() + 1))


@pytest.mark.parametrize("cutter", ["heads", "chunks"])
@pytest.mark.parametrize(
    "question",
    ["Name the cube;name its size.", "See the cube. Is the teal ball red?", "Red", "café 🙂?"],
)
def test_every_token_of_a_real_parse_is_shown(question, cutter, split_of, vocabulary):
    batch = EncodedSplit(split_of([clean_question(question)]), vocabulary, cutter).batch(
        np.arange(1)
    )
    shown = vocabulary.tokenizer.decode(batch.tokens_BW[0, batch.phrases_BLW[0].any(0)].tolist())
    assert shown.split() == question.lower().translate(dict.fromkeys(b";.?", " ")).split()


def test_spellings_of_one_question_are_cleaned_alike():
    assert clean_question(" Is  the\tcafe\u0301\u00a0red?\r\n") == "Is the café red?"
    assert clean_question("A cube;is it red?") == "A cube; is it red?"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no words"),
        (" ?! ", "no words"),
        ("a" * 1001, "limit is 1,000"),
        ("a\ud800", "Unicode"),
    ],
)
def test_an_unusable_question_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        clean_question(text)


def test_words_without_a_parse(split_of):
    parsed = split_of(["What's the left-most cube's size?", "Isn\u2019t it 2.5 'small', OK", "Go"])
    split = parsed.worded(reads_parses=False)
    assert [" ".join(it) for it in split.column("words")] == [
        "what 's the left - most cube 's size ?",
        "is n't it 2.5 ' small ' , ok",
        "go",
    ]
    assert split.parses.heads_W.tolist() == list(range(20))
    assert split.worded(reads_parses=True).column("tags") == parsed.column("tags")


def test_the_cutter_of_words_keeps_marks_and_leaves_out_unknown_words():
    questions = [[(it, "det", 0) for it in words.split()] for words in ("a zorb cube ?", "zorb")]
    known = dict.fromkeys(["a", "cube", "?"], "other")
    numbers_WK = CUTTERS["words"](parses_of(*questions), known)
    assert numbers_WK[:, 0].tolist() == [0, NO_PHRASE, 1, 2, 0]


def test_a_sample_of_parses_gives_the_same_words_and_roles_as_all(monkeypatch):
    monkeypatch.setattr(questions, "_PARSES_A_WORD", 20)
    things = [f"{a} {b}" for a in ("red", "small", "shiny") for b in ("cube", "ball", "cylinder")]
    asked = [f"Is the {a} behind the {b}?" for a in things for b in things] * 3
    table = pa.table({"question": [*asked, "Why isn't the zebra's hat green/blue?"]})
    parse, counts = questions.parse_columns, []
    monkeypatch.setattr(questions, "parse_columns", lambda it: counts.append(len(it)) or parse(it))
    sampled, whole = questions.usual_parse_columns(table), parse(table)

    def roles(columns):
        flat = (columns[it].combine_chunks().flatten().to_pylist() for it in ("words", "tags"))
        return {word: _ROLE_OF_TAG.get(tag) for word, tag in usual_tags(*flat).items()}

    assert sampled["words"].to_pylist() == whole["words"].to_pylist()
    assert roles(sampled) == roles(whole)
    assert roles(sampled)["zebra"] and counts[0] < len(table)
