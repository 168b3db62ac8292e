"""A builder for ONNX graphs, with optional int8 linear layers.

A few tokens of a vision transformer have activations 100 times larger than the others, so the usual
int8 quantization, with one scale per batch, rounds the others to zero. This module uses one scale
per token. That keeps all layers in int8, needs no calibration data, and makes an embedding
independent of its batch.

Activations are unsigned and weights are signed, because ONNX Runtime has kernels for that
combination on all of AVX2, AVX-512, VNNI, AMX and ARM dot product instructions.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from onnx import TensorProto, helper, numpy_helper

from groundsight.models.base import Vectors

_CONTRIB_OPERATORS = {"FastGelu", "MatMulIntegerToFloat"}  # in the domain com.microsoft
_GELU_MINIMUM = -0.17
_GELU_ZERO_POINT = 32  # GELU is at least -0.17, so most of the 256 levels are positive


class OnnxGraphBuilder:
    """Builds a graph node by node. Tensors are referenced by name; the graph input is "input"."""

    def __init__(self) -> None:
        self._model = helper.make_model(
            helper.make_graph([], "tower", [], []),
            opset_imports=[helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)],
            ir_version=9,
        )
        self._nodes, self._constants = self._model.graph.node, self._model.graph.initializer

    def add_multi_output_node(
        self, output_count: int, op_type: str, *inputs: str | ArrayLike, **attributes: Any
    ) -> list[str]:
        """Add a node and return the names of its `output_count` outputs.

        Each input is a tensor name, or an array that is added as a constant.
        """
        input_names = [
            value if isinstance(value, str) else self._add_constant(value) for value in inputs
        ]
        output_names = [f"{op_type}_{len(self._nodes)}_{index}" for index in range(output_count)]
        domain = "com.microsoft" if op_type in _CONTRIB_OPERATORS else ""
        self._nodes.append(
            helper.make_node(op_type, input_names, output_names, domain=domain, **attributes)
        )
        return output_names

    def add_node(self, op_type: str, *inputs: str | ArrayLike, **attributes: Any) -> str:
        """Add a node with one output and return the name of that output."""
        return self.add_multi_output_node(1, op_type, *inputs, **attributes)[0]

    def _add_constant(self, value: ArrayLike) -> str:
        array = np.asarray(value)
        name = f"constant_{len(self._constants)}"
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self._constants.append(numpy_helper.from_array(array, name))
        return name

    def add_transpose(self, x: str) -> str:
        """Add a node that swaps the last two axes of the 3-D tensor `x`; return its output name."""
        return self.add_node("Transpose", x, perm=[0, 2, 1])

    def add_linear(
        self, x: str, weight: Vectors, bias: Vectors, *, int8: bool, after_gelu: bool = False
    ) -> str:
        """Add `x @ weight.T + bias` and return its output name.

        With `int8`, `after_gelu` selects an asymmetric input range that suits GELU outputs.
        """
        if not int8:
            return self.add_node("Add", self.add_node("MatMul", x, weight.T), bias)
        zero_point = _GELU_ZERO_POINT if after_gelu else 128
        maximum = self.add_node("ReduceMax", x if after_gelu else self.add_node("Abs", x), [-1])
        min_scale = -_GELU_MINIMUM / zero_point if after_gelu else 1e-12
        scale = self.add_node("Max", self.add_node("Div", maximum, 255.0 - zero_point), min_scale)
        quantized = self.add_node(
            "QuantizeLinear", self.add_node("Div", x, scale), 1.0, np.uint8(zero_point)
        )
        quantized_weight, weight_scale = quantize_weights(weight)
        product = self.add_node(
            "MatMulIntegerToFloat",
            quantized,
            quantized_weight.T,
            1.0,
            weight_scale,
            np.uint8(zero_point),
        )
        return self.add_node("Add", self.add_node("Mul", product, scale), bias)

    def serialize_model(
        self, input_type: type[np.generic], shape: list[str | int], output_name: str
    ) -> bytes:
        """Declare the graph's input type, input `shape` and output, and return the ONNX bytes."""
        graph, element_type = (
            self._model.graph,
            helper.np_dtype_to_tensor_dtype(np.dtype(input_type)),
        )
        graph.input.append(helper.make_tensor_value_info("input", element_type, shape))
        graph.output.append(helper.make_tensor_value_info(output_name, TensorProto.FLOAT, None))
        return bytes(self._model.SerializeToString())


def quantize_weights(weight: Vectors) -> tuple[NDArray[np.int8], Vectors]:
    """Return `weight` quantized to int8, and the scale of each row.

    CPUs without VNNI add the products of two adjacent weights in 16 bits. With activations up to
    255, the sum cannot saturate if the two rounded weights add up to at most 128 in magnitude.
    """
    pair_sums = weight[:, ::2] + weight[:, 1::2]
    scale = np.abs(np.hstack([weight, pair_sums])).max(axis=1, initial=1e-12) / 127
    return np.round(weight / scale[:, None]).astype(np.int8), scale
