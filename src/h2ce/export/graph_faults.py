"""Faults in an ONNX graph that a TensorRT build may let through, to give wrong scores later."""

from pathlib import Path

import numpy as np
import onnx

from h2ce.api.errors import ModelError
from h2ce.pipeline.arrays import as_tensors
from h2ce.pipeline.pack import LOGITS, RowShape

_MAX_OPSET = 24
# The part of TensorRT's operator list that an encoder has use for. `Attention` is left out on
# purpose: a builder may drop its `nonpad_kv_seqlen` input in silence.
_OPERATORS = {
    *("Add", "Sub", "Mul", "Div", "Neg", "Pow", "Sqrt", "Erf", "Tanh", "Gelu", "Softmax"),
    *("Abs", "Greater", "Relu", "Sigmoid"),
    *("MatMul", "Gemm", "LayerNormalization", "ReduceMean", "Equal", "Not", "Where", "Cast"),
    *("Concat", "Expand", "Flatten", "Gather", "GatherElements", "Identity", "Reshape", "Shape"),
    *("Slice", "Split", "Squeeze", "Transpose", "Unsqueeze", "Constant", "ConstantOfShape"),
    *("QuantizeLinear", "DequantizeLinear"),
}


def check_graph(path: Path, shape: RowShape) -> None:
    try:
        model = onnx.load(path, load_external_data=False)
    except Exception as error:  # protobuf's errors share no other base with onnx's.
        raise ModelError(f"{path} is not an ONNX graph: {error}") from None
    fault = (
        _operator_fault(model)
        or _shape_fault(model, shape)
        or _baked_row_count(model)
        or _weight_fault(model, path.parent)
    )
    if fault:
        raise ModelError(f"{path} is not fit for TensorRT: {fault}")


def _operator_fault(model: onnx.ModelProto) -> str | None:
    if any(opset.version > _MAX_OPSET for opset in model.opset_import if not opset.domain):
        return f"its opset is past {_MAX_OPSET}"
    for node in model.graph.node:
        if node.domain or node.op_type not in _OPERATORS:
            return f"it uses the operator {node.op_type}, which we cannot trust TensorRT with"
    return None


def _shape_fault(model: onnx.ModelProto, shape: RowShape) -> str | None:
    arrays = {**as_tensors(shape.padding(0)), LOGITS: np.empty((0, shape.slots), np.float32)}
    expected = {name: (array.dtype, array.shape) for name, array in arrays.items()}
    for value in (*model.graph.input, *model.graph.output):
        tensor = value.type.tensor_type
        dims = tuple(dim.dim_value for dim in tensor.shape.dim)  # A dynamic one reads as 0.
        found = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type), dims
        if expected.pop(value.name, None) != found:
            return f"{value.name} is {found[0]} {list(dims)}; rows must be the one dynamic axis"
    return f"it lacks {', '.join(expected)}" if expected else None


def _baked_row_count(model: onnx.ModelProto) -> str | None:
    """A builder at most warns of one, and narrows the whole profile to it if it is the optimum."""
    del model.graph.value_info[:]
    graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    dims = {value.name: value.type.tensor_type.shape.dim for value in graph.value_info}
    by_row = {value.name for value in graph.input}
    for node in graph.node:
        if node.op_type != "Shape" and by_row.intersection(node.input):
            by_row.update(node.output)
            if (own := dims.get(node.output[0])) and all(dim.dim_value for dim in own):
                return f"its node '{node.name}' has a row count baked into it"
    return None


def _weight_fault(model: onnx.ModelProto, folder: Path) -> str | None:
    attributes = (attribute for node in model.graph.node for attribute in node.attribute)
    for tensor in (*model.graph.initializer, *(a.t for a in attributes if a.HasField("t"))):
        if not np.isfinite(
            onnx.numpy_helper.to_array(tensor, str(folder)).astype(np.float32)
        ).all():
            return f"its weight '{tensor.name}' is not finite"
    return None
