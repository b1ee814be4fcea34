"""A real Chromium, shared by the tests of pages."""

import os
import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

HTML_QUESTION = (
    'Is <img src=x onerror="window.ran=1"> a <b id="made">${window.ran=1}</b> {{7*7}} cube?'
)
expect.set_options(timeout=30_000)


@contextmanager
def chromium():
    names = (os.environ.get("SMTVQA_CHROMIUM"), "chromium", "chromium-browser", "google-chrome")
    # With none of these, Playwright takes its own, or says how to install that.
    path = next(filter(None, map(shutil.which, filter(None, names))), None)
    quiet = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=quiet)
        yield browser
        browser.close()


@contextmanager
def tab(browser, address, width=1200, script=""):
    """Fails if the page asks for anything that is not under its address, or is refused a part."""
    page, strays = browser.new_page(viewport={"width": width, "height": 800}), []

    def note(message):
        if "Content Security Policy" in message.text:
            strays.append(message.text)

    def watch(request):
        if not request.url.startswith((address, "data:", "blob:")):
            strays.append(request.url)

    page.on("console", note)
    page.on("request", watch)
    page.on("response", lambda it: it.status == 403 and strays.append(it.url))
    page.add_init_script(script)
    page.goto(address)
    yield page
    page.close()
    assert strays == []


def assert_text_stayed_text(page, holder):
    expect(holder).to_contain_text(HTML_QUESTION)
    assert page.locator("#made, img[src=x]").count() == 0
    assert page.evaluate("window.ran") is None


def assert_fits_width(page):
    assert page.evaluate("document.documentElement.scrollWidth <= window.innerWidth")
