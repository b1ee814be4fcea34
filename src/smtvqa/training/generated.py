"""The questions that our grammar asks about a run's training pictures."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from smtvqa.core import distributed
from smtvqa.core.files import short_hash
from smtvqa.core.progress import Progress
from smtvqa.core.schema import Attributes, Regions
from smtvqa.data.naming import wording_for
from smtvqa.data.prepared import Split
from smtvqa.data.vocabulary import Vocabulary
from smtvqa.datasets.benchmarks import PLAIN
from smtvqa.datasets.scoring import answer_key
from smtvqa.runs.config import RunConfig, TrainSettings
from smtvqa.world.english import Wording, ask_about

MOST_A_PICTURE = 500
PICTURES_A_QUESTION = 6  # for a model that searches
_QUESTIONS_A_BLOCK = 10_000
_FEWEST_BLOCKS_FOR_WORKERS = 4  # each worker spends seconds on importing torch

_Row = tuple[int, str, str]  # the place among a split's `pictures`, the question and its answer


def generated_for(train: Split, vocabulary: Vocabulary, config: RunConfig) -> Split:
    """They follow from the seed, whatever the number of cores and processes."""
    settings, each = config.training, PICTURES_A_QUESTION if config.model_type.searches else 1
    attributes = vocabulary.attributes or train.detected_attributes or {}
    seen = train.with_attributes(attributes)
    places = np.flatnonzero(np.diff(seen.regions.starts)[seen.pictures])
    draws = each * settings.generated_share * settings.batch_size * settings.total_steps(len(train))
    count = min(settings.generated_questions, math.ceil(draws), MOST_A_PICTURE * (len(places) or 1))
    wording = wording_for(attributes) if vocabulary.names else Wording(**train.benchmark.wording)
    wording = replace(wording, layout=config.values.get("layout", wording.layout))
    rows: list[_Row] = []
    with Progress("generating", count) as progress:
        for block in _blocks(seen, places.tolist(), attributes, wording, count, settings, each):
            rows += block
            progress.advance(len(block))
    pictures, questions, answers = zip(*rows, strict=True)
    split = train.asking("generated", np.array(pictures), questions)
    spelling = _spellings(set(answers), vocabulary.answers)
    spelt = pa.array([spelling[it] for it in answers], pa.string())
    return replace(
        split,
        provenance=replace(split.provenance, fingerprint=short_hash(rows), kind=PLAIN.name),
        questions=split.questions.append_column("answer", spelt),
    )


def _blocks(
    train: Split,
    places: list[int],
    attributes: Attributes,
    wording: Wording,
    count: int,
    settings: TrainSettings,
    each: int,
) -> Iterator[list[_Row]]:
    from joblib import Parallel, cpu_count, delayed  # slow to import

    blocks = math.ceil(count / _QUESTIONS_A_BLOCK)
    cores = max(1, cpu_count() // distributed.world_size())
    return Parallel(cores if blocks >= _FEWEST_BLOCKS_FOR_WORKERS else 1, return_as="generator")(
        delayed(_block)(
            {it: train.regions.of_picture(train.pictures[it]) for it in places[n::blocks]},
            attributes,
            len(range(n, count, blocks)),
            settings.seed << 32 | n,
            wording,
            settings.hold_out,
            each,
        )
        for n in range(blocks)
    )


def _block(
    regions: Mapping[int, Regions],
    attributes: Attributes,
    count: int,
    seed: int,
    wording: Wording,
    hold_out: Sequence[str],
    each: int,
) -> list[_Row]:
    places = list(regions)
    asked = ask_about(
        [*regions.values()],
        attributes,
        count,
        seed,
        wording=wording,
        refusals=True,
        hold_out=hold_out,
        pictures_each=each,
    )
    return [(places[it.picture], it.question, it.answer) for it in asked]


def _spellings(generated: set[str], known: Sequence[str]) -> dict[str, str]:
    """As the real questions' answers are spelt, such as true for yes."""
    by_key = {answer_key(it): it for it in known}
    return {it: it if it in known else by_key.get(answer_key(it), it) for it in generated}
