#!/usr/bin/env python3
"""Compares the example's logits and time with onnxruntime's, on the same weights and input.

Needs: pip install numpy onnx onnxruntime safetensors
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

TOLERANCE = 1e-3
TARGET = Path(__file__).resolve().parents[2] / "target" / "release"


def export(weights):
    """ResNet-18 as an ONNX model, with its batch norms as nodes of their own."""
    nodes = []

    def node(op, inputs, name, **attributes):
        nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def layer(x, conv, norm, stride=1):
        padding = weights[f"{conv}.weight"].shape[-1] // 2
        x = node("Conv", [x, f"{conv}.weight"], conv, strides=[stride] * 2, pads=[padding] * 4)
        parts = ["weight", "bias", "running_mean", "running_var"]
        return node("BatchNormalization", [x] + [f"{norm}.{part}" for part in parts], norm)

    x = node("Relu", [layer("image", "conv1", "bn1", 2)], "act1")
    x = node("MaxPool", [x], "maxpool", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in [f"layer{stage}.{index}" for stage in (1, 2, 3, 4) for index in (0, 1)]:
        halves = f"{block}.downsample.0.weight" in weights
        y = layer(x, f"{block}.conv1", f"{block}.bn1", 2 if halves else 1)
        y = layer(node("Relu", [y], f"{block}.act1"), f"{block}.conv2", f"{block}.bn2")
        if halves:
            x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = node("Relu", [node("Add", [y, x], f"{block}.add")], f"{block}.act2")
    x = node("Flatten", [node("GlobalAveragePool", [x], "pool")], "features")
    node("Gemm", [x, "fc.weight", "fc.bias"], "logits", transB=1)

    used = sorted(weights.keys() & {name for each in nodes for name in each.input})
    graph = helper.make_graph(
        nodes,
        "resnet18",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, 224, 224])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, [1, 1000])],
        [numpy_helper.from_array(weights[name], name) for name in used],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return model.SerializeToString()


def run_onnxruntime(model, image, threads, runs):
    """The logits and the median milliseconds. The session ends here, so its threads go quiet."""
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, settings, ["CPUExecutionProvider"])
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        [logits] = session.run(None, {"image": image})
        times.append(1e3 * (time.perf_counter() - start))
    return logits[0], statistics.median(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photograph")
    parser.add_argument("--model", type=Path, default=TARGET / "resnet18.a1_in1k", metavar="DIR")
    parser.add_argument("--program", default=TARGET / "resnet18", help="the built example")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--turns", type=int, default=5, help="for each side")
    parser.add_argument("--runs", type=int, default=40, help="in each turn")
    parser.add_argument("--export", type=Path, metavar="FILE", help="also save the ONNX model")
    options = parser.parse_args()

    model = export(load_file(options.model / "model.safetensors"))
    if options.export:
        options.export.write_bytes(model)
    command = [options.program, options.photograph, "--json", f"--model={options.model}"]
    command += [f"--threads={options.threads}", f"--runs={options.runs}"]
    times = {"kernelgen": [], f"onnxruntime {onnxruntime.__version__}": []}
    for _ in range(options.turns):
        ours = json.loads(subprocess.check_output(command))
        image = np.float32(ours["input"]).reshape(1, 224, 224, 3).transpose(0, 3, 1, 2).copy()
        logits, milliseconds = run_onnxruntime(model, image, options.threads, options.runs)
        for side, value in zip(times.values(), [ours["milliseconds"], milliseconds]):
            side.append(value)

    for name, side in times.items():
        print(f"{name}: {statistics.median(side):.1f} ms ({min(side):.1f} to {max(side):.1f})")
    difference = np.abs(logits - ours["logits"]).max()
    print(f"largest difference between logits: {difference:.1e}")
    return 0 if difference <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
