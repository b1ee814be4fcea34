"""Runs the commands of docs/own-data.md on 200 small pictures."""

import json
import re
import shlex
from pathlib import Path

from smtvqa.vision import choice
from tests.support.own_data import picture, table

GUIDE = Path(__file__).parents[1] / "docs" / "own-data.md"


def test_the_guides_commands_lead_to_a_model(cli, backbone, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(choice, "FOR_ANY_PICTURES", backbone)
    colours = {name: picture(Path(name), n) for n in range(230) if (name := f"photos/{n:04d}.jpg")}
    rows = [(name, "What colour is the part?", colour) for name, colour in colours.items()]
    table(Path("questions.csv"), rows[:200])
    more = [(name, "Which finish has it?", f"matt {colour}") for name, _, colour in rows[200:]]
    table(Path("more.csv"), rows[200:] + more)

    printed = {}
    for line in re.findall(r"^smtvqa .*", GUIDE.read_text("utf-8"), re.M):
        command = shlex.split(line)[1:]
        code, printed[command[0]], err = cli(
            *command, *(["--steps=60"] if command[0] == "train" else [])
        )
        assert code == 0, err
    assert re.search(r"questions +180 +20\n", printed["prepare"])
    assert re.search(r"all questions +100\.0 .* 20\n", printed["evaluate"])
    assert printed["ask"].startswith(colours["photos/0001.jpg"])
    assert len(Path("answers.csv").read_bytes().splitlines()) == 1 + 60
    assert json.loads(cli("evaluate", "runs/more", "more.csv", "--json")[1])["accuracy"] == 100
