"""The exported C on an emulated Cortex-M4, beside emlearn. Usage: python3 bench/mcu.py DATA OUT

OUT holds the bundles of bench/compact.py. It needs emlearn, scikit-learn, the Arm GCC and qemu.
"""

import json
import re
import statistics
import sys
import warnings
import wave
from pathlib import Path
from typing import Any

import emlearn
import numpy as np
import onnxruntime
import pandas
from common import ROOT, run, scratch, table
from compact import SIZES, TASKS
from sklearn.neural_network import MLPClassifier

MCU = ROOT / "tests/mcu"
M4 = "-mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16 -O2"
EMLEARN_MAIN = """
#include <stdio.h>
#include "meter.h"
#include "peer.h"
int main(void) {
    static float x[INPUTS], out[OUTPUTS];
    start_meter();
    const EmlError error = eml_net_predict_proba(&peer, x, INPUTS, out, OUTPUTS);
    printf("%lu\\n", (unsigned long)instructions_used());
    return error != EmlOk;
}
"""
DENSE_MAIN = """
#include <stdio.h>
#include "meter.h"
#include "sidewire.c"
int main(void) {
    float *const work = memory.work;
    level_type *const levels = memory.levels;
    float step;
    start_meter();
    STEPS
    printf("%lu\\n", (unsigned long)instructions_used());
}
"""


def dense_instructions(flags: str = "") -> int:
    """Of the exported model's trained layers alone, with the rounding of their inputs."""
    source = Path("c/sidewire.c").read_text()
    steps = re.findall(r"^ +(?:step = level_step|to_levels|dense|convolve)\(.*", source, re.M)
    Path("dense.c").write_text(DENSE_MAIN.replace("STEPS", "\n".join(steps)))
    return int(run(f"{MCU}/run m4 -Ic dense.c {flags}").out)


def clip(path: Path, length: int) -> np.ndarray:
    """The loudest stretch of a sound, less its mean, and then silence."""
    with wave.open(str(path)) as sound:
        samples = np.frombuffer(sound.readframes(sound.getnframes()), "<i2") / 32768
    samples = np.pad(samples - samples.mean(), (0, max(0, length - len(samples))))
    energies = np.concatenate([[0], np.cumsum(samples**2)])
    start = np.argmax(energies[length:] - energies[:-length])
    return samples[start : start + length]


def encode(fields: list[dict[str, Any]], rows: Any, directory: Path) -> np.ndarray:
    """The numbers that a graph reads, as a device's own program would gather them."""
    columns = []
    first_token = 1
    for field in fields:
        cells = np.asarray(rows[field["column"]])
        if "sound" in field:
            cells = np.array([clip(directory / cell, field["sound"]["length"]) for cell in cells])
        elif "categories" in field:
            tokens = {text: first_token + at for at, text in enumerate(field["categories"])}
            cells = np.array([tokens.get(cell, 0) for cell in cells])
            first_token += len(tokens)
        columns.append(cells.astype("<f4").reshape(len(cells), -1))
    return np.hstack(columns)


def accuracy(model: Path, manifest: Any, first_bytes: np.ndarray, rows: Any) -> float:
    """Of the cloud's answers to codes of two 4-bit features."""
    side = encode(manifest["side"], rows, model)
    (tables,) = onnxruntime.InferenceSession(model / "side.onnx").run(None, {"side": side})
    k = manifest["quantiser"]["k"]
    code = np.zeros((len(first_bytes), 2 * k), "<f4")
    code[:, :2] = (np.stack([first_bytes >> 4, first_bytes & 15], 1) + 0.5) / 8 - 1
    code[:, k : k + 2] = 1
    head = onnxruntime.InferenceSession(model / "head.onnx")
    answers = head.run(None, {"code": code, "table": tables})[0].argmax(1)
    truth = np.asarray(rows[manifest["label"]]).astype(str)
    return 100 * float(np.mean(np.array(manifest["labels"])[answers] == truth))


def emlearn_cost(model: Path) -> float:
    """Instructions a multiply-add, for a float network with the same dense layers."""
    layers = json.loads((model / "layers.json").read_text())
    shapes = [layer["dense"]["weights"] for layer in layers if "dense" in layer]
    inputs, outputs = shapes[0]["rows"], shapes[-1]["columns"]
    network = MLPClassifier([shape["columns"] for shape in shapes[:-1]], max_iter=1)
    with warnings.catch_warnings(action="ignore"):
        network.fit(np.eye(outputs, inputs), np.arange(outputs))
    emlearn.convert(network, method="loadable").save(file="peer.h", name="peer")
    Path("peer.c").write_text(EMLEARN_MAIN)
    flags = f"-w -DINPUTS={inputs} -DOUTPUTS={outputs} -I{emlearn.includedir}"
    instructions = int(run(f"{MCU}/run m4 peer.c {flags} -lm").out)
    return instructions / sum(shape["rows"] * shape["columns"] for shape in shapes)


def measure(name: str, data: Path, model: Path) -> list[str]:
    test = data / name / f"test.{TASKS[name][0]}"
    rows = np.load(test) if test.suffix == ".npz" else pandas.read_csv(test, dtype=str)
    manifest = json.loads((model / "manifest.json").read_text())
    encode(manifest["x"], rows, test.parent).tofile("rows.bin")
    export = run(f"sidewire export {model} --c c --json").json()
    is_sound = "sound" in manifest["x"][0]
    program = f"{MCU}/run m4 -Ic c/sidewire.c c/sidewire_self_test.c {MCU}/driver.c"
    program += " -DPIECES" * is_sound
    lines = run(program).lines()
    portable = run(f"{program} -DSIDEWIRE_PORTABLE").lines()
    if [line["code"] for line in lines] != [line["code"] for line in portable]:
        raise SystemExit("the portable path gives other codes")

    from_edge = run(f"sidewire edge --model {model} --input {test} --print-codes").lines()
    ours, edges = (
        np.array([int(line["code"][:2], 16) for line in each]) for each in (lines, from_edge)
    )
    run(f"arm-none-eabi-gcc {M4} -c c/sidewire.c -o model.o")
    code_bytes = re.findall(r"\.text\S*\s+(\d+)", run("arm-none-eabi-size -A model.o").out)
    instructions = statistics.mean(line["instructions"] for line in lines)
    return [
        name,
        f"{export['flash_bytes']:,}",
        f"{sum(map(int, code_bytes)):,}",
        f"{export['ram_bytes']:,} + {max(line['stack'] for line in lines)}",
        f"{instructions:,.0f}",
        f"{dense_instructions() / export['multiply_adds']:.2f}",
        f"{dense_instructions('-DSIDEWIRE_PORTABLE') / export['multiply_adds']:.2f}",
        f"{emlearn_cost(model):.2f}",
        f"{100 * np.mean(ours == edges):.2f}",
        " / ".join(f"{accuracy(model, manifest, each, rows):.2f}" for each in (ours, edges)),
    ]


if __name__ == "__main__":
    data, out = Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve()
    with scratch():
        results = [measure(name, data, out / f"{name}-{size}KiB-0") for name, size in SIZES.items()]
    sizes = ["Weights and tables", "Code", "RAM + stack"]
    costs = ["Instructions", "A multiply-add", "Portable", "emlearn"]
    table(["Task", *sizes, *costs, "The edge's first byte, %", "Accuracy, C / edge"], results)
