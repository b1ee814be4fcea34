"""The folders of CLEVR, CoGenT, CLEVR-Humans and CLOSURE."""

import re
from collections import defaultdict
from pathlib import Path

from smtvqa.readers.layouts.base import Layout, SplitFiles, first_existing, visible_files
from smtvqa.readers.questions.file import QuestionFile
from smtvqa.schema import CLEVR_KIND, CLOSURE_TESTS

_CLEVR_FILE = re.compile(r"CLEVR_(\w+)_questions\.json")
_HUMANS_FILE = re.compile(r"CLEVR[-_]humans[-_](train|val|test)\.json", re.IGNORECASE)
_CLOSURE_FILE = re.compile(rf"({'|'.join(CLOSURE_TESTS)})_(train|val|test|baseline)\.json")


def of_folder(folder: Path) -> Layout | None:
    for pattern, place in ((_CLEVR_FILE, "questions/*.json"), (_HUMANS_FILE, "*.json")):
        named = ((pattern.fullmatch(path.name), path) for path in visible_files(folder, place))
        if splits := {match[1]: of_file(path) for match, path in named if match}:
            return Layout(splits)
    parts = defaultdict(list)
    for path in visible_files(folder, "*.json"):
        if match := _CLOSURE_FILE.fullmatch(path.name):
            parts[match[2]].append(QuestionFile(path, CLEVR_KIND, match[1]))
    splits = {name: SplitFiles(files) for name, files in parts.items()}
    return Layout(splits, is_closure=True) if splits else None


def of_file(path: Path) -> SplitFiles:
    folder = path.absolute().parent
    if match := _CLEVR_FILE.fullmatch(path.name):
        roots = [folder.parent] * (folder.name == "questions")
    elif match := _HUMANS_FILE.fullmatch(path.name):  # it asks about CLEVR's pictures
        roots = [it / name for it in (folder, folder.parent) for name in ("", "CLEVR_v1.0")]
    else:
        test = _CLOSURE_FILE.fullmatch(path.name)
        return SplitFiles([QuestionFile(path, CLEVR_KIND, test[1] if test else path.stem)])
    split = match[1]
    scene_folders = [*(root / "scenes" for root in roots), folder]
    return SplitFiles(
        [QuestionFile(path, CLEVR_KIND, split)],
        first_existing(it / f"CLEVR_{split}_scenes.json" for it in scene_folders),
        first_existing(root / "images" / split for root in roots),
    )


def scenes_within(folder: Path, split: str, is_closure: bool) -> Path | None:
    """For --scenes that names CLEVR's folder. All of CLOSURE's tests are about its val scenes."""
    split = "val" if is_closure and split != "train" else split
    return first_existing(it / f"CLEVR_{split}_scenes.json" for it in (folder, folder / "scenes"))
