import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

import smtvqa
from smtvqa import InputError
from smtvqa.text import parser

ROOT = Path(__file__).parents[1]
WITHOUT_EXTRAS = """
import sys
extras = ["fastapi", "h5py", "huggingface_hub", "tensorboard", "transformers"]
sys.modules.update(dict.fromkeys(extras))
import smtvqa, smtvqa.studies.demo
smtvqa.load().explain(sys.argv[1], "Any cubes?").save("page.html")
smtvqa.report("clevr", out="report.html")
print(smtvqa.__file__)
smtvqa.serve()
"""


@pytest.mark.system
def test_the_wheel_has_every_file_and_works_without_the_extras(pictured, tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
        packed = set(archive.namelist())
    files = (it for it in (ROOT / "src/smtvqa").rglob("*") if it.is_file() and it.suffix != ".pyc")
    assert {it.relative_to(ROOT / "src").as_posix() for it in files} <= packed

    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_EXTRAS, next(pictured.glob("images/val/*"))],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        capture_output=True,
        text=True,
    )
    assert done.stdout.startswith(str(tmp_path / "site")), done.stderr
    assert "Likeliest answers" in (tmp_path / "page.html").read_text("utf-8")
    assert "-m pip install 'fastapi" in done.stderr.splitlines()[-1]


def test_without_a_network_the_message_has_the_command(monkeypatch, tmp_path):
    import huggingface_hub

    def offline(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr(huggingface_hub, "snapshot_download", offline)
    with pytest.raises(InputError, match=r"no route.*`hf download some/encoder .*--local-dir"):
        smtvqa.load(embeddings="hf:some/encoder")

    monkeypatch.setenv("SMTVQA_CACHE", str(tmp_path))
    monkeypatch.setattr(parser, "_chosen_or_installed", lambda: None)
    monkeypatch.setattr(parser, "_download", offline)
    with pytest.raises(InputError, match=r"no route.*python -m spacy download en_core_web_sm"):
        parser.locate_parser()
