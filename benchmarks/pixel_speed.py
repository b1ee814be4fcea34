"""The renderer and `ask` on one core, each beside the part of its time that is not ours.

python benchmarks/pixel_speed.py PICTURE
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

import smtvqa
from smtvqa.cli.tables import print_table
from smtvqa.vision.images import load_image

QUESTION = "How many cubes are left of the red ball?"
SCENES = 200  # with 20 more for validation


def seconds(work: Callable[[], object], times: int) -> float:
    def once() -> float:
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return statistics.median(once() for _ in range(times))


def python(*arguments: str) -> None:
    one_core = os.environ | {"OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, *arguments], env=one_core, check=True, capture_output=True)


def generate(images: bool) -> None:
    with tempfile.TemporaryDirectory() as folder:
        smtvqa.generate(Path(folder, "world"), scenes=SCENES, images=images)


if __name__ == "__main__":
    torch.set_num_threads(1)
    picture, model = sys.argv[1], smtvqa.load()
    pairs = {
        "a scene with its picture / without": [
            seconds(lambda images=images: generate(images), 1) / (SCENES + 20)
            for images in (True, False)
        ],
        "a loaded ask / decoding the picture": [
            seconds(lambda: model.ask(picture, QUESTION), 100),
            seconds(lambda: load_image(picture), 100),
        ],
        "a cold ask / importing torch": [
            seconds(lambda: python("-m", "smtvqa", "ask", picture, QUESTION), 5),
            seconds(lambda: python("-c", "import torch"), 5),
        ],
    }
    rows = [
        [name, f"{1000 * a:,.1f}", f"{1000 * b:,.1f}", f"{a / b:.1f}"]
        for name, (a, b) in pairs.items()
    ]
    print_table(["", "ms", "ms", "ratio"], rows)
