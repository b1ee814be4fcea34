"""`train --from`, and words that are read as their nearest known one."""

import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch

import smtvqa
from smtvqa import InputError
from smtvqa.data.source import Source
from smtvqa.runs.checkpoints import load_model, new_model
from smtvqa.runs.encoder import Encoder
from smtvqa.runs.run import Run
from smtvqa.text.neighbours import Neighbours
from smtvqa.training.anchor import Anchor
from smtvqa.training.fine_tuning import inherit_weights
from smtvqa.training.trainer import Trainer
from smtvqa.world.scenes import DIRECTIONS
from tests.support.training import TRAINED_SETS, same_tensors

VECTORS = (
    "5 3\ncube 1 0 0\nsphere 0 1 0\n. . . 1 1 1\nbox 0.9 0.1 0\norb 0.2 0.9 0.1\nzebra 0 0 1\n"
)


@pytest.fixture
def vectors(tmp_path):
    (tmp_path / "vectors.txt").write_text(VECTORS)
    return tmp_path / "vectors.txt"


@pytest.fixture
def scene(val_scenes):
    return json.loads(val_scenes.read_text())["scenes"][0]


@pytest.fixture
def reworded(world, question_file):
    """The training questions with a new word for cube, and a new answer for metal."""
    text = (world / "questions" / "CLEVR_train_questions.json").read_text()
    questions = json.loads(text)["questions"]
    for it in questions:
        it["question"] = it["question"].replace("cubes", "boxes").replace("cube", "box")
        it["answer"] = it["answer"].replace("metal", "steel")
    return {
        "source": question_file(questions),
        "scenes": world / "scenes" / "CLEVR_train_scenes.json",
    }


@pytest.mark.parametrize("preset", ["smt-sets", "smt-tiny", "transformer-small", "question-only"])
def test_growing_leaves_every_old_answers_score_as_it_was(
    quick_train, world, split_of, tmp_path, preset
):
    parent = Run.open(quick_train(tmp_path / "run", preset=preset).folder)
    new = split_of(["Whither hath the purplish gizmo wandered, my friend?"] * 2, [12, 3])
    tags = [["vocative"] * len(words) for words in new.column("words")]
    changed = new.questions.to_pydict() | {"answer": ["12", "12"], "tags": tags}
    new = replace(new, questions=pa.table(changed))
    grown = replace(parent, vocabulary=parent.vocabulary.grown(new, 8000, 10))
    assert grown.vocabulary.answers == [*parent.vocabulary.answers, "12"]
    assert grown.vocabulary.tokenizer.encode(["gizmo"])[0][0] >= len(parent.vocabulary.tokenizer)
    assert len(grown.vocabulary.tags) > len(parent.vocabulary.tags)

    inherit_weights(model := new_model(grown).eval(), grown, parent)
    split, rows = Source(world).split("train"), np.arange(64)
    before = load_model(parent)(Encoder(parent).encode(split).batch(rows)).logits_BA
    after = model(Encoder(grown).encode(split).batch(rows)).logits_BA
    old = len(parent.vocabulary.answers)
    torch.testing.assert_close(after[:, :old], before[:, :old], atol=1e-5, rtol=0)


def test_smt_sets_learns_a_word_and_an_answer_and_forgets_little(reworded, world, tmp_path, cli):
    out = tmp_path / "run"
    command = ["train", reworded["source"], "--scenes", reworded["scenes"], "--out", out]
    command += ["--steps", 200, "--from", TRAINED_SETS]
    code, _, err = cli(*command)
    assert code == 0 and "with 2 new words and 1 new answer" in err
    assert smtvqa.evaluate(TRAINED_SETS, **reworded).accuracy < 85
    assert smtvqa.evaluate(out, **reworded, split="all").accuracy > 95
    assert smtvqa.evaluate(out, **reworded).on_trained_pictures == 0
    kept = smtvqa.evaluate(out, world, features="scene").types
    assert kept["count"].accuracy > 90 and kept["exist"].accuracy > 90
    assert cli(*command, "--resume")[0] == 0


def about_each_picture(pictured, question, answer):
    """Rows, whose answers are a function of each picture's objects."""
    scenes = json.loads((pictured / "scenes" / "CLEVR_val_scenes.json").read_text())["scenes"]
    return [
        {
            "image": str(pictured / "images" / "val" / it["image_filename"]),
            "question": question,
            "answer": answer(it["objects"]),
        }
        for it in scenes
    ]


def test_a_run_from_the_shipped_model_has_the_new_word_and_reads_pictures(pictured, tmp_path):
    rows = about_each_picture(pictured, "How many gizmos are there?", len)
    run = smtvqa.train(rows, tmp_path / "run", from_run="clevr", steps=2).folder
    questions = ["How many things are there?", rows[0]["question"]]
    old, new = smtvqa.load(run).ask(rows[0]["image"], questions)
    assert (old.answer, new.unknown_words) == (str(rows[0]["answer"]), [])


def test_answers_that_smt_words_cannot_give_are_refused(pictured, tmp_path):
    rows = about_each_picture(pictured, "Which mood?", lambda it: ("warm", "cold")[len(it) % 2])
    message = r"100% of .* others: '(warm|cold)'.* --preset smt-sets --features clevr, without"
    with pytest.raises(InputError, match=message):
        smtvqa.train(rows, tmp_path / "run", from_run="clevr", steps=1)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("loss", "expected"), [(0, [0, 0.7, 0.2]), (1, [0.197, 0.997, 0.2])])
def test_the_anchor_holds_against_a_weak_pull_until_it_has_to_give_way(loss, expected):
    """The least of (w - t)^2 / 2 + a |w| is at t - a, or at 0. The last weight is free."""
    model = torch.nn.ParameterDict({"w": torch.zeros(3)})
    anchor, optimizer = Anchor(model, 0.3, steps=100), torch.optim.SGD(model.parameters(), 0.3)
    anchor.set_at({"w": torch.tensor([0, 0, torch.nan])})
    for _ in range(100):
        model["w"].grad = model["w"].detach() - torch.tensor([0.2, 1, 0.2])
        with anchor.holding(loss):
            optimizer.step()
    assert model["w"].tolist() == pytest.approx(expected, rel=1e-4, abs=0)


def test_anchored_training_resumes_exactly_without_its_parent(run, reworded, tmp_path, monkeypatch):
    def train(name, **options):
        return smtvqa.train(out=tmp_path / name, steps=8, **reworded, **options).folder

    whole, step = train("whole", from_run=run), Trainer.step
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Trainer, "step", lambda it: step(it) / (it.state.step != 6))
        train("broken", from_run=run)
    train("broken", resume=True)
    assert same_tensors(tmp_path / "broken/last.safetensors", whole / "last.safetensors")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preset": "smt-sets"}, "is a smt-tiny run. Drop --preset"),
        ({"settings": {"width": 32}}, "do not fit another width"),
        ({"features": "clevr"}, "was trained on features from 'scene'"),
    ],
)
def test_what_cannot_be_inherited_is_refused(run, pictured, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        smtvqa.train(pictured, tmp_path / "new", from_run=run, **options)
    assert not (tmp_path / "new").exists()


def test_runs_from_different_starts_are_never_averaged(run, world, tmp_path):
    first = smtvqa.train(world, tmp_path / "first", from_run=run, steps=1).folder
    second = smtvqa.train(world, tmp_path / "second", from_run=first, steps=1, seed=1).folder
    assert [it.name for it in smtvqa.compare(world, [first, second])] == [
        "smt-tiny from=run",
        "smt-tiny from=first",
    ]


def test_a_new_word_is_read_as_its_neighbour_and_a_far_one_is_declined(vectors, scene):
    model = smtvqa.load(TRAINED_SETS, embeddings=vectors)
    near, plain = (
        model.ask(scene, f"Is there a {it}?")
        for it in ("box left of the orb", "cube left of the sphere")
    )
    assert near == replace(plain, read_as={"box": "cube", "orb": "sphere"})
    far = model.ask(scene, "Is there a zebra left of the box?")
    assert (far.answer, far.unknown_words) == (None, ["zebra"])
    assert smtvqa.load(TRAINED_SETS).ask(scene, "Is there a box?").answer is None
    assert smtvqa.load(TRAINED_SETS, guess=True).ask(scene, "Is there a zebra?").answer == "yes"


def test_with_embeddings_a_new_word_starts_as_its_neighbour(
    reworded, vectors, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    settings = {"learning_rate": 1e-9}
    smtvqa.train(
        out="run",
        from_run=TRAINED_SETS,
        embeddings=vectors.name,
        steps=1,
        settings=settings,
        **reworded,
    )
    monkeypatch.chdir(tmp_path / "run")
    run = Run.open(".")
    (box,), (cube,) = run.vocabulary.tokenizer.encode(["box", "cube"])
    concepts = load_model(run).lexicon.entries["concept"]
    assert (
        box != cube
        and torch.allclose(concepts[box], concepts[cube], atol=1e-6)
        and concepts[box].norm() > 0.1
    )
    assert Encoder(run).neighbours.of(["orb"]) == {"orb": "sphere"}
    vectors.unlink()
    assert (
        smtvqa.load(".").ask({"objects": [], "directions": DIRECTIONS}, "Is there a box?").answer
        == "no"
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("cube 1 0\nbox 1 x\n", "line 2: expected a word and then 2 numbers"),
        ("", "holds no word vectors"),
    ],
)
def test_a_bad_vector_file_is_named(vectors, content, message):
    vectors.write_text(content)
    with pytest.raises(InputError, match=message):
        Neighbours(str(vectors), ["cube"]).of(["box"])
