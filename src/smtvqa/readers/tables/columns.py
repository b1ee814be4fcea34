"""Which column of a table has which role."""

import re
from collections.abc import Mapping, Sequence

from smtvqa.errors import InputError, first_few, unknown_name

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
