"""`analyze` on real data, on large sets, and beside prince. Usage: python3 bench/analysis.py DATA"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas
from common import run, scratch, table

PRINCE = (
    "import pandas, prince; rows = pandas.read_csv('pairs.csv'); "
    "counts = rows.value_counts().unstack(fill_value=0); "
    "print((prince.CA(n_components=10, engine='scipy').fit(counts).eigenvalues_ ** 0.5).tolist())"
)


def real(data: Path) -> None:
    wine = pandas.concat(
        pandas.read_csv(data / f"wine/{colour}.csv", sep=None, engine="python")
        for colour in ("red", "white")
    )
    wine.add_prefix("x_").rename(columns={"x_quality": "quality"}).to_csv("wine.csv", index=False)
    questions = {
        "wine: 11 measurements and quality": "wine.csv --x x_* --y quality --categorical quality --dims 3",
        "fashion: whole images and garment": "fashion.npz --x image --y garment --categorical garment --dims 9",
    }
    halves = np.load(data / "fashion/train.npz")
    np.savez(
        "fashion.npz",
        image=np.concatenate([halves["top"], halves["bottom"]], axis=1),
        garment=halves["garment"],
    )
    rows = []
    for name, question in questions.items():
        for method in ("pic", "hscore", "cca", "kcca"):
            done = run(f"sidewire analyze {question} --method {method} --json")
            found = [
                " ".join(f"{value:.2f}" for value in done.json()[key])
                for key in ("test_correlations", "correlations")
            ]
            rows.append([name, f"`{method}`", *found, f"{done.seconds:.0f}"])
    table(["Data", "Method", "Held out", "Fitted rows", "Seconds"], rows)


def recipes() -> None:
    """Each of 20 cuisines prefers its own part of 7,000 items, beside staples that all share."""
    rng, shares = np.random.default_rng(0), 1 / np.arange(10, 7010)
    own, classes = [rng.permutation(7000) for _ in range(20)], rng.integers(20, size=40_000)
    ranks = rng.choice(7000, size=(40_000, 12), p=shares / shares.sum())
    with open("recipes.jsonl", "w") as out:
        for row, cuisine in zip(ranks, classes, strict=True):
            items = [f"item {item}" for item in [*row[:7], *own[cuisine][row[7:]]]]
            print(json.dumps({"items": items, "cuisine": f"cuisine {cuisine}"}), file=out)
    for line in (
        "analyze recipes.jsonl --x items --y cuisine --out analysis",
        "train recipes.jsonl --x items --label cuisine --effort 0.2 --out model",
    ):
        done = run(f"sidewire {line}")
        print(f"{line}: {done.seconds:.0f} s, {done.peak_mib:.0f} MiB\n")


def exact() -> None:
    rng = np.random.default_rng(0)
    x = rng.integers(5000, size=1_000_000)
    y = (x // 25 + rng.geometric(0.05, size=len(x))) % 200
    pandas.DataFrame(
        {"x": np.char.add("x", x.astype(str)), "y": np.char.add("y", y.astype(str))}
    ).to_csv("pairs.csv", index=False)
    ours, theirs = (
        run("sidewire analyze pairs.csv --x x --y y --dims 10 --json"),
        run(f'{sys.executable} -c "{PRINCE}"'),
    )
    np.testing.assert_allclose(ours.json()["correlations"], theirs.json(), atol=1e-9)
    both = {"Sidewire": ours, "pandas with prince": theirs}
    table(
        ["1,000,000 rows, 5,000 × 200", "Seconds", "Peak MiB"],
        [[name, f"{done.seconds:.2f}", f"{done.peak_mib:.0f}"] for name, done in both.items()],
    )


if __name__ == "__main__":
    data = Path(sys.argv[1]).absolute()
    with scratch():
        exact()
        recipes()
        real(data)
