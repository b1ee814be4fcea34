"""How often a picture that was saved again is missed, and how often two pictures are taken for one.

python benchmarks/copies.py FOLDER...

Each FOLDER holds pictures that are all different. Rendered scenes are added, each with twins that
differ in one small object under the same light. Last comes the time to search 100,000 pictures.
"""

import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image

from smtvqa.core.schema import ATTRIBUTES, PICTURE_SUFFIX
from smtvqa.data.copies import Bytes, Thumbnails, copies, thumbnail_of
from smtvqa.vision.images import load_image
from smtvqa.world.renderer import render, view_of, visible_scene

SAVED_AGAIN, RENDERED, SEARCHED = 100, 200, 100_000
# The longer side in pixels or as a share, the suffix, and the quality.
SAVINGS = {
    "JPEG 90": (1.0, "jpg", 90),
    "JPEG 60": (1.0, "jpg", 60),
    "JPEG 30": (1.0, "jpg", 30),
    "WebP": (1.0, "webp", 80),
    "GIF": (1.0, "gif", 0),
    "half, PNG": (0.5, "png", 0),
    "half, JPEG": (0.5, "jpg", 75),
    "128, JPEG": (128, "jpg", 75),
    "64, PNG": (64, "png", 0),
    "64, JPEG": (64, "jpg", 75),
}


def saved(image: Image.Image, side: float = 1.0, suffix: str = "png", quality: int = 0) -> Bytes:
    small = image.copy()
    small.thumbnail((side if side > 1 else side * max(image.size),) * 2)
    with tempfile.TemporaryDirectory() as folder:
        small.save(path := Path(folder, f"a.{suffix}"), quality=quality, compress_level=1)
        return thumbnail_of(path)


def measure(name: str, originals: Bytes, images: dict[int, Image.Image]) -> None:
    pairs = copies(originals, originals)
    print(f"{name}: {len(originals)} pictures, {(pairs.asked < pairs.known).sum()} false pairs")
    rows = np.array(list(images))
    for label, saving in SAVINGS.items():
        pairs = copies(np.stack([saved(it, *saving) for it in images.values()]), originals)
        found = int((rows[pairs.asked] == pairs.known).sum())
        missed, false = len(rows) - found, len(pairs.known) - found
        print(f"  {label}: missed {missed} of {len(rows)}, {false} false")


def twins(number: int) -> Iterator[tuple[str, Image.Image]]:
    rng = Random(number)
    scene = visible_scene("a.png", rng).scene
    small, *rest = sorted(scene.objects, key=lambda it: it.attributes["size"] != "small")
    changes = {"": [small], "presence": []}
    for name in ("color", "material", "shape"):
        value = rng.choice([it for it in ATTRIBUTES[name] if it != small.attributes[name]])
        changes[name] = [replace(small, attributes=small.attributes | {name: value})]
    for name, own in changes.items() if small.attributes["size"] == "small" else ():
        yield name, render(view_of(replace(scene, objects=[*own, *rest])), Random(number))


def time_search(rendered: Bytes) -> None:
    """Each picture has its quarters from four scenes, and a hundredth have a copy."""
    rng = np.random.default_rng(0)
    parts = rng.integers(len(rendered), size=(4, SEARCHED))
    values = rendered[parts[0]]
    quarters = np.concatenate(
        [np.kron([[0, 1], [2, 3]], np.ones(it, int)).ravel() for it in ((8, 24), (32, 32))]
    )
    for quarter in (1, 2, 3):
        cells = np.flatnonzero(quarters == quarter)
        values[:, cells] = rendered[:, cells][parts[quarter]]
    count, keys = SEARCHED // 100, np.arange(SEARCHED)
    values[-count:] = values[:count]
    values[-count:, : len(quarters)] = values[-count:, : len(quarters)].clip(max=253)
    values[-count:, : len(quarters)] += rng.integers(0, 3, (count, len(quarters)), np.uint8)
    started = time.process_time()
    groups = Thumbnails(keys, values).grouped(keys)
    found = (groups[-count:] == groups[:count]).sum()
    print(f"{SEARCHED:,} in {time.process_time() - started:.1f} s: {found} of {count} copies found")


def main() -> None:
    for folder in map(Path, sys.argv[1:]):
        paths = sorted(it for it in folder.rglob("*") if PICTURE_SUFFIX.search(it.name))
        started = time.process_time()
        originals = np.stack([thumbnail_of(it) for it in paths])
        print(f"{1000 * (time.process_time() - started) / len(paths):.1f} ms a picture")
        rows = np.linspace(0, len(paths) - 1, min(SAVED_AGAIN, len(paths))).astype(int).tolist()
        measure(str(folder), originals, {row: load_image(paths[row]) for row in rows})
    scenes = [own for number in range(RENDERED) if (own := dict(twins(number)))]
    originals = np.stack([saved(it[""]) for it in scenes])
    measure("rendered", originals, {n: it[""] for n, it in enumerate(scenes[:SAVED_AGAIN])})
    for suffix in ("png", "jpg"):
        merged: Counter[str] = Counter()
        for scene in scenes:
            first, *others = (saved(it, 1.0, suffix, 90)[None] for it in scene.values())
            for name, other in zip(list(scene)[1:], others, strict=True):
                merged[name] += len(copies(other, first).asked)
        print(f"twins as {suffix} that are taken for one, of {len(scenes)}: {dict(merged)}")
    time_search(originals)


if __name__ == "__main__":
    main()
