"""Why a run cannot answer a question, in the user's own words and with what to try."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import takewhile

import inflection

from smtvqa.core.batch import Doubt
from smtvqa.core.errors import first_few, meant_by
from smtvqa.data.naming import singular
from smtvqa.data.vocabulary import Vocabulary
from smtvqa.explain.answer import SeenObject
from smtvqa.inference.doubts import REFUSALS
from smtvqa.inference.explaining import as_typed
from smtvqa.runs.rewording import Reworded
from smtvqa.text.spelling import is_english
from smtvqa.vision.extractor import CLEVR, PHOTOS, SCENE
from smtvqa.world.english.wording import noun_attribute

_ARTICLE = re.compile(r"^(the|an?|any|that|this) ", re.IGNORECASE)
# Of "Which cube is red?", the description is "cube is red".
_SENTENCE = re.compile(r"^((?:(?!\b(?:that|which)\b).)*?) (is|are|has|have)\b", re.IGNORECASE)
_AFTER_A_NOUN = re.compile(
    "that|which|of|to|in|on|at|with|without|by|from|behind|beside|between|above|below|under|near"
    "|next|left|right|made|not|closest|nearest|farthest|furthest|touching|sits|sitting"
)
_FORMS = (
    "Is there {a} {noun}?",
    "How many {nouns} are there?",
    "What color is the {noun}?",
    "Are there more {nouns} than {others}?",
    "There is {a} {noun}.",
)
_SHOWN_FORMS, _SHOWN_OBJECTS, _SHOWN_VALUES = 3, 3, 8


def reasons_to_decline(
    vocabulary: Vocabulary,
    reworded: Reworded,
    doubts: Mapping[int, Doubt],
    objects_of: Callable[[int], Sequence[SeenObject]],
) -> list[str | None]:
    """For each question. What a run cannot read comes first, for its doubt may stem from that."""
    data = reworded.typed
    # An empty true scene is known to be empty. An empty result may be a picture of anything.
    # But a run from boxes gets its user's own pictures, where "none" is an answer like any other.
    is_trusted = data.provenance.extractor == SCENE or vocabulary.names is not None
    sees_nothing = (data.region_counts == 0) & (not is_trusted)
    with_hint, advice = cache(lambda it: _with_hint(it, vocabulary)), _words_to_try(vocabulary)
    nothing = "It finds no object that it knows in the picture."
    if data.provenance.extractor.startswith(f"{CLEVR}#"):
        nothing += f" For a photograph, use --run {PHOTOS}."
    reasons = []
    for row, values in enumerate(data.unknown_values(vocabulary.attributes)):
        own = [nothing] if sees_nothing[row] else []
        if values:
            own.append(f"The scene has what it never learned: {first_few(values)}.")
        if row in reworded.changed and (unknown := reworded.changed[row].unknown):
            words = list(map(with_hint, dict.fromkeys(unknown)))
            noun = "words" if len(words) > 1 else "word"
            own.append(f"It never learned the {noun} {first_few(words)}. {advice}")
        if not own and (doubt := doubts.get(row)):
            quote = _quote(vocabulary, reworded, row, doubt.tokens)
            seen = _nearest(quote, reworded.wording(row).read_as, objects_of(row))
            own.append(_doubt_in_words(vocabulary, doubt, quote, seen))
        reasons.append(" ".join(own) or None)
    return reasons


def _with_hint(word: str, vocabulary: Vocabulary) -> str:
    alike = [known for known in vocabulary.roles if known[0] == word[0] and len(known) > 3]
    if is_english(word):  # then it is no typo, but may be another form of a word
        alike = [known for known in alike if word.startswith(known) or known.startswith(word)]
    return f"{word!r} (it knows {meant!r})" if (meant := meant_by(word, alike)) else repr(word)


def _words_to_try(vocabulary: Vocabulary) -> str:
    groups = [
        f"{name} ({first_few(known, shown=_SHOWN_VALUES)})"
        for name, values in (vocabulary.attributes or {}).items()
        if (known := [it for it in values if vocabulary.names or it.lower() in vocabulary.roles])
    ]
    if not groups:
        return "Try the words of the questions that it was trained on."
    return f"Try other words. It knows objects by {first_few(groups)}."


def _quote(vocabulary: Vocabulary, reworded: Reworded, row: int, tokens: Sequence[int]) -> str:
    """All that was typed from the first of the tokens to the last."""
    places_T = reworded.wording(row).places_of_tokens(vocabulary)
    if not (places := [places_T[it] for it in tokens if it < len(places_T)]):
        return ""
    words, question = (reworded.typed.questions[it][row].as_py() for it in ("words", "question"))
    return "".join([*as_typed(words, question)][min(places) : max(places) + 1]).strip(" ?.!,;")


def _doubt_in_words(vocabulary: Vocabulary, doubt: Doubt, quote: str, seen: str) -> str:
    bare = _ARTICLE.sub("", quote) if doubt.has_noun else f"thing {quote}"
    bare = _SENTENCE.sub(r"\1 that \2", bare)
    answers = [it for it in map(vocabulary.answer_at, doubt.answers) if it not in REFUSALS]
    rivals = f" ({first_few(answers)})" if answers else ""
    match doubt.kind:
        case "nothing fits" if quote:
            is_plural = _is_plural(bare)
            there_is = "There are" if is_plural else "There is"
            is_there = "Are there any" if is_plural else f"Is there {_a(bare)}"
            return (
                f'{there_is} no "{bare}" in the picture.{seen} '
                f'Ask "{is_there} {bare}?", or describe another object.'
            )
        case "nothing fits":
            return f"Nothing in the picture fits the description.{seen} Describe another object."
        case "several fit":
            how = "by its looks or its place"
            if quote and "leftmost" in vocabulary.roles and not _is_plural(bare):
                is_ranked = re.search(r"(est|most)\b|\b(and|or)\b", bare)
                how = how if is_ranked else f'as in "the leftmost {bare}"'
            fitted = f'"{quote}"' if quote else "the description"
            return (
                f"{doubt.count if doubt.count > 1 else 'Several'} objects fit {fitted}, and they "
                f"give different answers{rivals}. Say which one, {how}."
            )
        case "tie":
            about = f' for "{quote}"' if quote else ""
            return f"There is a tie{about}{rivals}. Ask about each on its own."
    part = f'"{quote}" in this question' if quote else "the form of this question"
    forms = " or ".join(f'"{it}"' for it in _forms(vocabulary))
    example = f", as in {forms}" if forms else "."
    return f"It does not understand {part}. Ask one thing at a time{example}"


def _a(words: str) -> str:
    return "an" if words.lower().startswith(tuple("aeiou")) else "a"


def _is_plural(description: str) -> bool:
    """By its noun, which is the last word before any that say more about it."""
    first, *others = description.lower().split()
    *_, noun = first, *takewhile(lambda it: not _AFTER_A_NOUN.fullmatch(it), others)
    return bool(inflection.singularize(noun) != noun)


def _nearest(description: str, read_as: Mapping[str, str], objects: Sequence[SeenObject]) -> str:
    """A sentence on the objects that have the most of the description's words, the first first."""
    words = [inflection.singularize(read_as.get(it, it)) for it in description.lower().split()]
    names = dict.fromkeys(filter(None, (" ".join(it.attributes.values()) for it in objects)))

    def likeness(name: str) -> float:
        return sum(1 + 1 / n for n, word in enumerate(words, 1) if word in name.lower().split())

    nearest = [f"{_a(it)} {it}" for it in sorted(names, key=likeness, reverse=True)]
    return f" It sees {first_few(nearest, shown=_SHOWN_OBJECTS)}." if nearest else ""


def _forms(vocabulary: Vocabulary) -> list[str]:
    """Simple questions that have only words which the run knows."""
    known = vocabulary.roles
    attributes = vocabulary.attributes or {}
    labels = [it.lower() for it in attributes.get(noun_attribute(attributes), ())]
    labels = [singular(it) for it in labels] if vocabulary.names else labels
    noun, other, *_ = [*(it for it in labels if it in known), "object", "thing"]
    nouns, others = map(inflection.pluralize, (noun, other))
    forms = (it.format(a=_a(noun), noun=noun, nouns=nouns, others=others) for it in _FORMS)
    askable = [it for it in forms if known.keys() >= set(re.findall(r"\w+", it.lower()))]
    return askable[:_SHOWN_FORMS]
