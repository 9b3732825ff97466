"""Sensors trained together, beside separate bundles whose probabilities are multiplied.

Usage: python3 bench/sensors.py DATA OUT [TASK ...]

There is no S. OUT keeps the bundles, so a second run resumes. SEEDS sets how many are tried.
"""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas
from common import run, table
from numpy.typing import NDArray


@dataclass
class Task:
    ending: str
    label: str
    sensors: dict[str, str]
    flags: str = ""


def letter_sensors(data: Path) -> dict[str, str]:
    columns = pandas.read_csv(data / "letter/test.csv", nrows=0).columns
    features = [name for name in columns if name.startswith(("side_", "edge_"))]
    return {f"part{at + 1}": ",".join(features[4 * at : 4 * at + 4]) for at in range(4)}


@dataclass
class Trial:
    task: Task
    data: Path
    out: Path
    seed: int

    def bundle(self, names: list[str], flags: str = "") -> Path:
        """For the sensors of these names, trained unless it has been."""
        path = self.out / "-".join([*names, *flags.split(), str(self.seed)])
        sensors = self.task.sensors
        columns = " ".join(f"--sensor {name}={sensors[name]}" for name in names)
        if len(names) == 1:
            columns = f"--x {sensors[names[0]]}"
        if not path.exists():
            run(
                f"sidewire train {self.data}/train.{self.task.ending} {columns} --label {self.task.label} "
                f"{self.task.flags} {flags} --seed {self.seed} --out {path}"
            )
        return path

    def truth(self, split: str) -> NDArray[np.str_]:
        path = self.data / f"{split}.{self.task.ending}"
        rows = np.load(path) if self.task.ending == "npz" else pandas.read_csv(path)
        return np.array(rows[self.task.label]).astype(str)

    def probabilities(self, bundle: Path, flags: str) -> pandas.DataFrame:
        test = f"{self.data}/test.{self.task.ending}"
        lines = run(f"sidewire predict {bundle} {test} --probabilities {flags}").lines()
        return pandas.DataFrame([line["probabilities"] for line in lines])

    def accuracy(self, scores: pandas.DataFrame) -> float:
        return float(100 * np.mean(scores.idxmax(axis=1).to_numpy() == self.truth("test")))

    def figures(self) -> dict[str, float]:
        names = list(self.task.sensors)
        joint = self.bundle(names)
        figures = {"Together, 1 byte each": self.accuracy(self.probabilities(joint, "--bytes 1"))}

        short = "--code-bits 4"
        together = self.accuracy(self.probabilities(self.bundle(names, short), short))
        priors = pandas.Series(self.truth("train")).value_counts(normalize=True)
        each = [self.probabilities(self.bundle([name], short), short) for name in names]
        multiplied = self.accuracy(
            priors
            * pandas.DataFrame(
                np.prod([one / priors[one.columns] for one in each], axis=0),
                columns=each[0].columns,
            )
        )
        figures["Together, 4 bits each"] = together
        figures["Multiplied, 4 bits each"] = multiplied
        figures["The margin"] = together - multiplied

        # With more than two sensors, only the last is tried.
        for place, absent in enumerate(names[::-1][: 2 if len(names) == 2 else 1]):
            rest = [name for name in names if name != absent]
            left = self.accuracy(self.probabilities(joint, f"--bytes 1 --sensors {','.join(rest)}"))
            own = self.accuracy(self.probabilities(self.bundle(rest), "--bytes 1"))
            which = ["last", "first"][place]
            figures[f"Without the {which} sensor, 1 byte each"] = left
            figures[f"A bundle trained without the {which}"] = own
        return figures


def main(data: Path, out: Path, chosen: list[str]) -> None:
    tasks = {
        "activities": Task(
            "npz", "activity", {"wrist": "wrist", "torso": "torso"}, "--group subject"
        ),
        "fashion": Task("npz", "garment", {"top": "top", "bottom": "bottom"}),
        "letter": Task("csv", "letter", letter_sensors(data)),
    }
    means = {}
    for name in chosen or tasks:
        seeds = range(int(os.environ.get("SEEDS", "3")))
        trials = [Trial(tasks[name], data / name, out / name, seed).figures() for seed in seeds]
        means[name] = pandas.DataFrame(trials).mean()
    figures = pandas.DataFrame(means).map(lambda mean: "" if np.isnan(mean) else f"{mean:.1f}")
    table(["", *means], [list(row) for row in figures.itertuples()])


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
