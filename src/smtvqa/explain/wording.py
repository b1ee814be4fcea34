"""The model's choices in plain words, for pages and the terminal alike."""

from collections.abc import Mapping, Sequence

from smtvqa.core.errors import first_few
from smtvqa.datasets.scoring import answer_key
from smtvqa.explain.answer import Answer, Ending, WholePicture, Word
from smtvqa.models import sets

IN_A_SET, NOTABLE_WEIGHT = 0.5, 0.1
NOTABLE_CHANCE = 0.0005  # of an answer. Less would show as 0.0%
_MOST_NAMED, _MOST_SIGHTINGS = 2, 8
_SURE, _LIKELY = 0.9, 0.6
SURENESS = {"sure": "Confident", "likely": "Probably", "unsure": "Unsure", "guess": "A guess"}
INPUTS = {
    "scene": "The model saw the true scene, not pixels.",
    "pixels": "The model saw regions found in the picture.",
    "features": "The model saw regions from a feature file.",
}


def job_of(module: str) -> str:
    return sets.OPERATORS[module].description if module in sets.OPERATORS else ""


def chosen_modules(weights: Mapping[str, float]) -> dict[str, float]:
    """The heaviest, and any other of note."""
    first, *others = sorted(weights, key=weights.__getitem__, reverse=True)
    return {
        it: weights[it] for it in (first, *(it for it in others if weights[it] >= NOTABLE_WEIGHT))
    }


def phrase_of(words: Sequence[Word], places: Sequence[int]) -> str:
    texts = (words[n].text if n - 1 in places else f" {words[n].text.strip()}" for n in places)
    return "".join(texts).strip()


def selection(it: Answer, chances: Sequence[float]) -> str:
    chosen = [thing for thing, p in zip(it.objects, chances, strict=True) if p >= IN_A_SET]
    names = [" ".join(thing.attributes.values()) for thing in chosen]
    if not chosen:
        faint = max(chances, default=0)
        return f"none above {faint:.0%}" if faint >= NOTABLE_WEIGHT else "nothing"
    if len(chosen) == len(chances) > 1:
        return f"all {len(chosen)}"
    if len(chosen) <= _MOST_NAMED and all(names):
        return " and ".join(names)
    return f"{len(chosen)} of {len(chances)}"


def remarks_on(it: Answer, ending: Ending) -> list[str]:
    """What a reader needs to get from the selected objects to the answer, if that is not plain."""
    if it.answer is None:
        return []
    if any(step.action for step in it.steps):
        return _remarks_on_guess(it, ending)
    answer, remarks = it.answer, []
    usual = sets.VERDICTS.get(answer_key(answer), "describes")
    if ending.statement in ("holds", "fails") and ending.statement != usual:
        remarks.append(f"This run has learned to say {answer!r} where the test {ending.statement}.")
    elif ending.statement == "describes" != usual:
        remarks.append(f"This run has learned {answer!r} as a description, not as a test's result.")
    if not ending.follows:
        remarks.append(
            "The answer does not follow from the selected objects. This run also weighs the "
            f"question's words, and faint objects: all chances add up to {sum(ending.objects):.1f}."
        )
    return remarks


def _remarks_on_guess(it: Answer, ending: Ending) -> list[str]:
    remarks = []
    if ending.taken is not None:
        name = " ".join(it.objects[ending.taken].attributes.values()) or "object that is lit"
        alike = "" if it.doubt else " None of the others gives another answer."
        remarks.append(f"Of the objects that fit, it took the {name}.{alike}")
    if not ending.follows:
        remarks.append(f"These steps do not lead to {it.answer!r}, which is only a guess.")
    elif ending.tied:
        remarks.append(f"There is a tie ({first_few(ending.tied)}), and it took {it.answer!r}.")
    return remarks


def part_of(whole: WholePicture) -> str:
    if not whole.decides:
        return f"These steps count {1 - whole.share:.0%}, and the whole picture {whole.share:.0%}."
    said = "It answers from the whole picture, and selects no objects."
    if whole.share == 1:
        return said
    return f"{said} That counts {whole.share:.0%} here, beside steps that are not shown."


def leads_of(it: Answer, whole: WholePicture) -> list[str]:
    """What spoke for the path's answer and what for its runner-up, the strongest first."""
    if not whole.decides or whole.rival == it.answer:
        return []
    return [
        f"For {it.answer if lead > 0 else whole.rival!r} over "
        f"{whole.rival if lead > 0 else it.answer!r}, by {abs(lead):.1f}: {term}"
        for term, lead in sorted(whole.leads.items(), key=lambda pair: -pair[1])
        if abs(lead) >= NOTABLE_WEIGHT
    ]


def notes_on(it: Answer) -> list[str]:
    return [*sightings_of(it), *cautions_on(it)]


def sightings_of(it: Answer) -> list[str]:
    return [
        f"The chances of its boxes for {noun!r}: "
        f"{first_few([f'{p:.0%}' for p in chances], shown=_MOST_SIGHTINGS)}."
        for noun, chances in it.sightings.items()
    ]


def sureness(it: Answer) -> str:
    """One of SURENESS. A guess is never shown as sure, whatever its confidence."""
    if it.doubt:
        return "guess"
    return "sure" if it.confidence >= _SURE else "likely" if it.confidence >= _LIKELY else "unsure"


def cautions_on(it: Answer) -> list[str]:
    notes = [f"It reads {new!r} as {known!r}." for new, known in it.read_as.items()]
    if it.ignored:
        notes.append(f"It leaves out {first_few([repr(words) for words in it.ignored])}.")
    if it.unknown_words and it.answer is not None:
        words = first_few([repr(word) for word in dict.fromkeys(it.unknown_words)])
        notes.append(f"It was not trained on {words}, so the answer may take no account of that.")
    elif it.doubt and (it.objects or it.sightings) and it.answer is not None:
        notes.append(f"This is a guess. {it.doubt}")
    if not (it.objects or it.sightings) and it.answer is not None:
        notes.append("It finds no object in the picture.")
    return notes
