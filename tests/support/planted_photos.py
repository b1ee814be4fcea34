"""`photos` with a detector that reports the objects that a test has planted."""

from typing import NamedTuple

import numpy as np

import smtvqa
from smtvqa.core.schema import Regions
from smtvqa.inference.photos.answerer import PhotoAnswerer
from smtvqa.vision.open_vocabulary.grounder import Sighting


class Planted(NamedTuple):
    words: str  # its everyday name, and then others and its adjectives, with commas
    box: tuple
    chance: float = 1.0

    @property
    def names(self):
        return self.words.split(", ")


class PlantedGrounder:
    def __init__(self, things):
        self.things = things

    def find(self, regions, noun, prior=0.5):
        places = [n for n, it in enumerate(self.things) if noun in it.names]
        if not places:
            return Sighting(np.array([0]), np.array([1.0]), 1e-4)
        return Sighting(np.array(places), np.array([self.things[n].chance for n in places]), 1.0)

    def everything(self, regions):
        return [(n, it.names[0], it.chance) for n, it in enumerate(self.things)]

    def choose(self, regions, places, noun, options):
        fits = np.stack([self.has(regions, places, noun, it) for it in options], axis=1) + 1e-6
        return fits / fits.sum(axis=1, keepdims=True)

    def has(self, regions, places, noun, adjective):
        return np.array([float(adjective in self.things[n].names) for n in places])


def asker(things, shipped=None):
    """A function from a question to its explanation."""
    shipped = shipped or smtvqa.load()
    model, boxes = shipped.model.eval(), np.array([it.box for it in things], np.float32)
    answerer = PhotoAnswerer(
        model.reader, shipped.run.vocabulary.tokenizer, model.attributes, PlantedGrounder(things)
    )
    regions = Regions.in_boxes(boxes, boxes)
    return lambda question, guess=False: answerer.explain(regions, question, not guess)[0]
