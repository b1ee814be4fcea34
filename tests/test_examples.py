"""The scripts in examples/ run, and print what they promise."""

import re
import runpy
import sys
from pathlib import Path

import pytest

import smtvqa

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def example(monkeypatch, capsys):
    def printed(name, *arguments):
        monkeypatch.syspath_prepend(EXAMPLES)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return printed


def test_a_model_of_ones_own_is_compared_with_ours(example, world, tmp_path):
    printed = example("own_model.py", world, tmp_path, 8)
    assert re.fullmatch(r"Gate: [\d.]+%\nsmt-sets: [\d.]+%\n", printed)


def test_a_loop_of_ones_own_learns(example, world):
    accuracies = re.findall(r"([\d.]+)% on validation", example("own_loop.py", world, 8))
    assert len(accuracies) == 8
    assert float(accuracies[-1]) > 20


def test_results_go_into_pandas(example, run, world):
    printed = example("results_in_pandas.py", run, world)
    assert f"accuracy: {smtvqa.evaluate(run, world).accuracy:.1f}%" in printed
