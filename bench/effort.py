"""What default training costs and gives, beside an earlier release's.

Usage: python3 bench/effort.py DATA RELEASED [TASK ...]

RELEASED is the `sidewire` of that release. The programs take turns at each of three seeds.
"""

import resource
import sys
from pathlib import Path

import pandas
from accuracy import TASKS
from common import run, scratch, table


def cpu_seconds() -> float:
    """Of the children that have ended."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def trial(program: str, task: Path, seed: int) -> dict[str, float]:
    ending, flags = TASKS[task.name]
    before = cpu_seconds()
    run(f"{program} train {task}/train.{ending} {flags} --seed {seed} --out model")
    figures = {"seconds": cpu_seconds() - before}
    rungs = run(f"sidewire eval model {task}/test.{ending} --json").json()["rungs"]
    return figures | {f"k{rung['k']}": 100 * rung["accuracy"] for rung in rungs}


def row(task: Path, released: Path) -> list[str]:
    turns = [
        [trial(program, task, seed) for program in (str(released), "sidewire")] for seed in range(3)
    ]
    old, new = (pandas.DataFrame(trials).mean() for trials in zip(*turns, strict=True))
    return [
        task.name,
        f"{new.seconds:.0f}",
        f"{new.seconds / old.seconds:.2f}",
        *(f"{new[rung]:.1f} ({new[rung] - old[rung]:+.1f})" for rung in ("k2", "k4", "k16")),
    ]


if __name__ == "__main__":
    data, released = (Path(argument).absolute() for argument in sys.argv[1:3])
    with scratch():
        names = sys.argv[3:] or ["landsat", "covertype", "letter"]
        rows = [row(data / name, released) for name in names]
    table(["Task", "CPU-seconds", "÷ the release's", "1 byte", "2 bytes", "8 bytes"], rows)
