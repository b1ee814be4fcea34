"""Recognises a data set's folder, and finds the files of each split."""

import re
from dataclasses import dataclass
from pathlib import Path

from smtvqa.errors import InputError
from smtvqa.schema import CLOSURE_TESTS

_CLEVR_FILE = re.compile(r"CLEVR_(\w+)_questions\.json")
_CLOSURE_FILE = re.compile(rf"({'|'.join(CLOSURE_TESTS)})_(train|val|test|baseline)\.json")

WHOLE_FILE = "all"  # the name of the only split of a single file


@dataclass(frozen=True)
class SplitFiles:
    questions: dict[str, Path]  # by the name of the set
    scenes: Path | None = None
    images: Path | None = None


@dataclass(frozen=True)
class Layout:
    splits: dict[str, SplitFiles]
    is_closure: bool = False


def find_layout(source: Path) -> Layout:
    if source.is_file():
        return Layout({WHOLE_FILE: _single_file(source)})
    if not source.is_dir():
        raise InputError(f"{source}: no such file or folder")

    clevr = {
        match[1]: _single_file(path)
        for path in sorted(source.glob("questions/*.json"))
        if (match := _CLEVR_FILE.fullmatch(path.name))
    }
    if clevr:
        return Layout(clevr)

    loose = sorted(path for path in source.glob("*.json") if not path.name.startswith("."))
    closure: dict[str, SplitFiles] = {}
    for path in loose:
        if match := _CLOSURE_FILE.fullmatch(path.name):
            closure.setdefault(match[2], SplitFiles({})).questions[match[1]] = path
    if closure:
        return Layout(closure, is_closure=True)
    if len(loose) == 1:
        return find_layout(loose[0])
    raise InputError(
        f"{source}: not a known layout. Expected questions/CLEVR_<split>_questions.json, "
        "CLOSURE's <test>_<part>.json files, or the output of `smtvqa prepare`. "
        "You can also name one question file."
    )


def _single_file(path: Path) -> SplitFiles:
    match = _CLOSURE_FILE.fullmatch(path.name) or _CLEVR_FILE.fullmatch(path.name)
    return SplitFiles(
        {match[1] if match else path.stem: path}, _scenes_beside(path), _images_beside(path)
    )


def _images_beside(questions: Path) -> Path | None:
    folder, match = questions.absolute().parent, _CLEVR_FILE.fullmatch(questions.name)
    if match and folder.name == "questions" and (folder.parent / "images" / match[1]).is_dir():
        return folder.parent / "images" / match[1]
    return None


def _scenes_beside(questions: Path) -> Path | None:
    folder = questions.absolute().parent
    if not (match := _CLEVR_FILE.fullmatch(questions.name)):
        return None
    places = (folder.parent / "scenes", folder) if folder.name == "questions" else (folder,)
    candidates = (place / f"CLEVR_{match[1]}_scenes.json" for place in places)
    return next((path for path in candidates if path.is_file()), None)
