"""Each command's processor time against that of another checkout, measured in turn in one run.

python benchmarks/commands.py OTHER/src [COMMAND...]
"""

import compileall
import os
import resource
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from smtvqa.cli.tables import print_table
from smtvqa.text.parser import locate_parser

REPEATS = 3
PICTURE, QUESTION = "pictures/images/val/CLEVR_val_000000.png", "'How many cubes are there?'"
SET_UP = [
    "generate world --scenes 500",
    "generate pictures --scenes 60 --images",
    "prepare world --out prepared",
    "train prepared --out run --steps 50",
    "predict run prepared --out answers.jsonl",
]
COMMANDS = {
    "--help": "--help",
    "presets": "presets",
    "generate": "generate out --scenes 1000",
    "prepare": "prepare world",
    "prepare pictures": "prepare pictures --features clevr",
    "train smt-sets": "train prepared --out out --steps 400",
    "train smt-tiny": "train prepared --out out --steps 150 --preset smt-tiny",
    "train-detector": "train-detector pictures --out out/detector.safetensors --steps 60",
    "evaluate": "evaluate run prepared",
    "predict": "predict run prepared --out out/answers.jsonl",
    "score": "score answers.jsonl prepared",
    "compare": "compare prepared run",
    "report": "report run --data prepared --out out/report.html",
    "ask": f"ask {PICTURE} {QUESTION}",
    "explain": f"explain {PICTURE} {QUESTION} --out out/answer.html",
}


def seconds(command, source, folder):
    """With an empty cache."""
    for name in ("out", "cache"):
        shutil.rmtree(folder / name, ignore_errors=True)
    (folder / "out").mkdir()
    paths = {"PYTHONPATH": source, "SMTVQA_CACHE": "cache", "SMTVQA_PARSER": locate_parser()}
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(
        [sys.executable, "-m", "smtvqa", *shlex.split(command)],
        cwd=folder,
        env=os.environ | {name: str(it) for name, it in paths.items()} | {"OMP_NUM_THREADS": "1"},
        check=True,
        capture_output=True,
    )
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


if __name__ == "__main__":
    sources, rows = (Path(sys.argv[1]).resolve(), Path(__file__).resolve().parents[1] / "src"), []
    for source in sources:  # as an installer does
        compileall.compile_dir(source, quiet=1)
    with tempfile.TemporaryDirectory() as scratch:
        for command in SET_UP:  # by the other, whose files this one has to read
            seconds(command, sources[0], Path(scratch))
        for name in sys.argv[2:] or COMMANDS:
            times = [
                [seconds(COMMANDS[name], it, Path(scratch)) for it in sources]
                for _ in range(REPEATS)
            ]
            other, own = map(min, zip(*times, strict=True))
            rows.append([name, f"{other:.2f}", f"{own:.2f}", f"{own / other:.2f}"])
    print_table(["least seconds", "other", "this", "this / other"], rows)
