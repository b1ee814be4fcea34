"""The networks of `photos`, tiny and random, saved as the Hugging Face Hub has them."""

import json
import string

import tokenizers
import torch
import transformers

from smtvqa.vision.open_vocabulary.extractor import PhotoExtractor

_SIZES = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}


def _save(model, config, folder, seed):
    torch.manual_seed(seed)
    network = model(config)
    for weight in network.parameters():
        weight.data = 0.2 * torch.randn_like(weight) + (weight == 1)
    network.save_pretrained(folder)


def saved_detector(folder, seed=0):
    letters = [*string.ascii_lowercase, *(f"{it}</w>" for it in string.ascii_lowercase)]
    tokens = [*letters, "<|startoftext|>", "<|endoftext|>"]
    text = {"vocab_size": len(tokens), "max_position_embeddings": 40}
    text |= {"bos_token_id": len(tokens) - 2, "eos_token_id": len(tokens) - 1}
    config = transformers.OwlViTConfig(
        text_config=_SIZES | text,
        vision_config=_SIZES | {"image_size": 48, "patch_size": 8},
        projection_dim=16,
    )
    _save(transformers.OwlViTForObjectDetection, config, folder, seed)
    (folder / "vocab.json").write_text(json.dumps({it: n for n, it in enumerate(tokens)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    return folder


def saved_verifier(folder, seed=0):
    tokens = ["<pad>", *string.ascii_lowercase]
    text = {"vocab_size": len(tokens), "max_position_embeddings": 32}
    config = transformers.SiglipConfig(
        text_config=_SIZES | text | dict.fromkeys(("bos_token_id", "eos_token_id"), 0),
        vision_config=_SIZES | {"image_size": 32, "patch_size": 8},
    )
    _save(transformers.SiglipModel, config, folder, seed)
    letters = tokenizers.models.BPE({it: n for n, it in enumerate(tokens)}, [])
    tokenizers.Tokenizer(letters).save(str(folder / "tokenizer.json"))
    return folder


def tiny_photo_extractor(folder):
    """It finds nonsense, but quickly and with no download."""
    return PhotoExtractor(saved_detector(folder / "detector"), saved_verifier(folder / "verifier"))
