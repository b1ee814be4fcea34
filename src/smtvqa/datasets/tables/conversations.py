"""Cells with several questions about one picture, as in LLaVA's and the_cauldron's files."""

import re
from typing import Any

from smtvqa.core.errors import InputError
from smtvqa.datasets.tables.columns import items_of, text_of

_ASKING, _REPLYING = ("human", "user"), ("gpt", "assistant", "model")
_PAIRS = (("user", "assistant"), ("question", "answer"), ("question", "answers"))
_PICTURE_TOKEN = re.compile(r"</?image[ _]?\d*>|<img>.*?</img>")
# A last line that tells a language model to be brief is no part of the question.
_CALL_FOR_BREVITY = re.compile(
    r"(?<=[?.])\s*(\n|(?=Answer the question))"
    r"(?=.*\b(answer|response|reply|keep it|be (brief|succinct|concise))\b)"
    r".*\b(brief|brevity|short|concise|succinct|terse|compact|quick|single word)[^?\n]*$",
    re.IGNORECASE,
)


def exchanges(turns: list[Any], answers: Any) -> list[tuple[str, Any]]:
    """Each question with its answer. `answers` is the row's own cell, for turns without one."""
    found: list[tuple[Any, Any]] = []
    for turn in turns:
        if not isinstance(turn, dict):
            found.append((turn, None))
        elif pair := next((it for it in _PAIRS if turn.keys() >= set(it)), None):
            found.append((turn[pair[0]], turn[pair[1]]))
        elif (speaker := str(turn.get("from") or turn.get("role")).lower()) in _ASKING:
            found.append((_said(turn), None))
        elif speaker in _REPLYING and found and found[-1][1] is None:
            found[-1] = (found[-1][0], _said(turn))
        elif speaker in _REPLYING:
            raise InputError("a reply in the conversation follows no question")
        elif speaker != "system":
            raise InputError(
                "each turn of a conversation needs 'from' or 'role' as human, user, gpt or "
                "assistant, or both 'user' and 'assistant'"
            )
    if not found:
        raise InputError("the question is blank")
    if answers not in (None, "") and all(answer is None for _, answer in found):
        listed = items_of(answers) or []
        if len(listed) != len(found) > 1:
            raise InputError(f"its {len(found)} questions need a list of as many answers")
        own = listed if len(found) > 1 else [answers]
        found = [(question, it) for (question, _), it in zip(found, own, strict=True)]
    return [(_question(question), answer) for question, answer in found]


def _said(turn: dict[str, Any]) -> Any:
    said = turn.get("value", turn.get("content"))
    if isinstance(said, list) and all(isinstance(it, dict) for it in said):  # text and pictures
        return "\n".join(text_of(it.get("text"), "question") for it in said).strip()
    return said


def _question(said: Any) -> str:
    return _CALL_FOR_BREVITY.sub("", _PICTURE_TOKEN.sub("", text_of(said, "question")).strip())
