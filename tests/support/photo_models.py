"""The networks of `photos`, tiny and random, saved as the Hugging Face Hub has them."""

import json
import string

import torch
import transformers

from smtvqa.vision.open_vocabulary.extractor import PhotoExtractor

_SIZES = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}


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
    torch.manual_seed(seed)
    network = transformers.OwlViTForObjectDetection(config)
    for weight in network.parameters():
        if weight.dim() > 1:
            torch.nn.init.normal_(weight, std=0.2)
    network.save_pretrained(folder)
    (folder / "vocab.json").write_text(json.dumps({it: n for n, it in enumerate(tokens)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    return folder


def tiny_photo_extractor(folder):
    """It finds nonsense, but quickly and with no download."""
    return PhotoExtractor(saved_detector(folder / "detector"))
