"""When a reading gives a sure answer, and when a doubt."""

import numpy as np
import pytest

from smtvqa.models.words.answering import verdicts
from tests.support.words import OPTIONS, certain_of, objects_of, program, said, thing

SCENE = [
    thing("small red cube", -0.8, 0),
    thing("large red cube", -0.2, 0),
    thing("small blue ball", 0.3, 0),
    thing("large green ball", 0.8, 0),
]
THE, LEFT_OF, RIGHT_OF = {"premise": "one"}, {"operator": "left of"}, {"operator": "right of"}


def verdict_on(logs, numbers):
    return verdicts(logs, numbers, objects_of(SCENE), least_agreement=0.7)[1][0]


def verdict(*steps, **own):
    return verdict_on(*certain_of(program(*steps, **own)))


def test_one_that_fits_leaves_no_doubt():
    it = verdict("blue", THE, LEFT_OF, statement="count")
    assert (said(it.outcome), it.doubt, it.votes[it.outcome]) == (2, None, pytest.approx(1))


def test_nothing_fits():
    it = verdict("red", "ball", THE, LEFT_OF, statement="count")
    assert (it.doubt, it.step) == ("nothing fits", 2)
    assert verdict("red", "ball", statement="describe").doubt == "nothing fits"
    assert verdict("red", "ball", statement="count").doubt is None
    assert verdict("cube", THE, LEFT_OF, "ball", statement="describe").doubt == "nothing fits"


def test_several_fit_and_disagree():
    it = verdict("ball", THE, LEFT_OF, statement="count")
    assert (it.doubt, it.step, it.count) == ("several fit", 1, 2)
    assert [said(each) for each in it.rivals] == [2, 3]


def test_of_several_the_guess_is_the_nearest():
    it = verdict("blue", LEFT_OF, "cube", statement="describe", subject="size")
    assert (it.doubt, said(it.outcome)) == ("several fit", "large")
    it = verdict("red", RIGHT_OF, "ball", statement="describe", subject="size")
    assert (it.doubt, said(it.outcome)) == ("several fit", "small")


def test_several_that_agree_leave_no_doubt():
    it = verdict("ball", THE, LEFT_OF, "cube", statement="count")
    assert (said(it.outcome), it.doubt) == (2, None)
    it = verdict("cube", THE, statement="describe", subject="color")
    assert (said(it.outcome), it.doubt) == ("red", None)


def test_a_tie():
    it = verdict("ball", statement="commonest", subject="color")
    assert (it.doubt, [said(each) for each in it.rivals]) == ("tie", ["blue", "green"])


def test_one_object_that_has_none_of_the_offered_labels_is_not_several():
    red = {"label": "red", "use": "drop"}
    assert (
        verdict({"pick": "leftmost"}, red, statement="describe", subject="offered").doubt
        == "not understood"
    )


@pytest.mark.parametrize(("rival", "doubt"), [("green", None), ("red", "not understood")])
def test_an_unsure_word_matters_only_if_it_changes_the_answer(rival, doubt):
    logs, numbers = certain_of(program("blue", statement="count"))
    logs["label"][0, 0, [OPTIONS["label"].index(it) for it in ("blue", rival)]] = np.log([0.6, 0.4])
    it = verdict_on(logs, numbers)
    assert (said(it.outcome), it.doubt) == (1, doubt)


def test_what_is_not_understood_still_has_a_guess():
    logs, numbers = certain_of(program("red", statement="not understood"))
    logs["statement"][0, 0, OPTIONS["statement"].index("count")] = -5
    it = verdict_on(logs, numbers)
    assert (said(it.outcome), it.doubt) == (2, "not understood")
