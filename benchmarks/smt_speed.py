"""A forward and backward pass of SMT's fast path, beside two plain loops over the equations.

python benchmarks/smt_speed.py PREPARED [--compile]

"Plain" is the tests' reference, which takes one question at a time. "Batched" is what one would
write first: whole batches, with every token in every layer, and one module after another.
"""

import statistics
import sys
import time
from pathlib import Path

import torch
import torch.nn.functional as F

from smtvqa.cli.tables import print_table
from smtvqa.core.hardware import best_device
from smtvqa.data.dataset import EncodedSplit, Sampler
from smtvqa.data.source import Source
from smtvqa.data.vocabulary import Vocabulary
from smtvqa.models.smt import SMT
from smtvqa.runs.config import RunConfig

sys.path.append(str(Path(__file__).parents[1]))
from tests.support.reference_smt import reference_forward

BATCHES = 3
AS_PUBLISHED = {"dropout": 0.0, "width": 48, "heads": 4, "batch_size": 16}
CASES = {
    "smt-small": ("smt-small", {}),
    "smt-paper at width 48": ("smt-paper", AS_PUBLISHED),
}


def batched_loop(model, batch):
    shown_BLW, depth_B = model._layer_plan(batch)
    words_BWD, (visual_BTD, pad_BT) = model.words(batch), model.visual(batch)
    gated = model.gate(visual_BTD, words_BWD, shown_BLW) if model.gate else None
    state_BSD, words = torch.cat([visual_BTD, words_BWD], dim=1), words_BWD.shape[1]
    offsets_BHSS = F.pad(model.offsets(batch), (0, words, 0, words)) if model.offsets else None
    modules, firsts = [module_weights(model.bank, m) for m in range(model.bank.count)], []
    for layer, shown_BW in enumerate(shown_BLW.unbind(1)):
        if gated:
            state_BSD = state_BSD + F.pad(gated[layer], (0, 0, 0, words))
        hidden_B11S = torch.where(torch.cat([pad_BT, ~shown_BW], dim=1), -torch.inf, 0.0)[
            :, None, None
        ]
        biases = (
            (hidden_B11S + offsets_BHSS).chunk(len(modules), 1)
            if model.offsets
            else [hidden_B11S] * len(modules)
        )
        outputs = [
            block(state_BSD, bias, model.bank.heads, *it)
            for it, bias in zip(modules, biases, strict=True)
        ]
        weights = torch.stack([model.controller(it[:, 0].detach()) for it in outputs]).softmax(0)
        state_BSD = sum(w[..., None] * it for w, it in zip(weights, outputs, strict=True))
        firsts.append(state_BSD[:, 0])
    return model.head(torch.stack(firsts)[depth_B - 1, torch.arange(len(depth_B))])


def module_weights(bank, m):
    keys, values = zip(bank.key_value.weight.chunk(2), bank.key_value.bias.chunk(2), strict=True)
    inputs = [
        [it.chunk(bank.count)[m] for it in pair]
        for pair in ((bank.query.weight, bank.query.bias), keys, values)
    ]
    dense = [
        (it.weight.chunk(bank.count)[m].T, it.bias[m, 0])
        for it in (bank.project, bank.expand, bank.contract)
    ]
    return (
        inputs,
        dense,
        [(it.scale[m, 0], it.bias[m, 0]) for it in (bank.attention_norm, bank.output_norm)],
    )


def block(x_BSD, bias, heads, inputs, dense, norms):
    query, key, value = (
        F.linear(x_BSD, *it).unflatten(2, (heads, -1)).transpose(1, 2) for it in inputs
    )
    attended = (query @ key.mT / query.shape[-1] ** 0.5 + bias).softmax(dim=-1) @ value
    width = x_BSD.shape[-1:]
    x_BSD = F.layer_norm(
        x_BSD + F.linear(attended.transpose(1, 2).flatten(2), *dense[0]), width, *norms[0]
    )
    return F.layer_norm(
        x_BSD + F.linear(F.gelu(F.linear(x_BSD, *dense[1])), *dense[2]), width, *norms[1]
    )


def timed(forward, model, batch):
    model.zero_grad()
    clock = time.process_time if best_device().type == "cpu" else time.perf_counter
    started = clock()
    logits_BA = forward(model, batch)
    logits_BA.square().mean().backward()
    model.head[0].bias.grad.sum().item()  # waits for a GPU
    return clock() - started, logits_BA.detach()


def row(data, vocabulary, preset, changes, compiling):
    config = RunConfig.from_preset(preset).overridden(changes)
    torch.manual_seed(0)
    model = SMT(config.model, vocabulary.sizes).to(best_device())
    compiled = SMT(config.model, vocabulary.sizes).to(best_device())
    compiled.load_state_dict(model.state_dict())
    compiled.speed_up(compile=True, recompute=False)
    ways = {
        "fast": (lambda model, batch: model(batch).logits_BA, model),
        "batched": (batched_loop, model),
        "plain": (lambda model, batch: reference_forward(model, batch)[0], model),
    }
    if compiling:
        ways["compiled"] = (ways["fast"][0], compiled)
    how = config.training
    sampler = Sampler(
        data, steps=BATCHES, batch_size=how.batch_size, seed=0, sort_window=how.sort_window
    )
    seconds = {name: [] for name in ways}
    for step in range(BATCHES):
        batch = data.batch(sampler.rows(step)).to(best_device())
        for name, way in ways.items():
            if name != "plain":  # it is long enough to need no warming up
                timed(*way, batch)
            with torch.device(best_device()):
                elapsed, logits_BA = timed(*way, batch)
            seconds[name].append(elapsed)
            torch.testing.assert_close(logits_BA, model(batch).logits_BA, rtol=1e-3, atol=1e-3)
    fast = statistics.fmean(seconds.pop("fast"))
    return {"fast path, ms": f"{1000 * fast:,.0f}"} | {
        f"{name} / fast": f"{statistics.fmean(own) / fast:.1f}" for name, own in seconds.items()
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    split = Source(sys.argv[1]).split("val")
    vocabulary = Vocabulary.learn(split, 8000)
    data = EncodedSplit(split, vocabulary, SMT.cutter)
    rows = {name: row(data, vocabulary, *it, "--compile" in sys.argv) for name, it in CASES.items()}
    print_table(["", *rows["smt-small"]], [[name, *it.values()] for name, it in rows.items()])
