"""The list of answers that a run can give."""

from collections import Counter, defaultdict

import pyarrow as pa
import pyarrow.compute as pc

from smtvqa.scoring.rule import Rule


def answer_list(answers: pa.ChunkedArray, rule: Rule, most: int | None = None) -> list[str]:
    """The commonest, in order. One keeps its spelling, unless it has several."""
    counts: Counter[str] = Counter()
    spellings = defaultdict(list)
    for entry in pc.value_counts(answers).to_pylist():
        counts[key := rule.key(entry["values"])] += entry["counts"]
        spellings[key].append(entry["values"])
    commonest = sorted(counts, key=lambda key: (-counts[key], key))[:most]
    return [spellings[key][0] if len(spellings[key]) == 1 else key for key in sorted(commonest)]
