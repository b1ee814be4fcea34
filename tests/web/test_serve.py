"""The page and the endpoint, on one server."""

import contextlib
import http.client
import io
import json
import os
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import httpx
import pytest
from PIL import Image, ImageOps
from playwright.sync_api import expect

import smtvqa
from smtvqa.vision.open_vocabulary.networks import DETECTOR, VERIFIER
from smtvqa.web.guard import MOST_UPLOAD_BYTES, MOST_UPLOAD_MEGABYTES
from smtvqa.web.subjects import random_subject
from tests.support.browsing import HTML_QUESTION, assert_fits_width, assert_text_stayed_text, tab
from tests.support.own_data import HEIC
from tests.support.photo_models import saved_detector, saved_verifier

pytestmark = pytest.mark.system
LONG_QUESTION = "How many cubes are left of the leftmost thing that is behind the frontmost thing?"


@pytest.fixture(scope="module")
def server(run, tmp_path_factory):
    """With the shipped model and a run from scenes. It can download nothing."""
    temporary, hub = tmp_path_factory.mktemp("temporary"), tmp_path_factory.mktemp("hub")
    settings = {"TMPDIR": str(temporary), "HF_HUB_CACHE": str(hub), "HF_HUB_OFFLINE": "1"}
    with subprocess.Popen(
        [sys.executable, "-m", "smtvqa", "serve", "--port=0", "--run=clevr", f"--run={run}"],
        env=os.environ | settings,
        stdout=subprocess.PIPE,
        stderr=(log := (hub / "log").open("w")),
        text=True,
    ) as process:
        try:
            address, port = re.search(
                r"(http://127\.0\.0\.1:(\d+))", process.stdout.readline()
            ).groups()
            with httpx.Client(base_url=address, timeout=60, trust_env=False) as client:
                yield SimpleNamespace(address=address, port=int(port), hub=hub, client=client)
        finally:
            process.send_signal(signal.SIGTERM)
            log.close()
        assert process.wait(60) == 0
    assert "Traceback" not in (hub / "log").read_text()
    assert not [it for it in temporary.rglob("*") if it.is_file()], "uploads outlived the server"


@pytest.fixture(scope="module")
def scenes(pictured):
    """Each with its picture, and its number of objects."""
    found = json.loads((pictured / "scenes/CLEVR_val_scenes.json").read_text())["scenes"]
    return [
        SimpleNamespace(
            picture=pictured / "images/val" / it["image_filename"],
            shapes=[thing["shape"] for thing in it["objects"]],
        )
        for it in found
    ]


# The page


@pytest.fixture
def page(browser, server):
    same_scenes = "{ let seed = 0; crypto.getRandomValues = () => [++seed] }"
    with tab(browser, server.address, script=same_scenes) as page:
        expect(page.locator(".result")).to_have_count(2)
        yield page


def upload(page, path):
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Upload a picture").click()
    chooser.value.set_files(path)


def box(page):
    return page.get_by_label("Question", exact=True)


def ask(page, question):
    box(page).fill(question)
    page.get_by_role("button", name="Ask", exact=True).click()


def settle(page):
    expect(page.locator(".busy")).to_have_count(0)


@contextlib.contextmanager
def held(page, path, count=1):
    """That many requests wait until the block ends, and the latest then goes first."""
    waiting = []
    page.route(f"**{path}", lambda it: waiting.append(it))
    yield waiting
    while len(waiting) < count:
        page.wait_for_timeout(20)
    for it in reversed(waiting):
        it.continue_()
    page.unroute(f"**{path}")


def test_an_upload_is_answered_and_its_steps_can_be_walked(page, scenes):
    picture, shapes = scenes[0].picture, scenes[0].shapes
    question = f"How many {shapes[0]}s are there?"
    upload(page, picture)
    expect(page.locator(".result")).to_have_count(0)
    ask(page, question)
    expect(page.locator(".result")).to_have_count(2)
    ours, from_scenes = page.locator(".result").all()
    expect(ours.locator(".answer b").first).to_have_text(str(shapes.count(shapes[0])))
    expect(from_scenes).to_contain_text("cannot read a picture")

    card = ours.locator(".card:visible")
    for step in smtvqa.load().ask(picture, question).steps:
        expect(card).to_have_count(1)
        assert "".join(card.locator("mark").all_text_contents()).lower() == step.phrase
        lit = [float(it.get_attribute("stroke-opacity")) for it in card.locator(".lit").all()]
        assert lit == pytest.approx(step.objects, abs=0.006)
        card.get_by_text("Next step").click()
    expect(card).to_contain_text("Counts the selected objects")


def test_a_new_answer_starts_at_its_first_step(page):
    ours = page.locator(".result").first
    ask(page, LONG_QUESTION)
    expect(ours.locator("h1")).to_have_text(LONG_QUESTION)
    ours.locator(".stepper > label").nth(3).click()
    expect(ours.locator(".card:visible")).to_contain_text("4.")
    ask(page, "Is there a cube?")
    expect(ours.locator("h1")).to_have_text("Is there a cube?")
    expect(ours.locator(".card:visible")).to_contain_text("1.")
    expect(ours.locator(".card:visible .stage")).to_be_visible()


def test_it_shows_that_it_works_and_then_only_the_latest_answer(page, tmp_path):
    random_subject(0).shown.resize((4500, 3000)).save(tmp_path / "large.jpg")
    upload(page, tmp_path / "large.jpg")
    with held(page, "/page/ask", 2) as waiting:
        ask(page, "Is the ball purple?")
        while not waiting:
            page.wait_for_timeout(20)
        ask(page, "Is the ball red?")
        expect(page.locator(".busy")).to_contain_text("Is the ball red?")
        expect(page.locator(".result")).to_have_count(0)
    settle(page)
    page.wait_for_load_state("networkidle")
    expect(page.locator(".result h1")).to_have_text(["Is the ball red?"] * 2)
    expect(page.locator("#notice")).to_contain_text("Is the ball red?")


@pytest.mark.parametrize("start", ["loading", "drawing"])
def test_what_is_typed_while_a_scene_is_drawn_stays(page, start):
    with held(page, "/page/look"):
        page.reload() if start == "loading" else page.get_by_text("Draw a random scene").click()
        box(page).fill("How many sph")
        box(page).blur()
    expect(page.locator("#picture")).to_have_attribute("aria-busy", "false")
    settle(page)
    expect(box(page)).to_have_value("How many sph")
    expect(page.locator(".result")).to_have_count(0)


def test_two_runs_answer_a_suggestion_each_time_it_is_clicked(page):
    picture, headings = page.locator("#picture img"), page.locator(".result h1")
    before = picture.get_attribute("src")
    page.get_by_role("button", name="Draw a random scene").click()
    expect(picture).not_to_have_attribute("src", before)
    assert picture.evaluate("it => it.decode().then(() => it.naturalWidth >= it.clientWidth)")
    picked = page.locator("#suggestions button").last
    picked.click()
    expect(headings).to_have_text([picked.inner_text()] * 2)
    ask(page, "Is there a cube?")
    expect(headings).to_have_text(["Is there a cube?"] * 2)
    picked.click()
    expect(headings).to_have_text([picked.inner_text()] * 2)
    expect(box(page)).to_have_value(picked.inner_text())
    expect(page.locator(".result").last.locator(".weights")).to_be_visible()
    page.set_viewport_size({"width": 380, "height": 700})
    assert_fits_width(page)


def test_the_picture_and_the_question_outlast_a_lost_connection(page, scenes):
    upload(page, scenes[0].picture)
    expect(page.locator("#picture img")).to_have_js_property("naturalWidth", 240)
    shown = page.locator("#picture img").get_attribute("src")
    page.context.set_offline(True)
    ask(page, "How many things are there?")
    expect(page.locator("#notice")).to_contain_text("cannot be reached")
    page.context.set_offline(False)
    page.get_by_role("button", name="Ask", exact=True).click()
    expect(page.locator("#notice b").first).to_have_text(str(len(scenes[0].shapes)))
    assert page.locator("#picture img").get_attribute("src") == shown


def test_a_photograph_gets_an_offer_of_photos(page, server, tmp_path):
    Image.effect_noise((480, 320), 80).convert("RGB").save(tmp_path / "photo.png")
    offer, notice = page.get_by_role("button", name="Use photos"), page.locator("#notice")
    expect(offer).to_be_hidden()
    upload(page, tmp_path / "photo.png")
    expect(page.locator("#offer.needed")).to_contain_text("downloads")
    expect(page.locator("#suggestions button")).to_have_count(0)
    offer.click()  # only now does it miss the network
    expect(notice).to_contain_text("could not be fetched")

    for name, save in ((DETECTOR, saved_detector), (VERIFIER, saved_verifier)):
        cached = server.hub / f"models--{name.replace('/', '--')}"
        save(cached / "snapshots" / "tiny")
        (cached / "refs").mkdir()
        (cached / "refs" / "main").write_text("tiny")
    offer.click()
    expect(page.locator("#scope")).to_contain_text("any everyday noun")
    expect(page.locator("#suggestions")).not_to_contain_text("cube")
    ask(page, "Is there a cup?")
    expect(page.locator(".result")).to_contain_text([re.compile("Run: photos.*'cup'", re.DOTALL)])
    page.get_by_role("button", name="Go back to clevr").click()
    expect(notice).to_contain_text("finds no object")


def test_how_sure_it_is_and_why_it_declines_show_by_the_button(page):
    notice = page.locator("#notice")
    expect(page.locator("#scope")).to_contain_text("shape (cube, sphere, cylinder)")
    expect(notice.locator(".answer").first).to_contain_text("Confident")
    ask(page, "Is there a dog?")
    expect(notice).to_contain_text("never learned the word 'dog'")
    button = page.get_by_role("button", name="Ask", exact=True).bounding_box()
    assert 0 < notice.locator(".declined").first.bounding_box()["y"] - button["y"] < 100


def test_an_unsure_answer_does_not_look_like_a_sure_one(browser, scenes):
    it = smtvqa.load().explain(scenes[0].picture, "Is there a cube?")
    looks = {
        "Confident, confidence 99.9%": replace(it, confidence=0.999),
        "Unsure, confidence 35.0%": replace(it, confidence=0.35),
        "A guess, confidence 99.9%": replace(it, confidence=0.999, doubt="Several fit."),
    }
    with tab(browser, "about:blank") as page:
        colours = []
        for words, explanation in looks.items():
            page.set_content(explanation._repr_html_())
            expect(answer := page.locator(".answer").first).to_contain_text(words)
            colours.append(answer.evaluate("it => getComputedStyle(it).backgroundColor"))
    assert colours[0] not in colours[1:]


def test_a_wide_border_does_not_change_a_count(page, scenes, tmp_path):
    scene = max(scenes, key=lambda it: it.shapes.count("cube"))
    ImageOps.expand(Image.open(scene.picture), 200, "white").save(tmp_path / "framed.png")
    upload(page, tmp_path / "framed.png")
    ask(page, "How many cubes are there?")
    expect(page.locator("#notice b").first).to_have_text(str(scene.shapes.count("cube")))


def test_bad_input_gets_a_message_and_the_page_goes_on(page, tmp_path):
    notice = page.locator("#notice")
    ask(page, "  ")
    expect(notice).to_contain_text("Type a question first")
    expect(page.locator(".stepper")).to_have_count(0)
    ask(page, "cube " * 300)
    expect(notice).to_contain_text("the limit is 1,000")

    upload(page, HEIC)
    expect(page.locator("#picture img")).to_have_js_property("naturalHeight", 64)
    (tmp_path / "notes.png").write_text("not pixels")
    with held(page, "/page/look"):
        upload(page, tmp_path / "notes.png")
        ask(page, "Is there a cube?")  # which must not be answered about the picture before
    expect(notice).to_have_text(re.compile(r"^notes\.png: not a picture"))
    (tmp_path / "huge.png").write_bytes(bytes(MOST_UPLOAD_BYTES + 1))
    upload(page, tmp_path / "huge.png")
    expect(notice).to_contain_text(f"huge.png is over the limit of {MOST_UPLOAD_MEGABYTES} MB")

    ask(page, HTML_QUESTION)
    expect(page.locator(".result")).to_have_count(2)
    for holder in (notice, *page.locator(".result").all()):
        assert_text_stayed_text(page, holder)
    expect(page.locator(".result").first).to_contain_text("No answer.")


# The endpoint


def post(server, picture, *questions, **fields):
    data = {"question": list(questions), **fields}
    return server.client.post("/api/ask", files={"image": picture.read_bytes()}, data=data)


def test_the_endpoint_answers_as_the_command_does_and_as_described(server, scenes, cli):
    questions = "How many cubes are there?", "Is there a dög?"
    answers = post(server, scenes[0].picture, *questions).json()
    assert answers == json.loads(cli("ask", scenes[0].picture, *questions, "--json")[1])
    assert answers[0]["answer"] == str(scenes[0].shapes.count("cube"))
    assert post(server, scenes[0].picture, questions[0], run="clevr").json()[0]["answer"]

    described = server.client.get("/openapi.json").json()
    assert list(described["paths"]) == ["/api/ask"]
    assert described["components"]["schemas"]["Answer"]["required"] == list(answers[0])
    form = described["paths"]["/api/ask"]["post"]["requestBody"]["content"]["multipart/form-data"]
    assert form["schema"]["properties"]["run"]["enum"] == ["clevr", "run"]


def test_clients_at_once_each_get_their_own_answers(server, scenes):
    shapes, clevr = ["cube", "sphere", "cylinder"] * 6, smtvqa.load()
    asked = [(it.picture, f"How many {shapes[n]}s are there?") for n, it in enumerate(scenes[:16])]
    with ThreadPoolExecutor(16) as clients:
        replies = clients.map(lambda it: post(server, *it).json()[0], asked)
    assert [(it["answer"], len(it["objects"])) for it in replies] == [
        (it.answer, len(it.objects)) for it in (clevr.ask(*own) for own in asked)
    ]


def png():
    Image.new("RGB", (8, 8)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


IMAGE, QUESTION = ("image", ("a.png", png())), ("question", (None, "Any cubes?"))


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ([QUESTION], "'image' is missing"),
        ([IMAGE], "'question' is missing"),
        ([("image", (None, "a.png")), QUESTION], "not a path"),
        ([IMAGE, IMAGE, QUESTION], "more than once"),
        ([("image", ("notes.png", b"no pixels")), QUESTION], "notes.png: not a picture"),
        ([("image", ("cut.png", png()[:45])), QUESTION], "cut.png: the picture is damaged"),
        ([IMAGE, QUESTION, ("question", (None, ""))], "question 2 of 2: the question has no words"),
        ([IMAGE, ("question", ("q.txt", b"Any cubes?"))], "must be text"),
        ([IMAGE, *[QUESTION] * 101], "the limit is 100"),
        ([IMAGE, ("questions", (None, "Any cubes?"))], "Did you mean 'question'?"),
        ([IMAGE, QUESTION, ("run", (None, "photos"))], "Known: clevr, run"),
        ([IMAGE, QUESTION, ("run", (None, "run"))], "cannot read a picture"),
        ([IMAGE, QUESTION, *[("run", (None, "clevr"))] * 2], "Give it once"),
    ],
)
def test_bad_fields_get_their_cause(server, parts, cause):
    reply = server.client.post("/api/ask", files=parts)
    assert reply.status_code == 400 and cause in reply.json()["detail"]


def test_a_body_of_another_kind_is_refused(server):
    assert server.client.post("/api/ask", json={"question": "Any cubes?"}).status_code == 415
    for kind in ("multipart/form-data", "multipart/form-data; boundary=x"):
        reply = server.client.post("/api/ask", content="text", headers={"Content-Type": kind})
        assert reply.status_code == 400 and "multipart" in reply.json()["detail"]


@pytest.mark.parametrize("is_chunked", [False, True])
def test_a_large_body_is_refused_before_its_end(server, is_chunked):
    start = b'--x\r\nContent-Disposition: form-data; name="image"; filename="a"\r\n\r\n'
    length = ("Transfer-Encoding", "chunked") if is_chunked else ("Content-Length", 1 << 30)
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port, 60)) as connection:
        connection.putrequest("POST", "/api/ask")
        connection.putheader("Content-Type", "multipart/form-data; boundary=x")
        connection.putheader(*length)
        connection.endheaders()
        for chunk in [start, *[bytes(1 << 20)] * (MOST_UPLOAD_MEGABYTES + 2)] * is_chunked:
            connection.send(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        reply = connection.getresponse()
        assert reply.status == 413 and f"{MOST_UPLOAD_MEGABYTES} MB" in reply.read().decode()


@pytest.mark.parametrize("path", ["/api/ask", "/page/look"])
def test_other_sites_are_refused(server, path):
    for headers in ({"Host": "other.test"}, {"Origin": "http://other.test"}, {"Origin": "null"}):
        assert server.client.post(path, files=[IMAGE, QUESTION], headers=headers).status_code == 403
    own = {"Origin": server.address}
    assert server.client.post(path, files=[IMAGE, QUESTION], headers=own).status_code == 200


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
