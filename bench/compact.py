"""Accuracy in a few bits and in a few kilobytes. Usage: python3 bench/compact.py DATA OUT [TASK ...]

OUT keeps the bundles, so a second run resumes, and bench/mcu.py can read them.
"""

import statistics
import sys
from pathlib import Path

import accuracy
import signals
from common import run, table

SEEDS = [0, 1, 2]
TASKS = {**accuracy.TASKS, "digits": ("csv", signals.TASKS["digits"])}
SIZES = {"landsat": 16, "covertype": 32, "letter": 32, "activities": 64, "digits": 64}


def measure(name: str, data: Path, out: Path, setting: str, code_bits: int) -> list[str]:
    ending, flags = TASKS[name]
    scores = []
    feature_bits = []
    sizes = []
    for seed in SEEDS:
        model = out / f"{name}-{setting.split()[-1]}-{seed}"
        if not model.exists():
            rows = f"{data / name}/train.{ending}"
            run(f"sidewire train {rows} {flags} {setting} --seed {seed} --out {model}")
        rungs = run(f"sidewire eval {model} {data / name}/test.{ending} --json").json()["rungs"]
        scores += [100 * rung["accuracy"] for rung in rungs if rung["code_bits"] == code_bits]
        feature_bits.append(str(rungs[0]["code_bits"]))
        sizes.append((model / "edge.onnx").stat().st_size)
    each = " ".join(f"{score:.1f}" for score in scores)
    mean = f"{statistics.mean(scores):.2f}"
    return [name, setting, mean, each, " ".join(feature_bits), f"{max(sizes) / 1024:.1f}"]


if __name__ == "__main__":
    data, out = Path(sys.argv[1]), Path(sys.argv[2])
    rows = []
    for name in sys.argv[3:] or list(SIZES):
        rows.append(measure(name, data, out, f"--edge-size {SIZES[name]}KiB", 8))
        if name != "digits":
            rows += [measure(name, data, out, f"--code-bits {bits}", bits) for bits in (2, 4)]
    table(["Task", "Trained with", "Mean", "Each seed", "Bits a feature", "edge.onnx, KiB"], rows)
