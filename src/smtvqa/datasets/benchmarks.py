"""The benchmarks that are read as published, and which of them a file is from."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from smtvqa.core.errors import InputError
from smtvqa.datasets.base import Benchmark
from smtvqa.datasets.clevr import Clevr, Closure
from smtvqa.datasets.gqa import Gqa
from smtvqa.datasets.json_stream import head_of
from smtvqa.datasets.nlvr import Nlvr
from smtvqa.datasets.tables import is_binary
from smtvqa.datasets.tables.questions import Table
from smtvqa.datasets.vqa import Vqa

# A file or a folder belongs to the first that recognises it.
BENCHMARKS: dict[str, Benchmark] = {
    "clevr": Clevr(),
    "closure": Closure(),
    "vqa": Vqa(),
    "gqa": Gqa(),
    "nlvr": Nlvr(),
    "table": Table(),
}
TABLE = BENCHMARKS["table"]  # whatever is no other's
PLAIN = BENCHMARKS["clevr"]  # exact match and no further columns, for questions from no file


def benchmark_of(path: Path) -> Benchmark:
    """From the start of the file."""
    head = {} if is_binary(path) else head_of(path)
    for benchmark in BENCHMARKS.values():
        if benchmark.recognises(path, head):
            return benchmark
        if held := benchmark.companion(path, head):
            raise InputError(f"{path} holds {held}. Name the file with the questions.")
    return TABLE


def prepared_from(manifest: Mapping[str, Any], kinds: Iterable[str]) -> Benchmark:
    """The benchmark of a prepared folder. Its manifest may leave that to its splits."""
    return BENCHMARKS[
        manifest.get("benchmark") or ("closure" if manifest.get("is_closure") else max(kinds))
    ]
