"""The run `photos`. Most tests plant the objects, so they test the reading and the reasoning."""

import json
from random import Random

import numpy as np
import pytest
from PIL import Image

import smtvqa
from smtvqa.core.errors import InputError
from smtvqa.inference.photos.naming import named
from smtvqa.text.parser import split_words
from smtvqa.vision.open_vocabulary.extractor import PhotoExtractor
from smtvqa.vision.open_vocabulary.grounder import Sighting
from tests.support.photo_models import tiny_photo_extractor
from tests.support.planted_photos import Planted, PlantedGrounder, asker

KITCHEN = [
    Planted("table, wood, brown", (0.1, 0.6, 0.7, 0.95)),
    Planted("cup, red, ceramic, empty", (0.12, 0.55, 0.18, 0.65)),
    Planted("cup, blue, ceramic, full", (0.22, 0.53, 0.3, 0.66)),
    Planted("laptop, gray, metal, open", (0.35, 0.45, 0.55, 0.68)),
    Planted("wine glass, white, glass, empty", (0.6, 0.52, 0.64, 0.66)),
    Planted("woman, person, standing", (0.75, 0.1, 0.95, 0.97)),
    Planted("hat, green, striped", (0.8, 0.08, 0.9, 0.18)),
    Planted("cat, animal, black", (0.25, 0.82, 0.4, 0.99)),
    Planted("bowl, white", (0.02, 0.2, 0.16, 0.3)),
    Planted("orange, fruit", (0.05, 0.21, 0.1, 0.27)),
]


@pytest.fixture(scope="module")
def shipped():
    return smtvqa.load()


@pytest.fixture(scope="module")
def ask(shipped):
    return asker(KITCHEN, shipped)


ANSWERS = {
    "How many cups are left of the laptop?": "2",
    "How many wine glasses are there?": "1",
    "How many dogs are there?": "0",
    "how many people are in this photo, please": "1",
    "How many things are cups or wine glasses?": "3",
    "How many cups are not red?": "1",
    "How many cups are on the wooden table?": "2",
    "How many cups are empty?": "1",
    "How many more cups than laptops are there?": "1",
    "Are there more cups than cats?": "yes",
    "Are there more cups or laptops?": "cup",
    "Are there at least three cups?": "no",
    "Are all the cups red?": "no",
    "Are the cups the same colour?": "no",
    "Is there a grey laptop?": "yes",
    "Is there an orange cup?": "no",
    "Is there an orange in the bowl?": "yes",
    "Is there a cup in the bowl?": "no",
    "Is there a lpatop?": "yes",
    "Is there a cat under the table?": "yes",
    "Is the hat on the table?": "no",
    "Is the laptop open?": "yes",
    "Is the laptop closed?": "no",
    "Is the laptop open or closed?": "open",
    "Is the woman wearing a hat?": "yes",
    "Is the woman holding a cup?": "no",
    "Is there a woman without a hat?": "no",
    "Is anyone wearing a hat?": "yes",
    "What color is her hat?": "green",
    "Does the woman have a hat?": "yes",
    "Is the woman standing?": "yes",
    "Is the woman standing next to the table?": "yes",
    "Is the cat left or right of the woman?": "left",
    "Is the cat above or below the laptop?": "below",
    "Is the bowl above or below the laptop?": "above",
    "Is the animal a cat or a dog?": "cat",
    "What color is the leftmost cup?": "red",
    "What color is the larger cup?": "blue",
    "What color is the cup closest to the laptop?": "blue",
    "What color is the woman's hat?": "green",
    "What is the table made of?": "wood",
    "What animal is this?": "cat",
    "Which fruit is in the bowl?": "orange",
    "What is in the bowl?": "orange",
    "What is on the table?": "cup, laptop, wine glass",
    "What is right of the laptop?": "wine glass",
    "What things are above the laptop?": "bowl, hat, orange, woman",
    "What is the laptop on?": "table",
    "What is the largest thing?": "table",
    "Where is the woman?": "right",
    "Where is the cat?": "bottom",
    "Isn't there a cat?": "yes",
    "Is this a picture of a cat?": "yes",
    "Is the cat red or black?": "black",
    "Is the bowl next to the woman?": "no",
    "Is the laptop far from the wine glass?": "no",
    "Is the bowl closest to the woman?": "no",
    "Is the cat the largest?": "no",
    "Is the cat at the top?": "no",
    "Is the bowl at the top or at the bottom?": "top",
    "Is neither cup green?": "yes",
    "Are there only cups on the table?": "no",
    "Is the woman in the center of the picture?": "no",
    "Is there a bowl in the top left corner?": "yes",
    "Is there a cat in the top left?": "no",
    "How many cups are at the top?": "0",
}


@pytest.mark.parametrize(("question", "answer"), ANSWERS.items())
def test_it_answers_with_any_nouns_and_the_steps_lead_there(ask, question, answer):
    it = ask(question)
    assert (it.answer, it.reason) == (answer, None)
    assert it.ending.follows
    assert not {"cube", "sphere", "cylinder", "rubber"} & set(split_words(repr(it)))


@pytest.mark.parametrize(
    ("question", "reason"),
    [
        ("Why is the cat under the table?", "cannot give reasons"),
        ("What does the sign say?", "cannot read text"),
        ("What time is it?", "cannot read text"),
        ("What is the woman doing?", "cannot tell what is going on"),
        ("Is the cat sleeping?", "cannot tell what is going on"),
        ("What is the woman holding?", "cannot tell which"),
        ("What room is this?", "cannot judge the whole scene"),
        ("What shape is the table?", "cannot name shapes"),
        ("How many qzxvs are there?", "does not know 'qzxv'"),
        ("What color is the dog?", 'finds nothing that fits "the dog"'),
        ("What color is the cup?", 'Several things fit "the cup"'),
        ("What kind of cat is this?", 'no closer name for it than "cat"'),
        ("Is it sunny?", "cannot judge the whole scene"),
        ("What is on the wall?", "cannot tell what is on a wall"),
        ("Does the cat sleep?", "cannot tell what is going on"),
        ("Which cat chases the ball?", "cannot tell what is going on"),
        ("Is there a cup opposite the laptop?", "does not know 'opposite'"),
        ("Is there a woman drinking wine?", "cannot tell what is going on"),
        ("Is there a sleeping cat?", "cannot tell what is going on"),
        ("Is the woman taller than the table?", "cannot measure"),
        ("How old is the woman?", "cannot measure"),
        ("How many cups can fit on the table?", "cannot say what could be"),
        ("How many cups are there? What color is the cat?", "two questions"),
        ("What is on the table except the cups?", "an exception"),
        ("Is the laptop on?", "cannot tell that"),
        ("Is the cat cute?", "cannot give opinions"),
        ("Are there twenty two cups?", "cannot read that number"),
        ("Is there a cat or a dog at the top?", "cannot place several"),
        ("Thanks!", "no question"),
    ],
)
def test_it_declines_with_the_reason(ask, question, reason):
    it = ask(question)
    assert it.answer is None
    assert reason in it.reason


def test_confidence_follows_the_detectors_chances(shipped):
    def counted(chance, guess=False):
        dogs = [Planted("dog", (0, 0, 0.2, 0.2)), Planted("dog", (0.5, 0, 0.7, 0.2), chance)]
        return asker(dogs, shipped)("How many dogs are there?", guess)

    assert (counted(0.9).answer, counted(0.1).answer) == ("2", "1")
    assert counted(0.8).confidence == pytest.approx(0.8, abs=0.02)
    assert "not sure enough" in counted(0.55).reason
    guessed = counted(0.55, guess=True)
    assert (guessed.answer, sum(guessed.ending.objects)) == ("2", 2)
    assert guessed.sightings == {"dog": [1, pytest.approx(0.55)]}


def test_a_thing_that_is_only_presumed_is_not_counted(shipped, monkeypatch):
    def faintly(grounder, regions, noun, prior):
        return Sighting(np.array([0]), np.array([1.0]), prior / (prior + 8 * (1 - prior)))

    monkeypatch.setattr(PlantedGrounder, "find", faintly)
    ask = asker([Planted("dog", (0, 0, 0.2, 0.2))], shipped)
    assert 'any "dog" at all' in ask("How many dogs are there?").reason
    assert ask("How many dogs are there?", guess=True).answer == "1"
    assert ask("Is there a dog?").answer == "no"


def test_legs_may_hang_down_from_a_bench(shipped):
    seated = [Planted("bench", (0, 0.25, 0.9, 0.8)), Planted("man", (0.3, 0.15, 0.6, 0.95))]
    assert asker(seated, shipped)("How many men are sitting on the bench?").answer == "1"


def test_one_helmet_is_worn_by_one_of_two_riders(shipped):
    boxes = (0.2, 0.1, 0.6, 0.9), (0.35, 0.1, 0.8, 0.9)
    riders = [*(Planted("person", it) for it in boxes), Planted("helmet", (0.36, 0.1, 0.5, 0.25))]
    ask = asker(riders, shipped)
    assert ask("How many people are wearing a helmet?").answer == "1"
    assert ask("Is there a person without a helmet?").answer == "yes"


def test_the_thing_beside_a_bed_is_not_the_pillow_on_it(shipped):
    room = [Planted("bed", (0.3, 0.4, 0.9, 0.9)), Planted("pillow", (0.35, 0.5, 0.5, 0.6))]
    ask = asker([*room, Planted("lamp", (0.1, 0.4, 0.2, 0.7))], shipped)
    assert ask("What is left of the bed?").answer == "lamp"
    clutter = [Planted("book", (0.1 * n, 0, 0.1 * n + 0.05, 0.1)) for n in range(4)]
    ask = asker([*room, Planted("lamp", (0.1, 0.4, 0.2, 0.7)), *clutter], shipped)
    assert "Too many things" in ask("What is left of the bed?").reason


def test_a_close_call_between_two_boxes_is_declined(shipped):
    level = [Planted("cup", (0.3, 0, 0.5, 0.2)), Planted("bowl", (0.3005, 0.5, 0.5, 0.7))]
    assert "not sure enough" in asker(level, shipped)("Is the cup left of the bowl?").reason


def test_a_faint_second_box_does_not_make_the_ambiguous(shipped):
    cups = [Planted("cup, red", (0, 0, 0.2, 0.2)), Planted("cup, blue", (0.5, 0, 0.7, 0.2), 0.5)]
    assert asker(cups, shipped)("What color is the cup?").answer == "red"


@pytest.mark.parametrize(
    ("text", "nouns"),
    [
        ("Is there a hot dog left of the dog?", ["hot dog", "dog"]),
        ("How many ties, knives and buses are there?", ["tie", "knife", "bus"]),
        ("Is the red t-shirt on a dining table?", ["t-shirt", "dining table"]),
        ("How many slices of pizza can you see?", ["slice of pizza"]),
        ("Is the can next to the trash can?", ["can", "trash can"]),
        ("Is there a picture on the wall in this picture?", ["picture", "wall"]),
        ("Is the parking meter dirty?", ["parking meter"]),
        ("What is left of cot, by the decorative items?", ["cot"]),
        ("What color is the cat's collar?", ["collar", "cat"]),
        ("Are the glasses in the box?", ["glasses", "box"]),
    ],
)
def test_nouns_are_found_whole(text, nouns):
    assert named(split_words(text)).nouns == nouns


def test_any_jumble_of_words_gets_an_answer_or_a_reason(ask):
    rng, words = Random(0), [word for it in ANSWERS for word in split_words(it)]
    for _ in range(150):
        question = " ".join(rng.choices([*words, "of", "-", "'s"], k=rng.randint(1, 9)))
        it = ask(question, guess=rng.random() < 0.5)
        assert (it.answer is None) == bool(it.reason), question


@pytest.fixture
def table(tmp_path, monkeypatch):
    """With tiny networks in place of those that would be downloaded."""
    tiny = tiny_photo_extractor(tmp_path)
    monkeypatch.setattr(PhotoExtractor, "__init__", lambda it: vars(it).update(vars(tiny)))
    Image.effect_noise((60, 40), 80).convert("RGB").save(tmp_path / "a.png")
    rows = "image,question,answer\na.png,Is there a cup?,no\na.png,Why is it here?,no\n"
    (tmp_path / "questions.csv").write_text(rows)
    return tmp_path / "questions.csv"


def test_every_command_takes_photos(table):
    folder = table.parent
    asked = smtvqa.load("photos", guess=True).ask(folder / "a.png", "Is there a cup?")
    assert smtvqa.predict("photos", table, guess=True)[0]["answer"] == asked.answer in ("yes", "no")
    assert "cannot give reasons" in smtvqa.evaluate("photos", table).rows[1]["reason"]
    smtvqa.load("photos", guess=True).explain(folder / "a.png", "Is there a cup?").save(
        folder / "why.html"
    )
    assert "boxes for" in (folder / "why.html").read_text()
    report = smtvqa.report(["photos", "clevr"], out=folder / "report.html", data=table)
    assert "Report on photos, clevr" in report.read_text()
    json.dumps(asked.sightings)
    with pytest.raises(InputError, match="photos cannot be fine-tuned"):
        smtvqa.train(table, folder / "run", from_run="photos")


def test_clevr_names_photos_when_it_sees_nothing(shipped):
    photograph = Image.effect_noise((480, 320), 80).convert("RGB")
    assert "--run photos" in shipped.ask(photograph, "How many cups are there?").reason
