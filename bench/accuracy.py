"""Test accuracy over three seeds, beside baselines.

Usage: python3 bench/accuracy.py DATA OUT [TASK ...]

DATA holds a directory for each task. OUT keeps the sweeps, so a second run resumes.
"""

import sys
from pathlib import Path

import pandas
from common import run, table

TASKS = {
    "landsat": ("csv", "--x vis_* --side nir_* --label cover"),
    "covertype": ("csv", "--x terrain_* --side wilderness,soil --label cover"),
    "letter": ("csv", "--x edge_* --side side_* --label letter"),
    "activities": ("npz", "--x wrist --side torso --label activity --group subject"),
    "fashion": ("npz", "--x bottom --side top --label garment"),
}
METHODS = "refined,end_to_end,conditional,posterior,label,raw,x_only,side_only"


def column(results: pandas.DataFrame) -> dict[str, str]:
    means = 100 * results.groupby(["method", "k"]).accuracy.mean()
    ours = results[results.method == "refined"]
    rungs = ours[ours.k % 2 == 0].groupby("k")[["accuracy", "ece"]].mean()
    spread = ours[ours.k == 2].accuracy
    return {
        "S alone": f"{means['side_only', 0]:.1f}",
        "X alone": f"{means['x_only', 0]:.1f}",
        "The device's label, with S": f"{means['label', 0]:.1f}",
        "The device's posterior at 1 / 2 bytes, with S": f"{means['posterior', 1]:.1f} / {means['posterior', 2]:.1f}",
        "**Sidewire, 1 byte**": f"**{means['refined', 2]:.1f}**",
        "**Sidewire, 2 bytes**": f"**{means['refined', 4]:.1f}**",
        "Sidewire, 8 bytes": f"{means['refined', 16]:.1f}",
        "Without the H-score stage, 1 / 2 bytes": f"{means['end_to_end', 2]:.1f} / {means['end_to_end', 4]:.1f}",
        "`conditional`, 1 / 2 bytes": f"{means['conditional', 2]:.1f} / {means['conditional', 4]:.1f}",
        "Raw upload": f"{means['raw', 0]:.1f}",
        "Bytes of raw X, compressed": f"{results.compressed_bytes.mean():.1f}",
        "Range over seeds at 1 byte": f"{100 * (spread.max() - spread.min()):.1f}",
        "Largest fall with more bytes": f"{100 * (rungs.accuracy.cummax() - rungs.accuracy).max():.1f}",
        "Largest calibration error": f"{rungs.ece.max():.3f}",
    }


if __name__ == "__main__":
    data, out, names = Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:] or list(TASKS)
    columns = []
    for name in names:
        ending, flags = TASKS[name]
        files = f"{data / name}/train.{ending} --test {data / name}/test.{ending}"
        sweep = f"sidewire sweep {files} {flags} --seeds 0,1,2 --bits 4 --methods {METHODS} --out {out / name}"
        run(sweep)
        columns.append(column(pandas.read_csv(out / name / "results.csv")))
    table(["", *names], [[row, *(each[row] for each in columns)] for row in columns[0]])
