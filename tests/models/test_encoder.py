"""Embeddings of pictures and texts, in each precision and runtime."""

import numpy as np
import pytest
from PIL import Image
from support.tiny_siglip import MAX_TOKEN_COUNT, save_tiny_siglip

import groundsight as gs
from groundsight.models import runtime
from groundsight.models.encoder import open_encoder
from groundsight.models.registry import find_checkpoint
from groundsight.models.siglip import checkpoint as siglip_model


@pytest.fixture(scope="module")
def photos(town):
    return sorted(town.photo_directory.glob("street-0*.jpg"))[:5]


def test_embed_int8_matches_float32_on_real_photos(shared_data):
    paths = sorted((shared_data / "streets/berlin/photos").iterdir())[:6]
    quantized, reference = gs.embed(paths, device="cpu"), gs.embed(paths, "float32", device="cpu")
    assert np.linalg.norm(quantized, axis=1) == pytest.approx(1, abs=1e-5)
    assert (quantized * reference).sum(axis=1).mean() > 0.985
    assert (quantized @ reference.T).argmax(axis=1).tolist() == list(range(6))
    assert (gs.embed(paths[1:2], device="cpu") == quantized[1]).all()


@pytest.mark.parametrize("precision", ["int8", "bfloat16", "float16"])
def test_embed_reduced_precision_matches_float32(tiny_encoder, photos, precision):
    reference = gs.embed(photos, "float32", encoder=tiny_encoder)
    assert (gs.embed(photos, precision, encoder=tiny_encoder) * reference).sum(axis=1).min() > 0.995


def test_embed_is_independent_of_batch(tiny_encoder, photos):
    batched = gs.embed(photos, "int8", encoder=tiny_encoder)
    individual = [gs.embed([photo], "int8", encoder=tiny_encoder)[0] for photo in photos]
    assert batched == pytest.approx(np.array(individual), abs=1e-5)


def test_picture_runner_onnx_matches_pytorch(tiny_encoder, photos, monkeypatch):
    crops = np.stack([np.asarray(Image.open(photo).resize((32, 32))) for photo in photos])
    checkpoint = find_checkpoint(str(tiny_encoder))
    onnx_embeddings = checkpoint.create_picture_runner("cpu", "float32").run(crops)
    monkeypatch.setattr(siglip_model, "_MAX_ONNX_FLOAT32_PARAMETERS", 0)
    torch_embeddings = checkpoint.create_picture_runner("cpu", "float32").run(crops)
    assert onnx_embeddings == pytest.approx(torch_embeddings, abs=1e-4)
    assert (onnx_embeddings != torch_embeddings).any()  # proves that two different runtimes ran


def test_default_encoder_uses_pinned_revision(monkeypatch):
    requested_revisions = []

    def record_download(name, revision, **_):
        requested_revisions.append(revision)
        raise OSError

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr("huggingface_hub.snapshot_download", record_download)
    with pytest.raises(gs.ModelError):
        gs.embed([])
    assert requested_revisions == ["75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2"]


@pytest.mark.parametrize(("last_word", "pad_id"), [("shop", 0), ("</s>", 4)])
def test_encode_texts_matches_pytorch(tmp_path, last_word, pad_id):
    import torch
    from transformers import SiglipTextModel

    directory = save_tiny_siglip(tmp_path, ["a", "red", "house", last_word])
    actual = open_encoder(gs.EncoderOptions(str(directory))).encode_texts(
        ["A red house", "a house"]
    )
    tokens = torch.tensor(
        [[*ids, *[pad_id] * (MAX_TOKEN_COUNT - len(ids))] for ids in ([1, 2, 3], [1, 3])]
    )
    expected = SiglipTextModel.from_pretrained(directory)(tokens).pooler_output
    assert actual == pytest.approx(
        torch.nn.functional.normalize(expected).detach().numpy(), abs=1e-4
    )


def test_embed_raises_for_corrupt_picture(tiny_encoder, photos, tmp_path):
    (tmp_path / "truncated.jpg").write_bytes(photos[0].read_bytes()[:9000])
    with pytest.raises(gs.PictureError, match=r"truncated\.jpg"):
        gs.embed([*photos, tmp_path / "truncated.jpg"], encoder=tiny_encoder)
    assert gs.embed([], encoder=tiny_encoder).shape == (0, 32)


def test_embed_rejects_invalid_model_directory(tmp_path):
    with pytest.raises(gs.ModelError, match=r"lacks config\.json"):
        gs.embed([], encoder=tmp_path)
    (save_tiny_siglip(tmp_path) / "model.safetensors").write_bytes(b"truncated")
    with pytest.raises(gs.ModelError, match="corrupt"):
        gs.embed([], encoder=tmp_path)


@pytest.mark.parametrize(("capability", "precision"), [((8, 6), "bfloat16"), ((7, 5), "float16")])
def test_open_encoder_selects_available_gpu(tiny_encoder, monkeypatch, capability, precision):
    import torch

    def get_device_and_precision(**options):
        encoder = open_encoder(gs.EncoderOptions(str(tiny_encoder), **options))
        return encoder.device, encoder.precision

    monkeypatch.setattr(runtime.shutil, "which", lambda name: name)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert get_device_and_precision() == ("cuda", precision)
    assert get_device_and_precision(precision="int8") == ("cpu", "int8")
    with pytest.raises(gs.InputError, match="'cuda:99' is not available"):
        get_device_and_precision(device="cuda:99")
