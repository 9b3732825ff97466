"""Numeric targets, sound, and S as a series. Usage: python3 bench/signals.py DATA [PART ...]

The parts are `air`, `engines`, `digits`, `sounds`, `speakers`, `series` and `hours`.
"""

import statistics
import sys
import wave
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas
from common import run, scratch, table

SEEDS = [0, 1, 2]
TASKS = {
    "air": "--x oxide_* --side temperature,humidity,water,hour,weekday --target no2 --time time",
    "engines": "--x sensor_* --side cycle --target life --window 30 --hop 1 --key unit --group unit",
    "digits": "--x clip --side speaker --label digit",
    "sounds": "--x clip --label sound --group recording",
}
KEYS = {"engines": "--key unit"}


@dataclass
class Trained:
    """A bundle's figures on the test rows, at 1 byte. A score is an RMSE, or an accuracy in percent."""

    score: float
    side_only: float
    coverage: float
    seconds: float


def train(rows: Path | str, test: Path | str, flags: str, keys: str = "") -> Trained:
    seconds = run(f"sidewire train {rows} {flags} --out model").seconds
    scores = run(f"sidewire eval model {test} {keys} --json").json()
    rung = next(rung for rung in scores["rungs"] if rung["k"] == 2)
    if "rmse" in rung:
        return Trained(rung["rmse"], scores["side_only"], 100 * rung["coverage"], seconds)
    return Trained(100 * rung["accuracy"], 100 * scores["side_only"], float("nan"), seconds)


def report(name: str, runs: list[Trained]) -> None:
    row = [
        name,
        f"{statistics.mean(each.score for each in runs):.2f}",
        " ".join(f"{each.score:.2f}" for each in runs),
        f"{statistics.mean(each.side_only for each in runs):.1f}",
        f"{statistics.mean(each.coverage for each in runs):.1f}",
        f"{statistics.median(each.seconds for each in runs):.0f}",
        f"{Path('model/edge.onnx').stat().st_size / 1024:.0f}",
    ]
    table(["", "1 byte", "Each run", "S alone", "Coverage", "Training, s", "edge.onnx, KiB"], [row])


def task(name: str, data: Path) -> None:
    files = data / name / "train.csv", data / name / "test.csv"
    flags = [f"{TASKS[name]} --seed {seed}" for seed in SEEDS]
    report(name, [train(*files, each, KEYS.get(name, "")) for each in flags])
    if "--x clip" in TASKS[name]:
        encoding_speed()


def encoding_speed() -> None:
    """Half an hour of raw PCM through the edge, on one core, with its start-up and its reading."""
    seconds = 1800
    rate = run("sidewire inspect model --json").json()["columns"][0]["sample_rate"]
    np.random.default_rng(0).integers(-8000, 8000, seconds * rate, "<i2").tofile("noise.raw")
    edge = "taskset -c 0 sidewire edge --model model --input noise.raw --pcm s16le --print-codes"
    for runtime in ["ort", "tract"]:
        speed = seconds / run(f"{edge} --runtime {runtime}").seconds
        print(f"Under {runtime}, {speed:,.0f} times faster than real time.\n")


def speakers(data: Path) -> None:
    """Digits without S, each time tested on two speakers whom training never heard."""
    folder = data / "digits"
    rows = pandas.concat(pandas.read_csv(folder / name) for name in ["train.csv", "test.csv"])
    rows["clip"] = [folder / path for path in rows["clip"]]
    names = sorted(set(rows.speaker))
    runs = []
    for pair in zip(names[::2], names[1::2], strict=True):
        rows[~rows.speaker.isin(pair)].to_csv("known.csv", index=False)
        rows[rows.speaker.isin(pair)].to_csv("new.csv", index=False)
        runs.append(train("known.csv", "new.csv", "--x clip --label digit --group speaker"))
    report("digits, new speakers", runs)


def series(data: Path) -> None:
    """Activities as a long table of readings, beside the same windows as arrays."""
    for split in ["train", "test"]:
        arrays = np.load(data / f"activities/{split}.npz")
        windows, length, _ = arrays["wrist"].shape
        columns = {name: arrays[name].repeat(length) for name in ["activity", "subject"]}
        columns["window"] = np.arange(windows).repeat(length)
        columns["time"] = 1_700_000_000_000 + 40 * np.arange(windows * length)
        for name in ["wrist", "torso"]:
            for channel, readings in enumerate(arrays[name].reshape(windows * length, -1).T):
                columns[f"{name}_{channel}"] = readings
        np.savez(f"{split}.npz", allow_pickle=False, **columns)

    flags = "--label activity --group subject"
    files = data / "activities/train.npz", data / "activities/test.npz"
    as_arrays = f"--x wrist --side torso {flags}"
    report("arrays", [train(*files, f"{as_arrays} --seed {seed}") for seed in SEEDS])
    keys = "--key window --time time"
    long = f"--x wrist_* --side torso_* {flags} {keys} --window {length} --side-window {length}"
    runs = [train("train.npz", "test.npz", f"{long} --seed {seed}", keys) for seed in SEEDS]
    report("a long table", runs)


def hours(_data: Path) -> None:
    """The memory that ten hours of sound take to train on: 7,200 clips of 5 s at 16 kHz."""
    rate = 16_000
    rng = np.random.default_rng(0)
    times = np.arange(5 * rate) / rate
    rows = []
    for number in range(7200):
        pitch = number % 4
        tone = np.sin(2 * np.pi * (300 + 200 * pitch) * times) + rng.uniform(-1, 1, len(times))
        with wave.open(f"{number}.wav", "wb") as file:
            file.setparams((1, 2, rate, 0, "NONE", ""))
            file.writeframes((8000 * tone).astype("<i2").tobytes())
        rows.append({"clip": f"{number}.wav", "pitch": f"pitch {pitch}"})
    pandas.DataFrame(rows).to_csv("clips.csv", index=False)
    done = run("sidewire train clips.csv --x clip --label pitch --effort 0.05 --out model")
    print(f"Ten hours of sound: {done.peak_mib:,.0f} MiB at the peak, and {done.seconds:.0f} s.\n")


PARTS: dict[str, Callable[[Path], None]] = {
    **{name: partial(task, name) for name in TASKS},
    "speakers": speakers,
    "series": series,
    "hours": hours,
}

if __name__ == "__main__":
    data = Path(sys.argv[1]).absolute()
    for part in sys.argv[2:] or PARTS:
        with scratch():
            PARTS[part](data)
