"""The mechanism of each baseline, and what it needs. test_model_contract.py has what they share."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import smtvqa
from smtvqa import InputError
from smtvqa.core.schema import Step
from smtvqa.data.dataset import EncodedSplit
from smtvqa.data.source import Source
from smtvqa.models import MODELS
from smtvqa.models.baselines import mdetr
from smtvqa.models.baselines.layers import Cells, run_trees
from smtvqa.models.baselines.mdetr import mentions
from smtvqa.models.baselines.stack_nmn import MODULES
from smtvqa.runs.config import RunConfig
from smtvqa.runs.encoder import Encoder
from smtvqa.runs.run import Run
from smtvqa.world.programs import LONGEST_PROGRAM, TOKENS, nodes_of, program_of, spelt
from tests.support.feature_files import filled, tsv
from tests.support.worlds import execute, read


@pytest.fixture
def built(vocabulary, train_split):
    def build(preset, rows=range(16), **changes):
        config = RunConfig.from_preset(preset).overridden(changes)
        torch.manual_seed(0)
        model = MODELS[config.model_name](config.model, vocabulary.sizes).eval()
        return model, EncodedSplit(train_split, vocabulary, model.cutter, True).batch(
            np.array(rows)
        )

    return build


def test_a_program_survives_its_spelling(world):
    for example, scene in read(world, "train"):
        assert execute(program_of(spelt(example.program)), scene) == example.answer


def test_the_tokens_keep_their_numbers():
    assert (len(TOKENS), TOKENS[0], TOKENS[8], TOKENS[-1]) == (
        40,
        ("count", ""),
        ("filter_color", "red"),
        ("unique", ""),
    )


@pytest.mark.parametrize(
    "program",
    [
        [Step("scene"), Step("tally", (0,))],
        [Step("scene"), Step("filter_color", (0,), ("teal",))],
        [Step("count", (0,))],
        [Step("scene"), Step("union", (0,))],
        [Step("scene"), *(Step("union", (n, n)) for n in range(60))],
    ],
)
def test_what_is_no_tree_of_clevrs_functions_has_no_spelling(program):
    assert spelt(program) is None


@pytest.mark.parametrize("kind", [lambda node: None, lambda node: node.function])
def test_nodes_that_run_together_get_their_own_children(train_split, kind):
    trees = list(map(nodes_of, train_split.column("program")))

    def mixed(token, children):
        return (token + sum((place + 2) * int(it) for place, it in enumerate(children))) % 9973

    def alone(tree, node):
        return mixed(node.token, [alone(tree, tree[it]) for it in node.children])

    def module(call):
        assert len(set(map(kind, call.nodes))) == 1
        return torch.tensor(
            [mixed(it.token, own) for it, own in zip(call.nodes, call.children, strict=True)]
        )

    assert run_trees(trees, kind, module).tolist() == [alone(it, it[-1]) for it in trees]


def test_a_parser_always_finishes_its_tree(built):
    model, batch = built("ns-vqa")
    with torch.no_grad():
        model.parser.head[-1].bias[TOKENS.index(("union", ""))] = 100
    for tokens in model.parser.parse(batch):
        assert LONGEST_PROGRAM - 1 <= len(nodes_of(tokens)) == len(tokens) <= LONGEST_PROGRAM
    assert model(batch).logits_BA.eq(0).all()  # a set is no answer


def test_ns_vqa_is_right_whenever_its_parser_is(built, train_split, vocabulary, monkeypatch):
    model, batch = built("ns-vqa", range(200))
    monkeypatch.setattr(model.parser, "parse", lambda _: batch.programs)
    given = [vocabulary.answers[it] for it in model(batch).logits_BA.argmax(dim=1)]
    assert given == train_split.column("answer")


@pytest.mark.parametrize("preset", ["tmn", "vector-nmn-gt", "smt-gt-program"])
def test_a_model_on_true_programs_never_reads_the_question(built, preset):
    model, batch = built(preset, range(4))
    before = model(batch).logits_BA
    assert torch.equal(before, model(replace(batch, tokens_BW=batch.tokens_BW * 0)).logits_BA)
    assert not torch.equal(before, model(replace(batch, programs=batch.programs[::-1])).logits_BA)


def test_the_function_oracle_chooses_modules_by_the_function_alone(built):
    model, batch = built("smt-gt-function-paper", range(4), width=12, heads=2)
    weights_BLM, by_function = model(batch).module_weights_BLM, {}
    assert weights_BLM.shape[1] == 26
    for program, weights_LM in zip(batch.programs, weights_BLM, strict=True):
        for node, weights_M in zip(nodes_of(program), weights_LM, strict=False):
            torch.testing.assert_close(by_function.setdefault(node.function, weights_M), weights_M)
    assert not torch.allclose(by_function["scene"], by_function["unique"])


def test_a_side_convolution_sums_those_on_each_side(built):
    _, batch = built("film", [0])
    positions_N2 = torch.tensor([[0, 0], [0.5, 0.8], [-0.5, 0.4]])
    three = {name: it[:, :3] for name, it in vars(batch).items() if "_BN" in name}
    sides_NSN = Cells.of(
        replace(batch, **three | {"positions_BN2": positions_N2[None]})
    ).sides_BNSN[0]
    right, behind, left, front = (sides_NSN[1, :, 1:] / sides_NSN.max()).round().tolist()
    assert (right, behind, left, front) == ([0, 1, 0], [0, 1, 1], [0, 0, 1], [0, 0, 0])


def test_stack_nmn_pushes_and_pops(built):
    model, _ = built("stack-nmn", snap_pointer=True)
    stack_BSN = torch.tensor([[[0.0, 0], [1, 5], [3, 2], [9, 9]]])

    def after(module):
        weights_BM = torch.eye(len(MODULES))[None, MODULES.index(module)]
        state = stack_BSN, torch.eye(4)[None, 2], torch.ones(1, 48)
        stack, pointer, memory = model._step(
            *state,
            weights_BM,
            torch.ones(1, 32),
            torch.ones(1, 2, 48),
            torch.zeros(1, 2, dtype=bool),
        )
        return stack[0].tolist(), int(pointer.argmax()), memory.sum().item()

    assert after("and") == ([[0, 0], [1, 2], [3, 2], [9, 9]], 1, 0)
    assert after("or") == ([[0, 0], [3, 5], [3, 2], [9, 9]], 1, 0)
    assert after("no-op") == (stack_BSN[0].tolist(), 2, 48)
    found, place, _ = after("find")
    assert (found[:3], place) == (stack_BSN[0, :3].tolist(), 3) and found[3] != [9, 9]


def test_mdetr_learns_to_find_the_objects_that_each_phrase_describes(
    world, train_split, vocabulary, built
):
    _, batch = built("mdetr", range(200))
    spans_BNW, texts, checked = (
        mentions(batch, vocabulary.sizes.token_texts),
        vocabulary.sizes.token_texts,
        0,
    )
    for row, (_, scene) in enumerate(read(world, "train")):
        for thing, span_W in zip(scene.objects, spans_BNW[row], strict=False):
            colours = {texts[it] for it in batch.tokens_BW[row, span_W]} & {
                "red",
                "blue",
                "green",
                "gray",
            }
            assert colours <= {thing.attributes["color"]}
            checked += len(colours)
    assert checked > 50 and spans_BNW.any(dim=(1, 2)).float().mean() > 0.8


def test_mdetrs_matching_and_box_loss_match_worked_values():
    costs_BQN = torch.tensor([[[1.0, 2, 0], [1, 9, 0], [5, 5, 0]]])
    matched = mdetr._matching(costs_BQN, torch.tensor([[True, True, False]]))
    assert matched[0].tolist() == [[0, 1, 0], [1, 0, 0], [0, 0, 0]]
    apart = mdetr._box_loss(torch.tensor([0, 0, 0.25, 1]), torch.tensor([0.75, 0, 1, 1]))
    assert apart.item() == pytest.approx(5 * 1.5 + 2 * (1 + 0.5))


def test_glt_passes_over_the_words_that_it_drops(vocabulary, split_of, built):
    model, _ = built("glt")
    split = split_of(["Is the red cube?", "red cube", "cube red"], [3, 3, 3])
    batch = EncodedSplit(split, vocabulary, model.cutter).batch(np.arange(3))
    same_picture = {name: it[:1].expand_as(it) for name, it in vars(batch).items() if "_BN" in name}
    long, short, turned = model(replace(batch, **same_picture)).logits_BA
    assert torch.allclose(long, short, atol=1e-5) and not torch.allclose(short, turned, atol=1e-5)


@pytest.fixture
def without_programs(val_questions, question_file):
    return question_file([{k: v for k, v in it.items() if k != "program"} for it in val_questions])


def test_predicted_programs_need_none_at_test_time_and_true_ones_do(
    world, without_programs, val_scenes, tmp_path
):
    runs = {
        it: smtvqa.train(world, tmp_path / it, preset=it, steps=1).folder
        for it in ("vector-nmn", "tmn")
    }
    assert (
        Encoder(Run.open(runs["vector-nmn"]))
        .encode(Source(world).split("val"))
        .batch(np.arange(2))
        .programs
        is None
    )
    assert smtvqa.evaluate(runs["vector-nmn"], without_programs, scenes=val_scenes).total == 200
    with pytest.raises(InputError, match=r"tmn needs true programs to answer, and questions\.json"):
        smtvqa.evaluate(runs["tmn"], without_programs, scenes=val_scenes)
    with pytest.raises(InputError, match="tmn needs true programs to answer"):
        smtvqa.load(runs["tmn"]).ask(json.loads(val_scenes.read_text())["scenes"][0], "How many?")


def test_a_model_is_refused_by_name_on_data_that_lacks_what_it_needs(
    world, without_programs, val_scenes, tmp_path
):
    with pytest.raises(InputError, match="cosatt needs true programs to train"):
        smtvqa.train(without_programs, tmp_path / "run", preset="cosatt", scenes=val_scenes)
    names = [f"CLEVR_{split}_{n:06d}" for split in ("train", "val") for n in range(20)]
    features = tsv(tmp_path, {name: filled(n, width=17) for n, name in enumerate(names)})
    with pytest.raises(InputError, match="ns-vqa needs CLEVR's attributes"):
        smtvqa.train(world, tmp_path / "run", preset="ns-vqa", features=features)
    assert not (tmp_path / "run").exists()
