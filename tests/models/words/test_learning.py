"""The whole model, trained on a user's scenes from answers alone."""

import json
from dataclasses import replace
from random import Random

import numpy as np
import pytest
import torch

import smtvqa
from smtvqa import InputError
from smtvqa.data.dataset import EncodedSplit
from smtvqa.models.words import SMTWords
from smtvqa.training.trainer import Trainer
from tests.support.training import same_tensors

COLORS, SHAPES = ("red", "blue", "green"), ("cube", "ball", "cone")
MEANINGS = {it: it for it in COLORS + SHAPES} | {"crimson": "red"}
UNSEEN = [("crimson", "cone"), ("not blue", "ball"), ("not crimson", "cone")]
OWN_QUESTIONS_ONLY = {"generated_questions": 0, "generated_share": 0, "validations": 1}


def scene(described, rng, name="scene.png"):
    corners = [(0.9 * rng.random(), 0.9 * rng.random()) for _ in described]
    objects = [
        it | {"box": [x, y, x + 0.05, y + 0.05]}
        for it, (x, y) in zip(described, corners, strict=True)
    ]
    return {"image_filename": name, "objects": objects}


def toys(rng, count=None):
    count = count or rng.randint(3, 7)
    return [{"color": rng.choice(COLORS), "shape": rng.choice(SHAPES)} for _ in range(count)]


def asked(objects, color, shape):
    negated, _, word = color.rpartition(" ")
    fitting = [it for it in objects if (it["color"] == MEANINGS[word]) != bool(negated)]
    return f"How many {shape}s are {color}?", str(sum(it["shape"] == shape for it in fitting))


def trained(folder, scenes, questions_about, steps, name="run", settings=(), **options):
    questions = [
        {"image_filename": it["image_filename"], "question": question, "answer": answer}
        for it in scenes
        for question, answer in questions_about(it["objects"])
    ]
    (folder / "scenes.json").write_text(json.dumps({"scenes": scenes}))
    (folder / "questions.json").write_text(json.dumps({"questions": questions}))
    return smtvqa.train(
        folder / "questions.json",
        folder / name,
        scenes=folder / "scenes.json",
        preset="smt-words",
        steps=steps,
        settings=OWN_QUESTIONS_ONLY | {"width": 16, "batch_size": 8} | dict(settings),
        **options,
    ).folder


def train_on_toys(folder, steps, **options):
    rng = Random(0)
    colors = [start + it for it in (*COLORS, "crimson") for start in ("", "not ")]
    pairs = [(it, shape) for it in colors for shape in SHAPES if (it, shape) not in UNSEEN]
    scenes = [scene(toys(rng), rng, f"{n}.png") for n in range(20)]
    return trained(
        folder, scenes, lambda objects: [asked(objects, *it) for it in pairs], steps, **options
    )


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    return train_on_toys(tmp_path_factory.mktemp("toys"), 240)


def answers(run, objects, questions, folder):
    rows = [{"image_filename": "scene.png", "question": it} for it in questions]
    (scenes := folder / "new.json").write_text(json.dumps({"scenes": [scene(objects, Random(0))]}))
    (path := folder / "asked.json").write_text(json.dumps({"questions": rows}))
    return [it["answer"] for it in smtvqa.predict(run, path, scenes=scenes)]


def test_a_synonym_and_negation_are_learned_and_combine_anew(learned, tmp_path):
    for seed in range(3):
        objects = toys(Random(seed), 12)
        questions, expected = zip(*(asked(objects, *it) for it in UNSEEN), strict=True)
        assert answers(learned, objects, questions, tmp_path) == [*expected]


def test_it_counts_beyond_the_answers_of_training(learned, tmp_path):
    objects = [{"color": "red", "shape": "cube"}] * 70 + [{"color": "blue", "shape": "cube"}] * 30
    questions = ["How many cubes are red?", "How many cubes are not red?"]
    assert answers(learned, objects, questions, tmp_path) == ["70", "30"]


def test_no_program_reaches_it_and_a_mixed_run_resumes_exactly(world, tmp_path, monkeypatch):
    def train(name, **options):
        return smtvqa.train(world, tmp_path / name, preset="smt-words", steps=6, **options).folder

    def spy(model, batch):
        shown.append((model.training, batch.answers_B is not None, batch.programs is not None))
        return forward(model, batch)

    settings = {"generated_questions": 120, "width": 8, "batch_size": 8, "validations": 2}
    settings |= {"validation_questions": 16}
    shown, forward, step = [], SMTWords.forward, Trainer.step
    with monkeypatch.context() as patch:
        patch.setattr(SMTWords, "forward", spy)
        whole = train("whole", settings=settings)
    assert set(shown) == {(True, True, False), (False, False, False)}
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Trainer, "step", lambda it: step(it) / (it.state.step != 5))
        train("broken", settings=settings)
    resumed = train("broken", resume=True)
    assert same_tensors(resumed / "last.safetensors", whole / "last.safetensors")


def test_a_users_own_loop_is_told_to_use_train(world):
    data = smtvqa.dataset(world)
    model = SMTWords(SMTWords.settings_type(), data.sizes)
    with pytest.raises(InputError, match=r"Train it with smtvqa\.train"):
        model(data.collate([data[0]])[0])


def test_either_spelling_of_an_answer_teaches_the_same(vocabulary, train_split):
    sizes, yes = vocabulary.sizes, vocabulary.answers.index("yes")
    sizes = replace(sizes, answers=sizes.answers + 1, answer_texts=(*sizes.answer_texts, "Yes"))
    model = SMTWords(SMTWords.settings_type(), sizes)
    batch = EncodedSplit(train_split, vocabulary, model.cutter).batch(np.arange(64))

    def loss(answer):
        torch.manual_seed(0)
        return model(replace(batch, answers_B=torch.full((64,), answer))).losses["program"].item()

    assert loss(yes) == loss(sizes.answers - 1) > 0


@pytest.mark.parametrize(
    ("described", "word"),
    [
        (lambda n: {"name": ["cup", "fork"][n % 2]}, "cup"),
        (lambda n: {"name": "cup", "striped": n % 2 == 0}, "striped"),
        (lambda n: {"name": f"kind{n}", "color": ["red", "blue"][n % 2]}, "red"),
        (lambda n: {f"a{it}": n % 7 == it for it in range(140)} | {"wet": n % 2 == 0}, "wet"),
    ],
    ids=["one attribute", "booleans", "hundreds of labels", "141 attributes"],
)
def test_any_attributes_do(described, word, tmp_path):
    rng, question = Random(0), f"How many are {word}?"
    numbers = [rng.sample(range(400), 20) for _ in range(20)]
    scenes = [scene([*map(described, it)], rng, f"{n}.png") for n, it in enumerate(numbers)]
    counts = iter(sum(n % 2 == 0 for n in it) for it in numbers)
    settings = {"learning_rate": 0.02, "warmup_steps": 1, "batch_size": 2}
    run = trained(
        tmp_path, scenes, lambda _: [(question, str(next(counts)))], 20, settings=settings
    )
    expected = str(sum(n % 2 == 0 for n in numbers[0][:9]))
    objects = [*map(described, numbers[0][:9])]
    assert answers(run, objects, [question], tmp_path) == [expected]


def test_crowded_pictures_take_several_passes(tmp_path, monkeypatch):
    def spy(model, batch):
        pairs.append(len(batch.tokens_BW) * batch.region_pad_BN.shape[1] ** 2)
        return forward(model, batch)

    monkeypatch.setattr("smtvqa.inference.forward._CPU_BYTES", budget := 10**7)
    rng, pairs, forward = Random(0), [], SMTWords.forward
    monkeypatch.setattr(SMTWords, "forward", spy)
    scenes = [scene(toys(rng, 100 if n % 6 else 3), rng, f"{n}.png") for n in range(24)]
    trained(tmp_path, scenes, lambda it: [asked(it, color, "cube") for color in COLORS], 1)
    assert 100**2 <= max(pairs) < 1.5 * budget / SMTWords.bytes_a_pair
