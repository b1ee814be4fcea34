from smtvqa.core.schema import Scene, SceneObject, answer_text
from smtvqa.datasets.layouts import read_questions
from smtvqa.datasets.scenes import read_scenes
from smtvqa.world.programs import SceneIndex, check_types, run
from smtvqa.world.scenes import DIRECTIONS, RADIUS, Camera

CAMERA = Camera([7.2, -6.9, 5.6])


def scene_of(*things):
    """Each thing is "size color material shape", and its place on the floor."""
    objects = []
    for words, x, y in things:
        attributes = dict(zip(("size", "color", "material", "shape"), words.split(), strict=True))
        coords = (x, y, RADIUS[attributes["size"]])
        objects.append(SceneObject(attributes, coords, CAMERA.project([coords])[0]))
    return Scene("", objects, DIRECTIONS, {})


def read(folder, split):
    """Each question of a generated split, with its scene."""
    scenes = read_scenes(folder / "scenes" / f"CLEVR_{split}_scenes.json").scenes
    path = folder / "questions" / f"CLEVR_{split}_questions.json"
    return [(example, scenes[example.image]) for example in read_questions(path)]


def execute(program, scene):
    """The answer to a program, in CLEVR's spelling."""
    check_types(program)
    return answer_text(run(program, SceneIndex(scene)))
