"""The commands about one picture."""

import dataclasses
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import smtvqa
from smtvqa.cli import tables
from smtvqa.cli.options import AsJson, AskedRun, Embeddings, Guess, Picture
from smtvqa.core.errors import InputError
from smtvqa.core.progress import say


def ask(
    image: Picture,
    question: Annotated[list[str], Argument(help="One or more, each in quotes.")],
    run: AskedRun = None,
    embeddings: Embeddings = None,
    guess: Guess = False,
    as_json: AsJson = False,
) -> None:
    """Answer one question about a picture, or several."""
    if len(question) > 1 and any(len(it.split()) == 1 and not it.endswith("?") for it in question):
        raise InputError(f"put each question in quotes, as in {shlex.quote(' '.join(question))}")
    answers = smtvqa.load(run, embeddings=embeddings, guess=guess).ask(image, question)
    for answer in answers:
        for new, known in answer.read_as.items():
            say(f"reading {new!r} as {known!r}")
        if answer.unknown_words and answer.answer is not None:
            say(f"warning: the run was not trained on {', '.join(map(repr, answer.unknown_words))}")
    if as_json:
        shown = [
            {k: v for k, v in dataclasses.asdict(it).items() if k != "steps"} for it in answers
        ]
        tables.print_json(shown if len(shown) > 1 else shown[0])
    else:
        print(*map(tables.answer_line, answers), sep="\n")


def explain(
    image: Picture,
    question: str,
    out: Annotated[Path | None, Option(help="Also write an HTML page, with pictures.")] = None,
    run: AskedRun = None,
    scenes: Annotated[
        Path | None, Option(help="Give the run the true scene of IMAGE, from this scene file.")
    ] = None,
    embeddings: Embeddings = None,
    guess: Guess = False,
) -> None:
    """Answer one question, and show each step."""
    predictor = smtvqa.load(run, embeddings=embeddings, guess=guess)
    explanation = predictor.explain(image, question, scenes=scenes)
    if out:
        explanation.save(out)
    print(explanation)
    if out:
        say(f"wrote {out}")


def serve(
    run: Annotated[
        list[Path] | None, Option(help="Give it twice to compare two. Default: clevr.")
    ] = None,
    port: Annotated[int, Option(help="0 takes any free one.")] = 7860,
) -> None:
    """Serve a page, to this computer only, on which to ask and step through the reasoning."""
    smtvqa.serve(run or (), port=port)


def demo(
    out: Annotated[
        Path | None, Option(help="A new folder. Default: the next free runs/demo-N.")
    ] = None,
) -> None:
    """Train on a small world, print the scores, and answer a question about a picture."""
    from smtvqa.studies.demo import HOLD_OUT_IN_WORDS, ask_about_a_picture, run_demo, write_report

    folder, results = run_demo(out)
    report = write_report(folder)
    tables.print_demo(results, HOLD_OUT_IN_WORDS)
    print(f"The data and the runs are in {folder}.")
    picture, question, truth, answer = ask_about_a_picture(folder)
    print(f"\nNow from pixels, with the shipped model. The true answer is {truth}.")
    print(f"$ {shlex.join(['smtvqa', 'ask', str(picture), question])}")
    print(tables.answer_line(answer))
    print(f"\nOpen the report in a browser: {report}")


COMMANDS = (ask, explain, serve, demo)
