"""The edge's speed, memory and byte budget. Usage: python3 bench/edge.py DATA

DATA holds the tasks `activities` and `letter`. It needs `sidewire-edge` on PATH.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime
import pandas
from common import cloud, free_port, run, scratch, serving, table

EDGE = "sidewire-edge --model model --device bench"


def bare_rate(rows: np.ndarray) -> float:
    """Samples a second through f alone, from memory, on one thread, at the best batch size."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession("model/edge.onnx", options)

    def rate(batch: int) -> float:
        started = time.perf_counter()
        for start in range(0, len(rows), batch):
            session.run(None, {"x": rows[start : start + batch]})
        return len(rows) / (time.perf_counter() - started)

    return max(map(rate, [32, 64, 256]))


def speed(data: Path) -> None:
    run(
        f"sidewire train {data}/activities/train.npz --x wrist --side torso --label activity --effort 0.05 --out model"
    )
    windows = np.tile(np.load(data / "activities/test.npz")["wrist"], (60, 1, 1))
    np.savez("windows.npz", wrist=windows)
    bare = bare_rate(windows.reshape(len(windows), -1).astype(np.float32))
    with cloud() as server:
        edge = f"{EDGE} --cloud {server.url} --bytes 2 --no-results"
        sent = run(f"{edge} --input windows.npz --spool file")
        rate = len(windows) / sent.seconds
        print(
            f"From .npz: {rate:,.0f} samples a second, {rate / bare:.2f} of the bare runtime's {bare:,.0f}; peak {sent.peak_mib:.0f} MiB."
        )
        for runtime in ["ort", "tract"]:
            with serving(
                f"{edge} --input - --spool live --runtime {runtime} --metrics-listen 127.0.0.1:PORT"
            ) as agent:
                assert agent.process.stdin
                for window in windows[:2000]:
                    agent.process.stdin.write(
                        json.dumps({"wrist": window.tolist()}).encode() + b"\n"
                    )
                agent.process.stdin.flush()
                time.sleep(1)
                before = agent.cpu_seconds()
                time.sleep(10)
                print(
                    f"Live, under {runtime}: {agent.mib('VmRSS'):.0f} MiB, and {agent.cpu_seconds() - before:.2f} s of CPU in 10 s idle."
                )


def backlog(rows: pandas.DataFrame) -> None:
    def spool_mib() -> float:
        return sum(file.stat().st_size for file in Path("backlog").glob("spool.db*")) / 2**20

    rows.filter(like="edge_").sample(1_000_000, replace=True).to_csv("million.csv")
    offline = f"{EDGE} --cloud http://127.0.0.1:{free_port()} --spool backlog --input million.csv"
    with serving(f"{offline} --metrics-listen 127.0.0.1:PORT"):
        while run("sidewire-edge --spool backlog --status").json()["depth"] < 1_000_000:
            time.sleep(0.5)
    full = spool_mib()
    with cloud() as server:
        drained = run(f"{EDGE} --cloud {server.url} --spool backlog")
    print(
        f"A backlog of {drained.out.count(chr(10)):,} drains in {drained.seconds:.1f} s within {drained.peak_mib:.0f} MiB. The spool goes from {full:.1f} to {spool_mib():.2f} MiB.\n"
    )


def budgets(test: Path, rows: pandas.DataFrame) -> None:
    """Agents at several budgets, each fed the test rows at 200 a second."""
    rates = [1600, 1900, 2100, 2500, 3500]
    with cloud() as server:
        run(f"sidewire side {test} --key id --cloud {server.url}")
        agents = []
        for rate in rates:
            line = f"{EDGE}{rate} --cloud {server.url} --spool s{rate} --input - --key id --max-rate {rate} --log error"
            agents.append(
                subprocess.Popen(
                    line.split(), stdin=subprocess.PIPE, stdout=Path(f"{rate}.jsonl").open("w")
                )
            )
        started = time.monotonic()
        for number, line in enumerate(rows.to_json(orient="records", lines=True).splitlines()):
            time.sleep(max(0, started + number / 200 - time.monotonic()))
            for agent in agents:
                assert agent.stdin
                agent.stdin.write(line.encode() + b"\n")
                agent.stdin.flush()
        for agent in agents:
            agent.communicate()
    results = [pandas.read_json(f"{rate}.jsonl", lines=True) for rate in rates]
    table(
        ["`--max-rate`, bytes a second", *map(str, rates)],
        [
            ["Mean payload bytes", *(f"{(lines.k / 2).mean():.1f}" for lines in results)],
            [
                "Accuracy, %",
                *(f"{100 * (lines.label == rows.letter).mean():.1f}" for lines in results),
            ],
        ],
    )


if __name__ == "__main__":
    data = Path(sys.argv[1]).absolute()
    with scratch():
        speed(data)
        run(
            f"sidewire train {data}/letter/train.csv --x edge_* --side side_* --label letter --effort 0.3 --out model"
        )
        letters = pandas.read_csv(data / "letter/test.csv")
        backlog(letters)
        budgets(data / "letter/test.csv", letters)
