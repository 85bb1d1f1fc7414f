"""Runs thinc layers as ONNX graphs, with their weights as constants.

spaCy multiplies with BLIS, which is slow on processors that it does not know, and numpy would start
threads. A graph also replaces many small array operations, which dominate on short texts.
"""

from collections.abc import Callable, Iterable
from functools import lru_cache
from operator import is_
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from ..scorers.lite.scorer import create_session

_OPSET, _IR_VERSION = 18, 9
# thinc's constant in `LayerNorm`.
_NORM_EPSILON = 1e-8


class Graph:
    """Builds a graph with one output. Each method returns the name of the value that it adds."""

    def __init__(self) -> None:
        self._inputs: list[Any] = []
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def add_input(self, name: str, dtype: type = np.float32) -> str:
        element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._inputs.append(helper.make_tensor_value_info(name, element_type, [None, None]))
        return name

    def apply(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node. Any of `inputs` that is not a name becomes a constant."""
        names = [item if isinstance(item, str) else self.add_constant(item) for item in inputs]
        output = f"value_{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def add_constant(self, values: Any) -> str:
        name = f"constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def apply_affine(self, rows: str, layer: Any) -> str:
        return self.apply("Gemm", rows, layer.get_param("W"), layer.get_param("b"), transB=1)

    def apply_maxout(self, rows: str, weights: Any, bias: Any) -> str:
        """`weights` is [output, piece, input], and `bias` is [output, piece]."""
        pieces = zip(weights.swapaxes(0, 1), bias.T, strict=True)
        return self.apply("Max", *(self.apply("Gemm", rows, *piece, transB=1) for piece in pieces))

    def apply_normalized_maxout(self, rows: str, maxout: Any, norm: Any) -> str:
        values = self.apply_maxout(rows, maxout.get_param("W"), maxout.get_param("b"))
        scale, shift = norm.get_param("G"), norm.get_param("b")
        return self.apply("LayerNormalization", values, scale, shift, epsilon=_NORM_EPSILON)

    def compile(self, output: str) -> Callable[..., Any]:
        """Return a function from the inputs, as keyword arguments, to `output`."""
        outputs = [helper.make_empty_tensor_value_info(output)]
        model = helper.make_model(
            helper.make_graph(self._nodes, "layers", self._inputs, outputs, self._constants),
            opset_imports=[helper.make_opsetid("", _OPSET)],
            ir_version=_IR_VERSION,
        )
        session = _get_shared_session(model.SerializeToString())
        return lambda **inputs: session.run([output], inputs)[0]


# A pipeline is inspected again whenever a component is enabled or disabled.
_get_shared_session = lru_cache(maxsize=8)(create_session)


class CompiledLayers[Compiled]:
    """Caches the result of `compile_layers` until `layers` are trained or get other weights."""

    def __init__(self, layers: Iterable[Any], compile_layers: Callable[[], Compiled]) -> None:
        self._parameters = [(layer, name) for layer in layers for name in layer.param_names]
        self._compile_layers = compile_layers
        self._cached: tuple[list[Any], bytes, Compiled] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_cached": None}

    def get_current(self) -> Compiled:
        arrays = [layer.get_param(name) for layer, name in self._parameters]
        # Loading replaces the arrays. An optimizer updates all of them in place, biases included.
        biases = b"".join(array.tobytes() for array in arrays if array.ndim == 1)
        cached = self._cached
        if not (cached and cached[1] == biases and all(map(is_, cached[0], arrays, strict=True))):
            cached = self._cached = arrays, biases, self._compile_layers()
        return cached[2]
