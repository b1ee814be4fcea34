"""Reading a large question file, beside `json.load` of the same file. Linux or macOS.

python benchmarks/reading.py FILE MEGABYTES

FILE is a sample in CLEVR's or GQA's format, whose questions are repeated up to that size.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from smtvqa.cli.tables import print_table

READERS = {
    "smtvqa": "from smtvqa.data.questions import Questions; import smtvqa.datasets.layouts as q; "
    "print(len(Questions([q.question_file(path, 'train')]).table), 'questions')",
    "json.load": "import json; json.load(path.open())",
}


def write_copies(sample: Path, path: Path, size: int) -> None:
    content = json.loads(sample.read_bytes())
    is_clevr = "questions" in content
    records = content["questions"] if is_clevr else list(content.values())
    with path.open("w") as file:
        file.write('{"questions": [' if is_clevr else "{")
        number = 0
        while file.tell() < size:
            for record in records:
                entry = json.dumps(record | {"question_index": number} if is_clevr else record)
                key = "" if is_clevr else f'"{number}": '
                file.write(("," if number else "") + key + entry)
                number += 1
        file.write("]}" if is_clevr else "}")


def seconds_and_megabytes(code: str, path: Path) -> tuple[float, float]:
    started = time.perf_counter()
    code = f"import pathlib; path = pathlib.Path({str(path)!r}); {code}"
    private_cache = os.environ | {"SMTVQA_CACHE": str(path.parent)}
    _, status, usage = os.wait4(
        subprocess.Popen([sys.executable, "-c", code], env=private_cache).pid, 0
    )
    if status:
        sys.exit("the reader failed")
    return time.perf_counter() - started, usage.ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e3
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "questions.json")
        write_copies(Path(sys.argv[1]), path, int(sys.argv[2]) * 10**6)
        ours, whole = (seconds_and_megabytes(code, path) for code in READERS.values())
    rows = [
        [name, f"{a:,.0f}", f"{b:,.0f}", f"{a / b:.2f}"]
        for name, a, b in zip(("seconds", "peak MB"), ours, whole, strict=True)
    ]
    print_table(["", *READERS, "ratio"], rows)
