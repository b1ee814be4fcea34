"""Which column of a table has which role, and what its cells hold."""

import ast
import json
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from smtvqa.core.errors import InputError, first_few, unknown_name
from smtvqa.core.schema import answer_text, valid_text

# For each role, patterns for its usual names. A later one counts only if no earlier one matches.
USUAL_NAMES = {
    "image": (
        r"(image)?filename|image(path|file|name)?",
        r".+filename|(img|picture|photo)(path|file|name)?|(file)?path|file|images",
        r"(image|img)id",
    ),
    "question": (
        r"question",
        r"questions|questiontext|query|prompt|sent",
        r"conversations?|messages|texts|qas|qapairs",
    ),
    "answer": (
        r"answer",
        r"multiplechoiceanswer",
        r"answers|answertext",
        r"label|target|groundtruth",
    ),
    "id": (r"questionid|qid|questionindex", r"id"),
    "split": (r"split|partition",),
    "set": (r"set|subset",),
    "type": (r"questiontype", r"type|category"),
    "scene": (r"scene",),
}
NEEDED = ("image", "question")
OPTIONS = tuple("ABCDEFGHI")  # the columns of a multiple-choice question, as in MMBench
# All that is read by its name, and has no role.
FURTHER_COLUMNS = ("index", "answers", "Answers", "answer_type", *OPTIONS)
ROWS_ABOVE_HEADER = 50


class Remembered(str):
    """The name of a run's own column. In a table that lacks it, the usual names count."""


def require_roles(named: Mapping[str, str]) -> None:
    for role in named:
        if role not in USUAL_NAMES:
            raise InputError(f"--column: {unknown_name('role', role, USUAL_NAMES)}")


def candidates(role: str, header: Sequence[str], named: Mapping[str, str]) -> list[str]:
    named = _binding(named, header)
    if role in named:
        alike = [name for name in header if _plain(name) == _plain(named[role]) != ""]
        return [name for name in header if name == named[role] != ""] or alike
    taken = set(map(_plain, named.values()))
    for pattern in USUAL_NAMES[role]:
        if found := [
            n for n in header if re.fullmatch(pattern, _plain(n)) and _plain(n) not in taken
        ]:
            return found
    return []


def needed_roles_in(header: Sequence[str], named: Mapping[str, str]) -> int:
    return sum(bool(candidates(role, header, named)) for role in NEEDED)


def fit_as_header(cells: Sequence[str], named: Mapping[str, str]) -> tuple[int, bool]:
    """The header is the first row with the most of the needed columns. A title has one cell."""
    return needed_roles_in(cells, named), sum(map(bool, cells)) > 1


def assign_roles(header: Sequence[str], named: Mapping[str, str]) -> dict[str, str]:
    """A role that is named as "" gets no column."""
    named, columns, problems = _binding(named, header), {}, []
    for role in USUAL_NAMES:
        found = candidates(role, header, named)
        if len(found) == 1:
            columns[role] = found[0]
        elif found:
            advice = f"Choose with --column {role}=NAME" if len(set(found)) > 1 else "Rename one"
            problems.append(f"both {found[0]!r} and {found[1]!r} may be the {role}. {advice}.")
        elif named.get(role):
            problems.append(f"there is no column {named[role]!r}.")
        elif role in NEEDED:
            problems.append(f"no column has the {role}. Name it with --column {role}=NAME.")
    if problems:
        listed = first_few([repr(name[:40]) for name in header if name], shown=20) or "none"
        raise InputError(f"{' Also, '.join(problems)} The columns are: {listed}")
    return columns


def _binding(named: Mapping[str, str], header: Sequence[str]) -> dict[str, str]:
    return {
        role: name
        for role, name in named.items()
        if not isinstance(name, Remembered) or _plain(name) in ("", *map(_plain, header))
    }


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


# What a cell holds: one text, or a list, however Python, NumPy or JSON printed it.

# NumPy puts no commas between items, and wraps some, as in np.int64(2) or array([2], dtype=int8).
_TOKEN = re.compile(
    r"""[\s,]+ | dtype=[^)]*
    | (?:np\.\w+|array|list|tensor)?(?P<opening>\() | (?P<mark>[\[\]{}):])
    | (?P<quoted>[bu]?(?:'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+"))
    | (?P<bare>[^\s,\[\]{}():]+)""",
    re.VERBOSE,
)
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]*)?(e[+-][0-9]+)?")
_WORDS = {"none": None, "null": None, "nan": None, "true": True, "false": False}
_WORDS |= {"np.true_": True, "np.false_": False}
_CLEARLY_PRINTED = re.compile(r"""(array\(|tensor\()?[\[({][\[({\s]*(np\.\w+\()?[bu]?['"]""")
_OPENINGS = ("[", "(", "{", "array(", "tensor(")
_MOST_COORDINATES = 4


def unprinted(cell: Any) -> Any:
    """The list or mapping that a text spells. Any other cell is returned as it is."""
    if not isinstance(cell, str) or not cell.lstrip().startswith(_OPENINGS):
        return cell
    cell = cell.strip()
    if cell[0] != "(":
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
    is_clear = bool(_CLEARLY_PRINTED.match(cell))
    is_tuple = cell[0] == "(" and (cell.count(",") > 1 or cell.endswith(",)"))  # (3, 4) is a point
    if cell[0] in "({" and not (is_clear or is_tuple) and cell.count(",") < _MOST_COORDINATES:
        return cell
    try:
        value = ast.literal_eval(_as_python(cell))
    except (MemoryError, RecursionError, SyntaxError, TypeError, ValueError) as error:
        if is_clear and cell[0] == "[":
            raise InputError(f"the list {cell[:60]!r} is cut short or misspelt") from error
        is_typed = re.fullmatch(r"\[[^\[\]]*,[^\[\]]*\]", cell)  # as in [red, light blue]
        return [it.strip() for it in cell[1:-1].split(",")] if is_typed else cell
    return sorted(value, key=str) if isinstance(value, set) else value


def items_of(cell: Any) -> list[Any] | None:
    """None if the cell is no list. Hugging Face stores a list of records as a record of lists."""
    if isinstance(cell, dict) and cell and all(isinstance(it, list) for it in cell.values()):
        return [dict(zip(cell, it, strict=True)) for it in zip(*cell.values(), strict=False)]
    return list(cell) if isinstance(cell, (list, tuple)) else None


def is_scene(cell: Any) -> bool:
    """A column of that name may also hold words, such as kitchen or beach."""
    return isinstance(cell, dict) and "objects" in cell


def text_of(cell: Any, role: str) -> str:
    if cell is None:
        return ""
    if isinstance(cell, str):
        return valid_text(cell).replace("\0", "").strip()
    if isinstance(cell, float):  # pandas writes a blank as NaN
        return "" if math.isnan(cell) else str(int(cell) if cell.is_integer() else cell)
    if isinstance(cell, list | tuple | dict | bytes):
        raise InputError(f"the {role} is not one text. Name another with --column {role}=NAME")
    return answer_text(cell)


def _as_python(printed: str) -> str:
    parts: list[str] = []
    for token in _TOKEN.finditer(printed):
        if not token.lastgroup:
            continue
        part = token[token.lastgroup]
        if token.lastgroup == "bare" and not _NUMBER.fullmatch(part):
            if part.lower() not in _WORDS:
                raise ValueError(part)
            part = repr(_WORDS[part.lower()])
        if parts and parts[-1] not in "[({:" and part not in "])}:":
            parts.append(",")
        parts.append(part)
    return "".join(parts)
