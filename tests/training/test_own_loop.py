"""`smtvqa.dataset`, for a loop that is not ours."""

import multiprocessing
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader, Subset

import smtvqa
from smtvqa import InputError
from smtvqa.data.dataset import EncodedSplit
from smtvqa.runs.run import Run
from tests.support.own_code import Halves


@pytest.fixture(scope="module")
def train(world):
    return smtvqa.dataset(world)


@pytest.fixture(scope="module")
def encoded(run, train_split):
    return EncodedSplit(train_split, Run.open(run).vocabulary, "heads")


@given(st.lists(st.integers(0, 199), min_size=1, max_size=6))
def test_a_batch_is_the_one_that_train_would_cut(train, encoded, rows):
    batch, targets = train.collate([train[it] for it in rows])
    torch.testing.assert_close(batch.tensors, encoded.batch(np.array(rows)).tensors)
    assert [train.answers[it] for it in targets] == [train[it].answer for it in rows]


def test_two_calls_share_a_vocabulary_and_no_picture(world, quick_train, tmp_path):
    shutil.copytree(world, own := tmp_path / "own", ignore=shutil.ignore_patterns("*_val_*"))
    train, val = smtvqa.dataset(own, "train"), smtvqa.dataset(own, "val")
    assert len(train) + len(val) == 200
    assert not {it.image for it in train} & {it.image for it in val}
    run = Run.open(quick_train(tmp_path / "run", own, steps=1).folder)
    assert train.sizes == val.sizes == run.vocabulary.sizes
    assert len(val) == run.data["val"]["questions"]
    assert len(smtvqa.dataset(own, "train", like=train)) == len(train)


def test_another_source_is_encoded_like_training(train, val_questions, val_scenes, question_file):
    asked = {key: val_questions[0][key] for key in ("question", "image_filename")}
    file = question_file([asked | {"answer": "yes"}, asked | {"answer": "mauve"}, asked])
    test = smtvqa.dataset(file, scenes=val_scenes, like=train)
    assert test.sizes == train.sizes
    assert test.targets.tolist() == [train.answers.index("yes"), -100, -100]
    soft = smtvqa.dataset(file, scenes=val_scenes, like=train, soft_targets=True)
    assert soft.collate(list(soft))[1].nonzero().tolist() == [[0, train.answers.index("yes")]]


def test_a_val_file_alone_is_warned_of(val_questions, val_scenes, question_file, capsys):
    smtvqa.dataset(question_file(val_questions, "my_val.json"), scenes=val_scenes)
    assert "give the training dataset as like=" in capsys.readouterr().err


def test_other_features_are_refused(train, pictured):
    assert smtvqa.dataset(pictured, features=Halves()).sizes.generic
    with pytest.raises(InputError, match="give both one features="):
        smtvqa.dataset(pictured, features=Halves(), like=train)


@pytest.mark.parametrize("start", ["fork", pytest.param("spawn", marks=pytest.mark.system)])
def test_workers_give_the_same_batches(train, start):
    if start not in multiprocessing.get_all_start_methods():
        pytest.skip(f"this system cannot {start}")

    def epoch(**how):
        loader = DataLoader(Subset(train, range(5, 50)), 16, collate_fn=train.collate, **how)
        return [(batch.tensors, targets) for batch, targets in loader]

    torch.testing.assert_close(epoch(num_workers=1, multiprocessing_context=start), epoch())
