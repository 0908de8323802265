"""Races whole models against onnxruntime and OpenVINO: time, memory, and time to the first result."""

import argparse
import json
import multiprocessing
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from export import NETWORKS, exported
from sides import SIDES, WORK, Call, Entry, prepare

ROUNDS = 11
TURN_SECONDS = 0.04
# Long enough for another side's workers to stop spinning.
PAUSE_SECONDS = 0.2
# Of an output's root mean square. A deep network magnifies rounding.
TOLERANCE = 5e-3


@dataclass
class Figures:
    milliseconds: float
    first_result_milliseconds: float
    mebibytes: float


def private_mebibytes() -> float:
    """The memory that this process has written. Files that it maps, the system can drop."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("RssAnon")) / 1024


def start(side: str, entry: Entry) -> tuple[float, float]:
    """The milliseconds to the first result in this process, and the memory that is then in use."""
    before, began = private_mebibytes(), time.perf_counter()
    call = SIDES[side](entry)
    call()
    return (time.perf_counter() - began) * 1e3, private_mebibytes() - before


def in_new_process(side: str, entry: Entry) -> tuple[float, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(start, side, entry).result()


def turn(call: Call, threads: int) -> float:
    """The milliseconds of a call, after one that brings back what the other sides evicted."""
    time.sleep(PAUSE_SECONDS if threads > 1 else 0)
    call()
    calls, began = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - began) < TURN_SECONDS:
        call()
        calls += 1
    return elapsed / calls * 1e3


def race(entry: Entry) -> dict[str, Figures]:
    starts = {side: in_new_process(side, entry) for side in SIDES}
    calls = {side: open_side(entry) for side, open_side in SIDES.items()}
    expected = calls["onnxruntime"]()
    for side, call in calls.items():
        for found, wanted in zip(call(), expected, strict=True):
            if not np.abs(found - wanted).max() <= TOLERANCE * np.sqrt(np.mean(wanted**2)):
                raise SystemExit(f"error: {entry.file}: {side} and onnxruntime give different results")
    rounds = [{side: turn(call, entry.threads) for side, call in calls.items()} for _ in range(ROUNDS)]
    return {side: Figures(statistics.median(times[side] for times in rounds), *starts[side]) for side in SIDES}


def speed_up(sides: dict[str, Figures]) -> float:
    best = min(figures.milliseconds for side, figures in sides.items() if side != "kernelgen")
    return best / sides["kernelgen"].milliseconds


def row(name: str, sides: dict[str, Figures]) -> str:
    cells = [f"{figures.milliseconds:.1f}" for figures in sides.values()]
    first = " / ".join(f"{figures.first_result_milliseconds:.0f}" for figures in sides.values())
    memory = " / ".join(f"{figures.mebibytes:.0f}" for figures in sides.values())
    return f"| `{name}` | {' | '.join(cells)} | {speed_up(sides):.2f} | {first} | {memory} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/models/run", description=__doc__)
    parser.add_argument("models", nargs="*", default=NETWORKS, help="ONNX files, or names in torchvision")
    parser.add_argument("--threads", type=int, default=1, help="the threads of each side")
    parser.add_argument("--json", action="store_true", help="print JSON, and the table on standard error")
    options = parser.parse_args()
    table = sys.stderr if options.json else sys.stdout
    WORK.mkdir(parents=True, exist_ok=True)

    print(f"| Model | {' | '.join(SIDES)} | Speed-up | First result, ms | Memory, MiB |", file=table)
    print("|---" + "|--:" * (len(SIDES) + 3) + "|", file=table)
    results = []
    for model in options.models:
        file = Path(model) if model.endswith(".onnx") else exported(model, WORK)
        results.append((file.stem, race(prepare(file, options.threads))))
        print(row(*results[-1]), file=table, flush=True)
    mean = statistics.geometric_mean(speed_up(sides) for _, sides in results)
    print(f"\n{mean:.2f} times as fast as the faster of the two, as a geometric mean", file=table)
    if options.json:
        models = [
            {"name": name, "speed_up": speed_up(sides), "sides": {side: asdict(sides[side]) for side in sides}}
            for name, sides in results
        ]
        json.dump({"threads": options.threads, "models": models, "speed_up": mean}, sys.stdout, indent=1)


if __name__ == "__main__":
    main()
