"""Construction of ONNX graphs for SigLIP's vision and text towers from their weights."""

import numpy as np

from groundsight.models.base import Vectors
from groundsight.models.onnx_builder import OnnxGraphBuilder
from groundsight.models.siglip.weights import SiglipWeights
from groundsight.models.token_merging import TokenSequence, merge_tokens

# (layer count, patch count) -> {layer index: token count after that layer's attention}. Merging
# earlier or later costs more accuracy than it saves time. Other models do not merge tokens.
TOKEN_MERGE_SCHEDULES = {(12, 196): {4: 156, 5: 132, 6: 114, 7: 96}}


class _TowerBuilder(OnnxGraphBuilder):
    """Graph builder for the "vision" or "text" tower. `add_*` methods return output names."""

    def __init__(self, weights: SiglipWeights, name: str) -> None:
        super().__init__()
        self._weights, self._name = weights, name
        self._head_count = weights.get_config_value(name, "num_attention_heads")
        self.depth = weights.get_config_value(name, "num_hidden_layers")
        self.positions = self.get_weight("embeddings.position_embedding.weight")

    def get_weight(self, name: str) -> Vectors:
        """Return the tensor `name`, relative to this tower."""
        return self._weights[f"{self._name}_model.{name}"]

    def get_layer_parameters(self, name: str) -> tuple[Vectors, Vectors]:
        """Return the weight and the bias of the layer `name`."""
        return self.get_weight(f"{name}.weight"), self.get_weight(f"{name}.bias")

    def add_layer_norm(self, x: str, name: str) -> str:
        """Apply the normalization layer `name` to `x`."""
        return self.add_node(
            "LayerNormalization", x, *self.get_layer_parameters(name), epsilon=1e-6
        )

    def add_attention(
        self, tokens: TokenSequence, block: str, *, int8: bool
    ) -> tuple[TokenSequence, str]:
        """Add residual self-attention. Return the tokens and (batch, head, query, key) weights."""
        add_node, (x, patch_counts, _) = self.add_node, tokens
        projections = [
            self.get_layer_parameters(f"{block}.self_attn.{projection}_proj")
            for projection in "qkv"
        ]
        weight, bias = (np.concatenate(arrays) for arrays in zip(*projections, strict=True))
        width = weight.shape[1]
        weight[:width] *= (self._head_count / width) ** 0.5
        bias[:width] *= (self._head_count / width) ** 0.5
        packed = self.add_linear(
            self.add_layer_norm(x, f"{block}.layer_norm1"), weight, bias, int8=int8
        )
        packed = add_node("Reshape", packed, [0, 0, 3 * self._head_count, -1])
        packed = add_node("Transpose", packed, perm=[0, 2, 1, 3])
        query, key, value = self.add_multi_output_node(3, "Split", packed, axis=1, num_outputs=3)
        logits = add_node("MatMul", query, add_node("Transpose", key, perm=[0, 1, 3, 2]))
        if tokens.token_count < len(self.positions):  # weight each key by its patch count
            logits = add_node(
                "Add", logits, add_node("Unsqueeze", add_node("Log", patch_counts), [1])
            )
        attention = add_node("Softmax", logits)
        attended = add_node("Transpose", add_node("MatMul", attention, value), perm=[0, 2, 1, 3])
        attended = add_node("Reshape", attended, [0, 0, -1])
        attended = self.add_linear(
            attended, *self.get_layer_parameters(f"{block}.self_attn.out_proj"), int8=int8
        )
        return tokens._replace(vectors=add_node("Add", x, attended)), attention

    def add_mlp(self, x: str, norm: str, mlp: str, *, int8: bool) -> str:
        """Add a residual MLP block, made of the layers named `norm` and `mlp`."""
        hidden = self.add_linear(
            self.add_layer_norm(x, norm), *self.get_layer_parameters(f"{mlp}.fc1"), int8=int8
        )
        output = self.add_linear(
            self.add_node("FastGelu", hidden),
            *self.get_layer_parameters(f"{mlp}.fc2"),
            int8=int8,
            after_gelu=True,
        )
        return self.add_node("Add", x, output)

    def add_encoder(self, x: str, merge_schedule: dict[int, int], *, int8: bool) -> TokenSequence:
        """Add position embeddings and all layers. `merge_schedule` is a token count by layer."""
        token_count = len(self.positions)
        ones = self.add_node("Identity", np.ones((1, 1, token_count)))
        tokens = TokenSequence(self.add_node("Add", x, self.positions), ones, token_count)
        for layer_index in range(self.depth):
            block = f"encoder.layers.{layer_index}"
            norm = f"{block}.layer_norm2"
            tokens, attention = self.add_attention(tokens, block, int8=int8)
            if output_count := merge_schedule.get(layer_index):
                features = self.add_node(
                    "LayerNormalization", tokens.vectors, self.get_layer_parameters(norm)[0]
                )
                attention = self.add_node("ReduceSum", attention, [1], keepdims=0)
                tokens = merge_tokens(self, tokens, features, attention, output_count)
            x = self.add_mlp(tokens.vectors, norm, f"{block}.mlp", int8=int8)
            tokens = tokens._replace(vectors=x)
        return tokens

    def add_attention_pooling(self, x: str, patch_counts: str) -> str:
        """Add the pooling head.

        Its query is constant, so tokens need no key or value projection.
        """
        add_node, width = self.add_node, self.positions.shape[1]
        weight, bias = (
            self.get_weight(f"head.attention.in_proj_{name}") for name in ("weight", "bias")
        )
        query, key, value = weight.reshape(3, self._head_count, -1, width)
        query_bias, _, value_bias = bias.reshape(3, self._head_count, -1)
        probe = query @ self.get_weight("head.probe").ravel() + query_bias
        folded_query = np.einsum("hd,hdw->wh", probe, key) / probe.shape[1] ** 0.5
        attention = add_node(
            "Softmax",
            add_node(
                "Add",
                self.add_transpose(add_node("MatMul", x, folded_query)),
                add_node("Log", patch_counts),
            ),
        )
        means = add_node("Unsqueeze", add_node("MatMul", attention, x), [2])
        values = add_node(
            "Reshape", add_node("MatMul", means, value.transpose(0, 2, 1)), [0, 1, -1]
        )
        values = add_node("Add", values, value_bias.ravel())
        return self.add_linear(
            values, *self.get_layer_parameters("head.attention.out_proj"), int8=False
        )


def build_vision_graph(weights: SiglipWeights, *, int8: bool) -> bytes:
    """Return an ONNX model from uint8 RGB (batch, row, column, channel) to embeddings.

    `int8` enables both quantization and token merging.
    """
    tower = _TowerBuilder(weights, "vision")
    side_px = weights.get_config_value("vision", "image_size")
    kernel, bias = tower.get_layer_parameters("embeddings.patch_embedding")
    width, _, patch_px, _ = kernel.shape
    grid_size = side_px // patch_px
    x = tower.add_node("Slice", "input", [0, 0], [grid_size * patch_px] * 2, [1, 2])
    x = tower.add_node("Reshape", x, [-1, grid_size, patch_px, grid_size, patch_px * 3])
    x = tower.add_node("Transpose", tower.add_node("CastLike", x, 0.0), perm=[0, 1, 3, 2, 4])
    x = tower.add_node("Reshape", x, [-1, grid_size * grid_size, patch_px * patch_px * 3])
    kernel = kernel.transpose(0, 2, 3, 1).reshape(width, -1)
    # Fold the input normalization, pixel / 127.5 - 1, into the first layer.
    x = tower.add_linear(x, kernel / 127.5, bias - kernel.sum(axis=1), int8=False)
    merge_schedule = TOKEN_MERGE_SCHEDULES.get((tower.depth, grid_size**2), {}) if int8 else {}
    x, patch_counts, _ = tower.add_encoder(x, merge_schedule, int8=int8)
    x = tower.add_attention_pooling(tower.add_layer_norm(x, "post_layernorm"), patch_counts)
    x = tower.add_mlp(x, "head.layernorm", "head.mlp", int8=False)
    return tower.serialize_model(
        np.uint8, ["batch", side_px, side_px, 3], tower.add_node("Squeeze", x, [1])
    )


def build_text_graph(weights: SiglipWeights) -> bytes:
    """Return a float32 ONNX model from token vectors (batch, position, feature) to embeddings."""
    tower = _TowerBuilder(weights, "text")
    last_token = tower.add_node(
        "Gather", tower.add_encoder("input", {}, int8=False).vectors, -1, axis=1
    )
    x = tower.add_linear(
        tower.add_layer_norm(last_token, "final_layer_norm"),
        *tower.get_layer_parameters("head"),
        int8=False,
    )
    return tower.serialize_model(np.float32, ["batch", *tower.positions.shape], x)
