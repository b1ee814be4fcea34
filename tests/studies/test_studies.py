import csv
import json
import shutil
import statistics

import pytest
import torch
from PIL import Image

import smtvqa
from smtvqa import InputError
from smtvqa.cli.options import parse_variation
from smtvqa.core.schema import CLOSURE_TESTS
from smtvqa.studies import job, running
from smtvqa.studies.plan import STUDIES, rows_of
from smtvqa.training.trainer import Trainer

SMALL = {"width": 8, "batch_size": 8, "validations": 2}


@pytest.fixture
def closure(val_questions, question_file, tmp_path):
    for place, test in enumerate(CLOSURE_TESTS):
        question_file(val_questions[place::40], f"=closure_$1/{test}_val.json")
    return tmp_path / "=closure_$1"


@pytest.fixture
def here(monkeypatch):
    """Jobs run in this process, which spares importing PyTorch for each. Lists those that ran."""
    ran = []

    def run_all(plan, waiting, _):
        for row, seed in waiting:
            ran.append((row.name, seed))
            job.main(job.described(plan, row, seed))
        return []

    monkeypatch.setattr(running, "run_all", run_all)
    return ran


def table(path):
    with path.with_suffix(".csv").open(encoding="utf-8-sig", newline="") as file:
        return {row["model"]: row for row in csv.DictReader(file)}


@pytest.mark.parametrize("paper", [False, True])
@pytest.mark.parametrize("name", STUDIES)
def test_every_row_has_a_preset_of_the_asked_size(name, paper):
    rows = rows_of(name, paper=paper, settings={}, preset=None, vary=None)
    sized = [row.config.preset for row in rows if row.preset not in ("smt-sets", "question-only")]
    assert len(sized) >= 2 and all(it.endswith("-paper") == paper for it in sized)


def test_a_study_reports_what_its_runs_score_and_never_repeats_one(world, closure, here, tmp_path):
    options = {
        "data": world,
        "out": tmp_path / "out",
        "tests": [closure],
        "steps": 4,
        "settings": SMALL,
    }
    path = smtvqa.study("table2", seeds=2, **options)
    runs = sorted((tmp_path / "out" / "runs").glob("*parsing*/seed-?"))
    scores = [smtvqa.evaluate(run, closure, scenes=world) for run in runs]
    row = table(path)["Without parsing"]
    assert float(row["test =closure_$1 mean"]) == pytest.approx(
        statistics.mean(it.accuracy for it in scores)
    )
    assert float(row["test =closure_$1 or_mat std"]) == pytest.approx(
        statistics.stdev(it.sets["or_mat"].accuracy for it in scores)
    )
    assert (row["runs"], row["steps"], row["input"], row["supervision"]) == (
        "2",
        "4",
        "scene",
        "answers",
    )
    assert row["published CLOSURE"] == "67.8 ± 2.6" and "not like for like" in path.read_text(
        "utf-8"
    )
    assert r"{test =closure\_\$1}" in path.with_suffix(".tex").read_text("utf-8")

    shutil.rmtree(tmp_path / "out" / "runs")
    assert table(smtvqa.study("table2", seeds=1, **options)) == table(path)
    smtvqa.study("figure4", seeds=1, **options)
    assert here[6:] == [("Losses times 100", 0)]
    for name in ("table2", "table2-time", "figure4"):
        with Image.open(tmp_path / "out" / f"{name}.png") as picture:
            assert len(picture.convert("RGB").getcolors(1 << 20)) > 50
    result = json.loads(next((tmp_path / "out").glob("results/*sparsity*/seed-0.json")).read_text())
    (maps,) = (it["module_weights"] for it in result["tests"].values())
    assert maps.keys() == CLOSURE_TESTS.keys()
    assert all(sum(layer) == pytest.approx(1, abs=0.002) for it in maps.values() for layer in it)

    assert 50 < float(row["selectivity on =closure_$1 mean"]) <= 100

    with pytest.raises(InputError, match="steps was 4 and is now 5"):
        smtvqa.study("table2", **options | {"steps": 5})


def test_a_test_without_templates_is_one_part(world, val_questions, question_file, here, tmp_path):
    kept = ("image_filename", "image_index", "question", "answer")
    bare = question_file([{key: it[key] for key in kept} for it in val_questions[:20]])
    options = {"steps": 1, "seeds": 1, "settings": SMALL, "tests": [bare]}
    rows = table(smtvqa.study("figure4", data=world, out=tmp_path / "out", **options))
    assert 50 < float(rows["SMT"]["selectivity on questions mean"]) <= 100
    assert (tmp_path / "out" / "figure4-accuracy.png").exists()  # the maps took the bars' name


def test_selectivity_tells_choosing_from_mixing_where_mean_weights_do_not():
    mixing = torch.tensor([[[0.5, 0.5], [0.5, 0.5]], [[0.5, 0.5], [0.0, 0.0]]])
    choosing = torch.tensor([[[1.0, 0.0], [0.5, 0.5]], [[0.0, 1.0], [0.0, 0.0]]])
    assert job.mean_weights(mixing) == job.mean_weights(choosing) == [[0.5, 0.5]] * 2
    assert job.selectivity([mixing]) == 50
    assert job.selectivity([choosing]) == pytest.approx(250 / 3)


def test_a_stopped_study_resumes_and_its_tests_change_no_weight(
    world, closure, here, tmp_path, monkeypatch, capsys
):
    options = {"data": world, "steps": 6, "seeds": 1, "settings": SMALL, "vary": ("dropout", [0.2])}
    smtvqa.study("sweep", out=tmp_path / "plain", **options)
    with monkeypatch.context() as patch:
        step = Trainer.step
        patch.setattr(Trainer, "step", lambda it: step(it) if it.state.step < 4 else 1 / 0)
        with pytest.raises(ZeroDivisionError):
            smtvqa.study("sweep", out=tmp_path / "stopped", tests=[closure], **options)
    smtvqa.study("sweep", out=tmp_path / "stopped", tests=[closure], **options)
    assert "resuming from step 3" in capsys.readouterr().err
    plain, stopped = (
        next((tmp_path / it).rglob("model.safetensors")) for it in ("plain", "stopped")
    )
    assert plain.read_bytes() == stopped.read_bytes()


def test_a_row_whose_needs_are_not_met_is_named_and_left_empty(
    world, val_questions, question_file, here, tmp_path
):
    bare = [{k: v for k, v in it.items() if k != "program"} for it in val_questions]
    options = {"steps": 1, "seeds": 1, "only": ["tmn", "Question only"], "settings": SMALL}
    rows = table(
        smtvqa.study(
            "table1", data=world, out=tmp_path / "a", tests=[question_file(bare)], **options
        )
    )
    assert (
        rows["TMN"]["val mean"]
        and not rows["TMN"]["test questions mean"]
        and rows["Question only"]["test questions mean"]
    )
    assert rows["MAC"]["runs"] == "0"

    smtvqa.prepare(
        question_file(bare),
        scenes=world / "scenes" / "CLEVR_val_scenes.json",
        out=tmp_path / "bare",
    )
    path = smtvqa.study("table1", data=tmp_path / "bare", out=tmp_path / "b", **options)
    assert "TMN was left out: tmn needs true programs" in path.read_text("utf-8")


@pytest.mark.system
def test_runs_go_side_by_side_and_one_failure_spares_the_rest(cli, world, tmp_path):
    changes = [f"--set={key}={value}" for key, value in SMALL.items()]
    command = [
        "study",
        "sweep",
        "--data",
        world,
        "--out",
        tmp_path / "out",
        "--seeds",
        1,
        "--minutes",
        0.005,
    ]
    code, _, err = cli(*command, "--vary", "init_std=0.1,1e9", "--jobs", 2, *changes)
    assert (
        code == 2 and "init_std=1000000000.0, seed 0 failed with status 2: error: the loss" in err
    )
    assert [row["runs"] for row in table(tmp_path / "out" / "sweep").values()] == ["1", "0"]


def test_a_budget_in_minutes_becomes_steps(train_split, monkeypatch):
    clock = [0.0]
    for name in ("perf_counter", "process_time"):
        monkeypatch.setattr(job.time, name, lambda: clock[0])
    monkeypatch.setattr(Trainer, "step", lambda _: clock.__setitem__(0, clock[0] + 0.05))
    (row,) = rows_of("sweep", paper=False, settings=SMALL, preset=None, vary=("modules", [1]))
    assert job.steps_in(20, row.config, train_split) == 24_000


def test_each_job_gets_a_gpu_of_those_that_are_visible(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,3")
    assert [it["CUDA_VISIBLE_DEVICES"] for it in running.slots(3)] == ["5", "3", "5"]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("a=1, 2", [1, 2]),
        ("a=adam,muon", ["adam", "muon"]),
        ("a=.5,True", [0.5, True]),
        ("a=[],[[0.5,0.2]]", [[], [[0.5, 0.2]]]),
    ],
)
def test_a_variation_takes_any_kind_of_value(text, values):
    assert parse_variation(text) == ("a", values)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("tabel1", {}, "Did you mean 'table1'"),
        ("table1", {"only": ["mack"]}, "Did you mean 'mac'"),
        ("table2", {"settings": {"widht": 8}}, "Did you mean 'width'"),
        ("table2", {"vary": ("modules", [1])}, "are for the study sweep"),
        ("table2", {"minutes": 1, "steps": 1}, "not both"),
        ("table2", {"seeds": 0}, "--seeds must be above 0"),
        ("sweep", {"vary": ("modules", [0])}, "modules must be at least 1"),
        ("figure4", {}, "Name one with --test"),
    ],
)
def test_a_bad_study_is_refused_before_anything_is_written(world, tmp_path, name, options, message):
    with pytest.raises(InputError, match=message):
        smtvqa.study(name, data=world, out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
