"""Which of a source's questions a run is asked, where some may be those that it was trained on."""

from smtvqa.data.holding_back import parted
from smtvqa.data.source import Answers, Source
from smtvqa.data.split import Split
from smtvqa.engine.run import Run
from smtvqa.progress import say
from smtvqa.readers.layouts import WHOLE_FILE

HELD_BACK = "val"


def asked_split(run: Run, source: Source, name: str, answers: Answers) -> Split:
    """Where a source has no val split, what `train` holds back from it is that."""
    whole = _to_be_parted(source)
    if name != HELD_BACK or not whole:
        return source.split(name, answers)
    data = source.split(whole, answers)
    if (unseen := _unseen_part(run, data, whole)) is not None:
        return unseen
    return parted(data, run.seen)[1]


def default_split(run: Run, source: Source) -> tuple[str, Split]:
    """Of the data that the run was trained on, only the pictures that it never saw."""
    whole = _to_be_parted(source) if len(run.seen.questions) else None
    if whole and whole != WHOLE_FILE and len(source.split_names) > 1:
        data = source.split(whole, "all")
        if run.seen.is_most_of(data):
            return HELD_BACK, asked_split(run, source, HELD_BACK, "all")
    name = source.split_to_evaluate()
    data = source.split(name, "all")
    # One question file of a benchmark is always scored whole.
    is_own = name != WHOLE_FILE and data.provenance.fingerprint == run.data["train"]["fingerprint"]
    if (is_own or run.seen.is_most_of(data)) and (unseen := _unseen_part(run, data, name)):
        return HELD_BACK, unseen
    return name, data


def _to_be_parted(source: Source) -> str | None:
    return None if source.split_to_validate() or source.is_closure else source.split_to_train()


def _unseen_part(run: Run, data: Split, name: str) -> Split | None:
    is_seen = run.seen.has_picture(data)
    if is_seen.all() or not is_seen.any():
        return None
    say(f"using only the pictures that {run.name} was not trained on. --split {name} has them all")
    return data.take(~is_seen)
