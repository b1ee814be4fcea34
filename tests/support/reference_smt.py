"""SMT as a plain loop over the paper's equations: one question, layer and module at a time.

It borrows the weights of the model under test, and none of its code.
"""

import math

import torch
import torch.nn.functional as F

from smtvqa.models.smt import ORACLE_ARGUMENTS
from smtvqa.world.programs import FUNCTION_NAMES, program_of

BOS, EOS, BOI, EOI = range(4)


def reference_forward(model, batch):
    """The logits, each question's (L, M) module weights, and the losses of Eq. 7 and 8."""
    results = [_question(model, batch, b) for b in range(len(batch.tokens_BW))]
    logits, weights = zip(*results, strict=True)
    modules = model.settings.modules
    sparsity = sum(w.sqrt().sum() - len(w) for w in weights) / len(weights)
    mean_layers = sum(len(w) for w in weights) / len(weights)
    mean_use = sum(w.sum(dim=0) for w in weights) / len(weights)
    diversity = sum((mean_use[m] - mean_layers / modules).abs() for m in range(modules))
    return torch.stack(logits), weights, sparsity, diversity


def _question(model, batch, b):
    settings = model.settings
    real_words, real_regions = ~batch.token_pad_BW[b], ~batch.region_pad_BN[b]
    W, N = int(real_words.sum()), int(real_regions.sum())

    regions = model.visual.regions
    box = batch.boxes_BN4[b, real_regions]
    area = (box[:, 2] - box[:, 0]) * (box[:, 3] - box[:, 1])
    r = torch.cat([box, area[:, None]], dim=1)
    V = regions.norm(
        regions.features(batch.features_BNF[b, real_regions]) + regions.box(r)
    )  # Eq. 2

    if settings.oracle == "none":
        rows = _rows_of_the_head_matrix(settings, batch, b, real_words)
    else:
        functions, arguments = _true_steps(settings, batch.programs[b])
        rows = [torch.ones(W, dtype=torch.bool)] * len(functions)
    if settings.oracle == "program":
        Q, rows = model.words(torch.tensor(arguments)), torch.eye(len(rows), dtype=torch.bool)
    else:
        Q = model.words.token.weight[batch.tokens_BW[b, real_words]] + model.words.place.weight[:W]
        if settings.parsing:
            Q = Q + model.words.tag.weight[batch.tags_BW[b, real_words]]
        Q = model.words.norm(Q)  # Eq. 3

    E = model.visual.special.weight
    S = torch.cat([E[[BOS]], Q, E[[EOS]], E[[BOI]], V, E[[EOI]]])  # Eq. 4
    word_places, region_places = slice(1, 1 + len(Q)), slice(len(Q) + 3, len(Q) + 3 + N)

    weights = []
    for layer, shown in enumerate(rows):
        if settings.oracle == "program":  # Fig. 3(b)
            S = torch.cat([S[:1], Q, S[word_places.stop :]])
        visible = torch.ones(len(S), dtype=torch.bool)
        visible[word_places] = shown
        if settings.word_gate and shown.any():
            gate = model.gate.words(Q[shown].sum(dim=0) / math.sqrt(shown.sum()))
            S = S.clone()
            S[region_places] += gate * model.gate.regions(V)

        outputs = []
        for m in range(settings.modules):
            bias = torch.zeros(settings.heads, len(S), len(S), dtype=S.dtype)
            if settings.offset_bias:
                position = batch.positions_BN2[b, real_regions]
                sides = torch.tanh(12 * (position[None, :] - position[:, None]))
                for h in range(settings.heads):
                    leaning = model.offsets.sides[m * settings.heads + h]
                    bias[h, region_places, region_places] = sides @ leaning
            outputs.append(_transformer(model.bank, m, S, visible, bias))  # Eq. 1
        if settings.oracle == "none":
            scores = torch.cat([model.controller(S_m[0].detach()) for S_m in outputs])
        else:
            scores = model.controller(model.functions.weight[functions[layer]])  # Fig. 3(a)
        w = scores.softmax(dim=0)  # Eq. 5
        S = sum(w_m * S_m for w_m, S_m in zip(w, outputs, strict=True))  # Eq. 1
        weights.append(w)
    return model.head(S[0]), torch.stack(weights)  # Eq. 6


def _rows_of_the_head_matrix(settings, batch, b, real_words):
    nothing = torch.zeros(int(real_words.sum()), dtype=torch.bool)
    if not settings.parsing:
        return [~nothing] * settings.layers
    rows = list(batch.phrases_BLW[b, : batch.phrase_count_B[b]][:, real_words])
    if settings.last_phrase_first:
        rows.reverse()
    padding = settings.closing_layers if settings.own_depth else settings.layers - len(rows)
    return rows + [nothing] * padding


def _true_steps(settings, tokens):
    functions, arguments = [], []
    for function, _, values in program_of(tokens):
        named = [it for it in ("color", "shape", "size", "material") if function.endswith(it)]
        functions.append(FUNCTION_NAMES.index(function))
        arguments.append(ORACLE_ARGUMENTS.index([*values, *named, ""][0]))
    padding = settings.closing_layers if settings.own_depth else settings.layers - len(functions)
    return functions + [len(FUNCTION_NAMES)] * padding, arguments + [
        len(ORACLE_ARGUMENTS)
    ] * padding


def _transformer(bank, m, S, visible, bias):
    """Module m: RoBERTa's block, one head at a time."""
    D = S.shape[1]
    size = D // bank.heads
    own = slice(m * D, (m + 1) * D)
    query = F.linear(S, bank.query.weight[own], bank.query.bias[own])
    key, value = (
        F.linear(S, weight[own], offset[own])
        for weight, offset in zip(
            bank.key_value.weight.chunk(2), bank.key_value.bias.chunk(2), strict=True
        )
    )
    heads = []
    for h in range(bank.heads):
        part = slice(h * size, (h + 1) * size)
        scores = query[:, part] @ key[:, part].T / math.sqrt(size) + bias[h]
        heads.append(scores.masked_fill(~visible, -math.inf).softmax(dim=1) @ value[:, part])

    def dense(layer, x):
        return x @ layer.weight.chunk(bank.count)[m] + layer.bias[m]

    def norm(layer, x):
        return F.layer_norm(x, (D,), layer.scale[m, 0], layer.bias[m, 0])

    x = norm(bank.attention_norm, S + dense(bank.project, torch.cat(heads, dim=1)))
    return norm(bank.output_norm, x + dense(bank.contract, F.gelu(dense(bank.expand, x))))
