"""The page, and the two requests that its script makes.

The browser holds the picture and sends it with each question. The server remembers nothing of a
visitor, so no answer can be about another picture, and a lost connection loses nothing.
"""

from collections.abc import Callable, Mapping
from functools import cached_property
from importlib.resources import files
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse

from smtvqa.core.errors import InputError
from smtvqa.core.schema import clean_question
from smtvqa.explain import drawing, pages
from smtvqa.explain.explanation import Explanation
from smtvqa.inference.predictor import Predictor, load
from smtvqa.vision.extractor import PHOTOS
from smtvqa.vision.open_vocabulary.networks import GIGABYTES
from smtvqa.web.forms import Form, form_of
from smtvqa.web.guard import MOST_UPLOAD_MEGABYTES
from smtvqa.web.subjects import Subject, make_ready, random_subject
from smtvqa.web.suggestions import first_looks, scope_of, suggestions
from smtvqa.web.worker import Worker

_FIELDS = ("image", "seed", "photos", "question")
_LONGEST_SIDE = 1024  # of the picture beside the question
Reply = dict[str, Any]


def page_routes(predictors: Mapping[str, Predictor], worker: Worker) -> APIRouter:
    routes, page = APIRouter(), Page(predictors)

    async def reply(request: Request, work: Callable[[Form], Reply]) -> Reply:
        async with form_of(request, _FIELDS) as form:
            return await worker.run(request, lambda: work(form))

    @routes.get("/")
    async def html() -> Response:
        sizes = {"megabytes": MOST_UPLOAD_MEGABYTES, "gigabytes": sum(GIGABYTES.values())}
        return HTMLResponse(pages.render("ask", names=[*predictors], **sizes))

    @routes.get("/ask.js")
    async def script() -> Response:
        source = files("smtvqa").joinpath("templates/ask.js").read_bytes()
        return Response(source, media_type="text/javascript")

    @routes.post("/page/look")
    async def look(request: Request) -> Reply:
        return await reply(request, page.look)

    @routes.post("/page/ask")
    async def ask(request: Request) -> Reply:
        return await reply(request, page.answer)

    return routes


class Page:
    def __init__(self, served: Mapping[str, Predictor]) -> None:
        self._served = served

    def look(self, form: Form) -> Reply:
        """All that goes with a new picture."""
        subject, predictors = _subject(form), self._asked(form)
        looks = first_looks(subject, predictors.values())
        has_photos = any(it.run.is_photos for it in predictors.values())
        offer = None if subject.scene or has_photos else "aside" if looks else "needed"
        return {
            "picture": drawing.embedded(subject.shown, _LONGEST_SIDE),
            "scope": [f"{name}: {scope_of(it.run)}" for name, it in predictors.items()],
            "suggestions": suggestions(subject, looks),
            "offer": offer,
        }

    def answer(self, form: Form) -> Reply:
        if not (typed := form.text("question") or "").strip():
            raise InputError("Type a question first")
        question, subject = clean_question(typed), _subject(form)
        explained = {
            name: _explained(subject, predictor, question)
            for name, predictor in self._asked(form).items()
        }
        shown = {"question": question, "truth": subject.true_answers.get(question)}
        return {
            # On a phone the results are out of sight, so the answers also stand by the button.
            "answers": pages.render("answers", explained=explained, **shown),
            "results": pages.render("results", explained=explained, **shown),
        }

    def _asked(self, form: Form) -> Mapping[str, Predictor]:
        return {PHOTOS: self._photos} if form.text("photos") else self._served

    @cached_property
    def _photos(self) -> Predictor:
        """It downloads its networks, so it is loaded only once a visitor has taken the offer."""
        predictor = load(PHOTOS, guess=any(it.guess for it in self._served.values()))
        make_ready(predictor)
        return predictor


def _subject(form: Form) -> Subject:
    if (seed := form.text("seed")) is None:
        picture = form.picture()
        return Subject(picture, picture)
    if not seed.isdecimal() or len(seed) > 20:
        raise InputError("'seed' must be a whole number of up to 20 digits")
    return random_subject(int(seed))


def _explained(subject: Subject, predictor: Predictor, question: str) -> Explanation | str:
    """Or why there is none."""
    try:
        return subject.explained(predictor, question)
    except InputError as error:
        return str(error)
