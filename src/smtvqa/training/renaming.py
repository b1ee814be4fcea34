"""Starts an smt-words reader for new labels from one that was trained on others.

All that the old reader knows of English carries over. A new label's word starts as an exact copy of
an old label's, such as "cylinder", which selects the new label instead.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from smtvqa.core.schema import Attributes
from smtvqa.data.naming import names_of, spellings_of, wording_for
from smtvqa.data.vocabulary import UNKNOWN_TAG, Vocabulary
from smtvqa.models import Model
from smtvqa.models.words import SMTWords
from smtvqa.models.words.program import HALVES, aspects, question_options, word_options
from smtvqa.models.words.reader import (
    EMBEDDING_PACE,
    IMPOSSIBLE,
    MENTION_PACE,
    NUMERALS,
    VOTE_PACE,
    Reader,
)
from smtvqa.models.words.statements import FIXED_OUTCOMES, UNDECIDED
from smtvqa.runs.checkpoints import load_model
from smtvqa.runs.run import Run
from smtvqa.text.phrases import ROLES, is_mark
from smtvqa.text.tokenizer import WordTokenizer
from smtvqa.vision.extractor import columns_of
from smtvqa.world.english.pruning import words_in
from smtvqa.world.english.wording import Lexicon, noun_attribute, plural, repeated

LARGEST_NUMERAL = 300
_LIKE_ANY_NUMBER = {True: "5", False: "five"}  # by whether it is in digits
_LIKE_ANY_QUALITY = "color"
_RULED_OUT = 20.0  # in logits: how much less a name votes for any label but its own
# The grammar's code says these, and so its phrases need not have them.
_JOINERS = "n't 's 'd either neither nor but also both other it with have has 2nd 3rd 4th centre"
_BYTES = 256


class _Model(NamedTuple):
    """The old words that a new one starts as, and what it names."""

    words: Sequence[str]
    label: tuple[str, str] | None = None
    attribute: str | None = None


def vocabulary_for(attributes: Attributes, parent: Vocabulary) -> Vocabulary:
    """The parent's words that our grammar can use of these labels, and the labels' own.

    So a word that named a label of the parent is unknown, and is declined.
    """
    lexicon = Lexicon(attributes, wording_for(attributes))
    usable = {*_JOINERS.split(), *filter(is_mark, parent.roles)}
    for name, lines in lexicon.phrases.items():
        if not name.startswith("holders."):
            usable |= words_in(lines)
    words = sorted({*usable & parent.roles.keys(), *_models(attributes, parent)})
    labels = [value for _, value in columns_of(attributes) if value]
    counts = [str(it) for it in range(LARGEST_NUMERAL + 1)]
    answers = [*counts, *(it for it in FIXED_OUTCOMES if it != UNDECIDED), *labels]
    return Vocabulary(
        WordTokenizer.learn({"a": 1}, _BYTES).with_whole_words(words),
        [UNKNOWN_TAG, ""],
        dict.fromkeys(words, ROLES[0]),
        list(dict.fromkeys(answers)),
        [0.0] * (len(columns_of(attributes)) + 2),
        None,
        counts,
        numerals_may_name=False,
        attributes=attributes,
        names=spellings_of(attributes),
    )


@torch.no_grad()
def carry_over(model: Model, run: Run, parent: Run) -> None:
    """`run` has the settings of `parent`, and a vocabulary that has grown from `vocabulary_for`."""
    source = load_model(parent)
    assert isinstance(model, SMTWords) and isinstance(source, SMTWords)
    new, old = model.reader, source.reader.to(model.reader.votes.device)
    before = old.state_dict()
    for name, weight in new.state_dict().items():
        if weight.shape == before[name].shape:
            weight.copy_(before[name])

    options = _Options(model.attributes, source.attributes)
    new.facts.weight.copy_(old.facts.weight[:, [*options.attributes, -1]])
    for head, rows in (("word_head", options.of_words), ("question_head", options.of_questions)):
        for name, weight in getattr(new, head).named_parameters():
            weight.copy_(before[f"{head}.{name}"][rows])

    models = _models(model.attributes, parent.vocabulary)
    known = run.vocabulary.roles.keys() & parent.vocabulary.roles.keys()
    models = {it: _Model([it]) for it in known} | models
    _carry_words(new, old, options, models, run.vocabulary, parent.vocabulary)


def _carry_words(
    new: Reader,
    old: Reader,
    options: "_Options",
    models: Mapping[str, _Model],
    vocabulary: Vocabulary,
    parent: Vocabulary,
) -> None:
    """It goes by what a word adds up to, of which its spelling gives a part before any training."""
    vectors_TD = EMBEDDING_PACE * old.embeddings + old.facts(old.facts_TX)
    votes_TX = (VOTE_PACE * old.votes + _possible(old.biases_TX))[:, options.of_words]
    mentions_TA = MENTION_PACE * old.mentions + old.names_TA
    for weights in (new.embeddings, new.votes, new.mentions):
        weights.zero_()
    for word, (likes, label, attribute) in models.items():
        (own,), theirs = vocabulary.tokenizer.encode([word]), parent.tokenizer.encode(likes)
        if any(len(it) > 1 for it in (own, *theirs)):  # a word in pieces has no weights of its own
            continue
        (token,), donors = own, [it[0] for it in theirs]
        votes_X, all_mentions_A = votes_TX[donors].mean(dim=0), mentions_TA[donors].mean(dim=0)
        mentions_A = all_mentions_A[options.attributes]
        if label:
            is_rival_X = options.rivals_of(label).to(votes_X.device)
            votes_X -= _RULED_OUT * is_rival_X
        if attribute:  # several attributes may be like one old one
            is_other_A = mentions_A.new_tensor([it != attribute for it in options.names]).bool()
            mentions_A = mentions_A.masked_fill(is_other_A, all_mentions_A.median())
        vector_D = vectors_TD[donors].mean(dim=0)
        new.embeddings[token] = (vector_D - new.facts(new.facts_TX[token])) / EMBEDDING_PACE
        new.votes[token] = (votes_X - _possible(new.biases_TX[token])) / VOTE_PACE
        new.mentions[token] = (mentions_A - new.names_TA[token]) / MENTION_PACE


def _possible(biases: Tensor) -> Tensor:
    return biases * (biases > IMPOSSIBLE / 2)


class _Options:
    """For each new attribute and option, the place of the old one that it is like."""

    def __init__(self, new: Attributes, old: Attributes) -> None:
        self.names, self._labels = list(new), columns_of(new)
        like = {it: _like_attribute(it, new, old) for it in new}
        self.attributes = [list(old).index(it) for it in like.values()]
        old_labels, old_aspects = columns_of(old), aspects(old)
        labels = [1 + old_labels.index(_like_label(it, new, old)) for it in self._labels]
        halves = range(1 + len(old_labels), 1 + len(old_labels) + len(HALVES))

        def like_aspect(names: Sequence[str]) -> int:
            wanted = {like[it] for it in names}
            fitting = (it for it in old_aspects if len(it) == len(names) and wanted <= set(it))
            return old_aspects.index(next(fitting, old_aspects[-1]))

        own_aspects = [*map(like_aspect, aspects(new)[:-1]), len(old_aspects) - 1]
        own = {
            "label": [0, *labels, *halves],
            "attribute": own_aspects,
            "subject": [*own_aspects, len(old_aspects)],
        }
        self.of_words = _places({**word_options(old), "cut": ("",)}, own)
        self.of_questions = _places(question_options(old), own)

    def rivals_of(self, label: tuple[str, str]) -> Tensor:
        """Among a word's options, which start with no label and then each label."""
        is_rival_X = torch.zeros(len(self.of_words))
        is_rival_X[1 : 1 + len(self._labels)] = 1
        is_rival_X[1 + self._labels.index(label)] = 0
        return is_rival_X


def _places(old: Mapping[str, Sequence[str]], own: Mapping[str, Sequence[int]]) -> list[int]:
    places, start = [], 0
    for choice, options in old.items():
        places += [start + it for it in own.get(choice, range(len(options)))]
        start += len(options)
    return places


def _like_attribute(name: str, new: Attributes, old: Attributes) -> str:
    if name == noun_attribute(new):
        return noun_attribute(old)
    return name if name in old and name != noun_attribute(old) else _LIKE_ANY_QUALITY


def _like_label(label: tuple[str, str], new: Attributes, old: Attributes) -> tuple[str, str]:
    attribute = _like_attribute(label[0], new, old)
    is_same = label[1] in old[attribute] and attribute != noun_attribute(old)
    return attribute, label[1] if is_same else old[attribute][-1]


def _models(attributes: Attributes, parent: Vocabulary) -> dict[str, _Model]:
    """Of the words that the parent lacks, or knows in another sense."""
    old, noun = parent.attributes or {}, noun_attribute(attributes)
    numerals = [*map(str, range(LARGEST_NUMERAL + 1)), *NUMERALS]
    models = {it: _Model([it if it in parent.roles else _like_numeral(it)]) for it in numerals}
    for name, words in wording_for(attributes).attributes.items():
        like = _like_attribute(name, attributes, old)
        for word in repeated(words):
            for own, theirs in ((plural(word), plural(like)), (word, like)):
                is_same = name == noun and own in parent.roles  # "what kind of thing"
                models[own] = _Model([own if is_same else theirs], attribute=name)
    for label, (_, word, _) in names_of(attributes).items():
        _, like = _like_label(label, attributes, old)
        models[word] = _Model([like], label)
        if label[0] == noun:
            is_uncounted = plural(word) == word
            models[plural(word)] = _Model([plural(like), *[like] * is_uncounted], label)
    return models


def _like_numeral(word: str) -> str:
    return "fourth" if word.endswith("th") else _LIKE_ANY_NUMBER[word.isdecimal()]
