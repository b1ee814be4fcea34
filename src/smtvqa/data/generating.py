"""The command `generate`, which asks by templates or in everyday English."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from smtvqa.core.errors import InputError
from smtvqa.core.files import new_folder
from smtvqa.world import generator
from smtvqa.world.questions import QUESTIONS_PER_SCENE


def generate(
    out: str | PathLike[str],
    *,
    scenes: int | None = None,
    from_scenes: str | PathLike[str] | None = None,
    english: bool = False,
    templates: str | PathLike[str] | None = None,
    hold_out: str | Sequence[str] = (),
    hops: int | None = None,
    images: bool = False,
    questions: int = QUESTIONS_PER_SCENE,
    cogent: bool = False,
    seed: int = 0,
) -> dict[str, int]:
    """Write `scenes` training scenes (1,000) and a tenth as many for validation, with questions.

    With `english` the questions are in everyday English and have no programs. `from_scenes` asks
    those of a file of scenes, or of boxes in COCO, VOC or YOLO format, in place of new scenes.
    Questions that match a `hold_out` pattern appear only in a test split, on scenes of its own.
    With `cogent` the splits are CoGenT's: trainA and valA in one palette, valB in the other.
    Returns the number of questions in each split.
    """
    count = generator.DEFAULT_SCENES if scenes is None else scenes
    specs = [hold_out] if isinstance(hold_out, str) else hold_out
    if from_scenes is None and not english:
        return generator.generate(
            out,
            scenes=count,
            templates=templates,
            hold_out=specs,
            hops=hops,
            images=images,
            questions=questions,
            cogent=cogent,
            seed=seed,
        )

    unusable: dict[str, object] = {"templates": templates, "hops": hops}
    if from_scenes is not None:
        unusable |= {"scenes": scenes, "images": images or None, "cogent": cogent or None}
    for option in (name for name, value in unusable.items() if value is not None):
        given = "--english" if from_scenes is None else "--from"
        raise InputError(f"--{option} does not go with {given}. Drop one of them.")
    generator.require_question_count(questions)

    from smtvqa.data import everyday  # it needs torch, which is slow to import

    held_out = everyday.named_patterns(specs)
    with new_folder(Path(out)) as folder:
        if from_scenes is None:
            sizes, are_boxes = generator.split_sizes(count, bool(held_out), cogent), False
            generator.write_scenes(folder, sizes, seed, images)
            splits = list(sizes)
        else:
            splits, are_boxes = everyday.copy_scenes(
                Path(from_scenes), folder, bool(held_out), seed
            )
        return everyday.write_questions(folder, splits, questions, held_out, seed, are_boxes)
