"""Writes golden.onnx, and golden.safetensors with its inputs and onnxruntime's outputs."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import save_file

HERE = Path(__file__).parent
random = np.random.default_rng(0)
nodes, initializers = [], []


def constant(values: np.ndarray) -> str:
    initializers.append(numpy_helper.from_array(values, f"c{len(initializers)}"))
    return initializers[-1].name


def weights(*shape: int, mean: float = 0) -> str:
    return constant(random.normal(mean, 0.25, shape).astype(np.float32))


def node(op: str, *inputs: str, name: str = "", **attributes) -> str:
    nodes.append(helper.make_node(op, inputs, [name or f"v{len(nodes)}"], **attributes))
    return nodes[-1].output[0]


x = node("Conv", "image", weights(8, 3, 3, 3), weights(8), pads=[1] * 4, strides=[2, 2])
x = node("Relu", node("BatchNormalization", x, weights(8, mean=1), weights(8), weights(8), weights(8, mean=2)))
y = node("HardSwish", node("Conv", x, weights(8, 1, 3, 3), pads=[1] * 4, group=8))
gate = node("Sigmoid", node("Conv", node("GlobalAveragePool", y), weights(8, 8, 1, 1)))
x = node("Add", x, node("Mul", y, gate))
small = node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
large = node("Resize", small, "", constant(np.float32([1, 1, 2, 2])), mode="linear")
node("ConvTranspose", node("Concat", x, large, axis=1), weights(16, 2, 2, 2), strides=[2, 2], name="mask")

x = node("Transpose", node("Reshape", small, constant(np.int64([0, 8, -1]))), perm=[0, 2, 1])
x = node("LayerNormalization", x, weights(8, mean=1), weights(8))
keys = node("Transpose", node("MatMul", x, weights(8, 8)), perm=[0, 2, 1])
x = node("MatMul", node("Softmax", node("MatMul", x, keys), axis=-1), x)
x = node("GRU", node("Transpose", x, perm=[1, 0, 2]), weights(1, 12, 8), weights(1, 12, 4), hidden_size=4)
node("Gemm", node("ReduceMean", x, axes=[0, 1], keepdims=0), weights(5, 4), weights(5), transB=1, name="scores")

image = helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 3, 8, 12])
outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in ("mask", "scores")]
graph = helper.make_graph(nodes, "golden", [image], outputs, initializers)
onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), HERE / "golden.onnx")

options = onnxruntime.SessionOptions()
options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
tensors = {"image": random.normal(size=(2, 3, 8, 12)).astype(np.float32)}
mask, scores = onnxruntime.InferenceSession(HERE / "golden.onnx", options).run(None, tensors)
save_file({**tensors, "mask": mask, "scores": scores}, HERE / "golden.safetensors")
