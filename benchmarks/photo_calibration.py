"""Fits the calibration of `photos`, and cross-validates it.

python benchmarks/photo_calibration.py BOXES DAQUAR_TRAIN_CSV [--write]

BOXES is an export of boxes around every instance of its classes, such as coco128. If it has a
programs.json, those questions are scored too. The CSV has the columns image, question and answer.
--write replaces calibration.json and phrases.safetensors in the package.
"""

import argparse
import csv
import itertools
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from scipy.stats import mannwhitneyu

from smtvqa.cli.tables import print_table
from smtvqa.core.files import read_json, write_json
from smtvqa.core.progress import Progress
from smtvqa.datasets.boxes import CATEGORY, read_boxes
from smtvqa.vision.boxes import centres, extents, overlaps
from smtvqa.vision.images import load_image
from smtvqa.vision.open_vocabulary.evidence import Candidates
from smtvqa.vision.open_vocabulary.extractor import SHIPPED_PHRASES, PhotoExtractor
from smtvqa.vision.open_vocabulary.grounder import BIAS, CALIBRATION, MODELS, Grounder, sighting
from smtvqa.vision.open_vocabulary.nouns import COLORS, USUAL_PHRASES

FOLDS, WORLDS = 5, 400
MATCH, PENALTY = 0.4, 3.0
# People ask about things that are few and plain to see. Crowds and specks count for less.
MOST_PLAIN, LEAST_PLAIN_AREA, WEIGHT_OF_OTHERS = 6, 0.005, 0.3
LEAST_OFFSET = 0.05  # between two centres, for a question about sides
PRESENCE = (
    "best score",
    "log share among nouns",
    "verifier's log share among nouns",
    "verifier's lead over the mean noun",
    "log area",
)
KINDS = ("exist", "count", "sum", "compare", "side", "count side")
COLOR_QUESTION = re.compile(
    r"what (?:is the colou?r of|colou?r (?:is|are)) (?:the )?(\w+(?: \w+)?)"
)


@dataclass
class Search:
    """For one noun in one picture."""

    found: Candidates
    boxes_N4: torch.Tensor
    true_M4: torch.Tensor
    weight: float

    def labels(self):
        """The best candidate on each true box is right, and its repeats are wrong."""
        overlaps_KM = overlaps(self.boxes_N4[self.found.places_K], self.true_M4)
        labels_K = torch.zeros(len(overlaps_KM))
        for place, own_M in enumerate(overlaps_KM):
            if own_M.max() > MATCH:
                labels_K[place], overlaps_KM[:, int(own_M.argmax())] = 1, 0
        return labels_K


def is_plain(true_M4):
    return 0 < len(true_M4) <= MOST_PLAIN and extents(true_M4).prod(dim=1).min() >= LEAST_PLAIN_AREA


def encode(extractor, paths):
    found = {}
    with Progress("pictures", len(paths)) as progress:
        for path in paths:
            found[path] = extractor.regions([load_image(path)])[0]
            progress.advance()
    return found


def searches_in(pictures, regions, grounder):
    """Every noun in every picture. An absent noun weighs more if it is a common one."""
    names = {it.path: [own[CATEGORY] for own in it.attributes] for it in pictures}
    frequency = Counter(noun for own in names.values() for noun in set(own))
    searches = {}
    for picture, noun in itertools.product(pictures, sorted(frequency)):
        own, places = (
            regions[picture.path],
            np.flatnonzero([it == noun for it in names[picture.path]]),
        )
        true_M4 = torch.tensor(picture.boxes_N4[places]).float().view(-1, 4)
        weight = (
            (1 if is_plain(true_M4) else WEIGHT_OF_OTHERS)
            if len(places)
            else frequency[noun] ** 0.5
        )
        found = grounder.candidates(own, noun)
        searches[picture.path.name, noun] = Search(
            found, torch.tensor(own.boxes_N4), true_M4, weight
        )
    return searches


def logistic(evidence, labels_R, weights_R):
    """Newton's method on standardised evidence, with an L2 penalty."""
    rows_RF, weights_R = torch.stack(list(evidence.values()), dim=1).double(), weights_R.double()
    mean_F, std_F = rows_RF.mean(dim=0), rows_RF.std(dim=0) + 1e-6
    rows_RF = F.pad((rows_RF - mean_F) / std_F, (0, 1), value=1.0)
    penalty_FF = torch.tensor([PENALTY] * len(evidence) + [1e-6]).diag().double()
    fitted_F = rows_RF.new_zeros(len(evidence) + 1)
    for _ in range(12):
        chances_R = (rows_RF @ fitted_F).sigmoid()
        slope_F = rows_RF.T @ (weights_R * (chances_R - labels_R)) + penalty_FF @ fitted_F
        curvature_FF = (rows_RF.T * weights_R * chances_R * (1 - chances_R)) @ rows_RF + penalty_FF
        fitted_F -= torch.linalg.solve(curvature_FF, slope_F)
    raw_F = fitted_F[:-1] / std_F
    values = [*raw_F.tolist(), float(fitted_F[-1] - raw_F @ mean_F)]
    return {name: round(it, 4) for name, it in zip([*evidence, BIAS], values, strict=True)}


def balanced(labels_R, weights_R):
    """Yes and no get the same weight in all, so that a prior can be added afterwards."""
    yes, no = (weights_R * labels_R).sum(), (weights_R * (1 - labels_R)).sum()
    return torch.where(labels_R > 0, weights_R, weights_R * yes / no)


def fit_nouns(searches):
    there = [it for it in searches if len(it.true_M4)]
    names = there[0].found.evidence
    instance = logistic(
        {name: torch.cat([it.found.evidence[name] for it in there]) for name in names},
        torch.cat([it.labels() for it in there]),
        torch.tensor([it.weight for it in there for _ in it.found.places_K]),
    )
    labels_R = torch.tensor([float(len(it.true_M4) > 0) for it in searches])
    presence = logistic(
        {name: torch.stack([it.found.evidence[name][0] for it in searches]) for name in PRESENCE},
        labels_R,
        balanced(labels_R, torch.tensor([it.weight for it in searches])),
    )
    return {"instance": instance, "presence": presence}


def held_out_sightings(searches, part):
    """Each from a fit without its picture (part 0), or without its noun (part 1)."""
    folds = {it: n % FOLDS for n, it in enumerate(sorted({key[part] for key in searches}))}
    fits = [
        fit_nouns([it for key, it in searches.items() if folds[key[part]] != fold])
        for fold in range(FOLDS)
    ]
    return {key: sighting(it.found, fits[folds[key[part]]], 0.5) for key, it in searches.items()}


def outcome(kind, program, worlds):
    """In each world. `worlds` has, for each noun, the centres and which of them are real."""
    (centres_K2, real_WK), *others = worlds
    if kind == "count":
        return real_WK.sum(axis=1)
    other_K2, other_WK = others[0]
    if kind in ("sum", "compare"):
        return (np.add if kind == "sum" else np.greater)(real_WK.sum(axis=1), other_WK.sum(axis=1))
    axis, is_after = program[2:]
    anchors_W1 = other_K2[other_WK.argmax(axis=1), axis][:, None]
    counts_W = (real_WK & ((centres_K2[:, axis] > anchors_W1) == is_after)).sum(axis=1)
    return counts_W > 0 if kind == "side" else counts_W


def likeliest(outcomes_W):
    best = np.bincount(outcomes_W).argmax()
    return ("no", "yes")[best] if outcomes_W.dtype == bool else str(best)


def all_questions(searches):
    """Every question about the plain nouns. A picture's questions of a kind weigh 1 together."""
    for image, keys in itertools.groupby(searches, key=lambda it: it[0]):
        own = {noun: searches[image, noun] for _, noun in keys}
        plain = {
            noun: centres(it.true_M4).numpy() for noun, it in own.items() if is_plain(it.true_M4)
        }
        programs = defaultdict(list, count=[[it] for it in plain])
        for a, b in itertools.permutations(plain, 2):
            programs["sum"].append([a, b])
            if len(plain[a]) != len(plain[b]):
                programs["compare"].append([a, b])
            for axis, is_after, kind in itertools.product((0, 1), (0, 1), KINDS[-2:]):
                if len(plain[b]) == 1 and abs(plain[a] - plain[b])[:, axis].min() > LEAST_OFFSET:
                    programs[kind].append([a, b, axis, is_after])
        for kind, each in programs.items():
            for program in each:
                truth = [(plain[it], np.ones((1, len(plain[it])), bool)) for it in program[:2]]
                yield image, kind, program, likeliest(outcome(kind, program, truth)), 1 / len(each)
        absent = {noun: it.weight**2 for noun, it in own.items() if not len(it.true_M4) and plain}
        for answer, weights in (("yes", dict.fromkeys(plain, 1)), ("no", absent)):
            for noun, weight in weights.items():
                yield image, "exist", [noun], answer, weight / sum(weights.values()) / 2


def accuracies(questions, searches, sightings):
    """Of the likeliest answer over sampled worlds, under the true program: of all, then by kind."""
    rng, worlds = np.random.default_rng(0), {}
    for key, it in sightings.items():
        if len(searches[key].true_M4):
            real_WK = rng.random((WORLDS, len(it.chances_K))) < it.chances_K
            real_WK[:, 0] |= ~real_WK.any(axis=1)
            worlds[key] = centres(searches[key].boxes_N4[it.places_K]).numpy(), real_WK
    right, total = Counter(), Counter()
    for image, kind, program, answer, weight in questions:
        if kind == "exist":
            said = "yes" if sightings[image, program[0]].presence > 0.5 else "no"
        else:
            said = likeliest(outcome(kind, program, [worlds[image, it] for it in program[:2]]))
        right[kind] += weight * (said == answer)
        total[kind] += weight
    shares = [right.total() / total.total(), *(right[it] / (total[it] or np.nan) for it in KINDS)]
    return [f"{100 * it:.1f}" for it in shares]


def report_nouns(searches, programs_file):
    questions = {"from the boxes": list(all_questions(searches))}
    if programs_file.is_file():
        fields = ("image", "kind", "program", "answer")
        questions[programs_file.name] = [
            (*map(it.get, fields), 1) for it in read_json(programs_file)
        ]
    rows = []
    for part, held_out in enumerate(("pictures", "nouns")):
        sightings = held_out_sightings(searches, part)
        rows += [
            [name, f"{len(own):,}", held_out, *accuracies(own, searches, sightings)]
            for name, own in questions.items()
        ]
    print_table(["Questions", "Number", "Held out", "All", *KINDS], rows)


def color_questions(path):
    with path.open(newline="") as file:
        rows = [(it, COLOR_QUESTION.fullmatch(it["question"])) for it in csv.DictReader(file)]
    found = [
        (path.parent / row["image"], match[1], row["answer"].replace("grey", "gray"))
        for row, match in rows
        if match
    ]
    return [it for it in found if it[2] in COLORS]


def fit_choice(logits_QX2, answers_Q):
    fitted_2 = torch.zeros(2, requires_grad=True)
    optimizer = torch.optim.LBFGS([fitted_2], max_iter=50, line_search_fn="strong_wolfe")

    def loss():
        optimizer.zero_grad()
        (value := F.cross_entropy(logits_QX2 @ fitted_2, answers_Q)).backward()
        return value

    optimizer.step(loss)
    return fitted_2.detach()


def fit_adjectives(questions, regions, grounder):
    """Colours are the only adjectives with labels, so they stand in for unknown ones too."""
    fits, gains, rng = [], [], np.random.default_rng(0)
    answers = [it[2] for it in questions]
    for path, noun, answer in questions:
        place = grounder.find(regions[path], noun).places_K[:1]
        fits.append(torch.cat(list(grounder.fits(regions[path], place, noun, COLORS).values())).T)
        for color in (answer, rng.choice([it for it in answers if it != answer])):
            gains.append(grounder.gains(regions[path], place, noun, color))
    logits_QX2, answers_Q = torch.stack(fits), torch.tensor([COLORS.index(it) for it in answers])
    folds_Q, right = torch.arange(len(answers)) * FOLDS // len(answers), 0
    for fold in range(FOLDS):
        is_out = folds_Q == fold
        fitted_2 = fit_choice(logits_QX2[~is_out], answers_Q[~is_out])
        right += int(((logits_QX2[is_out] @ fitted_2).argmax(dim=1) == answers_Q[is_out]).sum())
    print(
        f"Of {len(answers)} colours, {right / len(answers):.1%} are right when held out. "
        f"The commonest is {answers_Q.bincount().max() / len(answers):.1%}."
    )

    evidence = {model: torch.cat([it[model] for it in gains]) for model in MODELS}
    labels_R = torch.tensor([1.0, 0.0]).repeat(len(answers))
    adjective = logistic(evidence, labels_R, torch.ones_like(labels_R))
    logits_R = sum(adjective[it] * evidence[it] for it in MODELS) + adjective[BIAS]
    area = mannwhitneyu(logits_R[::2], logits_R[1::2]).statistic / len(answers) ** 2
    share = ((logits_R > 0) == labels_R).float().mean()
    print(
        f"As unknown adjectives, half of them true: {share:.1%} right in sample, "
        f"and an area under the ROC curve of {area:.2f}."
    )
    choice = zip(MODELS, fit_choice(logits_QX2, answers_Q).tolist(), strict=True)
    return {"choice": {model: round(it, 4) for model, it in choice}, "adjective": adjective}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("boxes", type=Path)
    parser.add_argument("colors", type=Path)
    parser.add_argument("--write", action="store_true")
    given = parser.parse_args()

    extractor = PhotoExtractor()
    if given.write:
        extractor.save_phrases(USUAL_PHRASES, SHIPPED_PHRASES)
    pictures = [it for own in read_boxes(given.boxes).splits.values() for it in own]
    regions = encode(extractor, [it.path for it in pictures])
    searches = searches_in(pictures, regions, Grounder(extractor))
    report_nouns(searches, given.boxes / "programs.json")
    weights = fit_nouns(list(searches.values()))
    if given.write:  # the colours' boxes are found with these
        write_json(CALIBRATION, read_json(CALIBRATION) | weights)
    questions = color_questions(given.colors)
    regions = encode(extractor, sorted({it[0] for it in questions}))
    weights |= fit_adjectives(questions, regions, Grounder(extractor))
    if given.write:
        write_json(CALIBRATION, weights)


if __name__ == "__main__":
    main()
