"""Thin commands over the Python API. No file of this package imports torch at its top."""

import dataclasses
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import smtvqa
from smtvqa.cli import tables
from smtvqa.cli.options import (
    AsJson,
    AskedRun,
    Columns,
    Embeddings,
    Features,
    Guess,
    Images,
    Picture,
    PredictedSplit,
    RunFolder,
    Scenes,
    SkipUnusable,
    Source,
    SplitName,
    keywords,
)
from smtvqa.core import trust as trusting
from smtvqa.core.errors import InputError
from smtvqa.core.progress import say
from smtvqa.presets import all_presets

app = Typer(
    help=smtvqa.__doc__,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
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
        for words in answer.ignored:
            say(f"leaving out {words!r}")
        if answer.unknown_words and answer.answer is not None:
            say(f"warning: the run was not trained on {', '.join(map(repr, answer.unknown_words))}")
        elif answer.doubt and answer.answer is not None:
            say(f"warning: this is a guess. {answer.doubt}")
    if as_json:
        shown = [
            {k: v for k, v in dataclasses.asdict(it).items() if k != "steps"} for it in answers
        ]
        tables.print_json(shown if len(shown) > 1 else shown[0])
    else:
        print(*map(tables.answer_line, answers), sep="\n")
        if any(it.reason for it in answers):
            say("--guess answers anyway")


@app.command()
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


@app.command()
def serve(
    run: Annotated[
        list[Path] | None, Option(help="Give it twice to compare two. Default: clevr.")
    ] = None,
    port: Annotated[int, Option(help="0 takes any free one.")] = 7860,
    guess: Guess = False,
) -> None:
    """Serve a page that steps through answers, and POST /api/ask, to this computer only."""
    smtvqa.serve(run or (), port=port, guess=guess)


@app.command()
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


@app.command()
def generate(
    out: Annotated[Path, Argument(help="A new folder, which gets CLEVR's layout.")],
    scenes: Annotated[
        int | None, Option(help="Training scenes. A tenth as many validate. Default: 1000.")
    ] = None,
    from_scenes: Annotated[
        Path | None,
        Option("--from", help="Ask in everyday English about these scenes, or these boxes."),
    ] = None,
    english: Annotated[
        bool, Option("--english", help="Ask in everyday English, without programs.")
    ] = False,
    templates: Annotated[
        Path | None, Option(help="CLEVR's or CLOSURE's templates. Default: the built-in grammar.")
    ] = None,
    hold_out: Annotated[
        list[str] | None,
        Option(
            help="A composition that only the test split has, such as 'union(same_*)', or in "
            "everyday English 'superlative(not)'. Repeatable."
        ),
    ] = None,
    hops: Annotated[
        int | None,
        Option(
            help="The most relations in a built-in question, 0 to 3. Default: 2. "
            "With --templates, this adds the built-in grammar to them."
        ),
    ] = None,
    images: Annotated[
        bool, Option("--images", help="Also render pictures, with masks and boxes.")
    ] = False,
    questions: Annotated[int, Option(help="The most questions about one scene.")] = 10,
    cogent: Annotated[
        bool, Option("--cogent", help="Write trainA, valA and valB, which swaps the colours.")
    ] = False,
    seed: int = 0,
) -> None:
    """Generate scenes and questions with their answers, or ask about scenes of your own."""
    sizes = smtvqa.generate(**keywords(locals()))
    tables.print_sizes(sizes)


@app.command()
def prepare(
    source: Source,
    features: Features = None,
    scenes: Scenes = None,
    images: Images = None,
    columns: Columns = None,
    skip_unusable: SkipUnusable = False,
    split: Annotated[list[str] | None, Option(help="Only this split. Repeatable.")] = None,
    out: Annotated[
        Path | None, Option(help="Also write a portable copy that needs no parser.")
    ] = None,
) -> None:
    """Check the data, parse it and extract features. Otherwise train and evaluate do the work."""
    sizes = smtvqa.prepare(**keywords(locals()), on_check=tables.print_check)
    tables.print_sizes(sizes)


@app.command()
def trust(
    paths: Annotated[list[Path], Argument(help="Word vectors, a network, or where links lead.")],
) -> None:
    """Let runs read these files, and whatever is in these folders."""
    for path in paths:
        trusting.trust(path)
        print(f"Runs may now read {path.resolve()}")


@app.command()
def train(
    source: Source,
    out: Annotated[Path, Option(help="A new folder for the run.")],
    questions: Annotated[
        Path | None, Option(help="Where SOURCE is boxes: a table of questions with further words.")
    ] = None,
    preset: Annotated[
        str | None, Option(help="See presets, or a .toml file. Default: by the data.")
    ] = None,
    features: Features = None,
    scenes: Scenes = None,
    images: Images = None,
    columns: Columns = None,
    skip_unusable: SkipUnusable = False,
    split: Annotated[str | None, Option(help="The split to train on. Default: train.")] = None,
    val_split: Annotated[
        str | None, Option(help="Default: val, or else a tenth of the pictures.")
    ] = None,
    from_run: Annotated[
        Path | None, Option("--from", help="Fine-tune this run, or clevr, the shipped model.")
    ] = None,
    embeddings: Embeddings = None,
    seed: Annotated[int | None, Option(help="Default: 0.")] = None,
    steps: Annotated[
        int | None, Option(help="The length of the run, or of its detector's training.")
    ] = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting. Repeatable.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Continue the run in --out.")] = False,
    tensorboard: Annotated[
        bool, Option("--tensorboard", help="Also write the metrics as events, in the run's folder.")
    ] = False,
) -> None:
    """Train a model from questions and answers, or from boxes in COCO, VOC or YOLO format."""
    done = smtvqa.train(**keywords(locals()))
    if done.boxes:
        return tables.print_box_scores(done.folder, done.boxes)
    print(
        f"{done.folder}: {done.steps:,} steps in {done.seconds:,.0f} s. "
        f"Best validation accuracy: {done.val_accuracy:.1f}% at step {done.best_step:,}, "
        "on the pictures that chose the checkpoint.\n"
        f"On the same questions, a question-only model gets {done.question_only:.1f}%."
    )


@app.command()
def presets(as_json: AsJson = False) -> None:
    """List the presets, with the models of installed packages. --json adds their settings."""
    if as_json:
        tables.print_json([dataclasses.asdict(preset) for preset in all_presets()])
    else:
        rows = [(preset.name, preset.description) for preset in all_presets()]
        tables.print_table(("preset", ""), rows, numbers=False)


@app.command()
def study(
    name: Annotated[str, Argument(help="table1, table2, table3, figure4 or sweep.")],
    data: Annotated[Path, Option(help="The SOURCE to train and validate on.")],
    out: Annotated[Path, Option(help="A folder. Studies in one folder share their runs.")],
    tests: Annotated[
        list[Path] | None, Option("--test", help="A SOURCE to score on. Repeatable.")
    ] = None,
    features: Features = None,
    scenes: Annotated[
        Path | None, Option(help="For tests that have none. Default: --data's.")
    ] = None,
    images: Annotated[
        Path | None, Option(help="For tests that have none. Default: --data's.")
    ] = None,
    seeds: Annotated[int, Option(help="Each row gets the seeds from 0 to one less.")] = 3,
    minutes: Annotated[float | None, Option(help="Each run's budget, on one core or GPU.")] = None,
    steps: Annotated[
        int | None, Option(help="Or each run's length. Default: its preset's.")
    ] = None,
    paper: Annotated[bool, Option("--paper", help="Use the published sizes.")] = False,
    only: Annotated[list[str] | None, Option(help="Train only this row. Repeatable.")] = None,
    preset: Annotated[
        str | None, Option(help="For sweep (default: smt-small), or one more row for table1.")
    ] = None,
    vary: Annotated[
        str | None, Option(metavar="KEY=A,B,C", help="For sweep. Default: modules=1,2,4.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="For each row that has it. Repeatable."),
    ] = None,
    jobs: Annotated[
        int | None, Option(help="Runs side by side. Default: one a GPU, or a core.")
    ] = None,
) -> None:
    """Run one of the paper's experiments, and write its table and plots. Run it again to go on."""
    table = smtvqa.study(**keywords(locals()))
    print(table.read_text("utf-8"))


@app.command()
def train_detector(
    labels: Annotated[
        list[Path], Argument(help="Boxes in COCO, Pascal VOC or YOLO format, or CLEVR folders.")
    ],
    out: Annotated[Path, Option(help="A new .safetensors file, for use with --features.")],
    images: Annotated[
        Path | None, Option(help="The pictures' folder. Default: beside the boxes.")
    ] = None,
    backbone: Annotated[
        str, Option(help="auto, none, or a DINOv2 such as hf:facebook/dinov2-base.")
    ] = "auto",
    size: Annotated[
        int | None, Option(help="The shorter side at which it sees pictures. Default: about 192.")
    ] = None,
    recolor: Annotated[
        str | None,
        Option(
            metavar="ATTRIBUTE",
            help="The attribute that is a colour. The others learn to ignore it.",
        ),
    ] = None,
    steps: Annotated[
        int | None, Option(help="Default: 3 a picture, or 2000 with no backbone.")
    ] = None,
    seed: int = 0,
) -> None:
    """Train a detector on boxes and their attributes. The same command resumes after a stop."""
    scores = smtvqa.train_detector(**keywords(locals()))
    tables.print_detector_scores(scores)
    print(f"Use it with --features {out}")


@app.command()
def rebuild(
    clevr: Annotated[Path, Argument(help="A CLEVR folder with train scenes and pictures.")],
    templates: Annotated[Path, Option(help="CLEVR's question templates.")],
    out: Annotated[Path, Option(help="A folder for the data, the stages and the model.")],
) -> None:
    """Train the shipped model, clevr, anew."""
    from smtvqa.studies import shipping

    print(f"The model is in {shipping.rebuild(clevr, templates, out)}.")


@app.command()
def evaluate(
    run: RunFolder,
    source: Source,
    scenes: Scenes = None,
    images: Images = None,
    columns: Columns = None,
    skip_unusable: SkipUnusable = False,
    features: Features = None,
    split: SplitName = None,
    embeddings: Embeddings = None,
    guess: Guess = False,
    checkpoint: Annotated[str, Option(help="best or last.")] = "best",
    as_json: AsJson = False,
) -> None:
    """Score a run, by set and by question type."""
    result = smtvqa.evaluate(**keywords(locals()))
    if as_json:
        tables.print_json(dataclasses.asdict(result))
    else:
        tables.print_evaluation(result)


@app.command()
def compare(
    source: Source,
    runs: Annotated[list[Path], Argument(help="Folders that train wrote.")],
    scenes: Scenes = None,
    images: Images = None,
    columns: Columns = None,
    skip_unusable: SkipUnusable = False,
    features: Features = None,
    split: SplitName = None,
    as_json: AsJson = False,
) -> None:
    """Score several runs, with the mean and spread over seeds."""
    results = smtvqa.compare(**keywords(locals()))
    if as_json:
        tables.print_json([dataclasses.asdict(result) for result in results])
    else:
        tables.print_comparisons(results)


@app.command()
def report(
    runs: Annotated[list[Path], Argument(help="Folders that train wrote, or clevr.")],
    out: Annotated[Path, Option(help="An HTML file.")] = Path("report.html"),
    data: Annotated[
        Path | None, Option(help="A SOURCE, for accuracy, mistakes and what the runs learned.")
    ] = None,
    scenes: Scenes = None,
    images: Images = None,
    columns: Columns = None,
    skip_unusable: SkipUnusable = False,
    features: Features = None,
    split: SplitName = None,
    embeddings: Embeddings = None,
    guess: Guess = False,
) -> None:
    """Write a page on one run or several: curves, accuracy, mistakes and what they learned."""
    path = smtvqa.report(**keywords(locals()))
    print(f"The report is in {path}")


@app.command()
def predict(
    run: RunFolder,
    source: Source,
    out: Annotated[Path, Option(help="A new file.")],
    format: Annotated[
        str | None,
        Option(help="jsonl, csv, or a submission: clevr, vqa, gqa. Default: jsonl, or by .csv."),
    ] = None,
    scenes: Scenes = None,
    images: Images = None,
    columns: Columns = None,
    skip_unusable: SkipUnusable = False,
    features: Features = None,
    split: PredictedSplit = None,
    embeddings: Embeddings = None,
    guess: Guess = False,
) -> None:
    """Write a run's answers to a file. The questions need no answers."""
    records = smtvqa.predict(**keywords(locals()))
    print(f"{out}: {len(records):,} answers")


@app.command()
def score(
    predictions: Annotated[Path, Argument(help="Answers in any format that predict writes.")],
    source: Source,
    columns: Columns = None,
    split: SplitName = None,
    as_json: AsJson = False,
) -> None:
    """Score a file of answers, from any model, by the rule of the source's benchmark."""
    result = smtvqa.score(**keywords(locals()))
    if as_json:
        tables.print_json(dataclasses.asdict(result))
    else:
        tables.print_scores(result)
