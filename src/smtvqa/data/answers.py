"""The list of answers that a run can give."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from smtvqa.scoring.rule import Rule
from smtvqa.spellings import plain_spelling


def answer_list(answers: pa.ChunkedArray, rule: Rule, most: int | None = None) -> list[str]:
    """The commonest, in order."""
    counts: Counter[str] = Counter()
    spellings = defaultdict(list)
    for entry in pc.value_counts(answers).to_pylist():
        counts[key := rule.key(entry["values"])] += entry["counts"]
        spellings[key].append(entry["values"])
    commonest = sorted(counts, key=lambda key: (-counts[key], key))[:most]
    return [_spelling(key, spellings[key]) for key in sorted(commonest)]


def _spelling(key: str, spellings: Sequence[str]) -> str:
    """A whole number is in digits. Any other answer keeps its spelling, unless it has several."""
    if key.isdecimal():
        return key
    return spellings[0] if len(spellings) == 1 else min(map(plain_spelling, spellings))
