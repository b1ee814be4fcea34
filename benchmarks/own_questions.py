"""`smtvqa train` at its defaults on a folder with train.csv and test.csv, such as DAQUAR's.

python benchmarks/own_questions.py FOLDER OUT [SEED ...]

The pictures' features are made first, so the processor time is that of the command after them.
"""

import resource
import subprocess
import sys
from pathlib import Path

import smtvqa
from smtvqa.cli.tables import print_table


def core_seconds(*arguments: object) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, "-m", "smtvqa", *map(str, arguments)], check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main(folder: Path, out: Path, seeds: list[str]) -> None:
    smtvqa.prepare(folder)
    rows = []
    for seed in seeds:
        run = out / f"seed-{seed}"
        seconds = core_seconds("train", folder, "--out", run, "--seed", seed)
        scores = smtvqa.evaluate(run, folder, split="test")
        rows.append([seed, f"{scores.total:,}", f"{scores.accuracy:.1f}", f"{seconds:.0f}"])
    print_table(["seed", "test questions", "accuracy", "core seconds"], rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:] or ["0"])
