"""What survives a link that loses 30% of its frames. Usage: python3 bench/loss.py DATA

Each frame has 11 bytes and three new 1-byte samples. They go through a real cloud.
"""

import json
import random
import sys
import urllib.request
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from accuracy import TASKS
from common import cloud, run, scratch, table, timed_rows

LOSS = 0.3
SAMPLES = 24_000


def survivors(lines: list[Any], mean_burst: float) -> Iterator[Any]:
    """Losses come in bursts of geometric length. At 1 / (1 - LOSS) they are independent."""
    rng = random.Random(0)
    ends = 1 / mean_burst
    starts = ends * LOSS / (1 - LOSS)
    is_lost = False
    for line in lines:
        is_lost = rng.random() >= ends if is_lost else rng.random() < starts
        if not is_lost:
            yield line


def trial(rows: list[Any], label: str, repeat: int, mean_burst: float) -> list[str]:
    lines = run(
        "sidewire edge --model model --input rows.jsonl --time at --device pump-1 --bytes 1"
        f" --frame-size 11 --frame-samples 3 --repeat {repeat} --print-frames"
    ).lines()
    with cloud() as server:
        run(f"sidewire side rows.jsonl --key id --time at --cloud {server.url}")
        body = "\n".join(map(json.dumps, survivors(lines, mean_burst))).encode()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        opener.open(f"{server.url}/v1/frames", body).close()
        results = run(f"sidewire results --cloud {server.url}").lines()

    start = datetime.fromisoformat(rows[0]["at"])
    minutes = [
        (datetime.fromisoformat(each["time"]) - start).total_seconds() / 60 for each in results
    ]
    found = {round(minute): each for minute, each in zip(minutes, results, strict=True)}
    right = sum(each["label"] == str(rows[row][label]) for row, each in found.items())
    return [
        f"{100 * len(found) / len(rows):.1f}",
        f"{100 * right / len(found):.1f}",
        str(len(results) - len(found)),
        f"{60 * max(abs(minute - round(minute)) for minute in minutes):.1f}",
    ]


def main(data: Path) -> None:
    figures = []
    for task in ["landsat", "letter"]:
        _, flags = TASKS[task]
        label = flags.split("--label ")[1].split()[0]
        run(f"sidewire train {data / task}/train.csv {flags} --out model")
        test = data / task / "test.csv"
        rows = timed_rows(test, "pump-1", repeats=SAMPLES // len(timed_rows(test, "")))
        Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        whole = run(f"sidewire eval model {test} --json").json()["rungs"][1]["accuracy"]
        figures.append([task, "None", "", "100.0", f"{100 * whole:.1f}", "", ""])
        for name, mean_burst in [
            ("Independent", 1 / (1 - LOSS)),
            ("Bursts of 3", 3),
            ("Bursts of 10", 10),
        ]:
            for repeat in [0, 2]:
                figures.append([task, name, str(repeat), *trial(rows, label, repeat, mean_burst)])
    header = ["Task", "Loss", "`--repeat`", "With a result, %", "Their accuracy, %"]
    table([*header, "With two", "Worst time, s"], figures)


if __name__ == "__main__":
    DATA = Path(sys.argv[1]).resolve()
    with scratch():
        main(DATA)
