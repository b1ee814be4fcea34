"""Trains a detector at its defaults for each seed, and scores it on the export's other splits.

python benchmarks/boxes.py BOXES OUT [SEED ...]

It prints the processor time too, which includes the scoring. Seeds that OUT has are only scored.
"""

import sys
import time
from pathlib import Path

from smtvqa.cli.tables import print_detector_scores
from smtvqa.datasets.boxes import read_boxes
from smtvqa.training.detector import train_on_boxes


def main(source: str, out: str, *seeds: str) -> None:
    boxes = read_boxes(Path(source))
    for seed in map(int, seeds or ("0", "1", "2")):
        started = time.process_time()
        scores = train_on_boxes(boxes, Path(out) / f"seed-{seed}.safetensors", seed=seed)
        print(f"\nSeed {seed}, in {(time.process_time() - started) / 60:.1f} core-minutes")
        print_detector_scores(scores)


if __name__ == "__main__":
    main(*sys.argv[1:])
