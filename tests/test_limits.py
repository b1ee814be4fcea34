"""Input past a limit, and runs from strangers."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from PIL import Image
from tokenizers import Tokenizer

import smtvqa
from smtvqa import InputError
from smtvqa.runs.run import Run
from tests.support.feature_files import filled, tsv

# One process tries them all, or each would spend seconds on imports.
UNDER_A_CAP = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (90, 90))
from smtvqa.cli.main import main
for command in json.loads(sys.argv[1]):
    sys.argv[1:] = command
    try:
        main()
    except SystemExit as stopped:
        print(f"\\nexit {stopped.code}\\0", file=sys.stderr)
"""


def with_about(run, folder, settings=(), **changes):
    path = shutil.copytree(run, folder) / "run.json"
    about = json.loads(path.read_text())
    path.write_text(json.dumps(about | changes | {"settings": about["settings"] | dict(settings)}))
    return folder


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce the cap")
@pytest.mark.system
def test_past_a_limit_the_refusal_needs_little_memory_or_time(run, world, val_scenes, tmp_path):
    def file(name, text):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    def asking(name, question):
        record = {"question": question, "answer": "no", "image_filename": "0.jpg"}
        return file(name, json.dumps({"questions": [record]}))

    Image.new("1", (12_000, 11_000)).save(tmp_path / "large.png")
    Image.new("RGB", (48, 32)).save(tmp_path / "small.png")
    deep, plain = "[" * 10**6, asking("plain.json", "Any cubes?")
    scene = json.loads(val_scenes.read_text())["scenes"][0]
    crowd = json.dumps({"scenes": [scene | {"objects": scene["objects"] * 2000}]})
    cases = {
        "the limit is 1,000": [
            "prepare",
            asking("long.json", "cube " * 10**6),
            "--scenes",
            val_scenes,
        ],
        "the limit is 512": ["ask", tmp_path / "small.png", "a " + "🙂" * 900],
        "120,000,000 pixels": ["ask", tmp_path / "large.png", "Any cubes?"],
        "1,000": ["prepare", plain, "--features", tsv(tmp_path, {0: filled(0, regions=1001)})],
        "100": ["prepare", plain, "--scenes", file("crowd.json", crowd)],
        "nested too deeply": ["prepare", file("deep.json", '{"questions": [' + deep)],
        "too deeply": ["prepare", plain, "--scenes", file("scenes.json", '{"scenes": [' + deep)],
        "deeply": ["prepare", file("deep.jsonl", '{"question": ' + deep)],
        "at most 256": ["evaluate", with_about(run, tmp_path / "many", {"modules": 10**9}), world],
        "does not fit": ["evaluate", with_about(run, tmp_path / "wide", {"width": 16_384}), world],
        "not fit": ["train", world, "--from", tmp_path / "wide", "--out", tmp_path / "tuned"],
        "fit": ["train", world, "--out", tmp_path / "wide", "--resume"],
    }
    (tmp_path / "wide" / "last.safetensors").unlink()
    commands = json.dumps([list(map(str, it)) for it in cases.values()])
    done = subprocess.run(
        [sys.executable, "-c", UNDER_A_CAP, commands], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    for cause, said in zip(cases, done.stderr.split("\0")[:-1], strict=True):
        assert cause in said.partition("error: ")[2] and said.endswith("exit 2"), said


@pytest.mark.parametrize("name", ["run.json", "tokenizer.json", "model.safetensors", ".lock"])
def test_a_link_out_of_a_run_is_followed_only_once_it_is_trusted(cli, run, world, tmp_path, name):
    folder = shutil.copytree(run, tmp_path / "run")
    (folder / name).touch()
    (folder / name).symlink_to((folder / name).rename(tmp_path / "outside"))
    code, _, err = cli("evaluate", folder, world)
    assert code == 2 and f"smtvqa trust {tmp_path / 'outside'}" in err
    assert cli("trust", tmp_path / "outside")[0] == cli("evaluate", folder, world)[0] == 0


def test_a_run_of_links_needs_one_folder_trusted(cli, run, world, tmp_path):
    (linked := tmp_path / "linked").mkdir()
    for path in shutil.copytree(run, tmp_path / "store").iterdir():
        (linked / path.name).symlink_to(path)
    assert cli("evaluate", linked, world)[2].endswith(f"smtvqa trust {tmp_path / 'store'}\n")
    assert cli("trust", tmp_path / "store")[0] == cli("evaluate", linked, world)[0] == 0


def test_only_the_tokens_of_a_runs_tokenizer_count(run, tmp_path):
    path = shutil.copytree(run, tmp_path / "run") / "tokenizer.json"
    padded = Tokenizer.from_file(str(path))
    padded.enable_padding(length=10_000)
    padded.save(str(path))
    assert len(Run.open(path.parent).vocabulary.tokenizer.encode(["cube"])[0]) == 1


def test_a_pipe_in_a_run_is_not_waited_for(run, tmp_path):
    folder = shutil.copytree(run, tmp_path / "run")
    (folder / "tokenizer.json").unlink()
    os.mkfifo(folder / "tokenizer.json")
    with pytest.raises(InputError, match="no ordinary file"):
        smtvqa.load(folder)


def test_a_run_cannot_name_what_its_user_did_not(run, world, val_scenes, tmp_path):
    (private := tmp_path / "private.txt").write_text("teal 1 0\nred 1 0\n")
    scene = json.loads(val_scenes.read_text())["scenes"][0]
    reading = with_about(run, tmp_path / "reading", {"embeddings": str(private)})
    seeing = with_about(run, tmp_path / "seeing", extractor=f"hf:{tmp_path}#0")
    for attempt in (
        lambda: smtvqa.load(reading).ask(scene, "Any teal cubes?"),
        lambda: smtvqa.train(world, tmp_path / "tuned", from_run=reading, steps=1),
        lambda: smtvqa.load(seeing).ask(Image.new("RGB", (8, 8)), "Any cubes?"),
    ):
        with pytest.raises(InputError, match="which you have not named"):
            attempt()
    named = smtvqa.load(reading, embeddings=private)
    assert named.ask(scene, "Any teal cubes?").read_as == {"teal": "red"}


class Marker:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_pickled_weights_are_not_unpickled(run, tmp_path):
    import torch

    folder = shutil.copytree(run, tmp_path / "run")
    torch.save(Marker(tmp_path / "ran"), folder / "model.safetensors")
    with pytest.raises(InputError, match="not a readable checkpoint"):
        smtvqa.load(folder)
    assert not (tmp_path / "ran").exists()
