"""A model that searches sees one question on several pictures at once."""

from collections import defaultdict

import numpy as np
import pytest

from smtvqa.core import distributed
from smtvqa.core.schema import ATTRIBUTES
from smtvqa.data.dataset import EncodedSplit, PassLimit, Sampler, batches
from smtvqa.data.vocabulary import Vocabulary
from smtvqa.vision.extractor import scene_regions
from smtvqa.world.english import ask_about
from tests.support.worlds import read

QUESTIONS = [*"abacaabdae"]
GROUPS = [[0, 2, 4], [1, 6], [3], [5, 8], [7], [9]]  # of at most three


@pytest.fixture
def data(split_of):
    split = split_of(QUESTIONS, [1, 1, 9, 1, 1, 1, 1, 1, 1, 1]).worded(reads_parses=False)
    encoded = EncodedSplit(split, Vocabulary.learn(split, 300), "words")
    encoded.keep_together(split.questions["question"], 3)
    return encoded


def test_the_first_rows_lead_and_the_others_follow(data):
    assert [data.with_followers(np.array([it])).tolist() for it in data.leaders] == GROUPS


def test_an_epoch_has_each_row_once(data):
    sampler = Sampler(data, steps=3, batch_size=2, seed=0)
    rows = np.concatenate([data.with_followers(sampler.rows(it)) for it in range(3)])
    assert sorted(rows) == [*range(10)]


def test_the_share_of_generated_questions_counts_a_group_once(data):
    sampler = Sampler(data, steps=3, batch_size=2, seed=0, generated=3, generated_share=0.5)
    leaders = np.concatenate([sampler.rows(it) for it in range(3)])
    assert np.mean(leaders >= 7) == 0.5


@pytest.mark.parametrize("processes", [1, 4])
def test_no_pass_or_process_parts_a_group(data, processes, monkeypatch):
    sampler, parts = Sampler(data, steps=1, batch_size=6, seed=0), []
    monkeypatch.setattr(distributed, "world_size", lambda: processes)
    for rank in range(processes):
        monkeypatch.setattr(distributed, "rank", lambda rank=rank: rank)
        parts += next(batches(data, sampler, range(1), workers=0, limit=PassLimit(most=2)))
    assert sorted(np.concatenate([it.rows for it in parts])) == [*range(10)]
    for part in parts:
        whole = [it for it in GROUPS if set(it) <= set(part.rows)]
        assert sum(map(len, whole)) == len(part.rows) == len(part.batch.tokens_BW)
        assert part.share == len(whole) / 6


def test_a_crowded_follower_shortens_its_leaders_pass(data):
    passes = PassLimit((1, 0, 0), budget=100).cut(data, data.leaders)
    assert [it.tolist() for it in passes if 0 in it] == [[0]]


def test_a_generated_question_is_put_to_pictures_that_answer_it_differently(world):
    scenes = {it.image: scene for it, scene in read(world, "train")}
    regions, by_question = [*map(scene_regions, scenes.values())], defaultdict(list)
    for it in (asked := [*ask_about(regions, ATTRIBUTES, 200, seed=0, pictures_each=4)]):
        by_question[it.question].append(it)
    assert len(asked) == 200 and max(map(len, by_question.values())) == 4
    full = [own for own in by_question.values() if len(own) == 4]
    assert len(full) > len(by_question) / 2
    for own in full:
        assert len({it.picture for it in own}) == 4 and len({it.answer for it in own}) > 1
