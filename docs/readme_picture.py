"""Draws the README's picture: the shipped model's explanation, as Chromium shows it."""

import sys
import tempfile
from pathlib import Path

import smtvqa
from smtvqa.web.subjects import random_subject

DOCS = Path(__file__).parent
sys.path.append(str(DOCS.parent))
from tests.support.browsing import chromium, tab  # noqa: E402

SEED, QUESTION = 18036, "How many cubes are left of the red ball?"

with tempfile.TemporaryDirectory() as folder, chromium() as browser:
    path = Path(folder, "explanation.html")
    random_subject(SEED).explained(smtvqa.load(), QUESTION).save(path)
    with tab(browser, path.as_uri(), width=1152) as page:
        cards = page.locator(".cards").bounding_box()
        area = {"x": 0, "y": 0, "width": 1152, "height": cards["y"] + cards["height"] + 12}
        page.screenshot(path=DOCS / "explanation.png", clip=area, full_page=True)
