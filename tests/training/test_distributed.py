import json
import signal
import subprocess
import sys

import pytest
import torch

import smtvqa
from smtvqa.data.source import Source
from smtvqa.runs.checkpoints import read_tensors
from tests.support import distributed_worker
from tests.support.training import QUICK

pytestmark = pytest.mark.system
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
TORCHRUN += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


@pytest.fixture(scope="module")
def found(world, run, tmp_path_factory):
    """By one process alone, and by each of two."""
    folder = tmp_path_factory.mktemp("distributed")
    val = json.loads((world / "questions/CLEVR_val_questions.json").read_text())
    for count in (81, 1):
        path = folder / f"{count}.json"
        path.write_text(json.dumps(val | {"questions": val["questions"][:count]}))
        smtvqa.prepare(path, scenes=world / "scenes/CLEVR_val_scenes.json", out=folder / f"{count}")
    alone = distributed_worker.findings(world, run, folder)
    subprocess.run(
        [*TORCHRUN, distributed_worker.__file__, world, run, folder], check=True, timeout=600
    )
    return alone, [torch.load(folder / f"{rank}.pt") for rank in (0, 1)]


def assert_alike(first, second):
    torch.testing.assert_close(first, second, rtol=1e-3, atol=2e-5)


@pytest.mark.parametrize("case", distributed_worker.CASES)
def test_two_processes_get_the_gradients_and_losses_of_one(found, case):
    alone, pair = found
    for member in pair:
        assert_alike(member["steps"][case], alone["steps"][case])


def test_accumulating_gets_the_gradients_of_one_pass(found, train_split):
    alone, (first, _) = found
    whole = alone["steps"]["diversity"]
    assert_alike(first["accumulated"], whole)
    for passes in (2, 3, 20):
        settings = distributed_worker.CASES["diversity"][1] | {"accumulate": passes}
        assert_alike(distributed_worker.first_step(train_split, "smt-tiny", settings), whole)


@pytest.mark.parametrize("count", [81, 1])
def test_each_question_is_answered_once_with_the_same_score(found, count):
    alone, *pair = (it["answers"][count] for it in (found[0], *found[1]))
    assert alone["score"][1] == len({id_ for id_, *_ in alone["given"]}) == count
    assert all((it["score"], it["given"]) == (alone["score"], alone["given"]) for it in pair)
    assert sum(it["computed"] for it in pair) == count


def test_the_processes_share_each_epoch_and_the_next_has_another_order(found):
    first, second = (it["epochs"] for it in found[1])
    for own, others in zip(first, second, strict=True):
        assert sorted(own + others) == list(range(200))
    assert set(first[0]) != set(first[1])


def test_the_mains_refusal_stops_the_others(found):
    main, other = (it["refusal"] for it in found[1])
    assert "already in use" in main and "another process stopped" in other


def test_torchrun_saves_on_sigterm_and_resumes_to_a_run_that_loads_alone(world, tmp_path):
    settings = QUICK | {"dropout": 0.2, "validations": 10, "workers": 1}
    settings |= {"generated_questions": 100, "generated_share": 0.5}
    command = [*TORCHRUN, "-m", "smtvqa", "train", world, "--preset=smt-tiny", "--steps=50"]
    command += [f"--set={name}={value}" for name, value in settings.items()]
    options = {"text": True, "capture_output": True, "check": True, "timeout": 600}
    straight = subprocess.run([*command, "--out", tmp_path / "straight"], **options)
    assert straight.stdout.count("50 steps in") == 1 and "in 2 processes" in straight.stderr

    command += ["--out", tmp_path / "parts"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as stopped:
        next(line for line in stopped.stderr if line.startswith("step 5:"))
        stopped.send_signal(signal.SIGTERM)
        assert "and saved" in stopped.stderr.read()
    step = read_tensors(tmp_path / "parts/last.safetensors")[1]["step"]
    assert 5 <= step < 50
    assert (
        f"resuming from step {step}\n" in subprocess.run([*command, "--resume"], **options).stderr
    )

    for name in ("model.safetensors", "last.safetensors"):
        weights = (read_tensors(tmp_path / it / name)[0] for it in ("straight", "parts"))
        torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert smtvqa.evaluate(tmp_path / "parts", world).total == len(Source(world).split("val"))


def test_other_commands_refuse_torchrun(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "any")
    monkeypatch.setenv("WORLD_SIZE", "2")
    code, _, err = cli("generate", tmp_path / "world")
    assert code == 2 and "torchrun is for train, evaluate and predict" in err
