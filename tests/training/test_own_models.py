"""A user's own model class, preset file and installed package."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass, field

import pytest
import torch
from torch import nn

import smtvqa
from smtvqa import InputError
from smtvqa.core.schema import ATTRIBUTES
from smtvqa.models import MODELS, Need
from smtvqa.runs.config import USUAL_STEPS, RunConfig
from smtvqa.training.trainer import Trainer
from tests.support.own_code import Bag, Halves
from tests.support.training import QUICK, same_tensors

TINY = QUICK | {"heads": 2}
SETTINGS = {"hidden": 6, "shift": -0.5, "note": "x", "batch_size": 16, "validations": 2}


def about(folder):
    return json.loads((folder / "run.json").read_text())


@pytest.fixture(scope="module")
def bag(world, tmp_path_factory):
    out = tmp_path_factory.mktemp("own") / "bag"
    return smtvqa.train(world, out, model=Bag, steps=8, settings=SETTINGS).folder


def test_the_exported_classes_are_the_real_ones():
    assert issubclass(MODELS["smt"], smtvqa.Model)
    assert issubclass(MODELS["smt"].settings_type, smtvqa.Settings)
    assert all(isinstance(getattr(smtvqa, it), type) for it in smtvqa.__all__ if it[0].isupper())


def test_a_loaded_run_goes_wherever_a_folder_does(bag, run, world, val_scenes, tmp_path):
    loaded = smtvqa.load(bag, model=Bag)
    assert (loaded.model.words.embedding_dim, loaded.model.shift) == (6, -0.5)
    own, ours = smtvqa.compare(world, [loaded, run])
    assert (own.name, ours.name) == ("Bag", "smt-tiny")
    assert own.accuracy.mean == smtvqa.evaluate(loaded, world).accuracy
    smtvqa.predict(loaded, world, out=tmp_path / "answers.jsonl")
    assert len((tmp_path / "answers.jsonl").read_text().splitlines()) == 200
    page = smtvqa.report([loaded, run], out=tmp_path / "report.html", data=world).read_text()
    assert "Bag" in page
    explained = loaded.explain(json.loads(val_scenes.read_text())["scenes"][0], "Any cubes?")
    assert explained.answer in str(explained)
    explained.save(tmp_path / "why.html")


def test_it_resumes_to_the_same_weights_and_fine_tunes(bag, world, tmp_path, monkeypatch):
    out, step = tmp_path / "run", Trainer.step
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Trainer, "step", lambda it: step(it) / (it.state.step != 6))
        smtvqa.train(world, out, model=Bag, steps=8, settings=SETTINGS)
    with pytest.raises(InputError, match=r"train\(\.\.\., model=Bag\)"):
        smtvqa.train(world, out, resume=True)
    smtvqa.train(world, out, model=Bag, resume=True)
    assert same_tensors(out / "last.safetensors", bag / "last.safetensors")

    slow = {"learning_rate": 1e-9}
    tuned = smtvqa.train(world, tmp_path / "tuned", model=Bag, from_run=bag, settings=slow).folder
    torch.testing.assert_close(
        *(smtvqa.load(it, model=Bag).model.state_dict() for it in (bag, tuned))
    )


def test_a_run_opens_with_its_own_class_alone(bag, run, world, cli):
    code, _, error = cli("evaluate", bag, world)
    assert code == 2
    assert "smtvqa.load(RUN, model=Bag)" in error
    with pytest.raises(InputError, match="is the class Bag, and not your class Other"):
        smtvqa.load(bag, model=type("Other", (Bag,), {}))
    with pytest.raises(InputError, match="'smt', which needs no model="):
        smtvqa.load(run, model=type("smt", (MODELS["smt"],), {}))


def test_a_class_named_like_ours_is_not_ours(world, tmp_path):
    film = type("film", (Bag,), {})
    out = smtvqa.train(world, tmp_path / "run", model=film, steps=2).folder
    assert about(out)["model"] == about(out)["preset"] == "own:film"
    with pytest.raises(InputError, match="model=film"):
        smtvqa.load(out)


@pytest.mark.parametrize("name", ["this", "this:s", "own:this"])
def test_a_run_cannot_name_a_module_to_import(bag, tmp_path, name):
    shutil.copytree(bag, out := tmp_path / "run")
    (out / "run.json").write_text(json.dumps(about(bag) | {"model": name}))
    with pytest.raises(InputError, match=r"unknown model|whose code no run holds"):
        smtvqa.load(out)
    assert "this" not in sys.modules


def test_the_least_model_may_tie_weights_read_them_and_norm_batches(world, tmp_path):
    class Least(smtvqa.Model):
        def __init__(self, settings, sizes):
            super().__init__(settings, sizes)
            self.layer, self.norm = nn.Linear(sizes.features, sizes.answers), nn.BatchNorm1d(17)
            self.same, self.first = self.layer, self.layer.bias[0].item()

        def forward(self, batch):
            return smtvqa.Output(self.same(self.norm(batch.features_BNF.sum(1))))

    assert RunConfig.from_preset(None, Least).training.steps == USUAL_STEPS
    out = smtvqa.train(world, tmp_path / "run", model=Least, steps=4).folder
    assert smtvqa.evaluate(smtvqa.load(out, model=Least), world).total == 200
    assert smtvqa.train(world, tmp_path / "tuned", model=Least, from_run=out).steps == 4


def settings_with(**fields):
    body = {"__annotations__": dict.fromkeys(fields, int), **fields}
    return type("Mine", (smtvqa.Settings,), body)


def returning(change):
    return {"forward": lambda self, batch: change(Bag.forward(self, batch).logits_BA)}


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (returning(lambda it: it), r"must return smtvqa.Output\(logits\), not Tensor"),
        (returning(lambda it: smtvqa.Output(it[:, :3])), r"not \(batch, answers\)"),
        (returning(lambda it: smtvqa.Output(it, {"l2": it})), "'l2' must be a tensor of one"),
        ({"__init__": lambda self, sizes: None}, r"must take \(self, settings, sizes\)"),
        ({"__init__": smtvqa.Model.__init__}, "no weights"),
        ({"settings_type": dict}, "subclass of smtvqa.Settings"),
        ({"settings_type": settings_with(hidden=1)}, "put @dataclass"),
        ({"settings_type": dataclass(settings_with(steps=1), frozen=True)}, "also a setting"),
        ({"settings_type": dataclass(settings_with(a=field()), frozen=True)}, "plain default"),
        ({"defaults": {"hiden": 3}}, "Did you mean 'hidden'"),
    ],
)
def test_a_faulty_class_is_refused_before_anything_is_written(world, tmp_path, body, message):
    with pytest.raises(InputError, match=message):
        smtvqa.train(world, tmp_path / "run", model=type("Faulty", (Bag,), body), steps=2)
    assert not (tmp_path / "run").exists()


def test_a_preset_gives_another_model_only_its_training():
    wide = type("Wide", (Bag,), {"settings_type": dataclass(settings_with(width=7), frozen=True)})
    ours, own = RunConfig.from_preset("smt-tiny"), RunConfig.from_preset("smt-tiny", wide)
    assert (own.preset, own.model.width, own.training) == ("Wide+smt-tiny", 7, ours.training)
    assert (
        RunConfig.from_preset("smt-tiny", type("Sub", (MODELS["smt"],), {})).values == ours.values
    )


# Preset files.


def test_a_file_builds_on_a_preset_and_is_then_not_needed(world, tmp_path, cli):
    file, out = tmp_path / "smt-tiny.toml", tmp_path / "run"
    lines = [f"{key} = {value}" for key, value in (QUICK | {"epochs": 0.3}).items()]
    text = "\n".join(['base = "smt-tiny"', "[fine_tuning]", "steps = 3", "[settings]", *lines])
    file.write_text(text)
    command = ("train", world, "--out", out, "--preset", file)
    assert cli(*command)[0] == cli(*command, "--resume")[0] == 0
    expected = RunConfig.from_preset("smt-tiny").overridden(QUICK | {"epochs": 0.3}).about
    assert (about(out)["preset"], about(out)["settings"]) == (file.name, expected["settings"])
    file.write_text(text + "\nhold = 0.1")
    assert "has changed since" in cli(*command, "--resume")[2]
    file.unlink()
    assert smtvqa.train(world, tmp_path / "tuned", from_run=out).steps == 3
    assert about(tmp_path / "tuned")["settings"]["learning_rate"] == 8e-4


def test_files_of_one_name_are_told_apart(world, tmp_path):
    for model in ("smt", "transformer"):
        (file := tmp_path / "mine.toml").write_text(f'model = "{model}"')
        smtvqa.train(world, tmp_path / model, preset=file, steps=1, settings=TINY)
    rows = smtvqa.compare(world, [tmp_path / "smt", tmp_path / "transformer"])
    assert [it.name for it in rows] == ["mine.toml model=smt", "mine.toml model=transformer"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "cannot read the preset"),
        ("model = smt", "is not TOML"),
        ("steps = 3", r"unknown key 'steps'.* under \[settings\]"),
        ("settings = 3", "settings must be a table"),
        ('model = "smtt"', "Did you mean 'smt'"),
        ('base = "smt-tiny2"', "Did you mean 'smt-tiny'"),
        ('base = "mine.toml"', "not a file"),
        ('model = "film"\n[settings]\nlasso = 1', "unknown setting 'lasso'"),
        ("[fine_tuning]\nsteps = -1", "steps must be at least 0"),
    ],
)
def test_a_bad_file_is_named(world, tmp_path, text, message):
    if text:
        (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(InputError, match=f"mine.toml.*{message}"):
        smtvqa.train(world, tmp_path / "run", preset=tmp_path / "mine.toml")


# Installed packages.

PACKAGE = '''
from tests.support.own_code import Bag, Halves

class Offered(Bag):
    """A model from a package."""

    defaults = {"steps": 4, "batch_size": 16, "validations": 1}
'''
OFFERS = """[smtvqa.models]
bagged = a_plugin:Offered
broken = a_plugin:Missing
plain = json:loads
smt = a_plugin:Offered
"""


@pytest.fixture
def installed(tmp_path, monkeypatch, request):
    site = tmp_path / "site"
    (info := site / "a_plugin-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: a-plugin\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(OFFERS)
    (site / "a_plugin.py").write_text(PACKAGE)
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", f"{site}:{request.config.rootpath}", prepend=":")
    yield info
    sys.modules.pop("a_plugin", None)


def test_a_package_offers_its_model_to_the_command_line(installed, run, world, tmp_path, cli):
    assert cli("evaluate", run, world)[0] == 0
    assert "a_plugin" not in sys.modules
    code, listed, warnings = cli("presets")
    assert code == 0
    assert "A model from a package." in listed
    assert all(f"installed model '{name}'" in warnings for name in ("broken", "plain", "smt"))
    assert "cannot be imported" in cli("train", world, "--out", "x", "--preset", "broken")[2]

    out = tmp_path / "run"
    assert "4 steps" in cli("train", world, "--out", out, "--preset", "bagged")[1]
    assert cli("evaluate", out, world)[0] == 0
    assert "a_plugin" not in (out / "run.json").read_text()
    assert (
        RunConfig.from_preset(None, sys.modules["a_plugin"].Offered).about.items()
        <= about(out).items()
    )

    (installed / "entry_points.txt").write_text("[smtvqa.models]\nno equals sign\n")
    assert cli("presets")[0] == 0
    assert "If a package offers it, install that" in cli("evaluate", out, world)[2]


@pytest.mark.system
def test_a_study_takes_an_installed_model_and_a_file(installed, world, tmp_path):
    (file := tmp_path / "mine.toml").write_text('base = "bagged"')
    options = {"data": world, "out": tmp_path / "study", "seeds": 1}
    table = smtvqa.study("table1", preset="bagged", only=["bagged"], **options).read_text()
    assert "| bagged " in table
    assert "| mine.toml " in smtvqa.study("sweep", preset=file, **options).read_text()
    assert {it.name for it in (tmp_path / "study/runs").iterdir()} == {"bagged", "mine.toml"}


@pytest.mark.system
def test_help_imports_no_package(installed):
    command = [sys.executable, "-X", "importtime", "-m", "smtvqa", "train", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "smtvqa.presets" in imports
    assert "own_code" not in imports


class Labelled(Bag):
    @classmethod
    def needs(cls, settings):
        return {Need.LABELS}

    def __init__(self, settings, sizes):
        super().__init__(settings, sizes)
        self.sizes = sizes


@pytest.mark.parametrize("features", ["scene", "clevr"])
def test_a_model_is_told_what_the_features_indicate(pictured, features, tmp_path):
    smtvqa.prepare(pictured, features=features, out=tmp_path / "data")
    run = smtvqa.train(tmp_path / "data", tmp_path / "run", model=Labelled, steps=1).folder
    sizes = smtvqa.load(run, model=Labelled).model.sizes
    assert list(sizes.attributes.items()) == list(ATTRIBUTES.items())
    assert sum(sizes.feature_mean[:-2]) == pytest.approx(len(ATTRIBUTES), abs=0.01)


def test_a_model_that_needs_labels_refuses_generic_features(pictured, tmp_path):
    with pytest.raises(InputError, match=r"Labelled needs regions with labels.*'own:halves"):
        smtvqa.train(pictured, tmp_path / "run", model=Labelled, features=Halves(), steps=1)


class Unparsed(Bag):
    reads_parses = False


def test_a_model_that_reads_no_parse_never_needs_the_parser(
    world, run, val_scenes, tmp_path, monkeypatch
):
    smtvqa.prepare(world, out=(prepared := tmp_path / "data"))
    with monkeypatch.context() as patch:
        patch.setenv("SMTVQA_PARSER", "nowhere")
        for name, source in {"a": world, "b": prepared}.items():
            smtvqa.train(source, tmp_path / name, model=Unparsed, steps=4)
        loaded = smtvqa.load(tmp_path / "a", model=Unparsed)
        score = smtvqa.evaluate(loaded, prepared).accuracy
        scene = json.loads(val_scenes.read_text())["scenes"][0]
        assert loaded.ask(scene, "Which cubes aren't red?").unknown_words[-1] == "n't"
    assert about(tmp_path / "a")["parser"] == "words-1"
    assert same_tensors(*(tmp_path / it / "model.safetensors" for it in "ab"))
    for source in (world, prepared):
        assert smtvqa.compare(source, [loaded, run])[0].accuracy.mean == score
