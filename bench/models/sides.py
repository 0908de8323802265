"""The three sides of a race. Each opens a model, and gives a function that makes one call."""

import ctypes
import json
import os
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime
import openvino

ROOT = Path(__file__).resolve().parents[2]
KERNELGEN = ROOT / "target/release/kernelgen"
WORK = ROOT / "target/model-race"

Call = Callable[[], list[np.ndarray]]


@dataclass
class Entry:
    """A model with seeded inputs."""

    file: Path
    threads: int
    inputs: dict[str, np.ndarray]
    output_shapes: list[list[int]]
    library: Path


def prepare(file: Path, threads: int) -> Entry:
    """Generates the model's crate, and builds it as a user would."""
    crate = WORK / "crates" / file.stem
    crate.parent.mkdir(parents=True, exist_ok=True)
    spec = crate.with_suffix(".toml")
    name = json.dumps(str(file.resolve()), ensure_ascii=False)
    spec.write_text(f'[crate]\nname = "raced"\nc_api = true\n[[model]]\nname = "net"\nfile = {name}\n')
    report = json.loads(_output([KERNELGEN, "explain", spec, "--json", "--isa", "portable"]))["models"][0]
    if report["sizes"] or any(port["dtype"] != "f32" for port in report["inputs"] + report["outputs"]):
        raise SystemExit(f"error: {file}: a race needs inputs and outputs in f32, of fixed shapes")
    _output([KERNELGEN, "generate", spec, "--out", crate])
    # All crates write one library, so Cargo must not take this one for built.
    (crate / "src/lib.rs").touch()
    manifest, built = crate / "Cargo.toml", WORK / "target"
    options = ["--release", "--quiet", "--lib", "--crate-type", "cdylib"]
    _output(["cargo", "rustc", *options, "--manifest-path", manifest, "--target-dir", built])
    # A copy that is loaded keeps its name for the life of the process.
    library = crate.with_suffix(".so")
    library.write_bytes((built / "release/libraced.so").read_bytes())

    random = np.random.default_rng(0)
    inputs = {port["name"]: random.standard_normal(port["shape"], np.float32) for port in report["inputs"]}
    return Entry(file, threads, inputs, [port["shape"] for port in report["outputs"]], library)


def _output(command: list[str | Path]) -> str:
    done = subprocess.run(command, check=False, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return done.stdout


def open_kernelgen(entry: Entry) -> Call:
    os.environ["RAYON_NUM_THREADS"] = str(entry.threads)
    library = ctypes.CDLL(str(entry.library))
    library.raced_last_error.restype = ctypes.c_char_p

    def check(status: int) -> None:
        if status:
            raise RuntimeError(library.raced_last_error().decode())

    model, context = ctypes.c_void_p(), ctypes.c_void_p()
    check(library.raced_net_model_new(ctypes.byref(model)))
    kind = "serial" if entry.threads == 1 else "parallel"
    check(library[f"raced_context_new_{kind}"](ctypes.byref(context)))
    outputs = [np.empty(shape, np.float32) for shape in entry.output_shapes]
    words = [word for tensor in [*entry.inputs.values(), *outputs] for word in (tensor.ctypes.data, tensor.size)]
    args = (ctypes.c_size_t * len(words))(*words)

    def call() -> list[np.ndarray]:
        check(library.raced_net_model_run(model, context, args))
        return outputs

    return call


def open_onnxruntime(entry: Entry) -> Call:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = entry.threads
    session = onnxruntime.InferenceSession(entry.file, settings)
    return lambda: session.run(None, entry.inputs)


def open_openvino(entry: Entry) -> Call:
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": entry.threads,
        # Pinning would hold for the other sides too.
        "ENABLE_CPU_PINNING": False,
    }
    request = openvino.Core().compile_model(entry.file, "CPU", settings).create_infer_request()
    return lambda: list(request.infer(entry.inputs, share_inputs=True, share_outputs=True).values())


SIDES: dict[str, Callable[[Entry], Call]] = {
    "onnxruntime": open_onnxruntime,
    "OpenVINO": open_openvino,
    "kernelgen": open_kernelgen,
}
