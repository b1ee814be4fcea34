"""Every relative link in the Markdown files leads to a file, and its anchor to a heading."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted(
    page for it in (".", "docs", "benchmarks", "results") for page in (ROOT / it).glob("*.md")
)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.M | re.S)


def anchors(page):
    """As GitHub names them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings}


def broken_links(page):
    broken = []
    for link in re.findall(r'(?:\]\(|src=")([^)"]+)', prose(page)):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(link)
    return broken


@pytest.mark.parametrize("page", PAGES, ids=lambda it: str(it.relative_to(ROOT)))
def test_links_resolve(page):
    assert broken_links(page) == []


def test_a_missing_file_or_heading_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# SMT's `aids`\n```sh\n# comment\n```\n"
        '[a](#smts-aids) [b](page.md#comment) [c](gone.md) <img src="gone.png">'
    )
    assert broken_links(page) == ["page.md#comment", "gone.md", "gone.png"]
