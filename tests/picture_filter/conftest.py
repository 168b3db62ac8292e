import geopandas as gpd
import pandas as pd
import pytest
import shapely

from groundsight.schemas import WGS84

LON, LAT = 10.0, 0.5
DEGREES_PER_METRE = 1 / 111_000


@pytest.fixture(scope="session")
def two_houses():
    """Return a labelled house 50 m north of the origin and an unlabelled one 150 m east."""
    boxes = [(-20, 50, 20, 60), (150, -20, 160, 20)]
    shapes = [
        shapely.box(
            LON + w * DEGREES_PER_METRE,
            LAT + s * DEGREES_PER_METRE,
            LON + e * DEGREES_PER_METRE,
            LAT + n * DEGREES_PER_METRE,
        )
        for w, s, e, n in boxes
    ]
    table = {"object_id": ["north", "east"], "label": ["residential", None]}
    return gpd.GeoDataFrame(table, geometry=shapes, crs=WGS84)


@pytest.fixture(scope="session")
def make_cameras():
    """Return a factory of pictures tables; `east_m` holds the offsets from the origin."""

    def build_table(east_m, **columns):
        lon = LON + pd.Series(east_m, dtype=float) * DEGREES_PER_METRE
        return pd.DataFrame(
            {"picture_id": lon.index.astype(str), "lon": lon, "lat": LAT, **columns}
        )

    return build_table


@pytest.fixture(scope="session")
def tiny_detector(tmp_path_factory):
    """Return the directory of an OWL-ViT with random weights, unsuitable for accuracy tests."""
    import torch
    import transformers

    directory = tmp_path_factory.mktemp("detector")
    tower = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    tower["num_attention_heads"] = 2
    vocabulary = {"!": 0, "<|startoftext|>": 1, "<|endoftext|>": 2}
    text = {"vocab_size": len(vocabulary), "bos_token_id": 1, "eos_token_id": 2}
    text["max_position_embeddings"] = 32  # one token per character
    config = transformers.OwlViTConfig(
        text_config=tower | text,
        vision_config=tower | {"image_size": 256, "patch_size": 128},
        projection_dim=16,
    )
    torch.manual_seed(0)
    model = transformers.OwlViTForObjectDetection(config)
    with torch.no_grad():  # small weights keep the logits and boxes from saturating
        for weights in [*model.class_head.parameters(), *model.box_head.parameters()]:
            weights.normal_(0, 0.1)
    model.save_pretrained(directory)
    tokenizer = transformers.CLIPTokenizer(vocabulary, [], pad_token="!", model_max_length=32)
    transformers.OwlViTProcessor(transformers.OwlViTImageProcessor(), tokenizer).save_pretrained(
        directory
    )
    return directory
