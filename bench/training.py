"""A training step beside PyTorch's, and the cost of ten times the rows.

Usage: python3 bench/training.py   (it needs torch)

Sidewire's time is a real stage's, with its batches, noise and checks. PyTorch's is the step alone.
"""

import json
import os
import time
from pathlib import Path

import numpy as np
import torch
from common import run, scratch, table
from torch import nn

THREADS = 2


def ours(stage: str, flags: str) -> tuple[float, float]:
    """Milliseconds a step, and the peak MiB."""
    Path("fixed.toml").write_text("noise = 0.1\nbins = 0\n")
    done = run(
        f"sidewire train rows.npz --x x --label y --out model --config fixed.toml --log debug --log-json {flags}"
    )
    entry = next(
        entry for entry in map(json.loads, done.log.splitlines()) if entry.get("stage") == stage
    )
    return 1e3 * entry["seconds"] / entry["steps"], done.peak_mib


def theirs(net: nn.Module, shape: tuple[int, ...], steps: int) -> float:
    optimiser = torch.optim.AdamW(net.parameters(), fused=True)
    x, y, times = torch.randn(shape), torch.randint(10, shape[:1]), []
    for _ in range(steps):
        started = time.perf_counter()
        optimiser.zero_grad()
        nn.functional.cross_entropy(net(x), y).backward()
        optimiser.step()
        times.append(time.perf_counter() - started)
    return 1e3 * float(np.median(times))


def dense(*widths: int) -> list[nn.Module]:
    pairs = zip(widths, widths[1:], strict=False)
    hidden = [layer for pair in pairs for layer in (nn.Linear(*pair), nn.ReLU(), nn.Dropout(0.15))]
    return [*hidden, nn.Linear(widths[-1], 10)]


def convolution(channels: int, filters: int) -> list[nn.Module]:
    return [nn.Conv2d(channels, filters, 3, padding=1), nn.ReLU()]


def write(*shape: int) -> None:
    rng = np.random.default_rng(0)
    y = rng.integers(10, size=shape[0])
    np.savez("rows.npz", x=(rng.normal(size=shape).T + y / 10).T.astype("f4"), y=y)


def main() -> None:
    pool = nn.MaxPool2d(2, ceil_mode=True)
    layers = [*convolution(1, 32), pool, *convolution(32, 48), *convolution(48, 48), pool]
    conv_net = nn.Sequential(*layers, nn.Flatten(), *dense(4 * 7 * 48, 96, 192))
    write(2000, 14, 28, 1)
    conv = ours("convolutions", "--effort 0.4")[0], theirs(conv_net, (128, 1, 14, 28), 100)
    write(10_000, 36)
    mlp = (
        ours("teacher, on all rows", "--effort 0.2")[0],
        theirs(nn.Sequential(*dense(36, 192, 192, 192)), (256, 36), 1000),
    )
    steps = {
        "MLP 36-192-192-192-10, batch 256": mlp,
        "Three convolutions on 14 × 28, batch 128": conv,
    }
    table(
        ["A step, ms", "Sidewire", "PyTorch", "Ratio"],
        [[name, f"{a:.2f}", f"{b:.2f}", f"{a / b:.2f}"] for name, (a, b) in steps.items()],
    )

    rows = []
    for count in [20_000, 200_000]:
        write(count, 36)
        step, peak = min(ours("teacher, on all rows", "--effort 0.05") for _ in range(3))
        rows.append([f"{count:,}", f"{step * count / 256:.0f}", f"{peak:.0f}"])
    table(["Rows", "An epoch, ms", "Peak MiB"], rows)


if __name__ == "__main__":
    os.environ["RAYON_NUM_THREADS"] = str(THREADS)
    torch.set_num_threads(THREADS)
    with scratch():
        main()
