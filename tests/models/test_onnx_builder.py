"""Int8 linear layers and token merging, compared with reference arithmetic."""

import numpy as np
import pytest

from groundsight.models.onnx_builder import OnnxGraphBuilder, quantize_weights
from groundsight.models.runtime import create_onnx_runner
from groundsight.models.siglip import onnx_export
from groundsight.models.siglip.weights import SiglipWeights
from groundsight.models.token_merging import TokenSequence, merge_tokens


def run_graph(graph, output_name, batch):
    model = graph.serialize_model(np.float32, ["batch", *batch.shape[1:]], output_name)
    return create_onnx_runner(model, 1).run(batch.astype(np.float32))


def test_int8_linear_does_not_saturate_on_maximum_input():
    weight = np.random.default_rng(0).laplace(size=(512, 64)).astype(np.float32)
    quantized, scale = quantize_weights(weight)
    assert (np.abs(quantized).max(axis=1) > 64).mean() > 0.9
    graph = OnnxGraphBuilder()
    product = graph.add_linear("input", weight, np.zeros(512, np.float32), int8=True)
    sums = run_graph(graph, product, np.ones((1, 8, 64)))[0]
    assert sums / scale == pytest.approx(np.tile(quantized.sum(axis=1), (8, 1)), abs=0.01)


def run_merge(vectors, patch_counts, received_attention, output_count):
    """Return one sorted row per merged token: its vector, then its patch count."""
    graph, token_count = OnnxGraphBuilder(), len(vectors)
    tokens = TokenSequence(
        "input", graph.add_node("Identity", np.array([[patch_counts]], float)), token_count
    )
    attention = graph.add_node("Identity", np.array([[received_attention] * token_count], float))
    merged = merge_tokens(graph, tokens, "input", attention, output_count)
    rows = graph.add_node(
        "Concat", merged.vectors, graph.add_transpose(merged.patch_counts), axis=2
    )
    return np.array(sorted(run_graph(graph, rows, np.array([vectors]))[0].tolist()))


def test_merge_tokens_averages_similar_tokens_by_patch_count():
    vectors = [[1, 0], [0, 1], [1, 0.2], [-1, 0]]
    rows = run_merge(vectors, [3, 1, 1, 2], [1, 2, 3, 4], output_count=3)
    assert rows == pytest.approx(np.array([[-1, 0, 2], [0, 1, 1], [1, 0.05, 4]]))


def test_merge_tokens_prefers_pair_with_less_attention():
    vectors = [[1, 0], [1, 0.2], [0, 1], [0.2, 1]]
    rows = run_merge(vectors, [1] * 4, [8, 9, 1, 2], output_count=3)
    assert rows == pytest.approx(np.array([[0.1, 1, 2], [1, 0, 1], [1, 0.2, 1]]))


@pytest.mark.parametrize("value", [0, 1])
def test_merge_tokens_leaves_no_empty_group_for_identical_tokens(value):
    rows = run_merge([[value, value]] * 5, [1] * 5, [value] * 5, output_count=3)
    assert rows == pytest.approx(np.array([[value, value, size] for size in (1, 1, 3)]))


def test_merging_duplicate_tokens_preserves_embedding(tiny_encoder, monkeypatch):
    class TwoLayerWeights(SiglipWeights):
        """Repeats the only layer, and zeroes position embeddings so equal patches stay equal."""

        def __getitem__(self, name):
            return super().__getitem__(name.replace("layers.1", "layers.0")) * ("posit" not in name)

        def get_config_value(self, tower, name):
            return 2 if name == "num_hidden_layers" else super().get_config_value(tower, name)

    patches = np.random.default_rng(0).integers(0, 256, (2, 3, 8, 8, 3), np.uint8)
    pictures = np.tile(np.concatenate([patches[:, i] for i in (0, 0, 1, 2)], axis=1), (1, 1, 4, 1))
    pictures[:, :8, :8] = patches[:, 1]

    def compute_embeddings(merge_schedule):
        monkeypatch.setitem(onnx_export.TOKEN_MERGE_SCHEDULES, (2, 16), merge_schedule)
        return create_onnx_runner(
            onnx_export.build_vision_graph(TwoLayerWeights(tiny_encoder), int8=True), 2
        ).run(pictures)

    unmerged = compute_embeddings({})
    assert compute_embeddings({0: 3}) == pytest.approx(unmerged, abs=1e-3)
    assert compute_embeddings({0: 2}) != pytest.approx(unmerged, abs=1e-2)
