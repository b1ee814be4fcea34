"""What a cell holds: one text, or a list, however Python, NumPy or JSON printed it."""

import ast
import json
import math
import re
from contextlib import suppress
from typing import Any

from smtvqa.errors import InputError
from smtvqa.schema import answer_text, valid_text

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
_MOST_COORDINATES = 4  # (3, 4) is a point, and one answer


def unprinted(cell: Any) -> Any:
    """The list or mapping that a text spells. Any other cell is returned as it is."""
    if not isinstance(cell, str) or not cell.startswith(("[", "(", "{", "array(", "tensor(")):
        return cell
    if cell[0] != "(":
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
    is_clear = bool(_CLEARLY_PRINTED.match(cell))
    if cell[0] in "({" and not is_clear and cell.count(",") < _MOST_COORDINATES:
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
