"""Merging of similar, weakly attended tokens in a vision transformer.

Based on "Token Merging" (Bolya et al., 2023), with two differences: any pair of tokens can merge,
and the token that receives less attention is merged into the other.
"""

from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from groundsight.models.onnx_builder import OnnxGraphBuilder

_INFINITE_COST = 1e30


class TokenSequence(NamedTuple):
    """The graph tensor names and the length of a token sequence."""

    vectors: str  # (batch, token, feature)
    patch_counts: str  # (batch, 1, token): number of image patches merged into each token
    token_count: int


def merge_tokens(
    graph: OnnxGraphBuilder, tokens: TokenSequence, features: str, attention: str, output_count: int
) -> TokenSequence:
    """Add nodes that merge `tokens` into `output_count` tokens, each the mean of its patches.

    Similarity is the cosine between rows of `features`. `attention` has the shape (batch, query,
    key).
    """
    add_node, transpose = graph.add_node, graph.add_transpose
    unit_features = add_node(
        "Div", features, add_node("Max", add_node("ReduceL2", features, [-1]), 1e-12)
    )
    distance = add_node("Sub", 1.0, add_node("MatMul", unit_features, transpose(unit_features)))
    inverse_attention = add_node(
        "Reciprocal", add_node("Max", add_node("MatMul", tokens.patch_counts, attention), 1e-12)
    )
    cost = add_node(
        "Div",
        add_node("Mul", distance, distance),
        add_node("Add", inverse_attention, transpose(inverse_attention)),
    )

    is_earlier = np.tri(tokens.token_count, k=-1, dtype=bool)
    wins_tie = add_node(
        "And", add_node("Equal", inverse_attention, transpose(inverse_attention)), is_earlier
    )
    has_more_attention = add_node(
        "Or", add_node("Less", inverse_attention, transpose(inverse_attention)), wins_tie
    )
    min_cost = add_node(
        "ReduceMin", add_node("Where", has_more_attention, cost, _INFINITE_COST), [-1], keepdims=0
    )
    _, retained = graph.add_multi_output_node(2, "TopK", min_cost, [output_count])
    retained = add_node("Unsqueeze", retained, [-1])
    # Assign each retained token to itself, even if it has a duplicate, so no group is empty.
    cost = add_node("Sub", cost, _INFINITE_COST * np.eye(tokens.token_count))
    group = add_node("ArgMin", add_node("GatherND", cost, retained, batch_dims=1), axis=1)
    membership = add_node(
        "Cast", add_node("Equal", group, np.arange(output_count)[:, None]), to=TensorProto.FLOAT
    )

    patch_weights = add_node("Mul", membership, tokens.patch_counts)
    patch_counts = add_node("ReduceSum", patch_weights, [-1])
    return TokenSequence(
        add_node("MatMul", add_node("Div", patch_weights, patch_counts), tokens.vectors),
        transpose(patch_counts),
        output_count,
    )
