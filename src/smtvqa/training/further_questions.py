"""`train BOXES --questions`: a table of questions, checked before the detector's long training."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from smtvqa.core.errors import InputError, counted, first_few
from smtvqa.core.files import file_digests, short_hash
from smtvqa.core.progress import refuse_or_skip, say
from smtvqa.core.schema import Attributes, Example, LabelledImage
from smtvqa.data.copies import Listing, Thumbnails, picture_key
from smtvqa.data.naming import key_of, names_of
from smtvqa.data.source import Source, SourceLike
from smtvqa.data.spec import InputSpec
from smtvqa.data.splits import split_to_train
from smtvqa.datasets.base import Benchmark
from smtvqa.datasets.boxes import Boxes
from smtvqa.datasets.scoring import answer_key
from smtvqa.models.words.statements import FIXED_OUTCOMES
from smtvqa.vision.images import load_image
from smtvqa.world.english.wording import plural

_MOST_UNSAYABLE = 0.05  # as a share of the answers


@dataclass(frozen=True)
class FurtherQuestions:
    source: str
    examples: Sequence[Example]
    pictures: Mapping[str, LabelledImage | Path]  # only the path of one that has no labels
    digests: Mapping[str, str]  # of their files
    benchmark: Benchmark

    @classmethod
    def read(
        cls, given: SourceLike, inputs: InputSpec, boxes: Boxes, attributes: Attributes
    ) -> Self:
        """A picture is looked for beside the table, and then by its name among the boxes'."""
        source = Source(given, inputs)
        if source.is_prepared or not (name := split_to_train(source)):
            raise InputError(f"{source.path}: --questions takes a table with rows to train on")
        table, benchmark = source.table(name)
        questions = source.questions(name)
        questions.require_english(())
        labelled = [it for split in boxes.splits.values() for it in split]
        paths = _by_name(questions.images, labelled) | source.picture_files(questions.images, name)
        digests = dict(zip(paths, file_digests(paths.values()), strict=True))
        by_content = dict(zip(file_digests(it.path for it in labelled), labelled, strict=True))
        pictures = {it: by_content.get(digests[it], path) for it, path in paths.items()}
        faults = {it: _fault(pictures.get(it), it) for it in questions.images}
        of_the_test = {it.path for it in boxes.splits.get("test", ())}

        spellings, examples, problems, kept_back = _answer_spellings(attributes), [], [], 0
        for n, row in enumerate(table.select(["id", "image", "question", "answer"]).to_pylist()):
            image, answer = row["image"], row["answer"]
            if fault := faults[image] or (answer is None and "the answer is blank"):
                problems.append(f"{questions.where(n)}: {fault}")
            elif getattr(pictures[image], "path", None) in of_the_test:
                kept_back += 1
            else:
                answer = spellings.get(key_of(answer), answer)
                examples.append(Example(row["id"], "train", image, row["question"], answer))
        refuse_or_skip(problems, inputs.skip_unusable, "entries")
        if kept_back:
            say(f"{source.path}: leaving out {counted(kept_back, 'question')} about test pictures")
        if not examples:
            raise InputError(f"{source.path} has no question that can be trained on")
        _require_sayable(source.path, examples, set(spellings.values()))
        used = {it.image: pictures[it.image] for it in examples}
        return cls(questions.label, examples, used, {it: digests[it] for it in used}, benchmark)

    @property
    def fingerprint(self) -> str:
        return short_hash(
            [(self.digests[it.image], it.question, it.answer) for it in self.examples]
        )

    @property
    def listing(self) -> Listing:
        names = ("image", "question")
        table = pa.table({name: [getattr(it, name) for it in self.examples] for name in names})
        keys = [picture_key(self.digests[it.image]) for it in self.examples]
        return Listing(table, self.benchmark, np.array(keys, np.int64), Thumbnails)


def _by_name(images: Sequence[str], labelled: Sequence[LabelledImage]) -> dict[str, Path]:
    """Only by a name that just one of them has."""
    counts = Counter(it.path.name for it in labelled)
    paths = {it.path.name: it.path for it in labelled if counts[it.path.name] == 1}
    return {it: paths[Path(it).name] for it in images if Path(it).name in paths}


def _fault(picture: LabelledImage | Path | None, image: str) -> str | None:
    if picture is None:
        return f"there is no picture {image}, neither beside the table nor among the boxes"
    try:
        if isinstance(picture, Path):
            load_image(picture)
    except InputError as error:
        return str(error)
    return None


def _answer_spellings(attributes: Attributes) -> dict[str, str]:
    """So that the answer "platelet" is the label Platelets."""
    names = names_of(attributes)
    forms = {
        key_of(it): value
        for (_, value), name in names.items()
        for it in (plural(name.said), name.said)
    }
    return forms | {key_of(value): value for _, value in names}


def _require_sayable(path: Path, examples: Sequence[Example], labels: set[str]) -> None:
    sayable = set(map(answer_key, (*FIXED_OUTCOMES, *labels)))
    answers = (str(it.answer) for it in examples)
    others = Counter(
        it for it in answers if not ((key := answer_key(it)) in sayable or key.isdecimal())
    )
    if others.total() > _MOST_UNSAYABLE * len(examples):
        raise InputError(
            f"{path}: a run from boxes answers with yes, no, a count, a place or a label, but "
            f"{others.total():,} of {len(examples):,} answers are others: "
            f"{first_few([repr(it) for it, _ in others.most_common()])}. Leave those rows out, or "
            "train on the table alone."
        )
