"""Questions a second on one core, for the built-in grammar and for each folder of templates.

python benchmarks/generator_speed.py [TEMPLATES]...
"""

import sys
import tempfile
import time
from pathlib import Path

import smtvqa
from smtvqa.cli.tables import print_table

SCENES = 1000  # few enough for the generator to stay in this process


def questions_a_second(templates: str | None) -> float:
    with tempfile.TemporaryDirectory() as folder:
        started = time.process_time()
        sizes = smtvqa.generate(Path(folder, "world"), scenes=SCENES, templates=templates)
        return sum(sizes.values()) / (time.process_time() - started)


if __name__ == "__main__":
    speeds = {source: questions_a_second(source) for source in [None, *sys.argv[1:]]}
    rows = [
        [source or "built-in grammar", f"{speed:,.0f}", f"{speed / speeds[None]:.2f}"]
        for source, speed in speeds.items()
    ]
    print_table(["source", "questions a second", "against the grammar"], rows)
