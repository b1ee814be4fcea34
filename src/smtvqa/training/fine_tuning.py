"""`train --from`: a run's config and weights, carried over to a vocabulary that has grown."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from smtvqa.core.batch import Sizes
from smtvqa.core.errors import InputError
from smtvqa.core.files import file_digest
from smtvqa.models import Model
from smtvqa.runs.checkpoints import load_model
from smtvqa.runs.config import OF_THE_MACHINE, RunConfig, TrainSettings
from smtvqa.runs.run import CHECKPOINTS, Run
from smtvqa.text.neighbours import Neighbours
from smtvqa.vision.extractor import DIGEST_LETTERS

USUAL_ANCHOR = 4.0
FEWEST_TO_CHOOSE_BY = 100  # validation questions. With fewer, the last checkpoint is the best


def config_from(parent: Run, overrides: Mapping[str, Any]) -> RunConfig:
    preset = parent.config.origin
    usual = {"seed": 0, "curriculum": (), "choose_after": 0.0, "anchor": USUAL_ANCHOR}
    usual |= {it: preset.settings.get(it, getattr(TrainSettings, it)) for it in OF_THE_MACHINE}
    config = parent.config.overridden(usual | preset.fine_tuning).overridden(overrides)
    sizes, now, before = parent.vocabulary.sizes, config.values, parent.config.values
    changed = [name for name in config.model.fixed_by_weights if now[name] != before[name]]
    if changed or _shapes(config, sizes) != _shapes(parent.config, sizes):
        changed = changed or [name for name in config.model.names() if name in overrides]
        raise InputError(f"the weights of {parent.name} do not fit another {' or '.join(changed)}")
    return config


def origin_of(parent: Run) -> dict[str, str]:
    weights = file_digest(parent.folder / CHECKPOINTS["best"])
    return {"run": parent.folder.resolve().name, "weights": weights[:DIGEST_LETTERS]}


@torch.no_grad()
def inherit_weights(model: Model, run: Run, parent: Run) -> dict[str, Tensor]:
    """Each old token, tag and answer keeps its rows. A new one's stay fresh, or copy a donor's.

    Returns the weights for an anchor: with NaN in the rows of new words, tags and answers.
    """
    old, new, weights = parent.vocabulary.sizes, run.vocabulary.sizes, model.state_dict()
    donors = {
        "tokens": _token_donors(run, parent),
        "tags": {},
        "answers": _answer_donors(run, parent),
    }
    # An axis follows a size if it grows when that size does.
    grown = {name: _shapes(run.config, _one_more(old, name)) for name in donors}
    fresh = {name: list(range(getattr(old, name), getattr(new, name))) for name in donors}
    fresh["tokens"] = list(_tokens_of_words(run) - _tokens_of_words(parent))
    starts = {}
    for key, before in load_model(parent).state_dict().items():
        is_fresh = torch.zeros_like(weights[key], dtype=torch.bool)
        pairs = [torch.arange(length).expand(2, -1) for length in before.shape]
        for name, shapes in grown.items():
            for axis, length in enumerate(before.shape):
                if shapes[key][axis] != length:
                    size = getattr(old, name)
                    pairs[axis] = _row_pairs(size, length, getattr(new, name) - size, donors[name])
                    is_fresh.movedim(axis, 0)[fresh[name]] = True
        new_places, old_places = (_grid([it[side] for it in pairs]) for side in (0, 1))
        weights[key][new_places] = before[old_places].to(weights[key].device)
        starts[key] = torch.where(is_fresh, torch.nan, weights[key])
    return starts


def _tokens_of_words(run: Run) -> set[int]:
    """The others are only pieces, on which no training has had an effect."""
    return set().union(*run.vocabulary.tokenizer.encode(list(run.vocabulary.roles)))


def _row_pairs(size: int, length: int, added: int, donors: Mapping[int, int]) -> Tensor:
    """New rows and the old rows that fill them. Spare rows beyond `size` stay at the end."""
    rows = {row + added * (row >= size): row for row in range(length)} | dict(donors)
    return torch.tensor([list(rows), list(rows.values())])


def _grid(places: list[Tensor]) -> tuple[Tensor, ...]:
    return torch.meshgrid(*places, indexing="ij") if places else ()


def _token_donors(run: Run, parent: Run) -> dict[int, int]:
    """With embeddings, a new word starts as its nearest known one."""
    if not (embeddings := run.config.training.embeddings):
        return {}
    nearest = Neighbours(embeddings, parent.vocabulary.roles).of(run.vocabulary.roles)
    encode, first_new = run.vocabulary.tokenizer.encode, len(parent.vocabulary.tokenizer)
    pairs = zip(encode(list(nearest)), encode(list(nearest.values())), strict=True)
    return {
        new[0]: known[0]
        for new, known in pairs
        if len(new) == len(known) == 1 and new[0] >= first_new
    }


def _answer_donors(run: Run, parent: Run) -> dict[int, int]:
    """A new count starts as the largest old one."""
    before, now = parent.vocabulary.sizes.numerals, run.vocabulary.sizes.numerals
    if not (counts := [count for count in before if count is not None]):
        return {}
    largest = before.index(max(counts))
    return {row: largest for row in range(len(before), len(now)) if now[row] is not None}


def _one_more(sizes: Sizes, name: str) -> Sizes:
    if name == "answers":
        sizes = replace(
            sizes, numerals=(*sizes.numerals, None), answer_texts=(*sizes.answer_texts, "")
        )
    return replace(sizes, **{name: getattr(sizes, name) + 1})


def _shapes(config: RunConfig, sizes: Sizes) -> dict[str, torch.Size]:
    return {key: tensor.shape for key, tensor in config.skeleton(sizes).state_dict().items()}
