"""Trains three presets in turn, and prints each one's validation accuracy against wall time.

    python benchmarks/accuracy_by_time.py SOURCE OUT [--test SOURCE]... [--steps N]

Times compare only within one run of this script. At full length it takes about an hour.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import smtvqa
from smtvqa.cli.tables import print_table

PRESETS = ("smt-small", "transformer-small", "smt-sets")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("out", type=Path)
    parser.add_argument("--test", action="append", default=[], help="also scored, at the end")
    parser.add_argument("--steps", help="for every preset, in place of its own")
    asked = parser.parse_args()

    curves = {}
    for preset in PRESETS:  # a process each, so that none inherits another's warm caches
        command = ["train", asked.source, "--out", asked.out / preset, "--preset", preset]
        length = ["--steps", asked.steps] if asked.steps else []
        subprocess.run([sys.executable, "-m", "smtvqa", *command, *length], check=True)
        lines = (asked.out / preset / "metrics.jsonl").read_text().splitlines()
        curves[preset] = [json.loads(line) for line in lines]

    unit = curves["smt-sets"][-1]["seconds"]
    sections = [
        [
            [
                preset,
                f"{r['seconds']:,.0f}",
                f"{r['seconds'] / unit:.2f}",
                f"{r['val_accuracy']:.1f}",
            ]
            for r in curve
        ]
        for preset, curve in curves.items()
    ]
    print_table(["preset", "seconds", "in smt-sets runs", "validation"], *sections)
    if asked.test:
        rows = [
            [
                preset,
                *(f"{smtvqa.evaluate(asked.out / preset, t).accuracy:.1f}" for t in asked.test),
            ]
            for preset in PRESETS
        ]
        print_table(["preset", *asked.test], rows)
    print("Input: true scenes. Trained on answers alone, seed 0.")


if __name__ == "__main__":
    main()
