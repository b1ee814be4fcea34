"""What all of the Python API shares: checked types, hints, and the message about the cache."""

import inspect
import pickle

import numpy as np
import pytest
import torch

import smtvqa
from smtvqa import InputError
from smtvqa.core.errors import unknown_name

FUNCTIONS = [name for name in smtvqa.__all__ if name.islower() and name != "distributed"]


@pytest.fixture(scope="module")
def clevr():
    return smtvqa.load()


@pytest.mark.parametrize("name", [*FUNCTIONS, "ask", "explain"])
def test_every_argument_of_a_wrong_type_is_named(clevr, name):
    function = getattr(smtvqa if name in FUNCTIONS else clevr, name)
    parameters = inspect.signature(function).parameters
    needed = {key: "text" for key, it in parameters.items() if it.default is it.empty}
    for key in parameters:
        for wrong in (object(), [1j]):
            with pytest.raises(InputError, match=f"^{name}: {key} must be .*, not the "):
                function(**needed | {key: wrong})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": "10"}, "steps must be a whole number or None, not the str '10'"),
        ({"steps": 2.5}, "not the float 2.5"),
        ({"seed": True}, "not the bool True"),
        ({"resume": "no"}, "resume must be True or False"),
        ({"columns": "answer=label"}, r"columns must be a dict \(each text\)"),
        ({"columns": {"answer": 3}}, "columns must be"),
    ],
)
def test_a_near_miss_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        smtvqa.train("source", "out", **options)


def test_numpys_numbers_tensors_and_any_kind_of_list_are_taken(clevr, world, tmp_path):
    sizes = smtvqa.generate(
        tmp_path / "new", scenes=np.int64(2), hops=np.uint8(0), images=np.False_, cogent=0
    )
    assert sizes == smtvqa.generate(tmp_path / "plain", scenes=2, hops=0)
    for split in ("val", ["val"], {"val"}, np.array(["val"]), iter(["val"])):
        assert smtvqa.prepare(world, split=split, skip_unusable=None) == {"val": 200}
    assert clevr.ask(torch.zeros(8, 8, 3), "Is there a cube?").answer is None


def test_a_function_can_be_sent_to_another_process():
    assert pickle.loads(pickle.dumps(smtvqa.train)) is smtvqa.train


def test_a_cache_that_cannot_be_written_names_its_variable(world, tmp_path, monkeypatch, cli):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="Not a directory"):
        smtvqa.generate(tmp_path / "file" / "world", scenes=1)
    monkeypatch.setenv("SMTVQA_CACHE", str(tmp_path / "file" / "cache"))
    with pytest.raises(InputError, match=r"cannot write to the cache .* Set SMTVQA_CACHE"):
        smtvqa.prepare(world)
    assert "Set SMTVQA_CACHE" in cli("trust", world)[2]


@pytest.mark.parametrize(
    ("name", "meant"),
    [("pyramid", None), ("cone", None), ("teal", None), ("cubes", "cube"), ("RED", "red")],
)
def test_only_a_close_name_is_offered(name, meant):
    message = unknown_name("name", name, ["red", "cube", "count", "metal"])
    assert f"Did you mean {meant!r}?" in message if meant else "Did you mean" not in message
