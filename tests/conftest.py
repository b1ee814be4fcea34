import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings

import smtvqa
from smtvqa.cli.main import main
from smtvqa.core.files import cache_folder
from smtvqa.core.schema import Example, Regions
from smtvqa.data.prepared import Split
from smtvqa.data.source import Source
from smtvqa.data.vocabulary import Vocabulary
from smtvqa.text.parser import locate_parser
from tests.support.training import QUICK

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "browser" in item.fixturenames:
            item.add_marker(pytest.mark.system)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """The parser comes from the user's cache, and nothing else goes into it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SMTVQA_PARSER", str(locate_parser()))
        patch.setenv("SMTVQA_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        patch.setenv("OMP_NUM_THREADS", "1")
        patch.setattr("smtvqa.training.detector.DEFAULT_BACKBONE", "none")  # no download
        torch.set_num_threads(1)
        yield cache_folder()


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("SMTVQA_REAL_DATA"):
        pytest.skip("SMTVQA_REAL_DATA does not name a folder of real CLEVR and CLOSURE files")
    return Path(os.environ["SMTVQA_REAL_DATA"])


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    """200 training and 200 validation questions."""
    folder = tmp_path_factory.mktemp("data") / "world"
    smtvqa.generate(folder, scenes=20, hops=1)
    return folder


@pytest.fixture(scope="session")
def pictured(tmp_path_factory):
    """12 training and 20 validation scenes, with their pictures."""
    folder = tmp_path_factory.mktemp("data") / "pictured"
    smtvqa.generate(folder, scenes=12, hops=0, images=True, seed=5)
    return folder


@pytest.fixture(scope="session")
def train_split(world):
    return Source(world).split("train")


@pytest.fixture(scope="session")
def vocabulary(train_split):
    return Vocabulary.learn(train_split, 1000)


@pytest.fixture(scope="session")
def split_of():
    """Builds a split from questions, each about a picture with that many random regions."""

    def build(questions, region_counts=None, features=17):
        rng = np.random.default_rng(0)
        regions = {
            str(row): Regions(rng.random((n, features)), rng.random((n, 4)), rng.random((n, 2)))
            for row, n in enumerate(region_counts or [3] * len(questions))
        }
        examples = [Example(i, "set", i, q, "yes") for i, q in zip(regions, questions, strict=True)]
        return Split.build(examples, regions, source="test", fingerprint="", extractor="scene")

    return build


@pytest.fixture(scope="session")
def quick_train(world):
    def train(out, source=world, preset="smt-tiny", steps=6, settings=(), **options):
        settings = QUICK | dict(settings)
        return smtvqa.train(source, out, preset=preset, steps=steps, settings=settings, **options)

    return train


@pytest.fixture(scope="session")
def run(quick_train, tmp_path_factory):
    return quick_train(tmp_path_factory.mktemp("runs") / "run", steps=60).folder


@pytest.fixture
def cli(monkeypatch, capsys):
    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["smtvqa", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return call


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    """A --features for any pictures, with random weights."""
    from tests.support.pretrained_models import saved_model

    return f"hf:{saved_model(tmp_path_factory.mktemp('resnet'), 'resnet')},size=32,regions=4"


@pytest.fixture(scope="module")
def browser():
    from tests.support.browsing import chromium

    with chromium() as opened:
        yield opened


@pytest.fixture
def val_scenes(world):
    return world / "scenes" / "CLEVR_val_scenes.json"


@pytest.fixture
def val_questions(world):
    return json.loads((world / "questions" / "CLEVR_val_questions.json").read_text())["questions"]


@pytest.fixture
def question_file(tmp_path):
    def write(questions, name="questions.json", **top):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps({"questions": questions, **top}))
        return path

    return write
