"""`dataset`: a split as a plain torch Dataset, for a training loop that is not ours."""

import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from smtvqa.core.batch import Batch, Sizes
from smtvqa.core.errors import InputError
from smtvqa.core.progress import say
from smtvqa.core.schema import Ints
from smtvqa.data.dataset import EncodedSplit
from smtvqa.data.prepared import Split
from smtvqa.data.source import Source, SourceLike
from smtvqa.data.spec import Features, InputSpec
from smtvqa.data.splits import for_training, split_to_evaluate, split_to_train, training_splits
from smtvqa.data.vocabulary import Vocabulary
from smtvqa.datasets.base import WHOLE_FILE
from smtvqa.models import Model
from smtvqa.runs.config import TrainSettings
from smtvqa.runs.requirements import unlike_features
from smtvqa.vision.extractor import digest

NO_TARGET = -100  # which cross_entropy ignores, and no argmax equals
_HELD_OUT = re.compile(r"(?<![a-z])(val|valid|validation|dev|test)(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True)
class Item:
    """It holds all of its numbers, so any dataset's `collate` takes it."""

    id: str
    image: str
    question: str
    answer: str | None
    batch: Batch  # of this question alone
    target: Tensor


@dataclass(frozen=True)
class _Learned:
    """From a training split, for every dataset that goes with it."""

    vocabulary: Vocabulary
    extractor: str
    pictures: Ints

    @classmethod
    def of(cls, train: Split) -> "_Learned":
        vocabulary = Vocabulary.learn(train, TrainSettings.most_tokens, TrainSettings.most_answers)
        return cls(vocabulary, train.provenance.extractor, np.unique(train.picture_keys))


class QuestionDataset(Dataset[Item]):
    def __init__(self, split: Split, learned: _Learned, soft_targets: bool) -> None:
        self.sizes: Sizes = learned.vocabulary.sizes
        self.answers: list[str] = list(learned.vocabulary.answers)
        self._learned, self._is_soft = learned, soft_targets
        self._encoded = EncodedSplit(split, learned.vocabulary, Model.cutter)
        # Arrays and not lists, which each forked worker would come to copy.
        self._texts = split.questions.select(["id", "image", "question", "answer"]).combine_chunks()
        is_answered = split.questions["answer"].is_valid().to_numpy()
        soft = split.rule.soft_targets(split.questions.filter(is_answered), self.answers)
        self._answers_QK = np.zeros((len(split), soft.marks_QK.shape[1]), np.int64)
        self._marks_QK = np.zeros(self._answers_QK.shape, np.float32)
        self._answers_QK[is_answered], self._marks_QK[is_answered] = soft.answers_QK, soft.marks_QK
        best_Q = self._answers_QK[np.arange(len(split)), self._marks_QK.argmax(axis=1)]
        self.targets = torch.from_numpy(np.where(self._marks_QK.any(axis=1), best_Q, NO_TARGET))

    def __len__(self) -> int:
        return len(self._encoded)

    def __getitem__(self, index: int) -> Item:
        row = range(len(self))[operator.index(index)]
        target = self.targets[row]
        if self._is_soft:
            target, earns_K = torch.zeros(len(self.answers)), self._marks_QK[row] > 0
            target[self._answers_QK[row, earns_K]] = torch.from_numpy(self._marks_QK[row, earns_K])
        (texts,) = self._texts.slice(row, 1).to_pylist()
        return Item(**texts, batch=self._encoded.batch(np.array([row])), target=target)

    @staticmethod
    def collate(items: Sequence[Item]) -> tuple[Batch, Tensor]:
        """For a DataLoader's `collate_fn`: the padded batch, and its targets."""
        each = [it.batch.tensors for it in items]
        joined = {name: _joined([it[name] for it in each], "_pad_" in name) for name in each[0]}
        return Batch(**joined, programs=None), torch.stack([it.target for it in items])


def _joined(tensors: Sequence[Tensor], padding: bool) -> Tensor:
    arrays = [it.numpy() for it in tensors]
    shape = map(max, zip(*(it.shape[1:] for it in arrays), strict=True))
    whole = np.full((len(arrays), *shape), padding, arrays[0].dtype)
    for row, array in enumerate(arrays):
        whole[row : row + 1][tuple(slice(it) for it in array.shape)] = array
    return torch.from_numpy(whole)


def dataset(
    source: SourceLike,
    split: str | None = None,
    *,
    features: Features | None = None,
    scenes: str | PathLike[str] | None = None,
    images: str | PathLike[str] | None = None,
    columns: Mapping[str, str] | None = None,
    skip_unusable: bool = False,
    like: QuestionDataset | None = None,
    soft_targets: bool = False,
) -> QuestionDataset:
    """By default the split "train". That and "val" are the two that `train` would use.

    Every split has the words, answers and feature scale of the source's training split. Another
    source gets them from the dataset `like`, and its default split is the one to evaluate on.
    """
    opened = Source(source, InputSpec.of(features, scenes, images, columns, skip_unusable))
    learned, trained_on = like._learned if like else None, split_to_train(opened)
    if not (learned or trained_on):
        raise InputError(
            f"{opened.path} has no train split to take the words and answers from. "
            "Give your training dataset as like=."
        )
    if not learned and trained_on == WHOLE_FILE and _HELD_OUT.search(opened.path.stem):
        say(
            f"warning: {opened.path} is taken as training data, with a vocabulary of its own. "
            "To score a model on it, give the training dataset as like="
        )
    parts: dict[str | None, Split] = {}
    if not learned or (trained_on and split in ("train", "val")):
        opened = for_training(opened)
        train, val = training_splits(opened)
        parts = {None: train, "train": train, trained_on: train, "val": val}
        learned = learned or _Learned.of(train)
    if split in parts:
        data = parts[split]
    else:
        name = split or split_to_evaluate(opened)
        data = opened.with_features_for(name).split(name, "if any")
        if shared := int(np.isin(data.picture_keys, learned.pictures).sum()):
            say(f"warning: {shared:,} of {len(data):,} questions are about training pictures")
    if like:
        _require_same_features(data, learned)
    return QuestionDataset(data, learned, soft_targets)


def _require_same_features(data: Split, learned: _Learned) -> None:
    made = data.provenance
    is_same = digest(made.extractor) == digest(learned.extractor)
    if why := unlike_features(data, learned.vocabulary) if is_same else "give both one features=":
        raise InputError(
            f"{made.source} has features from {made.extractor!r}, and the dataset that it is to "
            f"be like has others from {learned.extractor!r}: {why}"
        )
