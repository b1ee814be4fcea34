"""Regions as CLEVR's objects, where their features are its attributes."""

import itertools

from smtvqa.batch import Batch
from smtvqa.programs.executor import SceneIndex
from smtvqa.schema import ATTRIBUTES, Scene, SceneObject


def scenes_of(batch: Batch) -> list[SceneIndex]:
    """Each object has its likeliest value of each attribute."""
    sizes = [len(values) for values in ATTRIBUTES.values()]
    groups = batch.features_BNF[..., : sum(sizes)].split(sizes, dim=2)
    chosen = zip(*(group.argmax(dim=2).tolist() for group in groups), strict=True)
    counts = (~batch.region_pad_BN).sum(dim=1).tolist()
    scenes = []
    for count, numbers, positions in zip(counts, chosen, batch.positions_BN2.tolist(), strict=True):
        objects = [
            SceneObject(
                {
                    name: values[n]
                    for (name, values), n in zip(ATTRIBUTES.items(), own, strict=True)
                },
                (),
                (),
            )
            for own in itertools.islice(zip(*numbers, strict=True), count)
        ]
        relationships = {
            name: [
                [j for j in range(count) if sign * (positions[j][axis] - own[axis]) > 0]
                for own in positions[:count]
            ]
            for name, axis, sign in (
                ("left", 0, -1),
                ("right", 0, 1),
                ("front", 1, -1),
                ("behind", 1, 1),
            )
        }
        scenes.append(SceneIndex(Scene("", objects, {}, relationships)))
    return scenes
