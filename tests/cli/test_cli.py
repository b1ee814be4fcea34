import json
import os
import re
import shlex
import subprocess
import sys

import pytest

import smtvqa
from smtvqa.studies import demo


def without(packages, *arguments):
    """Run the command line in a process that cannot import these packages."""
    code = f"import sys; sys.modules.update(dict.fromkeys({packages})); import smtvqa.__main__"
    return subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)],
        env={name: value for name, value in os.environ.items() if name != "SMTVQA_PARSER"},
        capture_output=True,
        check=True,
        text=True,
    )


def test_help_does_not_import_torch():
    assert "evaluate" in without(["torch", "spacy"], "--help").stdout


@pytest.mark.system
def test_prepared_data_trains_and_evaluates_without_spacy(world, tmp_path):
    data, run = tmp_path / "prepared", tmp_path / "run"
    smtvqa.prepare(world, out=data)
    without(["spacy"], "train", data, "--out", run, "--preset", "smt-sets", "--steps", 2)
    result = json.loads(without(["spacy"], "evaluate", run, data, "--json").stdout)
    assert result["correct"] == smtvqa.evaluate(run, world).correct


def test_evaluate_prints_the_agreed_json(cli, run, world):
    code, out, _ = cli("evaluate", run, world, "--features", "scene", "--json")
    result = json.loads(out)
    assert (code, result["total"], result["input"]) == (0, 200, "scene")
    assert result["accuracy"] == result["correct"] / 2
    assert result["sets"]["val"]["correct"] == result["correct"]


def test_evaluate_prints_types_intervals_input_and_coverage(cli, run, world):
    _, out, _ = cli("evaluate", run, world)
    for part in ("type: compare attribute", "95% interval", "true scenes", "Coverage: "):
        assert part in out


def test_compare_names_each_runs_input(cli, run, pictured):
    assert ["input", "scene", "pixels"] in map(
        str.split, cli("compare", pictured, run, "clevr")[1].splitlines()
    )


def test_a_sets_name_is_printed_as_text(cli, run, question_file, val_questions, val_scenes):
    names = ["[bold]one[/bold]", "[/two]"]
    source = question_file([q | {"set": n} for q, n in zip(val_questions, names, strict=False)])
    _, out, _ = cli("evaluate", run, source, "--scenes", val_scenes)
    assert all(name in out for name in names)


def test_set_reaches_the_run(cli, world, tmp_path):
    changes = ["--set", "curriculum=[[0.5, 0.5]]", "--set", "parsing=False", "--set", "hold=.5"]
    assert (
        cli(
            "train",
            world,
            "--out",
            tmp_path / "run",
            "--preset",
            "smt-tiny",
            "--steps",
            1,
            *changes,
        )[0]
        == 0
    )
    stored = json.loads((tmp_path / "run" / "run.json").read_text())["settings"]
    assert (stored["curriculum"], stored["parsing"], stored["hold"]) == ([[0.5, 0.5]], False, 0.5)


def test_presets_are_listed(cli):
    names = {preset["name"] for preset in json.loads(cli("presets", "--json")[1])}
    sizes = ["smt-paper", "smt-small", "smt-tiny", "transformer-paper", "transformer-small"]
    systems = [
        "mac",
        "film",
        "stack-nmn",
        "vilbert",
        "mdetr",
        "ns-vqa",
        "vector-nmn",
        "cosatt",
        "tmn",
        "glt",
    ]
    systems += ["vector-nmn-gt", "smt-gt-function", "smt-gt-program"]
    assert names == {
        *sizes,
        "smt-sets",
        "smt-words",
        "question-only",
        *systems,
        *(f"{it}-paper" for it in systems),
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train nowhere --out new", "nowhere: no such file or folder"),
        ("train . --out new --preset smt-smal", "Did you mean 'smt-small'"),
        ("train . --out new --set steps", "--set takes KEY=VALUE"),
        ("train . --out new --set hold=0.1 --set hold=0.2", "hold is given twice"),
        ("train . --out new --set precision=bfloat16", "precision would have no effect"),
        ("train . --out new --resume", "new is not a run"),
        ("evaluate . .", "is not a run"),
        ("prepare .", "not a known layout"),
        ("prepare . --features clever", "--features clever: no such file or folder. Give scene"),
        ("prepare . --scenes a --images b", "goes with no --images"),
        ("prepare . --features scene --images b", "reads no pictures"),
        ("ask nowhere.png Why?", "nowhere.png: No such file"),
        ("train-detector . --out new.pt", "must end in .safetensors"),
        ("generate new --scenes 0", "must be from 1 to"),
        ("generate new --templates nowhere", "no such folder of templates"),
    ],
)
def test_bad_input_exits_2_with_one_message(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    code, out, err = cli(*arguments.split())
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert list(tmp_path.iterdir()) == []


def test_the_demo_prints_what_its_runs_score(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "SCENES", 10)
    monkeypatch.setattr(demo, "STEPS", dict.fromkeys(demo.STEPS, 3))
    code, out, _ = cli("demo", "--out", tmp_path)
    assert code == 0
    report = (tmp_path / "report.html").read_text("utf-8")
    summary = report.partition('class="summary"')[2].partition("</table>")[0]
    assert re.search("Unseen compositions.*Seen compositions", summary)
    for preset in ("question-only", "smt-tiny", "smt-sets"):
        row = next(line.split() for line in out.splitlines() if line.startswith(preset))
        for column, split in [(1, "val"), (5, "test")]:
            score = smtvqa.evaluate(tmp_path / preset, tmp_path / "world", split=split)
            assert row[column] == f"{score.accuracy:.1f}"
        cells = summary.partition(preset)[2].partition("</tr>")[0]
        assert re.findall("<b>(.*?)</b>", cells) == [row[5], row[1]]

    *_, truth, command, answer, _, last = out.splitlines()
    assert last.endswith(str(tmp_path / "report.html"))
    assert "Report on smt-sets, smt-tiny" in report
    assert cli(*shlex.split(command)[2:])[1] == f"{answer}\n"
    assert truth.endswith(f"The true answer is {answer.split()[0]}.")
