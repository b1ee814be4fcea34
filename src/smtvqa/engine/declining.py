"""When a run with `decline=true` says that it cannot answer, where another would guess."""

from smtvqa.data.split import Split
from smtvqa.engine.run import Run
from smtvqa.errors import first_few, meant_by
from smtvqa.vision.extractor import SCENE


def reasons_to_decline(run: Run, data: Split, unknown_words: list[list[str]]) -> list[str | None]:
    if not run.recipe.training.decline:
        return [None] * len(data)
    # An empty true scene is known to be empty. An empty result may be a picture of anything.
    sees_nothing = (data.region_counts == 0) & (data.provenance.extractor != SCENE)
    return [_reason(run, *each) for each in zip(unknown_words, sees_nothing, strict=True)]


def _reason(run: Run, unknown_words: list[str], sees_nothing: bool) -> str | None:
    reasons = ["It finds no object that it knows in the picture."] if sees_nothing else []
    if unknown_words:
        words = [_with_hint(word, run) for word in dict.fromkeys(unknown_words)]
        reasons.append(f"It never learned the word{'s' * (len(words) > 1)} {first_few(words)}.")
    return " ".join(reasons) or None


def _with_hint(word: str, run: Run) -> str:
    alike = [known for known in run.vocabulary.roles if known[0] == word[0] and len(known) > 3]
    return f"{word!r} (it knows {meant!r})" if (meant := meant_by(word, alike)) else repr(word)
