"""Answers a question about a photograph, and shows a typical world that gives the answer."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from smtvqa.core.errors import first_few
from smtvqa.core.schema import Attributes, Regions
from smtvqa.explain.answer import AnswerStep, Word
from smtvqa.explain.explanation import Explanation
from smtvqa.inference.explaining import LIKELIEST, as_typed, ending_of_program
from smtvqa.inference.photos.binding import Read
from smtvqa.inference.photos.naming import COLOR, KIND, MATERIAL, NAME, SIZE, Named, named
from smtvqa.inference.photos.voting import (
    Vote,
    asks_for_neighbour,
    listed_in,
    outcome_texts,
    run_in,
    voted,
)
from smtvqa.inference.photos.worlds import Drawing, Worlds
from smtvqa.models.words.answering import Verdict
from smtvqa.models.words.narration import KINDS, Narrator
from smtvqa.models.words.program import DESCRIPTIONS
from smtvqa.models.words.reader import Reader
from smtvqa.models.words.statements import FIXED_OUTCOMES
from smtvqa.text.parser import split_words
from smtvqa.text.tokenizer import WordTokenizer
from smtvqa.vision.extractor import PHOTOS
from smtvqa.vision.open_vocabulary.grounder import Grounder

# That a noun is in the picture, before looking. People count what is there.
_IF_ASKED_WHETHER, _IF_RELATED, _IF_COUNTED = 0.5, 0.75, 0.95
_UNSEEN = 0.2  # a noun with less chance, at even odds before looking, is only presumed
_ASKS_WHETHER = ("claim", "both claims")
_SIZE_WORDS = ("large", "small", "big", "little", "tiny", "huge", "size")
_TRY = 'Ask about things that can be seen, as in "How many cups are left of the laptop?"'


@dataclass(frozen=True)
class PhotoAnswerer:
    reader: Reader
    tokenizer: WordTokenizer
    attributes: Attributes  # the reader's
    grounder: Grounder

    def explain(
        self, regions: Regions, text: str, declines: bool
    ) -> tuple[Explanation, str | None]:
        """And the guess, which is None only where there is no program to run."""
        words = split_words(text)
        question, typed = named(words), [*as_typed(words, text)]
        blank = Explanation(
            None,
            0.0,
            question.unknown,
            [],
            [],
            read_as=question.read_as,
            ignored=question.ignored,
            question=text,
            model=PHOTOS,
            input="pixels",
            words=[Word(it, "", n) for n, it in enumerate(typed)],
            is_parse_read=False,
        )
        doubt = _doubt_in_words_alone(question)
        if (doubt and declines) or not any(it.text.isalnum() for it in question.terms):
            doubt = doubt or f"It finds no question here. {_TRY}"
            return replace(blank, reason=doubt, doubt=doubt), None
        read = Read.by(self.reader, self.tokenizer, self.attributes, question)
        worlds = Drawing(self.grounder, regions, question).worlds(_priors(read), _wanted(read))
        vote = voted(read, worlds)
        shown = _Shown(read, worlds.alone(vote.doubted))
        doubt = doubt or (vote.doubt and _doubt_in_words(vote, shown, typed))
        doubt = doubt or self._doubt_of_presumed(regions, read, shown)
        is_declined = bool(doubt and declines) or vote.answer is None
        if not is_declined and vote.shown != vote.doubted:
            shown = _Shown(read, worlds.alone(vote.shown))
        answer = None if is_declined else vote.answer
        explanation = replace(
            shown.added_to(blank, answer),
            answer=answer,
            confidence=0.0 if answer is None else vote.shares[answer],
            reason=doubt if is_declined else None,
            doubt=doubt,
            sightings=worlds.sightings,
            likeliest={} if is_declined else dict(Counter(vote.shares).most_common(LIKELIEST)),
        )
        return explanation, vote.answer

    def _doubt_of_presumed(self, regions: Regions, read: Read, shown: "_Shown") -> str | None:
        """A blank picture must not have one person just because people count what is there."""
        for noun, prior in _priors(read).items():
            if (
                prior == _IF_COUNTED
                and noun in shown.nouns
                and self.grounder.find(regions, noun, _IF_ASKED_WHETHER).presence < _UNSEEN
            ):
                return f'It is not sure that there is any "{noun}" at all.'
        return None


def _doubt_in_words_alone(question: Named) -> str | None:
    if question.beyond:
        return f"It cannot {question.beyond}. {_TRY}"
    if question.unknown:
        words = first_few([*map(repr, question.unknown)])
        return f"It does not know {words}. Check the spelling, or use other words."
    return None


def _priors(read: Read) -> dict[str, float]:
    """What "the" takes for granted is weighed later, in each world."""
    question, priors = read.question, {}
    usual = _IF_COUNTED
    if read.statement in _ASKS_WHETHER:
        is_related = len(question.nouns) > 1 and not question.has(("and", "or"))
        usual = _IF_RELATED if is_related else _IF_ASKED_WHETHER
    for term in question.terms:
        if term.label and term.label.attribute in (NAME, KIND):
            is_offered = term.label.attribute == KIND and read.statement == "describe"
            priors[term.label.value] = _IF_ASKED_WHETHER if is_offered else usual
    return priors


def _wanted(read: Read) -> set[str]:
    question = read.question
    wanted = {it.attribute for it in question.labels} - {KIND}
    by_words = {
        COLOR: ("color", "colour", "colors", "colours"),
        MATERIAL: ("material", "materials", "made"),
        SIZE: _SIZE_WORDS,
    }
    wanted |= {name for name, words in by_words.items() if question.has(words)}
    if read.statement in (*DESCRIPTIONS, "kinds", "uniform", "varied", "alike", "unlike"):
        wanted |= set(read.subject)
    # "Is the cat the largest?" is no question where the cat is all that there is.
    is_among_all = read.statement == "overlap" and (
        read.picks or (len(question.nouns) == 1 and read.relates)
    )
    is_among_all |= question.has(["only"])
    return wanted | ({KIND} if question.speaks_of_anything or is_among_all else set())


class _Shown:
    """The program as it ran in one world."""

    def __init__(self, read: Read, world: Worlds) -> None:
        self._terms, self.objects = read.question.terms, world.seen()
        self.nouns = {
            it for n, it in enumerate(read.question.nouns) if world.labels_WNV[..., n].any()
        }
        programs, (verdict,) = run_in(read, world)
        self.listed = listed_in(read, world, programs)[0]
        self._is_neighbour = asks_for_neighbour(read, programs)
        if self.listed:
            verdict = Verdict(verdict.outcome, verdict.votes)
        self.verdict, self._is_upright = verdict, read.question.is_upright
        self._texts = dict(zip(FIXED_OUTCOMES, outcome_texts(read, world), strict=False))
        self.narrator = Narrator(programs, [verdict], world.objects, world.attributes, [read.words])

    def places(self, terms: Sequence[int]) -> list[int]:
        return sorted({place for it in terms for place in self._terms[it].places})

    def added_to(self, it: Explanation, answer: str | None) -> Explanation:
        narrative = self.narrator[0]
        narrative = narrative._replace(
            answers=tuple(self._texts.get(it, it) for it in narrative.answers)
        )
        ending = ending_of_program(narrative, answer)
        if self._is_upright:
            ending = replace(
                ending, action=ending.action.replace("in front of or behind", "above or below")
            )
        if self.listed:
            follows = answer is None or set(answer.split(", ")) <= set(self.listed)
            which = (
                "nearest selected object that lies outside the other"
                if self._is_neighbour
                else "selected objects that it is sure of"
            )
            action = f"Names the {which}."
            ending = replace(ending, action=action, follows=follows)
        step_words = [self.places(own.tokens) for own in narrative.passages]
        steps = [
            AnswerStep(
                "".join(it.words[n].text for n in places).strip(),
                {kind: float(kind == own.kind) for kind in KINDS},
                own.move,
                own.objects,
                own.action,
            )
            for own, places in zip(narrative.passages, step_words, strict=True)
        ]
        waiting = [own.waiting for own in narrative.passages]
        return replace(
            it,
            steps=steps,
            objects=self.objects,
            step_words=step_words,
            waiting=waiting,
            ending=ending,
        )


def _doubt_in_words(vote: Vote, shown: _Shown, typed: Sequence[str]) -> str:
    verdict, quote = shown.verdict, "the description"
    if verdict.step is not None and (
        places := shown.places(shown.narrator.description(0, verdict.step)[0])
    ):
        quote = '"{}"'.format("".join(typed[places[0] : places[-1] + 1]).strip(" ?.!,;"))
    likeliest = [f"{it} ({share:.0%})" for it, share in Counter(vote.shares).most_common(2)]
    match vote.doubt:
        case "nothing fits":
            return f"It finds nothing that fits {quote}. Try another name, or a closer picture."
        case "several fit":
            return (
                f"Several things fit {quote}, and they give different answers. "
                'Say which one, as with "the leftmost" or "the largest".'
            )
        case "tie":
            return "There is a tie. Ask about each on its own."
        case "no other name":
            return f'It has no closer name for it than "{vote.answer}". Offer two, joined by "or".'
        case "cluttered":
            return f"Too many things lie that way to name the next one. {_TRY}"
        case "unsure":
            return f"It is not sure enough of what it sees: {' or '.join(likeliest)}."
    return f"It does not understand the form of this question. {_TRY}"
