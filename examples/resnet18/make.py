#!/usr/bin/env python3
"""Writes resnet18.onnx, which holds no weights: it says where each lies in timm's model.safetensors.

Usage: make.py model.safetensors
Needs: pip install onnx
"""

import json
import sys
from pathlib import Path

from onnx import TensorProto, helper

# From the model's config.json, for pixels from 0 to 1.
MEAN = [0.485, 0.456, 0.406]
DEVIATION = [0.229, 0.224, 0.225]


def external_tensors(path: Path) -> dict[str, TensorProto]:
    """A safetensors file is the length of a JSON header, that header, and the data."""
    with path.open("rb") as file:
        header = file.read(int.from_bytes(file.read(8), "little"))
    tensors = {}
    for name, entry in json.loads(header).items():
        if entry.get("dtype") == "F32":
            tensor = TensorProto(name=name, dims=entry["shape"], data_type=TensorProto.FLOAT)
            tensor.data_location = TensorProto.EXTERNAL
            start, end = entry["data_offsets"]
            place = {"location": "model.safetensors", "offset": 8 + len(header) + start, "length": end - start}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            tensors[name] = tensor
    return tensors


def main() -> None:
    weights, nodes = external_tensors(Path(sys.argv[1])), []

    def node(op: str, inputs: list[str], name: str, **attributes: int | list[int]) -> str:
        nodes.append(helper.make_node(op, inputs, [name], **attributes))
        return name

    def layer(x: str, conv: str, norm: str, stride: int = 1) -> str:
        padding = weights[f"{conv}.weight"].dims[-1] // 2
        x = node("Conv", [x, f"{conv}.weight"], conv, strides=[stride] * 2, pads=[padding] * 4)
        parts = ["weight", "bias", "running_mean", "running_var"]
        return node("BatchNormalization", [x] + [f"{norm}.{part}" for part in parts], norm)

    for name, values in {"mean": MEAN, "deviation": DEVIATION}.items():
        weights[name] = helper.make_tensor(name, TensorProto.FLOAT, [3, 1, 1], [255 * value for value in values])
    x = node("Sub", [node("Cast", ["image"], "pixels", to=TensorProto.FLOAT), "mean"], "centred")
    x = node("Relu", [layer(node("Div", [x, "deviation"], "normalised"), "conv1", "bn1", 2)], "act1")
    x = node("MaxPool", [x], "maxpool", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in [f"layer{stage}.{index}" for stage in (1, 2, 3, 4) for index in (0, 1)]:
        halves = f"{block}.downsample.0.weight" in weights
        y = layer(x, f"{block}.conv1", f"{block}.bn1", 2 if halves else 1)
        y = layer(node("Relu", [y], f"{block}.act1"), f"{block}.conv2", f"{block}.bn2")
        if halves:
            x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = node("Relu", [node("Add", [y, x], f"{block}.add")], f"{block}.act2")
    x = node("Flatten", [node("GlobalAveragePool", [x], "pool")], "features")
    node("Softmax", [node("Gemm", [x, "fc.weight", "fc.bias"], "logits", transB=1)], "probabilities")

    image = helper.make_tensor_value_info("image", TensorProto.UINT8, [1, 3, 224, 224])
    probabilities = helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, [1, 1000])
    graph = helper.make_graph(nodes, "resnet18", [image], [probabilities], list(weights.values()))
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    Path(__file__).with_name("resnet18.onnx").write_bytes(model.SerializeToString())


if __name__ == "__main__":
    main()
