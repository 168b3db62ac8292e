"""`gs.embed` compared with the faster of VGG16 and SigLIP 2 in batched float32 PyTorch.

Each method is timed from files to embeddings, with its model already loaded.
"""

from itertools import batched

import numpy as np
import timm
import torch
import transformers
from PIL import Image

import groundsight as gs
from benchmarks.common import DATA_DIRECTORY, time_call
from groundsight.models.registry import find_checkpoint
from groundsight.options import DEFAULT_ENCODER

BATCH_SIZE, PICTURES_PER_SET, SMALL_SAMPLE_SIZE = 16, 16, 8
PICTURE_SETS = [
    "streets/arcachon/photos",
    "streets/berlin/photos",
    "scenes/shenzhen/pictures",
    "building-or-not/pictures",
]


def load_baseline_siglip():
    """Return the default encoder's vision model as a float32 `transformers` module."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers.SiglipVisionModel.from_pretrained(
        find_checkpoint(DEFAULT_ENCODER).directory
    )


def load_pixels(path) -> torch.Tensor:
    """Return the picture as a (3, 224, 224) tensor with values from -1 to 1."""
    resized = Image.open(path).convert("RGB").resize((224, 224), Image.Resampling.BILINEAR)
    return torch.from_numpy(np.array(resized)).permute(2, 0, 1) / 127.5 - 1


@torch.inference_mode()
def embed_with_pytorch(network, paths) -> np.ndarray:
    """Return the L2-normalized output of `network` for each picture."""
    outputs = [
        network(torch.stack(batch)) for batch in batched(map(load_pixels, paths), BATCH_SIZE)
    ]
    return torch.nn.functional.normalize(torch.cat(outputs)).numpy()


def main() -> None:
    """Print each method's time per picture, and the cosine similarity to float32."""
    paths_by_set = [
        sorted((DATA_DIRECTORY / name).iterdir())[:PICTURES_PER_SET] for name in PICTURE_SETS
    ]
    paths = [path for group in zip(*paths_by_set, strict=True) for path in group]
    vgg16, siglip = timm.create_model("vgg16", num_classes=0).eval(), load_baseline_siglip()
    methods = {
        "VGG16": lambda sample: embed_with_pytorch(
            vgg16, sample
        ),  # random weights take the same time
        "SigLIP 2": lambda sample: embed_with_pytorch(lambda x: siglip(x).pooler_output, sample),
        "gs.embed": lambda sample: gs.embed(sample, device="cpu"),
    }
    for embed in methods.values():
        embed(paths[:2])
    for sample in (paths[:SMALL_SAMPLE_SIZE], paths):
        vectors, ms_per_picture = {}, {}
        for name, embed in methods.items():
            vectors[name], seconds = time_call(embed, sample)
            ms_per_picture[name] = 1000 * seconds / len(sample)
        cosines = (vectors["SigLIP 2"] * vectors["gs.embed"]).sum(axis=1)
        timings = ", ".join(f"{name} {value:.0f}" for name, value in ms_per_picture.items())
        baseline_ms = min(ms_per_picture["VGG16"], ms_per_picture["SigLIP 2"])
        print(
            f"{len(sample)} pictures, ms each: {timings}; "
            f"{baseline_ms / ms_per_picture['gs.embed']:.2f}x the faster baseline; "
            f"cosine to float32: mean {cosines.mean():.4f}, minimum {cosines.min():.4f}"
        )


if __name__ == "__main__":
    main()
