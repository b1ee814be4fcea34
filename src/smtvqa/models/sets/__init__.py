"""`smt-sets`: phrases act in turn on soft sets of objects. docs/models.md explains it.

Axes are those of batch.py, and K programs tried for a question, D width, S stack depth. The batch
axis comes last in the loop over phrases: the others are too short for a CPU's vector units.
"""

from smtvqa.models.sets.model import SetsSettings, SMTSets
from smtvqa.models.sets.operators import OPERATORS
from smtvqa.models.sets.readout import TESTS, VERDICTS

__all__ = ["OPERATORS", "TESTS", "VERDICTS", "SMTSets", "SetsSettings"]
