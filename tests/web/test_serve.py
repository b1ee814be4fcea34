import contextlib
import http.client
import json
import os
import re
import signal
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

import smtvqa
from tests.support.browsing import HTML_QUESTION, assert_fits_width, assert_text_stayed_text, tab
from tests.support.own_data import HEIC

pytestmark = pytest.mark.system
MOST_UPLOAD_MEGABYTES = 32


@pytest.fixture(scope="module")
def server(run, tmp_path_factory):
    """With the shipped model and a run from scenes, and settings that would open Gradio up."""
    temporary, private = tmp_path_factory.mktemp("temporary"), tmp_path_factory.mktemp("private")
    (private / "secret.txt").write_text("the secret")
    settings = {"GRADIO_ALLOWED_PATHS": str(private), "GRADIO_ANALYTICS_ENABLED": "True"}
    with subprocess.Popen(
        [sys.executable, "-m", "smtvqa", "serve", "--port=0", "--run=clevr", f"--run={run}"],
        env=os.environ | settings | {"TMPDIR": str(temporary)},
        cwd=private,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            address, port = re.search(
                r"(http://127\.0\.0\.1:(\d+))", process.stdout.readline()
            ).groups()
            yield SimpleNamespace(address=address, port=int(port), secret=private / "secret.txt")
        finally:
            process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0
    assert not list(temporary.rglob("*.png")), "uploads outlived the server"


@pytest.fixture
def page(browser, server):
    with tab(browser, server.address) as page:
        expect(page.locator(".stepper")).to_have_count(2)
        yield page


def upload(page, path):
    with page.expect_file_chooser() as chooser:
        page.locator("#upload").get_by_text("Click to Upload").click()
    chooser.value.set_files(path)


def ask(page, question):
    page.get_by_label("Question", exact=True).fill(question)
    page.get_by_role("button", name="Ask", exact=True).click()


def request(server, path, body=None, **headers):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
        connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
        response = connection.getresponse()
        return response.status, response.read().decode()


def test_an_upload_is_answered_and_its_steps_can_be_walked(page, pictured):
    scene = json.loads((pictured / "scenes/CLEVR_val_scenes.json").read_text())["scenes"][0]
    shape = scene["objects"][0]["shape"]
    count = sum(it["shape"] == shape for it in scene["objects"])
    picture, question = (
        pictured / "images/val" / scene["image_filename"],
        f"How many {shape}s are there?",
    )
    upload(page, picture)
    expect(page.locator(".stepper")).to_have_count(0)
    ask(page, question)
    expect(page.locator(".result .smtvqa")).to_have_count(2)
    ours, from_scenes = page.locator(".result .smtvqa").all()
    expect(ours.locator(".answer b").first).to_have_text(str(count))
    expect(from_scenes).to_contain_text("cannot read a picture")

    card = ours.locator(".card:visible")
    for step in smtvqa.load().ask(picture, question).steps:
        expect(card).to_have_count(1)
        assert "".join(card.locator("mark").all_text_contents()).lower() == step.phrase
        lit = [float(it.get_attribute("stroke-opacity")) for it in card.locator(".lit").all()]
        assert lit == pytest.approx(step.objects, abs=0.006)
        card.get_by_text("Next step").click()
    expect(card).to_contain_text("Counts the selected objects")


def test_two_runs_answer_a_picked_question_about_a_random_scene(page):
    picture = page.locator("#picture img")
    before = picture.get_attribute("src")
    page.get_by_role("button", name="Draw a random scene").click()
    expect(picture).not_to_have_attribute("src", before)
    picked = page.locator("#suggestions label").last
    picked.click()
    expect(page.locator(".result h1")).to_have_text([picked.inner_text().strip()] * 2)
    expect(page.locator(".result .smtvqa").last.locator(".weights")).to_be_visible()
    page.set_viewport_size({"width": 380, "height": 700})
    assert_fits_width(page)


def test_bad_input_gets_a_message_and_the_page_goes_on(page, tmp_path):
    notice = page.locator("#notice")
    ask(page, "  ")
    expect(notice).to_contain_text("Type a question first")
    expect(page.locator(".stepper")).to_have_count(0)
    ask(page, "cube " * 300)
    expect(notice).to_contain_text("the limit is 1,000")

    (tmp_path / "notes.png").write_text("not pixels")
    upload(page, tmp_path / "notes.png")
    expect(notice).to_have_text(re.compile(r"^\s*notes\.png: not a picture"))
    upload(page, HEIC)
    expect(page.locator("#picture img")).to_have_js_property("naturalHeight", 64)
    (tmp_path / "huge.png").write_bytes(bytes((MOST_UPLOAD_MEGABYTES + 1) << 20))
    upload(page, tmp_path / "huge.png")
    expect(page.get_by_text(re.compile(f"exceed.* {MOST_UPLOAD_MEGABYTES}")).last).to_be_visible()

    ask(page, HTML_QUESTION)
    for result in page.locator(".result .smtvqa").all():
        assert_text_stayed_text(page, result)
    expect(page.locator(".result .smtvqa").first).to_contain_text("No answer.")


def test_it_serves_only_its_page_and_only_to_this_computer(server):
    status, config = request(server, "/config")
    assert status == 200 and json.loads(config)["analytics_enabled"] is False
    secret = server.secret
    for path in (
        f"/gradio_api/file={secret}",
        "/gradio_api/file=secret.txt",
        f"/static/{'../' * 20}{secret}",
    ):
        status, text = request(server, path)
        assert status in (403, 404) and "the secret" not in text
    for named in (str(secret), f"{server.address}/config"):
        event = {"data": [{"path": named, "meta": {"_type": "gradio.FileData"}}], "fn_index": 1}
        assert request(server, "/gradio_api/queue/join", event) == (
            403,
            "Only uploaded files can be named.",
        )
    assert request(server, "/config", Host="other.test")[0] == 403
    assert request(server, "/config", Origin="http://other.test")[0] == 403


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere only 127.0.0.1 is a local address")
def test_it_leaves_its_port_free_on_other_addresses(server):
    with socket.create_server(("127.0.0.2", server.port)) as other:
        assert other.getsockname()[1] == server.port


def test_a_taken_port_or_a_third_run_is_refused(cli, run):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        code, _, err = cli("serve", "--port", taken.getsockname()[1])
    assert code == 2 and "Choose another with --port" in err
    code, _, err = cli("serve", *["--run", run] * 3)
    assert code == 2 and "compares two runs, not 3" in err
