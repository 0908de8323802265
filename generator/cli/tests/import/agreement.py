#!/usr/bin/env python3
"""Imports an ONNX model, and checks each kernel against onnxruntime.

onnxruntime runs the model once. Each kernel then gets that run's values for its inputs, and the
imported parameters, and must give that run's value for its `dst`.

Needs: pip install numpy onnx onnxruntime safetensors
"""

import argparse
import json
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

# Of the root mean square of a kernel's output.
TOLERANCE = 2e-4


def model_values(path, inputs, names):
    model = onnx.load(path)
    known = inputs.keys() | {output.name for output in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in sorted(names - known))
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings)
    outputs = [output.name for output in session.get_outputs()]
    return inputs | dict(zip(outputs, session.run(outputs, inputs)))


def errors(program, model, inputs):
    """Each kernel's name, with its largest error over its output's root mean square."""
    with tempfile.TemporaryDirectory() as folder:
        spec, params, given, got = (Path(folder, name) for name in ["spec", "params", "in", "out"])
        command = [program, "import", model, "--out", spec, "--params", params]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        with safe_open(params, "numpy") as file:
            links = json.loads(file.metadata()["kernelgen"])
        values = model_values(model, inputs, set(links.values()))

        for kernel in tomllib.loads(spec.read_text())["kernel"]:
            name, rank = kernel["name"], len(kernel["input_size"])
            flat = {op["operand"] for op in kernel.get("post_ops", []) if is_flat(op)} | {"bias"}
            fields = {}
            for key, value in links.items():
                owner, field = key.split(".")
                if owner == name:
                    tensor = np.ascontiguousarray(values[value])
                    shape = -1 if field in flat else tensor.shape[:2] + tensor.shape[-rank:]
                    fields[field] = tensor.reshape(shape)
            expected = fields.pop("dst")
            save_file(fields, given)
            command = [program, "run", spec, "--kernel", name, "--params", params]
            subprocess.run(command + ["--input", given, "--output", got], check=True)
            found = load_file(got)["dst"]
            assert found.shape == expected.shape, f"{name}: {found.shape}, not {expected.shape}"
            scale = np.sqrt(np.mean(np.float64(expected) ** 2)) or 1
            yield name, np.abs(found - expected).max() / scale


def is_flat(post_op):
    return isinstance(post_op, dict) and post_op.get("per") in ["scalar", "channel"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("inputs", help="a safetensors file with the model's inputs")
    parser.add_argument("--program", default="kernelgen")
    options = parser.parse_args()

    found = dict(errors(options.program, options.model, load_file(options.inputs)))
    failed = [name for name, error in found.items() if not error <= TOLERANCE]
    for name in failed:
        print(f"{name} differs by {found[name]:.1e}")
    print(f"{len(found) - len(failed)} of {len(found)} kernels agree")
    print(f"largest error: {max(found.values()):.1e} of an output's root mean square")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
