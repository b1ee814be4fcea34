"""The whole-picture path, which answers beside a run's model. docs/models.md explains it.

Axes are those of batch.py, and P pictures, S the width of a picture's summary, T tokens of the
vocabulary, E the width of the space that regions share with names, M remembered questions.
"""

from smtvqa.models.whole.mixture import Mixture
from smtvqa.models.whole.path import KINDS, WholePath

__all__ = ["KINDS", "Mixture", "WholePath"]
