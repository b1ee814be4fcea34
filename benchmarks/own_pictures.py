"""Draws two small data sets that are nothing like CLEVR, as stand-ins for a user's own.

python benchmarks/own_pictures.py OUT

OUT/parts has one marked part in each picture, and OUT/trays one to five. Each gets train.csv, about
200 pictures, and test.csv, about 200 others.
"""

import csv
import sys
from collections.abc import Callable
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image, ImageDraw, ImageFont

PICTURES, SIZE = 200, (320, 240)
COLOURS = {
    "red": (200, 40, 40),
    "green": (40, 160, 60),
    "blue": (50, 80, 210),
    "orange": (240, 150, 30),
}
CORNERS = {"triangle": 3, "square": 4, "disc": 40}
Asked = list[tuple[str, str]]


def table_top(rng: Random) -> Image.Image:
    blotches = np.random.default_rng(rng.getrandbits(32)).integers(150, 235, (4, 5, 3), np.uint8)
    return Image.fromarray(blotches).resize(SIZE, Image.Resampling.BICUBIC)


def draw_part(
    image: Image.Image, x: float, y: float, radius: float, rng: Random
) -> tuple[str, str]:
    colour, shape = rng.choice([*COLOURS]), rng.choice([*CORNERS])
    fill = tuple(max(0, level + rng.randint(-25, 15)) for level in COLOURS[colour])
    ImageDraw.Draw(image).regular_polygon((x, y, radius), CORNERS[shape], rng.uniform(0, 360), fill)
    return colour, shape


def part(image: Image.Image, rng: Random) -> Asked:
    side, digit = rng.choice(["left", "right"]), rng.choice("12345")
    x, y = rng.uniform(70, 120) + 130 * (side == "right"), rng.uniform(80, 160)
    colour, shape = draw_part(image, x, y, rng.uniform(55, 70), rng)
    ImageDraw.Draw(image).text((x, y), digit, "white", ImageFont.load_default(48), anchor="mm")
    guess = rng.choice([colour, rng.choice([*COLOURS])])
    return [
        ("What colour is the part?", colour),
        ("What shape is the part?", shape),
        ("Which number is printed on it?", digit),
        ("On which side is the part?", side),
        (f"Is the part {guess}?", "yes" if guess == colour else "no"),
    ]


def tray(image: Image.Image, rng: Random) -> Asked:
    places = rng.sample([(x, y) for x in (60, 160, 260) for y in (65, 175)], rng.randint(1, 5))
    parts = [
        draw_part(image, x + rng.uniform(-15, 15), y + rng.uniform(-20, 20), 32, rng)
        for x, y in places
    ]
    colours, shapes = zip(*parts, strict=True)
    colour, shape = rng.choice([*COLOURS]), rng.choice([*CORNERS])
    lone = [it for it in parts if shapes.count(it[1]) == 1]
    return [
        ("How many parts are there?", str(len(parts))),
        (f"How many {colour} parts are there?", str(colours.count(colour))),
        (f"Is there a {shape}?", "yes" if shape in shapes else "no"),
        *((f"What colour is the {own_shape}?", own_colour) for own_colour, own_shape in lone),
    ]


def write(folder: Path, fill: Callable[[Image.Image, Random], Asked]) -> None:
    (folder / "photos").mkdir(parents=True)
    for split in ("train", "test"):
        rng = Random(split)
        with (folder / f"{split}.csv").open("w", newline="") as file:
            table = csv.writer(file)
            table.writerow(["image", "question", "answer", "type"])
            for number in range(PICTURES):
                name, image = f"photos/{split}-{number}.jpg", table_top(rng)
                for question, answer in fill(image, rng):
                    kind = " ".join(question.split()[:2])
                    if question.count(" ") == 5 and "many" in question:
                        kind += " of a colour"
                    table.writerow([name, question, answer, kind])
                image.save(folder / name, quality=90)


if __name__ == "__main__":
    write(Path(sys.argv[1], "parts"), part)
    write(Path(sys.argv[1], "trays"), tray)
