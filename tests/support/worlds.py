from smtvqa.core.schema import answer_text
from smtvqa.datasets.layouts import read_questions
from smtvqa.datasets.scenes import read_scenes
from smtvqa.world.programs import SceneIndex, check_types, run


def read(folder, split):
    """Each question of a generated split, with its scene."""
    scenes = read_scenes(folder / "scenes" / f"CLEVR_{split}_scenes.json").scenes
    path = folder / "questions" / f"CLEVR_{split}_questions.json"
    return [(example, scenes[example.image]) for example in read_questions(path)]


def execute(program, scene):
    """The answer to a program, in CLEVR's spelling."""
    check_types(program)
    return answer_text(run(program, SceneIndex(scene)))
