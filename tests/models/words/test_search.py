"""Finding the program that gives the answers."""

from random import Random

import numpy as np
import torch

from smtvqa.models.words.loss import program_loss, telling
from smtvqa.models.words.machine import Machine
from smtvqa.models.words.program import Programs
from smtvqa.models.words.reader import Reading
from smtvqa.models.words.search import Search, drawn
from smtvqa.models.words.statements import outcomes
from tests.support.words import OPTIONS, certain_of, objects_of, program, run, thing


def scene(rng):
    colors, shapes = ["red", "blue", "green"], ["cube", "ball"]
    return [
        thing(f"small {rng.choice(colors)} {rng.choice(shapes)}", rng.uniform(-1, 1), rng.random())
        for _ in range(9)
    ]


OBJECTS = objects_of(*(scene(Random(seed)) for seed in range(6)))
PLANTED = program("red", {"operator": "left of"}, "cube", statement="count")
TRUTH_B = outcomes(run([PLANTED] * 6, OBJECTS, np.arange(6)))


def searched(truth_B, refusals=()):
    """By a reader that knows every word but the relation."""
    logs, numbers = certain_of(program("red", {}, "cube", statement="count"))
    logs["operator"][0, 1, 1:] = -7

    def is_right(programs, row_R):
        return outcomes(Machine(programs, OBJECTS, row_R).run()) == truth_B[row_R]

    rows, rng = np.arange(6), np.random.default_rng(0)
    search = Search(logs, numbers, rows[None], np.isin(rows, refusals), is_right, rng)
    return logs, numbers, search.run(8, 5000)


def gradients(logs, numbers, found, is_telling=True):
    leaves = {name: torch.tensor(it, requires_grad=True) for name, it in logs.items()}
    reading = Reading(leaves, torch.from_numpy(numbers), torch.arange(3)[None])
    program_loss(reading, logs, found, np.array(is_telling), luck_Q=np.array([1e-9])).backward()
    return {name: it.grad for name, it in leaves.items()}


def test_a_planted_program_is_found_and_made_likelier():
    logs, numbers, found = searched(TRUTH_B)
    assert {OPTIONS["operator"][it] for it in found.programs.operator_LR[1]} == {"left of"}
    wanted_X = -gradients(logs, numbers, found)["operator"][0, 1]
    assert wanted_X[OPTIONS["operator"].index("left of")] > 0.99


def test_answers_that_no_program_gives_teach_nothing():
    logs, numbers, found = searched(TRUTH_B + 20 * (np.arange(6) == 4))
    assert not len(found.missed_R)
    assert not any(it.any() for it in gradients(logs, numbers, found).values())


def test_a_program_that_misses_only_a_refusal_still_teaches():
    logs, numbers, found = searched(TRUTH_B + 20 * (np.arange(6) == 4), refusals=[4])
    assert set(found.missed_R) == {1}
    assert (
        -gradients(logs, numbers, found)["operator"][0, 1, OPTIONS["operator"].index("left of")]
        > 0.3
    )


def test_a_lone_no_says_nothing_for_a_program_that_never_says_yes():
    never, sometimes = (
        program(*words, statement="claim") for words in (("red", "blue", {}), ("red", "cube", {}))
    )
    red, blue = ([thing(f"small {it} cube", 0, 0)] for it in ("red", "blue"))
    objects, no_and_yes = objects_of(blue, blue, red, red), np.array([0, 1])

    def answers(programs, row_R):
        return outcomes(Machine(programs, objects, row_R).run())

    def told(*rows):
        programs = Programs.likeliest(*certain_of(never, sometimes))
        truth_B, rng = np.array([0, 0, 1, 1]), np.random.default_rng(0)
        return telling(programs, answers, truth_B, np.array(rows), no_and_yes, rng).tolist()

    assert told([0, -1], [1, -1]) == told([0, 1], [0, 1]) == [False, True]
    assert told([0, 2], [1, 3]) == [True, True]  # its own answers have ruled such programs out


def test_a_program_that_is_not_telling_teaches_nothing():
    logs, numbers, found = searched(TRUTH_B)
    assert not any(it.any() for it in gradients(logs, numbers, found, is_telling=False).values())


def test_draws_begin_with_the_likeliest_and_follow_the_chances():
    logs, numbers = certain_of(PLANTED, PLANTED)
    chances = {name: np.exp(it) for name, it in logs.items()}
    chances["move"][1, 2, :3] = 0.9, 0.02, 0.08
    programs = drawn(chances, numbers, 2000, np.random.default_rng(0))
    np.testing.assert_equal(
        vars(programs.take(np.array([0, 2000]))), vars(Programs.likeliest(chances, numbers))
    )
    assert not programs.move_LR[:, :2000].any() and not programs.move_LR[:2].any()
    shares = np.bincount(programs.move_LR[2, 2000:]) / 2000
    np.testing.assert_allclose(shares, [0.9, 0.02, 0.08], atol=0.01)
