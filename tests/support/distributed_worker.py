"""What each process of test_distributed.py runs. Alone, it gives the values to compare with.

python distributed_worker.py WORLD RUN OUT
"""

import sys
from pathlib import Path

import torch

import smtvqa
from smtvqa.core import distributed
from smtvqa.data.dataset import Sampler, batches
from smtvqa.data.source import Source
from smtvqa.data.vocabulary import Vocabulary
from smtvqa.models.smt import SMT
from smtvqa.runs.config import RunConfig
from smtvqa.runs.encoder import Encoder
from smtvqa.runs.run import Run
from smtvqa.training.trainer import Trainer

SMALL = {"width": 8, "steps": 9, "batch_size": 8, "clip_norm": 0.0, "curriculum": []}
CASES = {
    "answer loss": ("smt-tiny", {"extra_losses": False}),
    "diversity": ("smt-tiny", {"diversity": 5.0, "modules": 4, "init_std": 0.3}),
    "uneven": ("smt-tiny", {"diversity": 5.0, "batch_size": 3}),
    "one question": ("smt-tiny", {"diversity": 5.0, "batch_size": 1}),
    "unused weights": ("tmn", {"batch_size": 2}),
}


def trainer_of(data, preset, settings):
    config, made = RunConfig.from_preset(preset).overridden(SMALL | settings), data.provenance
    run = Run(Path(), config, Vocabulary.learn(data, 300), made.parser, made.extractor, {})
    return Trainer(run, data, data)


def first_step(data, preset, settings):
    """Its gradients and its losses."""
    trainer = trainer_of(data, preset, settings)
    trainer.step()
    weights = trainer.model.named_parameters()
    losses = {name: torch.tensor(it) for name, it in trainer.state.loss_sums.items()}
    return {name: it.grad for name, it in weights if it.grad is not None} | losses


def is_answering(model):
    return type(model) is SMT and not torch.is_grad_enabled()  # a probe of its memory is not


def answers(run, questions):
    """And how many of them this process computed."""
    computed = []
    hook = torch.nn.modules.module.register_module_forward_hook(
        lambda model, _, out: computed.append(len(out.logits_BA)) if is_answering(model) else None
    )
    score = smtvqa.evaluate(run, questions, batch_size=7)
    hook.remove()
    records = smtvqa.predict(run, questions)
    given = [(it["id"], it["answer"], round(it["confidence"], 3)) for it in records]
    return {"score": (score.correct, score.total), "given": given, "computed": sum(computed)}


def refusal(world, run):
    try:
        smtvqa.train(world, run)
    except smtvqa.InputError as error:
        return str(error)


def findings(world, run, folder):
    data = Source(world).split("train")
    encoded = Encoder(Run.open(run)).encode(data)
    sampler = Sampler(encoded, steps=14, batch_size=30, seed=0)
    rows = [part.rows.tolist() for (part,) in batches(encoded, sampler, range(14), 0)]
    return {
        "steps": {name: first_step(data, *case) for name, case in CASES.items()},
        "accumulated": first_step(data, "smt-tiny", CASES["diversity"][1] | {"accumulate": 2}),
        "answers": {count: answers(run, folder / f"{count}") for count in (81, 1)},
        "refusal": refusal(world, run),
        "epochs": [[row for it in part for row in it] for part in (rows[:7], rows[7:])],
    }


if __name__ == "__main__":
    world, run, folder = map(Path, sys.argv[1:])
    with smtvqa.distributed():
        torch.save(findings(world, run, folder), folder / f"{distributed.rank()}.pt")
