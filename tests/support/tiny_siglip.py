"""A tiny SigLIP checkpoint with random weights, generated at test time."""

import json

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

PATCH_PX, SIDE_PX, MAX_TOKEN_COUNT = 8, 32, 8


def save_tiny_siglip(directory, words=(), width=32):
    """Write a checkpoint with embedding size `width` to `directory`, and return `directory`.

    Any word that is not in `words` is tokenized as padding.
    """
    vocabulary = {word: index for index, word in enumerate(["<pad>", *words])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="<pad>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(directory / "tokenizer.json"))

    tower_config = {
        "hidden_size": width,
        "intermediate_size": 2 * width,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    text_config = {
        "vocab_size": len(vocabulary),
        "max_position_embeddings": MAX_TOKEN_COUNT,
        "pad_token_id": 0,
    }
    config = {
        "model_type": "siglip",
        "vision_config": {**tower_config, "image_size": SIDE_PX, "patch_size": PATCH_PX},
        "text_config": {**tower_config, **text_config, "bos_token_id": None, "eos_token_id": None},
    }
    (directory / "config.json").write_text(json.dumps(config))

    rng = np.random.default_rng(0)
    weights = {"logit_scale": np.array([4.7]), "logit_bias": np.array([0.0])}

    def add_tensor(name, *shape):
        weights[name] = rng.normal(0, 0.15, shape)

    def add_layer(name, *shape):
        add_tensor(f"{name}.weight", *shape)
        add_tensor(f"{name}.bias", shape[0])
        weights[f"{name}.weight"] += len(shape) == 1

    def add_mlp(name):
        add_layer(f"{name}.mlp.fc1", 2 * width, width)
        add_layer(f"{name}.mlp.fc2", width, 2 * width)

    for block in ("vision_model.encoder.layers.0", "text_model.encoder.layers.0"):
        add_mlp(block)
        for projection in ("q", "k", "v", "out"):
            add_layer(f"{block}.self_attn.{projection}_proj", width, width)
        for index in (1, 2):
            add_layer(f"{block}.layer_norm{index}", width)
    add_tensor("text_model.embeddings.token_embedding.weight", len(vocabulary), width)
    add_tensor("text_model.embeddings.position_embedding.weight", MAX_TOKEN_COUNT, width)
    add_layer("text_model.final_layer_norm", width)
    add_layer("text_model.head", width, width)
    add_layer("vision_model.embeddings.patch_embedding", width, 3, PATCH_PX, PATCH_PX)
    add_tensor(
        "vision_model.embeddings.position_embedding.weight", (SIDE_PX // PATCH_PX) ** 2, width
    )
    add_layer("vision_model.post_layernorm", width)
    add_tensor("vision_model.head.probe", 1, 1, width)
    add_tensor("vision_model.head.attention.in_proj_weight", 3 * width, width)
    add_tensor("vision_model.head.attention.in_proj_bias", 3 * width)
    add_layer("vision_model.head.attention.out_proj", width, width)
    add_layer("vision_model.head.layernorm", width)
    add_mlp("vision_model.head")
    arrays = {name: array.astype(np.float32) for name, array in weights.items()}
    save_file(arrays, directory / "model.safetensors", metadata={"format": "pt"})
    return directory
