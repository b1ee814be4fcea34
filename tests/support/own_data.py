"""Pictures and tables as a user has them."""

import csv
from pathlib import Path

import openpyxl
from PIL import Image

HEIC = Path(__file__).with_name("turned.heic")
COLOURS = {"red": (220, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 220)}


def picture(path, number=0):
    """Each number gives other pixels, in the next of the COLOURS. Returns the colour."""
    colour = [*COLOURS][number % len(COLOURS)]
    image = Image.new("RGB", (48, 32), COLOURS[colour])
    image.putpixel((number % 48, number // 48), (255, 255, 255))
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, "PNG")
    return colour


def table(path, rows, header=("image", "question", "answer")):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def colour_rows(folder, numbers, within="photos/"):
    names = {number: f"{within}{number}.png" for number in numbers}
    return [(name, "What colour is it?", picture(folder / name, n)) for n, name in names.items()]


def workbook(path, sheets, merged=None):
    """`merged` is a range of the last sheet."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    if merged:
        sheet.merge_cells(merged)
    book.save(path)
    return path
