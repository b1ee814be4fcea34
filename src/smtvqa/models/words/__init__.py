"""`smt-words`: one word a step, on objects that have labels."""

from smtvqa.models.words.model import SMTWords

__all__ = ["SMTWords"]
