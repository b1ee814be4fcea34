"""The path that answers from the whole picture, and its place in `train`."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import smtvqa
from smtvqa import InputError
from smtvqa.core.batch import Batch, Output
from smtvqa.core.schema import Example, Regions
from smtvqa.data.dataset import EncodedSplit
from smtvqa.data.prepared import Split
from smtvqa.data.vocabulary import Vocabulary
from smtvqa.models import Model
from smtvqa.models.whole import Mixture
from smtvqa.runs.run import WHOLE_PATH, Run
from smtvqa.training import train, whole
from smtvqa.training.names import NameVectors
from smtvqa.training.whole_fitting import Examples, fit_path, question_only
from smtvqa.vision.aligned import AlignedNetwork
from smtvqa.vision.choice import named_extractor
from tests.support.own_data import colour_rows, table
from tests.support.pretrained_models import saved_siglip

THINGS = ["cup", "lamp", "sink", "bed", "door", "sofa", "desk", "plant"]
GRID = np.array([(x, y, x + 1, y + 1) for y in range(2) for x in range(2)]) / 2


def rooms(count, seed):
    """Four things on a grid, each a feature of its own, and questions about their neighbours."""
    rng, regions, rows = np.random.default_rng(seed), {}, []
    for name in map(str, range(count)):
        places = rng.permutation(len(THINGS))[:4]
        regions[name] = Regions.in_boxes(np.eye(len(THINGS))[places], GRID)
        first, second, third, fourth = (THINGS[it] for it in places)
        rows += [(name, f"what is right of the {first}", second)]
        rows += [(name, f"what is above the {fourth}", second)]
        rows += [(name, f"what is left of the {fourth}", third)]
    examples = [Example(str(n), "set", *row) for n, row in enumerate(rows)]
    made = {"source": "rooms", "fingerprint": "", "extractor": "own:rooms#0"}
    return Split.build(examples, regions, **made, reads_parses=False)


@pytest.fixture(scope="module")
def fitted():
    split = rooms(40, 0)
    vocabulary = Vocabulary.learn(split, 1000)
    texts = vocabulary.sizes.token_texts, vocabulary.answers
    names = NameVectors(
        *(torch.tensor([[float(it == thing) for thing in THINGS] for it in own]) for own in texts)
    )
    targets = split.rule.soft_targets(split.questions, vocabulary.answers)
    examples = Examples.of(split, EncodedSplit(split, vocabulary, "heads"), targets)
    torch.manual_seed(0)
    return vocabulary, examples, fit_path(examples, vocabulary, names, 100)


def asked_about(vocabulary, split):
    truths = torch.tensor([vocabulary.answers.index(it) for it in split.column("answer")])
    return EncodedSplit(split, vocabulary, "heads"), truths


def test_it_finds_a_neighbour_by_its_name_and_shows_where(fitted):
    vocabulary, examples, path = fitted
    encoded, truths = asked_about(vocabulary, rooms(30, 1))
    model = Mixture(None, path, vocabulary.sizes).eval()
    output = model(encoded.batch(np.arange(90)))
    is_right = output.logits_BA.argmax(dim=1) == truths
    assert is_right.float().mean() > 0.85
    lit = output.whole.cells_BN.argmax(dim=1) == torch.tensor([1, 1, 2] * 30)
    assert lit[is_right].float().mean() > 0.9
    assert (question_only(examples, encoded, 8, 1000) == truths.numpy()).mean() < 0.35
    alone = model(encoded.batch(np.array([1]))).logits_BA[0]  # a shorter one, without padding
    torch.testing.assert_close(alone, output.logits_BA[1], atol=1e-4, rtol=1e-4)


class Says(Model):
    def __init__(self, answers_B):
        super().__init__()
        self.logits_BA = 30.0 * torch.nn.functional.one_hot(answers_B, 9)  # with a further count

    def forward(self, batch: Batch) -> Output:
        return Output(self.logits_BA)


@pytest.mark.parametrize(
    ("share", "agrees", "decides"),
    [(0.1, True, False), (0.1, False, False), (0.9, True, True), (0.9, False, True)],
)
def test_steps_are_shown_only_for_an_answer_that_they_gave(fitted, share, agrees, decides):
    vocabulary, _, path = fitted
    batch = asked_about(vocabulary, rooms(1, 0))[0].batch(np.arange(3))
    own_B = Mixture(None, path, vocabulary.sizes)(batch).logits_BA.argmax(dim=1)
    said_B = own_B if agrees else torch.full_like(own_B, 8)
    (path := path.grown(vocabulary.sizes).eval()).shares_K.fill_(share)
    output = Mixture(Says(said_B), path, vocabulary.sizes)(batch)
    assert output.whole.decides_B.tolist() == [decides] * 3
    assert torch.equal(output.logits_BA.argmax(dim=1), own_B if decides else said_B)
    assert output.logits_BA.exp().sum(dim=1).tolist() == pytest.approx([1] * 3)


def test_a_corrected_answer_replaces_the_remembered_one(fitted):
    vocabulary, examples, path = fitted
    one = examples.take(np.array([0]))
    corrected = replace(one, answers_Q=(one.answers_Q + 1) % 8)
    tuned = fit_path(corrected, vocabulary, None, 1, path.grown(vocabulary.sizes))
    change = tuned.memory.answers_M.bincount() - path.memory.answers_M.bincount()
    assert change.abs().sum() == 2 and change[corrected.answers_Q] == 1


@pytest.fixture(scope="module")
def siglip(tmp_path_factory):
    return saved_siglip(tmp_path_factory.mktemp("siglip"))


@torch.inference_mode()
def test_a_single_cell_is_siglips_own_vector_for_the_picture(siglip):
    network, picture = AlignedNetwork(str(siglip)), Image.new("RGB", (32, 32), "red")
    cell = network.cells([picture], 1)[0]
    tower = network._vision
    pixels = torch.tensor([1.0, -1, -1]).view(1, 3, 1, 1).expand(-1, -1, 32, 32).to(tower.dtype)
    own = tower.head(tower(pixels).last_hidden_state).float()
    assert torch.cosine_similarity(cell, own) > 0.999


def test_text_needs_a_siglip_and_a_grid(backbone, siglip):
    with pytest.raises(InputError, match="goes with a grid"):
        named_extractor(f"{backbone},boxes=clevr,text={siglip}")
    with pytest.raises(InputError, match="Name it beside one of them, with ,text="):
        named_extractor(f"hf:{siglip}")


def test_from_a_folder_with_a_test_split(backbone, siglip, tmp_path, monkeypatch, cli):
    data, run = tmp_path / "data", tmp_path / "run"
    table(data / "train.csv", colour_rows(data, range(60)))
    table(data / "test.csv", colour_rows(data, range(60, 69)))
    monkeypatch.setattr(whole, "_SHORTEST_TRIAL", 1)
    monkeypatch.setattr(whole, "_LONGEST_TRIAL_SHARE", 0)
    monkeypatch.setattr(whole, "_STANDARD_ERRORS", 100)
    options = ("train", data, "--out", run, "--features", f"{backbone},text={siglip}", "--steps=20")
    with monkeypatch.context() as patch:
        patch.setattr(train, "add_whole_path", lambda *_: (_ for _ in ()).throw(InputError("cut")))
        assert cli(*options)[0] != 0
    assert "unfinished" in Run.open(run).shortfall()

    code, out, err = cli(*options, "--resume")
    assert code == 0 and "giving up smt-sets" in err and "again on all 60 pictures" in err
    assert "accuracy: 100.0%" in out and "question-only model gets" in out
    assert Run.open(run).shortfall() is None

    scores = smtvqa.evaluate(run, data)
    assert (scores.split, scores.accuracy, scores.on_trained_pictures) == ("test", 100, 0)
    assert smtvqa.evaluate(run, data, split="train").on_trained_pictures == 60
    with pytest.raises(InputError, match="trained on every picture"):
        smtvqa.evaluate(run, data, split="val")

    it = smtvqa.load(run).explain(data / "photos/60.png", "What colour is it?")
    assert (it.answer, it.steps, it.ending, it.whole.share) == ("red", [], None, 1)
    assert sum(it.whole.leads.values()) == pytest.approx(
        np.log(it.confidence / it.likeliest[it.whole.rival]), abs=1e-3
    )
    assert "from the whole picture" in repr(it) and "from the whole picture" in it._repr_html_()

    (run / WHOLE_PATH).write_bytes((run / "model.safetensors").read_bytes())
    with pytest.raises(InputError, match=f"{WHOLE_PATH} does not fit"):
        smtvqa.load(run)


def test_without_a_test_split_the_held_back_pictures_stay_unseen(backbone, tmp_path):
    rows = table(tmp_path / "questions.csv", colour_rows(tmp_path, range(20)))
    run = smtvqa.train(rows, tmp_path / "run", features=backbone, steps=2).folder
    settings = json.loads((run / "run.json").read_text())["settings"]
    assert settings["whole_picture"] and not settings["refit"]
    scores = smtvqa.evaluate(run, rows)
    assert (scores.total, scores.on_trained_pictures, scores.chose_checkpoint) == (2, 0, 2)


@pytest.mark.parametrize("setting", ["whole_picture", "refit"])
def test_its_settings_are_refused_where_they_cannot_apply(quick_train, tmp_path, setting):
    with pytest.raises(InputError, match=f"the setting {setting}"):
        quick_train(tmp_path / "run", settings={setting: True})
