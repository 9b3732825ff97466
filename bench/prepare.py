"""Makes the benchmarks' tasks from their published files.

Usage: python3 bench/prepare.py TASK SOURCE DATA

SOURCE is a directory with the unpacked download that docs/benchmarks.md names. The task goes to DATA/TASK.
"""

import gzip
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas
from numpy.typing import NDArray


def find(source: Path, pattern: str) -> list[Path]:
    found = sorted(source.rglob(pattern))
    if not found:
        raise SystemExit(f"{source} holds no {pattern}")
    return found


def numbers(source: Path, name: str) -> pandas.DataFrame:
    return pandas.read_csv(find(source, name)[0], sep=r"\s+", header=None)


def with_ids(rows: pandas.DataFrame) -> pandas.DataFrame:
    rows.insert(0, "id", [f"r{row:05}" for row in range(len(rows))])
    return rows


def write(rows: pandas.DataFrame, is_test: NDArray[np.bool_], out: Path) -> None:
    rows[~is_test].to_csv(out / "train.csv", index=False)
    rows[is_test].to_csv(out / "test.csv", index=False)


def landsat(source: Path, out: Path) -> None:
    training = numbers(source, "sat.trn")
    published = pandas.concat([training, numbers(source, "sat.tst")], ignore_index=True)
    rows = pandas.DataFrame()
    for band, name in enumerate(["vis_green", "vis_red", "nir_a", "nir_b"]):
        for pixel in range(9):
            rows[f"{name}_{pixel + 1}"] = published[4 * pixel + band]
    covers = {
        1: "red soil",
        2: "cotton crop",
        3: "grey soil",
        4: "damp grey soil",
        5: "vegetation stubble",
        7: "very damp grey soil",
    }
    rows["cover"] = published[36].map(covers)
    write(with_ids(rows), np.arange(len(rows)) >= len(training), out)


def covertype(source: Path, out: Path) -> None:
    """The file starts with 2,160 rows of each class."""
    published = pandas.read_csv(find(source, "covtype.data*")[0], header=None, nrows=15_120)
    measurements = [
        "elevation",
        "aspect",
        "slope",
        "horizontal_distance_to_hydrology",
        "vertical_distance_to_hydrology",
        "horizontal_distance_to_roadways",
        "hillshade_9am",
        "hillshade_noon",
        "hillshade_3pm",
        "horizontal_distance_to_fire_points",
    ]
    areas = np.array(["Rawah", "Neota", "Comanche Peak", "Cache la Poudre"])
    covers = [
        "Spruce/Fir",
        "Lodgepole Pine",
        "Ponderosa Pine",
        "Cottonwood/Willow",
        "Aspen",
        "Douglas-fir",
        "Krummholz",
    ]
    values = published.to_numpy()
    rows = pandas.DataFrame(values[:, :10], columns=[f"terrain_{name}" for name in measurements])
    rows["wilderness"] = areas[values[:, 10:14].argmax(axis=1)]
    rows["soil"] = [f"soil_{soil + 1:02}" for soil in values[:, 14:54].argmax(axis=1)]
    rows["cover"] = np.array(covers)[values[:, 54] - 1]
    write(with_ids(rows), np.random.default_rng(0).random(len(rows)) < 0.2, out)


def letter(source: Path, out: Path) -> None:
    side = ["x_box", "y_box", "width", "high", "onpix", "x_bar", "y_bar", "x2bar"]
    edge = ["y2bar", "xybar", "x2ybr", "xy2br", "x_ege", "xegvy", "y_ege", "yegvx"]
    features = [f"side_{name}" for name in side] + [f"edge_{name}" for name in edge]
    rows = pandas.read_csv(find(source, "letter-recognition.data")[0], names=["letter", *features])
    write(with_ids(rows[[*features, "letter"]].copy()), np.arange(len(rows)) >= 16_000, out)


def activities(source: Path, out: Path) -> None:
    """A segment is aNN/pN/sNN.txt. The torso's unit has its first 9 channels, and the right arm's the next."""
    segments = find(source, "a??/p?/s??.txt")
    signals = np.array([np.loadtxt(path, delimiter=",") for path in segments], np.float16)
    columns: dict[str, NDArray[Any]] = {
        "id": np.arange(len(segments)),
        "wrist": signals[:, :, 9:15],
        "torso": signals[:, :, :3],
        "subject": np.array([int(path.parts[-2][1:]) for path in segments]),
        "activity": np.array([int(path.parts[-3][1:]) - 1 for path in segments]),
    }
    is_test = columns["subject"] > 6
    for split, kept in [("train", ~is_test), ("test", is_test)]:
        arrays = {name: column[kept] for name, column in columns.items()}
        np.savez_compressed(out / f"{split}.npz", allow_pickle=False, **arrays)


def fashion(source: Path, out: Path) -> None:
    def values(name: str, header_bytes: int) -> NDArray[np.uint8]:
        unpacked = gzip.decompress(find(source, name)[0].read_bytes())
        return np.frombuffer(unpacked[header_bytes:], np.uint8)

    for split, published in [("train", "train"), ("test", "t10k")]:
        garments = values(f"{published}-labels-*.gz", header_bytes=8).astype(np.int64)
        images = values(f"{published}-images-*.gz", header_bytes=16).reshape(-1, 28, 28, 1)
        top, bottom = np.split(images, 2, axis=1)
        ids = np.arange(len(garments))
        np.savez_compressed(out / f"{split}.npz", id=ids, top=top, bottom=bottom, garment=garments)


def air(source: Path, out: Path) -> None:
    path = find(source, "AirQualityUCI.csv")[0]
    published = pandas.read_csv(path, sep=";", decimal=",").dropna(subset="Date")
    times = pandas.to_datetime(published.Date + " " + published.Time, format="%d/%m/%Y %H.%M.%S")
    rows = pandas.DataFrame({"time": times.dt.strftime("%Y-%m-%dT%H:%M:%SZ")})
    for sensor, name in enumerate(published.filter(like="PT08"), start=1):
        rows[f"oxide_{sensor}"] = published[name].astype(int)
    rows[["temperature", "humidity", "water"]] = published[["T", "RH", "AH"]]
    rows["hour"] = times.dt.hour
    rows["weekday"] = times.dt.strftime("%a")
    rows["no2"] = published["NO2(GT)"].astype(int)

    is_whole = (rows != -200).all(axis=1)
    weeks = (times - times.min()).dt.days // 7
    write(rows[is_whole], (weeks[is_whole] % 4 == 3).to_numpy(), out)


def engines(source: Path, out: Path) -> None:
    def cycles(name: str, left_at_end: NDArray[np.int64]) -> pandas.DataFrame:
        published = numbers(source, name)
        rows = pandas.DataFrame({"unit": published[0], "cycle": published[1]})
        # The other seven never change.
        for sensor in [2, 3, 4, 7, 8, 9, 11, 12, 13, 14, 15, 17, 20, 21]:
            rows[f"sensor_{sensor}"] = published[4 + sensor]
        end = rows.groupby("unit").cycle.transform("max") + left_at_end[rows.unit - 1]
        rows["life"] = (end - rows.cycle).clip(upper=125)
        return rows

    cycles("train_FD001.txt", np.zeros(100, np.int64)).to_csv(out / "train.csv", index=False)
    test = cycles("test_FD001.txt", numbers(source, "RUL_FD001.txt")[0].to_numpy())
    test["unit"] += 100
    test.groupby("unit").tail(30).to_csv(out / "test.csv", index=False)


def copy_clips(clips: list[Path], out: Path) -> pandas.DataFrame:
    (out / "clips").mkdir(exist_ok=True)
    for clip in clips:
        shutil.copyfile(clip, out / "clips" / clip.name)
    return pandas.DataFrame([{"id": clip.stem, "clip": f"clips/{clip.name}"} for clip in clips])


def digits(source: Path, out: Path) -> None:
    """A clip is DIGIT_SPEAKER_TAKE.wav."""
    rows = copy_clips(find(source, "*_*_*.wav"), out)
    digit, speaker, take = np.array(rows.id.str.split("_").tolist()).T
    write(rows.assign(speaker=speaker, digit=digit), take.astype(int) < 5, out)


def sounds(source: Path, out: Path) -> None:
    """A clip is `001 - Dog bark/FOLD-RECORDING-TAKE.ogg`."""
    clips = find(source, "*.ogg")
    rows = copy_clips(clips, out)
    fold, recording, _ = np.array(rows.id.str.split("-").tolist()).T
    names = [clip.parent.name.partition(" - ")[2].lower() for clip in clips]
    write(rows.assign(recording=recording, sound=names), fold.astype(int) > 3, out)


def wine(source: Path, out: Path) -> None:
    for colour in ["red", "white"]:
        rows = pandas.read_csv(find(source, f"winequality-{colour}.csv")[0], sep=";")
        rows.to_csv(out / f"{colour}.csv", index=False)


TASKS: list[Callable[[Path, Path], None]] = [
    landsat,
    covertype,
    letter,
    activities,
    fashion,
    air,
    engines,
    digits,
    sounds,
    wine,
]

if __name__ == "__main__":
    by_name = {task.__name__: task for task in TASKS}
    if len(sys.argv) != 4 or sys.argv[1] not in by_name:
        raise SystemExit(f"{__doc__}\nThe tasks are {', '.join(by_name)}.")
    name, source, data = sys.argv[1:]
    directory = Path(data) / name
    directory.mkdir(parents=True, exist_ok=True)
    by_name[name](Path(source), directory)
