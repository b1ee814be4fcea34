"""`POST /api/ask`, and its OpenAPI description."""

from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any

from fastapi import APIRouter, Request
from pydantic import BaseModel, create_model

from smtvqa.core.errors import InputError, unknown_name
from smtvqa.core.schema import MAX_QUESTION_CHARACTERS
from smtvqa.explain.answer import Answer
from smtvqa.inference.predictor import Predictor
from smtvqa.web.forms import Form, form_of
from smtvqa.web.guard import MOST_UPLOAD_MEGABYTES
from smtvqa.web.worker import Worker

MOST_QUESTIONS = 100  # others wait while a request is answered
_REFUSALS = {
    400: "A field is missing, unknown or unusable",
    403: "The request came from another site",
    413: f"The upload is over {MOST_UPLOAD_MEGABYTES} MB",
    415: "The body is not multipart/form-data",
}
# What `ask --json` prints.
_FIELDS: dict[str, Any] = {it.name: (it.type, ...) for it in fields(Answer) if it.name != "steps"}
_Answer: Any = create_model("Answer", **_FIELDS)


class Refusal(BaseModel):
    detail: str


def api_routes(predictors: Mapping[str, Predictor], worker: Worker) -> APIRouter:
    routes, schema = APIRouter(), _form_schema([*predictors])
    body = {"required": True, "content": {"multipart/form-data": {"schema": schema}}}

    @routes.post(
        "/api/ask",
        operation_id="ask",
        response_model=list[_Answer],
        response_description="The answers, in the order of the questions",
        responses={code: {"model": Refusal, "description": it} for code, it in _REFUSALS.items()},
        openapi_extra={"requestBody": body},
    )
    async def ask(request: Request) -> list[dict[str, Any]]:
        """Answers questions about a picture. A declined one has a null `answer`, and a `reason`."""
        async with form_of(request, schema["properties"]) as form:
            predictor, questions = _chosen(predictors, form.text("run")), _questions(form)
            answers = await worker.run(request, lambda: predictor.ask(form.picture(), questions))
        return list(map(asdict, answers))

    return routes


def _chosen(predictors: Mapping[str, Predictor], name: str | None) -> Predictor:
    name = next(iter(predictors)) if name is None else name
    if name not in predictors:
        raise InputError(unknown_name("run", name, predictors))
    if not predictors[name].encoder.reads_pictures:
        raise InputError(f"{name} was trained on true scenes, and cannot read a picture")
    return predictors[name]


def _questions(form: Form) -> list[str]:
    if not (questions := form.texts("question")):
        raise InputError("'question' is missing. Send that field once for each question.")
    if len(questions) > MOST_QUESTIONS:
        raise InputError(f"there are {len(questions):,} questions; the limit is {MOST_QUESTIONS}")
    return questions


def _form_schema(runs: list[str]) -> dict[str, Any]:
    return {
        "type": "object",
        "required": ["image", "question"],
        "additionalProperties": False,
        "properties": {
            "image": {
                "description": f"A picture's file, of up to {MOST_UPLOAD_MEGABYTES} MB",
                "type": "string",
                "format": "binary",
            },
            "question": {
                "description": "Repeat the field for each question",
                "type": "array",
                "items": {"type": "string", "maxLength": MAX_QUESTION_CHARACTERS},
                "minItems": 1,
                "maxItems": MOST_QUESTIONS,
            },
            "run": {
                "description": "Which of the served runs answers",
                "type": "string",
                "enum": runs,
                "default": runs[0],
            },
        },
    }
