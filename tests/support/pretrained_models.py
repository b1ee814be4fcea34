"""Tiny models with random weights, saved as the Hugging Face Hub has them."""

import json

import torch
import transformers
from tokenizers import Tokenizer, models

_RESNET = {"embedding_size": 8, "hidden_sizes": [8, 8, 16, 16], "depths": [1] * 4}
_VIT = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "image_size": 56}
_DETR = {
    "d_model": 16,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "num_queries": 40,
    "init_std": 1.0,
}
_DETR |= {"encoder_ffn_dim": 16, "decoder_ffn_dim": 16}

MAKERS = {
    "resnet": lambda: transformers.ResNetModel(transformers.ResNetConfig(**_RESNET)),
    "convnext": lambda: transformers.ConvNextModel(
        transformers.ConvNextConfig(hidden_sizes=[8] * 4, depths=[1] * 4)
    ),
    "dinov2": lambda: transformers.Dinov2Model(transformers.Dinov2Config(**_VIT)),
    "dinov2_with_registers": lambda: transformers.Dinov2WithRegistersModel(
        transformers.Dinov2WithRegistersConfig(**_VIT, patch_size=14)
    ),
    "vit": lambda: transformers.ViTModel(
        transformers.ViTConfig(**_VIT, patch_size=8, intermediate_size=16), add_pooling_layer=False
    ),
    "detr": lambda: transformers.DetrForObjectDetection(
        transformers.DetrConfig(
            backbone_config=transformers.ResNetConfig(**_RESNET, out_indices=[1, 2, 3, 4]), **_DETR
        )
    ),
}


def saved_model(folder, kind, seed=0):
    torch.manual_seed(seed)
    MAKERS[kind]().save_pretrained(folder)
    usual = {"image_mean": [0.5] * 3, "image_std": [0.25] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(usual))
    return folder


def saved_siglip(folder):
    """Its tokenizer knows three colours."""
    tower = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    tower |= {"num_hidden_layers": 1}
    config = transformers.SiglipConfig(
        text_config=tower | {"vocab_size": 4, "max_position_embeddings": 4},
        vision_config=tower | {"image_size": 32, "patch_size": 8},
    )
    torch.manual_seed(0)
    transformers.SiglipModel(config).save_pretrained(folder)
    words = {"?": 0, "red": 1, "green": 2, "blue": 3}
    Tokenizer(models.WordLevel(words, "?")).save(str(folder / "tokenizer.json"))
    usual = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(usual))
    return folder
