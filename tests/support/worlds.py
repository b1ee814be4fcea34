from smtvqa.datasets.layouts import read_questions
from smtvqa.datasets.scenes import read_scenes


def read(folder, split):
    """Each question of a generated split, with its scene."""
    scenes = read_scenes(folder / "scenes" / f"CLEVR_{split}_scenes.json").scenes
    path = folder / "questions" / f"CLEVR_{split}_questions.json"
    return [(example, scenes[example.image]) for example in read_questions(path)]
