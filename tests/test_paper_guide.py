"""Runs the commands of docs/paper.md on a miniature of CLEVR and CLOSURE."""

import json
import re
import shlex
import shutil
from pathlib import Path

from smtvqa.core.schema import CLOSURE_TESTS
from tests.support.feature_files import filled, tsv
from tests.support.pretrained_models import saved_model

GUIDE = Path(__file__).parents[1] / "docs" / "paper.md"
MINIATURE = [
    "--steps=2",
    *(f"--set={it}" for it in ("width=8", "heads=2", "layers=2", "batch_size=4")),
]


def test_the_guides_commands_lead_to_a_table(cli, pictured, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(pictured, "CLEVR_v1.0")
    val = json.loads(Path("CLEVR_v1.0/questions/CLEVR_val_questions.json").read_text())
    Path("closure").mkdir()
    for place, test in enumerate(CLOSURE_TESTS):
        part = val | {"questions": val["questions"][place::50]}
        Path("closure", f"{test}_test.json").write_text(json.dumps(part))
    Path("bottom-up").mkdir()
    pictures = sorted(Path("CLEVR_v1.0").glob("images/*/*"))
    tsv(Path("bottom-up"), {path.stem: filled(n, regions=36) for n, path in enumerate(pictures)})
    detr = saved_model(tmp_path / "detr", "detr")

    steps, _ = GUIDE.read_text("utf-8").split("\n## Studies\n")  # which take hours
    text = steps.replace("hf:facebook/detr-resnet-50", f"hf:{detr},size=64")
    commands = [
        shlex.split(line)[1:] for line in re.findall(r"^smtvqa .*", text.replace("\\\n", ""), re.M)
    ]
    assert {"prepare", "train", "compare"} <= {command[0] for command in commands}
    for command in commands:
        words = [
            each
            for word in command
            for each in (sorted(Path().glob(word)) if "*" in word else [word])
        ]
        code, out, err = cli(*words, *(MINIATURE if command[0] == "train" else []))
        assert code == 0, err
    assert re.search(r"runs +2 +1\n", out)
    assert all(test in out for test in CLOSURE_TESTS)
