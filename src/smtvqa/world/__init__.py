"""A CLEVR-like world: scenes, programs and the questions that they stand for."""
