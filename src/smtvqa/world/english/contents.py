"""Draws descriptions of containers and of what they hold, each with its words and its members.

They are drawn to fit one container, the witness, since few scenes would fit a random description.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any, NamedTuple, TypeVar

import numpy as np

from smtvqa.core.schema import Attributes
from smtvqa.world.english.pools import READINGS, Label, Members, Pool
from smtvqa.world.english.speech import Speaker, Unsayable
from smtvqa.world.english.wording import Lexicon, Wording, noun_attribute, plural, repeated

T = TypeVar("T")

_ADJECTIVE_CHANCES, _USUAL_ADJECTIVE_CHANCE = {"color": 0.8, "size": 0.05}, 0.25
# How often each amount is said: of the things in a container, of things, and of containers.
HELD = {"a": 34, "exactly": 46, "at least": 13, "at most": 2, "more": 1.5, "fewer": 1.5}
HELD |= {"several": 1.5, "some": 2, "no": 1.5}
THINGS = {"a": 34, "exactly": 42, "at least": 12, "at most": 1.5, "more": 1, "fewer": 1}
THINGS |= {"several": 0.5, "some": 1, "no": 8}
CONTAINERS = {"a": 50, "exactly": 33, "at least": 12, "at most": 1, "more": 0.5, "fewer": 0.5}
CONTAINERS |= {"no": 3}
NUMBERED = {"exactly": 80, "at least": 10, "at most": 4, "more": 2, "fewer": 2, "several": 3}


class Amount(NamedTuple):
    name: str
    number: int
    least: float
    most: float
    is_plural: bool


class Clause(NamedTuple):
    """A phrase with its slots, and the objects of which it is true."""

    phrase: str
    slots: Mapping[str, Any]
    members: Members
    plural_slots: Mapping[str, Any] | None = None  # if they differ


@dataclass(frozen=True, slots=True)
class Group:
    """A noun phrase without its determiner."""

    adjectives: str
    noun: str
    members: Members
    clauses: tuple[Clause, ...] = ()


class Voice:
    """A wording, with the one role in which each label is said."""

    def __init__(self, attributes: Attributes, wording: Wording, rng: Random) -> None:
        self.lexicon = Lexicon(attributes, wording)
        self.speaker = Speaker(self.lexicon, rng)
        self.words: dict[str, dict[Label, list[str]]] = defaultdict(dict)  # by role
        for label, entry in self.lexicon.entries.items():
            if entry.parts:
                self.words["part"][label] = entry.parts
            if own := wording.labels.get(label[1]):
                roles = {
                    "noun": own.nouns,
                    "adjective": own.adjectives,
                    "predicate": own.predicates,
                }
            elif noun_attribute(
                {label[0]: ()}
            ):  # containers may have a `kind`, and things a `shape`
                roles = {"noun": entry.nouns or entry.adjectives}
            else:
                roles = {"adjective": entry.adjectives}
            if role := next((it for it in roles if roles[it]), None):
                self.words[role][label] = repeated(roles[role])


class Describer:
    scene: int
    container: int
    contents: list[int]
    voice: Voice

    def __init__(self, pool: Pool, rng: Random) -> None:
        self.pool, self.rng, self.random, self._parts = pool, rng, rng.random, 0

    def start(self, voice_for: Callable[[Sequence[Label]], Voice]) -> None:
        """A new sentence, with a new witness."""
        self.scene, self.container, self.contents = self.any(self.pool.filled)
        self.voice = voice_for(self.labels(self.container))

    def any(self, options: Sequence[T]) -> T:
        if not options:
            raise Unsayable
        return options[int(self.random() * len(options))]

    def weighted(self, weights: Mapping[T, float]) -> T:
        if not weights:
            raise Unsayable
        return self.rng.choices(list(weights), list(weights.values()))[0]

    def labels(self, place: int) -> list[Label]:
        return self.pool.labels[self.scene][place]

    # Words.

    def say(self, phrase: str, many: bool = False, **slots: Any) -> str:
        return self.voice.speaker.say(f"holders.{phrase}", many, slots)

    def clause(self, clause: Clause, role: str, many: bool = False) -> str:
        slots = (many and clause.plural_slots) or clause.slots
        return self.say(f"{clause.phrase}.{role}", many, **slots)

    def bare(self, group: Group, many: bool) -> str:
        clauses = [self.clause(it, "after", many) for it in group.clauses]
        return " ".join([group.adjectives, plural(group.noun) if many else group.noun, *clauses])

    def counted(self, amount: Amount, group: Group) -> str:
        many = amount.is_plural
        return self.say(f"amount.{amount.name}", many, N=amount.number, X=self.bare(group, many))

    def _words(self, place: int, role: str) -> dict[Label, list[str]]:
        """The object's labels that are said in that role, each with its words."""
        words = self.voice.words[role]
        return {it: words[it] for it in self.labels(place) if it in words}

    # Sets. Each step is also taken wrongly, in one of the other readings.

    def _misreading(self) -> int:
        self._parts += 1
        return 1 + self._parts % (READINGS - 1)

    def narrowed(self, members: Members, by: Members) -> Members:
        fewer, reading = members * by, self._misreading()
        fewer[:, reading] = members[:, reading]
        return fewer

    def meets(self, counts: Members, amount: Amount) -> Members:
        least, most, reading = amount.least, amount.most, self._misreading()
        fits = counts >= least if most == math.inf else (counts >= least) & (counts <= most)
        if self.random() < 0.5:
            least = least - 1 if least else most
        else:
            most = least if most == math.inf else most + 1
        fits[:, reading] = (counts[:, reading] >= least) & (counts[:, reading] <= most)
        return fits.astype(np.float32)

    def amount(self, count: float, weights: Mapping[str, float]) -> Amount:
        """Mostly one that is true of that count."""
        name, count, slack = self.weighted(weights), max(int(count), 1), self.random() < 0.35
        below, above = max(count - slack, 1), count + slack
        number, least, most = {
            "a": (1, 1, math.inf),
            "some": (2, 1, math.inf),
            "no": (1 + slack, 0, 0),
            "several": (2, 2, math.inf),
            "exactly": (count, count, count),
            "at least": (below, below, math.inf),
            "at most": (above, 0, above),
            "more": (max(below - 1, 1), max(below, 2), math.inf),
            "fewer": (above + 1, 0, above),
        }[name]
        return Amount(name, number, least, most, number > 1)

    def held(self, members: Members, weights: Mapping[str, float]) -> tuple[Amount, Members]:
        """An amount, and the containers that hold so many of those."""
        counts = self.pool.count(members)
        amount = self.amount(counts[self.scene, 0, self.container], weights)
        return amount, self.meets(counts, amount)

    # Things.

    def anything(self) -> Group:
        """As in "items", which is all that is no container."""
        return self._named(self.contents[0], self.pool.things, 0, 0)

    def plain(self, place: int | None = None, adjectives: float = 1, noun: float = 0.55) -> Group:
        """The chances are those of adjectives and of the thing's own noun."""
        place = self.any(self.contents) if place is None else place
        return self._named(place, self.pool.things, adjectives, noun)

    def thing(self, place: int | None = None, placed: float = 0.3, stacked: float = 0.2) -> Group:
        """Perhaps with where it is, and with what it lies on."""
        place = self.any(self.contents) if place is None else place
        where = self.whereabouts(place) if self.random() < placed else None
        stack = self.stacking(place) if self.random() < stacked else None
        if where and stack:  # "at the base with a cup on it", but never "at the top on a cup"
            stack = stack._replace(phrase="topped") if stack.phrase == "under" else None
        return self.with_clauses(self.plain(place), *filter(None, [where, stack]))

    def with_clauses(self, group: Group, *clauses: Clause) -> Group:
        members = group.members
        for it in clauses:
            members = self.narrowed(members, it.members)
        return Group(group.adjectives, group.noun, members, (*group.clauses, *clauses))

    def _named(self, place: int, members: Members, adjectives: float, own_noun: float) -> Group:
        words, nouns = [], self._words(place, "noun")
        for label, synonyms in self._words(place, "adjective").items():
            chance = _ADJECTIVE_CHANCES.get(label[0], _USUAL_ADJECTIVE_CHANCE)
            if self.random() < chance * adjectives:
                words.append(self.any(synonyms))
                members = self.narrowed(members, self.pool.labelled[label])
        if nouns and self.random() < own_noun:
            label = self.weighted({it: len(synonyms) for it, synonyms in nouns.items()})
            members = self.narrowed(members, self.pool.labelled[label])
            return Group(" ".join(words), self.any(nouns[label]), members)
        noun = self.say("container" if place == self.container else "thing")
        return Group(" ".join(words), noun, members)

    def part(self) -> tuple[int, Group]:
        """A thing that is a named part of the witness, such as its top."""
        parts = self.voice.words["part"]
        place, label = self.weighted(
            {(n, it): len(parts[it]) for n in self.contents for it in self.labels(n) if it in parts}
        )
        members = self.narrowed(self.pool.things, self.pool.labelled[label])
        return place, Group("", self.any(parts[label]), members)

    def adjective(self, place: int) -> tuple[Label, str]:
        words = self._words(place, "adjective")
        label = self.weighted(
            {it: _ADJECTIVE_CHANCES.get(it[0], _USUAL_ADJECTIVE_CHANCE) for it in words}
        )
        return label, self.any(words[label])

    # What may be said of a thing.

    def whereabouts(self, place: int) -> Clause | None:
        """A label such as "touching the wall", which it has or lacks."""
        own = self._words(place, "predicate")
        if own and self.random() < 0.93:
            label = self.weighted({it: len(synonyms) for it, synonyms in own.items()})
            return Clause("is", {"P": self.any(own[label])}, self.pool.labelled[label])
        if not own and self.random() < 0.5:
            return None
        # People deny the commonest of them far more than the others.
        others = self._words(self.any(self.contents), "predicate")
        if not (weights := {it: len(others[it]) ** 3 for it in others if it not in own}):
            return None
        label = self.weighted(weights)
        return Clause("is not", {"P": self.any(others[label])}, 1 - self.pool.labelled[label])

    def stacking(self, place: int) -> Clause | None:
        relation = "on" if self.random() < 0.7 else "under"
        if not (others := self.pool.related[relation][self.scene, :, place].nonzero()[0].tolist()):
            return None
        other = self.plain(self.any(others), adjectives=1.2)
        members = np.minimum(self.pool.count(other.members, relation), 1)
        return Clause(relation, {"X": self.bare(other, False)}, members)

    def quality(self, place: int, subject: Group) -> Clause:
        """For after "is": blue, a blue circle, not blue, touching the wall."""
        clause = self._quality(place)
        if {*subject.adjectives.split(), subject.noun} & {*clause.slots["P"].split()}:
            raise Unsayable  # "the blue circle is blue"
        return clause

    def _quality(self, place: int) -> Clause:
        draw = self.random()
        if draw < 0.2 and (where := self.whereabouts(place)):
            return where
        if draw < 0.5 and self._words(place, "noun"):
            kind = self.plain(place, 0.5, 1)
            one, many = f"a {self.bare(kind, False)}", self.bare(kind, True)
            return Clause("is", {"P": one}, kind.members, {"P": many})
        label, word = self.adjective(place)
        if draw < 0.92:
            word = self.say("value", A=word, T=self.attribute(label[0]))
            return Clause("is", {"P": word}, self.pool.labelled[label])
        return Clause("is not", {"P": word}, 1 - self.pool.labelled[label])

    # Containers, and what may be said of one.

    def holder(self, described: bool = False) -> Group:
        group = self._named(self.container, self.pool.containers, 0.4, 0.95)
        return self.with_clauses(group, self.holding()) if described else group

    def sized_holder(self) -> Group:
        """As in "tower with three blocks", or "three block tower"."""
        holder, things = self.holder(), self.anything()
        amount, members = self.held(things.members, NUMBERED)
        if amount.name == "exactly" and self.random() < 0.12:
            noun = self.say("sized", N=amount.number, X=things.noun, C=holder.noun)
            return Group(holder.adjectives, noun, holder.members * members)
        return self.with_clauses(
            holder, Clause("has", {"X": self.counted(amount, things)}, members)
        )

    def holding(self) -> Clause:
        return self.weighted(_HOLDINGS)(self)

    def has_things(self) -> Clause:
        return self._has(self.thing(placed=0.15, stacked=0.1), HELD)

    def has_placed(self) -> Clause:
        return self._has_at_part() if self.random() < 0.7 else self._has_stack()

    def has_so_many(self) -> Clause:
        return self._has(self.anything(), NUMBERED)

    def _has(self, group: Group, weights: Mapping[str, float]) -> Clause:
        amount, members = self.held(group.members, weights)
        return Clause("has", {"X": self.counted(amount, group)}, members)

    def _has_not(self) -> Clause:
        group = self.plain()
        members = self.meets(self.pool.count(group.members), Amount("no", 1, 0, 0, False))
        return Clause("has not", {"X": self.bare(group, False)}, members)

    def _has_part(self) -> Clause:
        place, part = self.part()
        label, word = self.adjective(place)
        members = self.narrowed(part.members, self.pool.labelled[label])
        return self._has(Group(word, part.noun, members), {"a": 1})

    def _has_at_part(self) -> Clause:
        """As in "a blue block at the top"."""
        place, _ = self.part()
        if not (where := self.whereabouts(place)):
            raise Unsayable
        group = self.with_clauses(self.plain(place, 1.25), where)
        return self._has(group, {"a": 7, "exactly": 1})

    def _has_stack(self) -> Clause:
        if not (stack := self.stacking(place := self.any(self.contents))):
            raise Unsayable
        return self._has(self.with_clauses(self.plain(place, 1.25), stack), {"a": 1})

    def _has_each(self) -> Clause:
        """Two or three amounts, of things that no one object is two of."""
        places = self.rng.sample(self.contents, min(len(self.contents), 2 + (self.random() < 0.25)))
        noun = 0 if (shares_noun := self.random() < 0.15) else 0.7
        groups: list[Group] = []
        for place in places:
            group = self.plain(place, 1.2, noun)
            if not shares_noun and self.random() < 0.15 and (where := self.whereabouts(place)):
                group = self.with_clauses(group, where)
            own_N = group.members[self.scene, 0]
            if not any(own_N @ it.members[self.scene, 0] for it in groups):
                groups.append(group)
        if len(groups) < 2:
            raise Unsayable
        texts, members = [], self.pool.containers
        for group in groups:
            amount, own = self.held(group.members, HELD)
            if shares_noun and group is not groups[-1]:  # two blue and one black item
                group, amount = replace(group, noun=""), amount._replace(is_plural=False)
            texts.append(self.counted(amount, group))
            members = members * own
        return Clause("has", {"X": self._listed(texts)}, members)

    def _has_so_many_and(self) -> Clause:
        size = self.has_so_many()
        more = self.has_things() if self.random() < 0.3 else self.has_placed()
        text = self.say("besides", X=size.slots["X"], Y=more.slots["X"])
        return Clause("has", {"X": text}, size.members * more.members)

    def _has_of_which(self) -> Clause:
        group = self.anything() if self.random() < 0.85 else self.plain(noun=0.3)
        amount, members = self.held(group.members, NUMBERED)
        fitting = [it for it in self.contents if group.members[self.scene, 0, it]]
        quality = self.quality(self.any(fitting), group)
        whole, those = self.counted(amount, group), self.narrowed(group.members, quality.members)
        if amount.most == 1 or self.random() < 0.2:
            members = members * self._has_only(those, group.members)
            text = self.clause(quality, "be", amount.is_plural)
            phrase = "of which.all" if amount.is_plural else "of which.it"
            return Clause("has", {"X": self.say(phrase, X=whole, P=text)}, members)
        share, own = self.held(those, {"exactly": 8, "at least": 1.5, "at most": 0.5})
        many = share.is_plural
        number = self.say(f"amount.{share.name}", many, N=share.number, X="")
        text = self.say(
            "of which.some", many, X=whole, N=number, P=self.clause(quality, "be", many)
        )
        return Clause("has", {"X": text}, members * own)

    def _has_only(self, members: Members, among: Members) -> Members:
        others = self.pool.count(np.maximum(among - members, 0))
        return self.meets(others, Amount("no", 0, 0, 0, False))

    def _values(self) -> tuple[str, dict[Label, str]]:
        """An attribute, and a word for each of its values that the witness holds."""
        role = "adjective" if self.random() < 0.85 else "noun"
        place = self.any(self.contents)
        name = (self.adjective(place)[0] if role == "adjective" else self._noun(place))[0]
        found = (it for place in self.contents for it in self._words(place, role).items())
        return name, {label: self.any(words) for label, words in found if label[0] == name}

    def _noun(self, place: int) -> Label:
        return self.any(list(self._words(place, "noun")))

    def _has_nothing_but(self) -> Clause:
        """People say "only blue and black items" where there are some of each."""
        name, words = self._values()
        if len(words) > 2:
            raise Unsayable
        sets = [self.pool.labelled[it] * self.pool.things for it in words]
        members = self._has_only(np.sum(sets, axis=0), self.pool.things)
        for it in sets:
            members = members * np.minimum(self.pool.count(it), 1)
        if noun_attribute({name: ()}):
            text = self.say("only.nouns", X=self._listed([plural(it) for it in words.values()]))
            return Clause("has", {"X": text}, members)
        group = self.anything()
        slots = {"A": self._listed([*words.values()]), "T": self.attribute(name)}
        if self.random() < 0.75:
            text = self.say("only.adjectives", True, X=self.bare(group, True), **slots)
            return Clause("has", {"X": text}, members)
        amount, own = self.held(group.members, NUMBERED)
        text = self.say("only.counted", True, X=self.counted(amount, group), **slots)
        return Clause("has", {"X": text}, members * own)

    def uniform_holder(self) -> Group:
        """As in "blue tower"."""
        label, word = self.adjective(self.contents[0])
        those, holder = self.pool.labelled[label] * self.pool.things, self.holder()
        members = self._has_only(those, self.pool.things) * np.minimum(self.pool.count(those), 1)
        noun = self.say("uniform", A=word, X=holder.noun)
        return Group(holder.adjectives, noun, holder.members * members)

    def _counts_by_value(self, name: str) -> list[Members]:
        sets = (own for label, own in self.pool.labelled.items() if label[0] == name)
        return [self.pool.count(it * self.pool.things) for it in sets]

    def kinds_held(self) -> tuple[str, Members]:
        """An attribute, and how many of its values each container holds."""
        name, _ = self._values()
        counts = sum(np.minimum(it, 1) for it in self._counts_by_value(name))
        return name, np.asarray(counts)

    def _has_kinds(self) -> Clause:
        name, counts = self.kinds_held()
        amount = self.amount(counts[self.scene, 0, self.container], {"exactly": 12, "at least": 1})
        members, group = self.meets(counts, amount), self.anything()
        word = self.attribute(name)
        if amount.most == 1:
            kinds = self.say("kinds.one", T=word)
        elif amount.number > 1:
            is_all = amount.number == sum(it[0] == name for it in self.pool.labelled)
            phrase = "all" if is_all and amount.name == "exactly" else amount.name
            kinds = self.say(f"kinds.{phrase}", N=amount.number, T=plural(word))
        else:
            raise Unsayable
        if self.random() < 0.5:
            return Clause("has", {"X": f"{self.bare(group, True)} of {kinds}"}, members)
        size, own = self.held(group.members, NUMBERED)
        if not size.is_plural:
            raise Unsayable
        return Clause("has", {"X": f"{self.counted(size, group)} of {kinds}"}, members * own)

    def _has_alike(self) -> Clause:
        """So many that share a value with another, or just one that does not."""
        name, _ = self._values()
        size, counts = self.has_so_many(), self._counts_by_value(name)
        twins = np.asarray(sum(it * (it > 1) for it in counts))
        if len(self.contents) < 3 or not (number := int(twins[self.scene, 0, self.container])):
            raise Unsayable
        phrase = "alike"
        if number == len(self.contents) - 1 and self.random() < 0.5:
            phrase, twins, number = "odd", self.pool.count(self.pool.things) - twins, 1
        elif number > 3:  # which could be two pairs
            raise Unsayable
        members = self.meets(twins, Amount("exactly", number, number, number, True))
        text = self.say(phrase, X=size.slots["X"], N=number, T=self.attribute(name))
        return Clause("has", {"X": text}, size.members * members)

    def attribute(self, name: str) -> str:
        return self.any(self.voice.lexicon.names[name])

    def _listed(self, texts: Sequence[str]) -> str:
        return " and ".join(filter(None, [" , ".join(texts[:-1]), texts[-1]]))


_HOLDINGS: dict[Callable[[Describer], Clause], float] = {
    Describer.has_things: 36,
    Describer.has_so_many: 14,
    Describer.has_placed: 55,  # which few containers allow, but then it is what people say
    Describer._has_each: 36,
    Describer._has_so_many_and: 16,
    Describer._has_of_which: 10,
    Describer._has_nothing_but: 9,
    Describer._has_kinds: 6,
    Describer._has_part: 3,
    Describer._has_alike: 2,
    Describer._has_not: 1,
}
