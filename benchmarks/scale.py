"""Time and private memory at one size and at ten times that. Linux only.

python benchmarks/scale.py prepare SCRATCH TEMPLATES 70000
python benchmarks/scale.py store SCRATCH 30

`prepare` generates that many scenes, with ten questions each. `store` writes that many gigabytes of
features, 36 x 2,048 a picture, and trains for one pass over the pictures.
"""

import dataclasses
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa

import smtvqa
from smtvqa.cli.tables import print_table
from smtvqa.data.prepared import PICTURE_KEY
from smtvqa.data.source import Source
from smtvqa.data.store import RegionStore
from smtvqa.text.parser import locate_parser

REGIONS, FEATURES, BATCH_SIZE = 36, 2048, 64


def private_megabytes(pid):
    """Of a process and all below it. Pages that map a file are not private."""
    with suppress(OSError, TypeError):
        own = int(re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1e3
        lists = (it.read_text() for it in Path(f"/proc/{pid}/task").glob("*/children"))
        return own + sum(private_megabytes(child) for it in lists for child in it.split())
    return 0


def measured(scratch, *command):
    cache = {"SMTVQA_CACHE": str(scratch / "cache"), "SMTVQA_PARSER": str(locate_parser())}
    started, peak = time.perf_counter(), 0
    with subprocess.Popen(
        [sys.executable, "-m", "smtvqa", *map(str, command)],
        env=os.environ | cache,
        stdout=sys.stderr,
    ) as process:
        while process.poll() is None:
            peak = max(peak, private_megabytes(process.pid))
            time.sleep(0.1)
    if process.returncode:
        sys.exit("the command failed")
    return time.perf_counter() - started, peak


def preparing(scratch, share, templates, scenes):
    command = [
        "generate",
        scratch / "world",
        "--scenes",
        round(share * int(scenes)),
        "--templates",
        templates,
    ]
    measured(scratch, *command)
    return measured(
        scratch, "prepare", scratch / "world", "--split=train", "--out", scratch / "prepared"
    )


def with_store(split, pictures):
    """One question a picture. Each picture is a copy of one array, which only the file holds."""
    noise = np.random.default_rng(0).random(FEATURES).astype(np.float16)
    columns = (np.broadcast_to(noise[:it], (pictures * REGIONS, it)) for it in (FEATURES, 4, 2))
    questions = split.take(np.arange(pictures) % len(split)).questions
    rows = pa.array(np.arange(pictures))
    for name, values in {
        "image": rows.cast(pa.string()),
        "image_row": rows,
        PICTURE_KEY: rows,
    }.items():
        questions = questions.drop_columns(name).append_column(name, values)
    provenance = dataclasses.replace(split.provenance, extractor="file:noise")
    regions = RegionStore(REGIONS * np.arange(pictures + 1), *columns)
    return dataclasses.replace(split, provenance=provenance, questions=questions, regions=regions)


def training(scratch, share, gigabytes):
    pictures = round(share * float(gigabytes) * 1e9 / (2 * REGIONS * FEATURES))
    smtvqa.generate(scratch / "world", scenes=100, hops=0)
    source = Source(scratch / "world")
    sizes = {"train": pictures, "val": BATCH_SIZE}
    source.save_prepared(
        {it: with_store(source.split(it), n) for it, n in sizes.items()}, scratch / "data"
    )
    # The cheapest model, so that the time is the store's.
    options = [
        "--preset=question-only",
        "--set=layers=1",
        f"--steps={math.ceil(pictures / BATCH_SIZE)}",
    ]
    return measured(scratch, "train", scratch / "data", "--out", scratch / "run", *options)


if __name__ == "__main__":
    job, folder, *arguments = sys.argv[1:]
    results = []
    for share in (0.1, 1):
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            results.append(
                {"prepare": preparing, "store": training}[job](Path(scratch), share, *arguments)
            )
    rows = [
        [name, f"{small:,.0f}", f"{large:,.0f}", f"{large / small:.1f}"]
        for name, small, large in zip(("seconds", "peak private MB"), *results, strict=True)
    ]
    print_table(["", "a tenth", "all", "ratio"], rows)
