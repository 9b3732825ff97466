"""Drift alarms and refits, through a real edge and cloud. Usage: python3 bench/mending.py DATA"""

import csv
import random
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from accuracy import TASKS
from common import cloud, run, scratch, table
from signals import TASKS as SIGNAL_TASKS

Row = dict[str, str]
HEALTHY_DEVICES = 100
FAULTY_DEVICES = 10
HEALTHY_SAMPLES = 10_000
# A healthy device's alarm is looked at so many times in its samples.
LOOKS = 20


def read(path: Path) -> list[Row]:
    return list(csv.DictReader(path.read_text().splitlines()))


def write(name: str, rows: list[Row]) -> None:
    with open(name, "w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def send(url: str, device: str, data: str, flags: str = "--key row --bytes 1") -> None:
    spool = f"--spool spools/{device} --device {device} --again --no-results"
    run(f"sidewire edge --model model --cloud {url} --input {data} {spool} {flags}")


def alarms(url: str) -> set[str]:
    devices = run(f"sidewire monitor --cloud {url} --json").json()["devices"]
    return {device["device"] for device in devices if device["alarm"]}


def accuracy(rows: list[Row]) -> float:
    write("rows.csv", rows)
    return float(run("sidewire eval model rows.csv --json").json()["rungs"][1]["accuracy"])


def faults(rows: list[Row], columns: list[str]) -> dict[str, Callable[[Row, Row], Row]]:
    """Each makes a faulty row from a sound one and the last sound one. The column is the one whose offset costs most."""
    spreads = {name: statistics.pstdev(float(row[name]) for row in rows) for name in columns}

    def offset(row: Row, name: str) -> Row:
        return {**row, name: str(float(row[name]) + spreads[name])}

    scores = {name: accuracy([offset(row, name) for row in rows]) for name in columns}
    worst = min(columns, key=scores.__getitem__)
    print(f"An offset in {worst} costs {100 * (accuracy(rows) - scores[worst]):.1f} points.")
    return {
        "offset": lambda row, _: offset(row, worst),
        "unit": lambda row, _: {**row, worst: str(10 * float(row[worst]))},
        "column": lambda row, last: {**row, worst: last[worst]},
        "stuck": lambda row, last: {**row, **{name: last[name] for name in columns}},
    }


def drift(data: Path, task: str) -> list[object]:
    summary = run(
        f"sidewire train {data}/{task}/train.csv {TASKS[task][1]} --out model --json"
    ).json()
    rows = [{**row, "row": str(at)} for at, row in enumerate(read(data / task / "test.csv"))]
    label = summary["label"]
    classes = [[row for row in rows if row[label] == name] for name in summary["labels"]]
    rng = random.Random(0)
    write("side.csv", rows)
    with cloud() as server:
        run(f"sidewire side side.csv --key row --cloud {server.url}")
        alarmed: set[str] = set()
        for _ in range(LOOKS):
            for number in range(HEALTHY_DEVICES):
                met = classes[number // 2 % len(classes)] if number % 2 else rows
                write("rows.csv", rng.choices(met, k=HEALTHY_SAMPLES // LOOKS))
                send(server.url, f"{'one' if number % 2 else 'all'}-{number}", "rows.csv")
            alarmed |= alarms(server.url)
        kinds = faults(rows, summary["x"])
        for kind, fault in kinds.items():
            for number in range(FAULTY_DEVICES):
                sound = rng.choices(rows, k=1000)
                write(
                    "rows.csv", sound + [fault(row, sound[-1]) for row in rng.choices(rows, k=300)]
                )
                send(server.url, f"{kind}-{number}", "rows.csv")
        alarmed |= alarms(server.url)
    return [
        task,
        *(sum(name.startswith(kind) for name in alarmed) for kind in ["all", "one", *kinds]),
    ]


def new_people(data: Path) -> None:
    """Each of two new people is ten devices that meet every activity, and one for each activity."""
    run(f"sidewire train {data}/activities/train.npz {TASKS['activities'][1]} --out model")
    test: dict[str, Any] = dict(np.load(data / "activities/test.npz"))
    test["row"] = np.arange(len(test["activity"]))
    np.savez("side.npz", **test)
    rng = np.random.default_rng(0)
    devices: dict[str, Any] = {}
    for person in np.unique(test["subject"]):
        own = np.flatnonzero(test["subject"] == person)
        devices |= {f"all-{person}-{number}": own for number in range(10)}
        for number, activity in enumerate(np.unique(test["activity"])):
            devices[f"one-{person}-{number}"] = own[test["activity"][own] == activity]
    with cloud() as server:
        run(f"sidewire side side.npz --key row --cloud {server.url}")
        for device, met in devices.items():
            drawn = rng.choice(met, 1000)
            np.savez("rows.npz", wrist=test["wrist"][drawn], row=drawn)
            send(server.url, device, "rows.npz")
        alarmed = alarms(server.url)
    for kind in ["all", "one"]:
        counts = [sum(name.startswith(kind) for name in names) for names in (alarmed, devices)]
        print(f"New people, devices that meet {kind}: {counts[0]} of {counts[1]} alarm.")


def air(data: Path, seed: int) -> list[object]:
    rows = read(data / "air/train.csv") + read(data / "air/test.csv")
    rows = sorted(({**row, "station": "air"} for row in rows), key=lambda row: row["time"])
    months = {
        "early": ("2004", "2004-09"),
        "late": ("2004-11", "2005"),
        "test": ("2005", "2005-03"),
    }
    for name, (start, end) in months.items():
        write(f"{name}.csv", [row for row in rows if start <= row["time"] < end])
    run(f"sidewire train early.csv {SIGNAL_TASKS['air']} --seed {seed} --out model")
    with cloud() as server:
        run(f"sidewire side late.csv --key station --time time --cloud {server.url}")
        send(server.url, "air", "late.csv", "--time time --bytes 2")
        run(f"sidewire label late.csv --target no2 --device air --time time --cloud {server.url}")
        alarmed = bool(alarms(server.url))
        refit = run(f"sidewire refit model --cloud {server.url} --seed {seed} --out refitted")
    old, new = (
        run(f"sidewire eval {bundle} test.csv --json").json()["rungs"][3]
        for bundle in ["model", "refitted"]
    )
    figures = [f"{old['rmse']:.1f}", f"{new['rmse']:.1f}", f"{100 * new['coverage']:.0f}%"]
    return [seed, alarmed, *figures, f"{refit.seconds:.0f}"]


def apart(measure: Callable[..., Any], *arguments: object) -> Any:
    with scratch():
        return measure(*arguments)


def main(data: Path) -> None:
    header = ["Seed", "Alarm", "Stale RMSE", "Refitted RMSE", "Coverage", "Refit, s"]
    table(header, [apart(air, data, seed) for seed in range(3)])
    header = ["Task", "All classes", "One class", "Offset", "Unit", "One column stuck", "All stuck"]
    table(header, [apart(drift, data, task) for task in ["landsat", "covertype", "letter"]])
    apart(new_people, data)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
