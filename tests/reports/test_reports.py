import json
import shutil
from collections import Counter

import pytest
from playwright.sync_api import expect
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import smtvqa
from smtvqa import InputError
from smtvqa.core.schema import CLOSURE_TESTS
from tests.support.browsing import HTML_QUESTION, assert_fits_width, assert_text_stayed_text, tab
from tests.support.training import TRAINED_SETS


def rows_of(table):
    cells = table.evaluate_all(
        "ts => ts.flatMap(t => [...t.rows].map(r => [...r.cells].map(c => c.textContent.trim())))"
    )
    return {first: rest for first, *rest in cells}


def test_a_report_has_each_runs_own_scores_and_mistakes(cli, browser, run, pictured, tmp_path):
    out = tmp_path / "report.html"
    assert cli("report", "clevr", run, "--data", pictured, "--out", out)[0] == 0
    ours, theirs = (smtvqa.evaluate(it, pictured) for it in ("clevr", run))
    questions = json.loads((pictured / "questions/CLEVR_val_questions.json").read_text())[
        "questions"
    ]
    given = smtvqa.predict(run, pictured, out=tmp_path / "answers.jsonl")
    pairs = [(it["answer"], record["answer"]) for it, record in zip(questions, given, strict=True)]
    short = [
        a == b
        for it, (a, b) in zip(questions, pairs, strict=True)
        if 6 <= len(it["question"].split()) <= 10
    ]

    with tab(browser, out.as_uri(), width=380) as page:
        scores = rows_of(page.locator(".accuracy").filter(has_not_text="Template"))
        for name, score in theirs.types.items():
            assert scores[name][1].startswith(f"{ours.types[name].accuracy:.1f} ")
            assert scores[name][2].startswith(f"{score.accuracy:.1f} ")
        assert scores["6 to 10 words"][2].startswith(f"{100 * sum(short) / len(short):.1f} ")
        truth, answer, count = (
            page.locator(".confusions")
            .last.locator("tbody tr")
            .first.locator("th, td")
            .all_inner_texts()
        )
        confusions = Counter(pair for pair in pairs if pair[0] != pair[1])
        assert int(count) == confusions[truth, answer] == max(confusions.values())

        link = page.locator(".summary a").last
        assert link.inner_text() == f"{confusions.total()} mistakes"
        link.click()
        expect(page.locator(".mistake[open] .answer").last).to_be_in_viewport()

        mistake = page.locator(".mistake").last
        mistake.locator("summary").click()
        truth, answer = mistake.locator("summary b").all_inner_texts()
        assert truth != answer == mistake.locator(".answer b").first.inner_text()
        assert mistake.locator("image").count() == 1
        assert page.evaluate("[...document.images].filter(it => it.naturalWidth).length") == 2
        assert_fits_width(page)

        words = rows_of(page.locator(".words"))
        selects = {
            word: [
                it
                for it, n in zip(words["Word"], row, strict=True)
                if n.isdecimal() and int(n) > 50
            ]
            for word, row in words.items()
        }
        assert (selects["tiny"], selects["shiny"], selects["red"]) == (
            ["small"],
            ["metal"],
            ["red"],
        )
        assert "the" not in words
    assert str(run.parent) not in out.read_text("utf-8")


def test_phrases_go_to_their_modules_and_tests_have_rows(
    browser, val_questions, question_file, val_scenes, tmp_path
):
    for place, test in enumerate(CLOSURE_TESTS):
        question_file(val_questions[place::7], f"closure/{test}_val.json")
    out = smtvqa.report(
        TRAINED_SETS, data=tmp_path / "closure", scenes=val_scenes, out=tmp_path / "r.html"
    )
    with tab(browser, out.as_uri()) as page:
        choices = {name: row[-1] for name, row in rows_of(page.locator(".choices")).items()}
        assert "behind" in choices["relate"] and "behind" not in choices["filter"]
        assert choices["move: or"].startswith("or")
        assert rows_of(page.locator(".accuracy")).keys() >= {"mean of 7 tests", *CLOSURE_TESTS}


def test_users_text_stays_text(browser, run, val_questions, question_file, val_scenes, tmp_path):
    odd = '<b id="made">$x$ 猫'
    named = shutil.copytree(run, tmp_path / odd)
    questions = [it | {"question": HTML_QUESTION, "answer": odd} for it in val_questions[:3]]
    out = smtvqa.report(
        named, data=question_file(questions), scenes=val_scenes, out=tmp_path / "r.html"
    )
    with tab(browser, out.as_uri()) as page:
        assert_text_stayed_text(page, page.locator(".mistake").first)
        assert odd in page.title() and odd in rows_of(page.locator(".confusions"))
        assert page.evaluate("[...document.images].every(it => it.naturalWidth)")


def test_without_attributes_a_word_shows_the_regions_that_it_picks(
    quick_train, pictured, backbone, tmp_path
):
    run = quick_train(tmp_path / "run", pictured, "smt-sets", 60, features=backbone).folder
    text = smtvqa.report(run, data=pictured, out=tmp_path / "r.html").read_text("utf-8")
    assert 'class="crop"' in text and "Its firmest choices" in text


def test_runs_of_one_name_are_told_apart_without_data(quick_train, tmp_path):
    runs = [
        quick_train(tmp_path / f"{n}" / "run", steps=1, settings={"modules": n}).folder
        for n in (1, 2)
    ]
    text = smtvqa.report(runs, out=tmp_path / "r.html").read_text("utf-8")
    assert "Report on 1/run, 2/run" in text and "<th>modules</th><td>1</td><td>2</td>" in text
    with pytest.raises(InputError, match="Name the questions with --data"):
        smtvqa.report(runs, out=tmp_path / "r.html", split="test")


def test_tensorboard_gets_each_metric_once_even_after_resuming(quick_train, tmp_path):
    quick_train(tmp_path / "run", tensorboard=True)
    quick_train(tmp_path / "run", tensorboard=True, resume=True)
    rows = [json.loads(it) for it in (tmp_path / "run/metrics.jsonl").read_text().splitlines()]
    events = EventAccumulator(str(tmp_path / "run/tensorboard")).Reload().Scalars("val_accuracy")
    assert [(it.step, it.value) for it in events] == [
        (it["step"], pytest.approx(it["val_accuracy"])) for it in rows
    ]


def test_runs_that_hold_back_as_many_but_other_questions_are_refused(
    quick_train, pictured, tmp_path
):
    rows = [f"{it},Any cubes?,no\n" for it in sorted(pictured.glob("images/val/*"))]
    for name, own in {"first": rows[:15], "last": rows[5:], "all": rows}.items():
        (tmp_path / f"{name}.csv").write_text("".join(["image,question,answer\n", *own]))
    runs = [
        quick_train(tmp_path / it, tmp_path / f"{it}.csv", steps=1).folder
        for it in ("first", "last")
    ]
    assert len({smtvqa.evaluate(it, tmp_path / "all.csv").total for it in runs}) == 1
    with pytest.raises(InputError, match="scored on different questions"):
        smtvqa.report(runs, data=tmp_path / "all.csv", out=tmp_path / "r.html")
    with pytest.raises(InputError, match="scored on different questions"):
        smtvqa.compare(tmp_path / "all.csv", runs)
