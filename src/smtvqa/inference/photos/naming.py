"""Finds the names in a question, and gives the reader a word of its own in the place of each.

The reader learned on CLEVR. It reads "cups on a wooden table" as "cubes behind a rubber sphere",
and each stand-in is then bound to what the user's word means.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

from smtvqa.inference.photos import lexicon
from smtvqa.models.words.reader import NUMERALS
from smtvqa.text.fillers import filler_spans, places_without
from smtvqa.text.phrases import is_mark
from smtvqa.text.spelling import is_english
from smtvqa.vision.open_vocabulary.grounder import COLORS, MATERIALS

# A thing may have several names, as "animal" and "dog", but has one kind.
NAME, KIND, COLOR, MATERIAL, SIZE = "name", "kind", "color", "material", "size"
PLACE = "place"
MOST_NAMES = 8

_NOUN_STAND_INS = ("cube", "sphere", "cylinder")
_COLOR_STAND_INS = ("red", "green", "purple", "yellow", "brown")
_TRAIT_STAND_INS = ("rubber", "metal")
# What the reader takes each for, what it is from the other side, and the words that use them up.
_RELATION_STAND_INS = (
    ("behind", "in front of", {"behind", "front", "back", "rear", "beyond", "ahead", "forward"}),
    ("left of", "right of", {"left", "right"}),
    ("above", "below", {"above", "below", "over", "higher", "lower"}),
)
_INVERSES = {"on": "under", "inside": "holding", "holding": "inside"}
_DETERMINERS = {"the", "a", "an", "any", "each", "every", "some", "no", "another", "this", "that"}
_DETERMINERS |= {"these", "those", "all", "both", "many", "which", "what", "its", "their"}
_BEFORE_A_NAME = _DETERMINERS | {"other", "large", "small", "big", "little", "tiny", "huge"}
_COPULAS = {"is", "are", "'s", "was", "were"}
_OTHER_VERBS = {"see", "have", "hold", "carry", "wear", "ride", "contain", "touch", "share"}
_SURFACES = ("wall", "floor", "ceiling")  # their boxes take in most of a room
_PLAIN_NOUNS = {"thing", "things", "object", "objects", "item", "items", "one", "ones"}
_PLAIN_NOUNS |= {"anything", "something", "everything", "nothing", "else"}
_PREPOSITIONS = {"on", "in", "at", "by", "near", "next", "behind", "under", "above", "below", "to"}
_PREPOSITIONS |= {"beside", "between", "inside", "atop", "around", "over", "left", "right", "from"}
_IS_HERE = (
    r"((is|are|'s)( there| this| that| these| those| it| here)?|(do|can) (you|i|we) see)( \W)*"
)
_ABOUT_EVERYTHING = re.compile(rf"(what|which)( objects?| things?| items?)? {_IS_HERE}")
_ABOUT_A_KIND = re.compile(rf"(what|which)( (kind|sort|type)s? of)? NOUN {_IS_HERE}")
_ABOUT_A_PLACE = re.compile(
    r"(?P<subject>(is|are|how many) .*) (in|at|on|near) (the|a) "
    r"(?P<place>middle|cent(er|re)|corner|"
    r"(top|bottom|upper|lower)( (- )?(left|right))?)( corner)?( \W)*"
)
_PLACE_WORDS = {"upper": "top", "lower": "bottom", "center": "middle", "centre": "middle"}
_LONGEST_NOUN = 3  # in words, of those in the list


class Label(NamedTuple):
    attribute: str
    value: str


@dataclass(frozen=True)
class Term:
    """A word that the reader gets, and the typed words for which it stands."""

    text: str
    places: tuple[int, ...]
    label: Label | None = None
    is_plural: bool = False


@dataclass(frozen=True)
class Named:
    terms: list[Term] = field(default_factory=list)
    relations: dict[str, str] = field(default_factory=dict)  # what the reader's stand for
    states: dict[str, tuple[str, ...]] = field(default_factory=dict)  # further attributes
    read_as: dict[str, str] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)
    beyond: str | None = None  # what the question needs, and `photos` cannot do
    is_upright: bool = False  # "in front of or behind" stands for "below or above"

    @property
    def labels(self) -> list[Label]:
        return list(dict.fromkeys(it.label for it in self.terms if it.label))

    @property
    def nouns(self) -> list[str]:
        return list(dict.fromkeys(it.value for it in self.labels if it.attribute in (NAME, KIND)))

    def has(self, words: Collection[str]) -> bool:
        return any(it.text in words for it in self.terms)

    @property
    def speaks_of_anything(self) -> bool:
        return self.has(_PLAIN_NOUNS) or not self.nouns


def named(typed: Sequence[str]) -> Named:
    """`typed` are the question's words, in lower case."""
    terms, read_as, ignored = _cleaned(typed)
    if _ABOUT_EVERYTHING.fullmatch(" ".join(it.text for it in terms)):
        terms = [Term(it, ()) for it in ("what", "is", "the", "thing")]
    texts = [it.text for it in terms]
    upright = [n for n in range(len(terms)) if {*texts[n : n + 3]} == {"above", "or", "below"}]
    for n in upright[:1]:
        places = tuple(place for it in terms[n : n + 3] for place in it.places)
        terms[n : n + 3] = [Term(it, places) for it in ("in", "front", "of", "or", "behind")]
    naming = _Naming(terms)
    return Named(
        _with_stand_ins(naming.terms),
        naming.relations,
        naming.states,
        read_as,
        ignored,
        naming.unknown,
        naming.beyond,
        bool(upright),
    )


def _cleaned(typed: Sequence[str]) -> tuple[list[Term], dict[str, str], list[str]]:
    """With typos put right, and without fillers."""
    terms, read_as = [], {}
    for place, (before, word) in enumerate(zip(["", *typed], typed, strict=False)):
        is_odd = not (
            word in lexicon.lists().known or is_english(lexicon.singular(word)) or is_mark(word)
        )
        if is_odd and (meant := lexicon.speller().read(word, before)):
            read_as[word] = meant
        terms += [Term(it, (place,)) for it in read_as.get(word, word).split()]
    words = [it.text for it in terms]
    spans = filler_spans(
        words, (), {it for it in words if not lexicon.is_grammar(it)} | _PLAIN_NOUNS
    )
    ignored = [" ".join(words[n] for n in span) for span in spans]
    return _reworded([terms[n] for n in places_without(words, spans)]), read_as, ignored


def _reworded(terms: list[Term]) -> list[Term]:
    for phrase, meant in lexicon.lists().phrases.items():
        text = " ".join(it.text for it in terms)
        for found in reversed([*re.finditer(rf"(?<!\S)(?:{phrase})(?!\S)", text)]):
            own = slice(text.count(" ", 0, found.start()), text.count(" ", 0, found.end()) + 1)
            places = tuple(place for it in terms[own] for place in it.places)
            terms[own] = [Term(it, places) for it in found.expand(meant).split()]
    return terms


class _Naming:
    """Each pass gives the terms anew."""

    def __init__(self, terms: list[Term]) -> None:
        self.terms = terms
        self.relations: dict[str, str] = {}
        self.states: dict[str, tuple[str, ...]] = {}
        self.unknown = [it.text for it in terms if it.text in lexicon.lists().unread]
        self.beyond: str | None = None
        self._was_adjective = False  # the last name so far
        self._words = {it.text for it in terms}
        for change in (self._names, self._place, self._owners, self._relations, self._kinds):
            self.terms = list(change())
        form = " ".join(f"<{it.label.value}>" if it.label else it.text for it in self.terms)
        for why, pattern in lexicon.lists().beyond_by_form.items():
            self.beyond = self.beyond or (why if re.search(pattern, form) else None)
        if self.states and not (
            self._words & _PLAIN_NOUNS or any(map(self._is_noun, range(len(self.terms))))
        ):
            self.beyond = self.beyond or "judge the whole scene"
        if self.relations and any(
            it.label == (NAME, noun) for it in self.terms for noun in _SURFACES
        ):
            self.beyond = self.beyond or "tell what is on a wall, a floor or a ceiling"
        if len({it.label for it in self.terms if it.label}) > MOST_NAMES:
            self.beyond = f"look for more than {MOST_NAMES} things at once"

    def _text(self, place: int) -> str:
        return self.terms[place].text if 0 <= place < len(self.terms) else ""

    def _is_noun(self, place: int) -> bool:
        label = self.terms[place].label if 0 <= place < len(self.terms) else None
        return bool(label and label.attribute in (NAME, KIND))

    def _names(self) -> Iterator[Term]:
        places = range(len(self.terms))
        for is_naming, group in groupby(places, self._is_naming):
            run = [*group]
            if is_naming:
                *_, last = phrase = [*self._phrase(run)]
                self._was_adjective = bool(last.label and last.label.attribute != NAME)
                yield from phrase
            else:
                yield from (
                    self.terms[it] for it in run if self._text(it) not in lexicon.lists().postures
                )

    def _is_naming(self, place: int) -> bool:
        word, before, after = (self._text(place + it) for it in (0, -1, 1))
        for length in range(2, _LONGEST_NOUN + 1):  # "t - shirt"
            for start in range(max(0, place - length + 1), place + 1):
                if lexicon.is_listed(
                    [it.text for it in self.terms[start : start + length]], length
                ):
                    return True
        if word in lexicon.lists().unread:
            return False
        if word in ("can", "cans"):
            return word == "cans" or before in _DETERMINERS - {"what", "which", "that", "many"}
        if word in lexicon.lists().postures:
            return after not in _PREPOSITIONS or before in _DETERMINERS - {"that", "this"}
        if word in ("-", "of"):
            joins = word == "-" or lexicon.singular(before) in lexicon.lists().portions
            return joins and not any(map(lexicon.is_grammar, (before, after)))
        return not lexicon.is_grammar(word)

    def _phrase(self, run: list[int]) -> Iterator[Term]:
        """Some adjectives, a noun, and what is said of it, as in "Is the | red front door open"."""
        terms, before, after = [self.terms[it] for it in run], run[0] - 1, run[-1] + 1
        while self._text(before) in ("not", "both", "either", "neither", "all", "also", ","):
            before -= 1
        words = [it.text for it in terms]
        is_said_of = (
            self._text(before) in (*_COPULAS, "but", "one") or self._text(after) in _PLAIN_NOUNS
        )
        is_said_of |= self._text(before) in ("or", "nor", "and") and self._was_adjective
        is_said_of |= self._text(before) in ("it", "they") and self._text(before - 1) in _COPULAS
        is_said_of &= self._text(before) != "'s" or not self._is_naming(before - 1)
        if all(map(lexicon.is_adjective, words)):
            is_described = self._text(after) in _PLAIN_NOUNS | {"and", "or", ",", "colored"}
            is_subject = self._text(before) in _BEFORE_A_NAME and not is_described
            if not (is_subject and (lexicon.is_listed(words[-1:]) or len(words) == 1)):
                yield from map(self._adjective, terms)
                return
        if len(words) == 1 and is_said_of and not lexicon.could_be_noun(words[0]):
            yield self._adjective(terms[0])
            return
        if self._ends_with_verb(words, after):
            self._check(words[-1])
            self.beyond = self.beyond or "tell what is going on"
        end = len(words) - self._ends_with_predicate(words, run)
        start = 0
        while (
            start < end - 1
            and lexicon.is_adjective(words[start])
            and not lexicon.is_listed(words[start:end])
        ):
            start += 1
        yield from map(self._adjective, terms[:start])
        yield self._noun(terms[start:end], self._text(before) == "many")
        yield from map(self._adjective, terms[end:])

    def _ends_with_verb(self, words: list[str], after: int) -> bool:
        """As in "Does the dog sleep?" and "Which dog chases the ball?"."""
        if lexicon.is_listed(words[-1:]) or not lexicon.is_listed(words[-2:-1]):
            return False
        if self._words & {"do", "does", "can"} and not self._words & _OTHER_VERBS:
            return True
        return self._text(after) in ("the", "a", "an") and not self._words & _COPULAS

    def _ends_with_predicate(self, words: list[str], run: list[int]) -> bool:
        if len(words) < 2 or lexicon.is_listed(words) or lexicon.is_listed(words[-2:]):
            return False
        if not lexicon.is_listed(words[-1:]) and (
            lexicon.is_adjective(words[-1]) or words[-1].endswith("ing")
        ):
            return True
        # Without "there" or a second article, "Is the ... ?" has to end in one.
        earlier = [it.text for it in self.terms[: run[0]]]
        is_bare = bool(earlier) and earlier[0] in _COPULAS and "there" not in earlier
        is_bare &= sum(it in _DETERMINERS - {"all", "both"} for it in earlier) == 1
        after = self._text(run[-1] + 1)
        return is_bare and (after in ("", "or", "and") or is_mark(after)) and after != "'s"

    def _noun(self, terms: Sequence[Term], is_counted: bool) -> Term:
        words = [it.text for it in terms]
        head = words.index("of") - 1 if "of" in words[1:] else len(words) - 1
        typed = words[head]
        if not lexicon.is_listed(words, exactly=True):
            words[head] = lexicon.singular(typed)
        if not lexicon.is_listed(words):
            self._check(words[head])
            if _has_action(words):
                self.beyond = self.beyond or "tell what is going on"
            self.unknown += [
                it for it in words if not (is_english(it) or lexicon.is_listed([it]) or it == "-")
            ]
        places = tuple(place for it in terms for place in it.places)
        is_plural = is_counted or typed != lexicon.singular(typed)
        return Term("", places, Label(NAME, lexicon.joined(words)), is_plural)

    def _adjective(self, term: Term) -> Term:
        word = lexicon.lists().synonyms.get(term.text, term.text)
        if word in COLORS or word in MATERIALS:
            return replace(term, label=Label(COLOR if word in COLORS else MATERIAL, word))
        group = lexicon.lists().states.get(word)
        if not group:
            self._check(word)
            if word.endswith("ing"):
                self.beyond = self.beyond or "tell what is going on"
            elif not is_english(word):
                self.unknown.append(word)
        name = " or ".join(group or [word])
        self.states[name] = group or (word,)
        return replace(term, label=Label(name, word))

    def _check(self, word: str) -> None:
        self.beyond = self.beyond or lexicon.lists().beyond.get(word)

    def _place(self) -> Iterator[Term]:
        """To the reader, "at the top" picks the highest cat, and any lone cat would be there."""
        found = _ABOUT_A_PLACE.fullmatch(" ".join(it.text or "NOUN" for it in self.terms))
        if not found or found["subject"].count("NOUN") > 1 or "or" in self._words:
            yield from self.terms
            return
        end = len(found["subject"].split())
        words = found["place"].replace("- ", "").split()
        label = Label(PLACE, " ".join(_PLACE_WORDS.get(it, it) for it in words))
        self.states[PLACE] = (label.value,)
        places = tuple(n for it in self.terms[end:] if not is_mark(it.text) for n in it.places)
        yield from self.terms[:end]
        if self._text(1) == "there":
            yield from (Term(it, places) for it in ("that", "is"))
        yield from (Term(label.value, places, label), Term("?", ()))

    def _owners(self) -> Iterator[Term]:
        """The man's shirt, like the shirt of the man, is the shirt that touches him."""
        terms, place = list(self.terms), 1
        while place < len(terms):
            self.terms, it = terms, terms[place]
            end = self._name_end(place + 1)
            if it.text == "of" and self._is_noun(place - 1) and end:
                terms[place] = replace(it, text="touching")
            elif it.text == "'s" and self._is_noun(place - 1) and end:
                start = place - 1
                while start and (terms[start - 1].label or self._text(start - 1) in _BEFORE_A_NAME):
                    start -= 1
                the, touching = (replace(it, text=text) for text in ("the", "touching"))
                terms[start:end] = [the, *terms[place + 1 : end], touching, *terms[start:place]]
            place += 1
        yield from terms

    def _name_end(self, place: int) -> int:
        """The place after the description that starts here, or 0 if none does."""
        while place < len(self.terms):
            text = self._text(place)
            if self._is_noun(place) or text in _PLAIN_NOUNS or text in ("it", "them"):
                return place + 1
            is_ranking = text in NUMERALS or text.isdecimal() or text.endswith(("est", "most"))
            if not (self.terms[place].label or text in _BEFORE_A_NAME or is_ranking):
                break
            place += 1
        return 0

    def _relations(self) -> Iterator[Term]:
        place = 0
        while place < len(self.terms):
            for phrase, (relation, is_verb) in lexicon.lists().relations.items():
                end = place + len(phrase)
                is_last = self._text(0) in ("what", "which") and self._text(end) in ("", "?")
                if tuple(map(self._text, range(place, end))) == phrase and (
                    is_last or self._name_end(end)
                ):
                    places = tuple(n for it in self.terms[place:end] for n in it.places)
                    if is_last and relation == "holding" and not phrase[0].startswith("contain"):
                        self.beyond = "tell which of the things around someone they hold or wear"
                    words = ["sit"] * is_verb + self._stand_in_for(relation).split()
                    yield from (Term(it, places) for it in words)
                    place = end
                    break
            else:
                yield self.terms[place]
                place += 1

    def _stand_in_for(self, relation: str) -> str:
        for stand_in, inverse, words in _RELATION_STAND_INS:
            if self.relations.get(stand_in, relation) == relation and not words & self._words:
                self.relations |= {inverse: _INVERSES.get(relation, relation), stand_in: relation}
                return stand_in
        self.beyond = "follow so many relations at once"
        return ""

    def _kinds(self) -> Iterator[Term]:
        """ "Which animal" asks for a kind of animal, and "a cat or a dog" offers two kinds."""
        pattern = " ".join(
            "NOUN" if self._is_noun(n) else it.text for n, it in enumerate(self.terms)
        )
        if _ABOUT_A_KIND.fullmatch(pattern):
            noun = self.terms[pattern.split().index("NOUN")]
            # To the reader, "what is the cube" would answer itself.
            what, is_, the, thing = (Term(it, ()) for it in ("what", "is", "the", "thing"))
            yield from (what, is_, the, replace(noun, text=_TRAIT_STAND_INS[0]), thing)
            return
        for place, it in enumerate(self.terms):
            if not (it.label and self._is_noun(place)):
                yield it
                continue
            if self._text(place - 1) in ("what", "which"):
                yield from (Term(text, ()) for text in ("kind", "of"))
            near = (self._text(place + 1), self._text(place - 1))
            is_offered = "or" in near or (self._text(place - 2) == "or" and near[1] in _DETERMINERS)
            yield replace(it, label=Label(KIND, it.label.value)) if is_offered else it


def _has_action(words: Sequence[str]) -> bool:
    """As in "a woman drinking wine" and "a sleeping cat", but not in "a frying pan"."""
    return any(map(lexicon.is_living, words)) and any(
        it.endswith("ing") and not lexicon.is_listed([it]) for it in words[:-1]
    )


def _with_stand_ins(terms: Sequence[Term]) -> list[Term]:
    """Different labels get different ones, as far as there are enough."""
    taken: dict[tuple[str, ...], list[Label]] = {}
    said = []
    for it in terms:
        if it.label and not (it.text and it.label.attribute == NAME):
            pool = {NAME: _NOUN_STAND_INS, KIND: _NOUN_STAND_INS, COLOR: _COLOR_STAND_INS}.get(
                it.label.attribute, _TRAIT_STAND_INS
            )
            if it.label not in (labels := taken.setdefault(pool, [])):
                labels.append(it.label)
            text = pool[labels.index(it.label) % len(pool)]
            it = replace(it, text=f"{text}s" if it.is_plural else text)
        said.append(it)
    return said
