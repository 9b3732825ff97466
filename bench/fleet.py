"""The cloud under many devices, many keys and many frames.

Usage: python3 bench/fleet.py ECHO [TRITON_VENV]

ECHO is the program that `cargo build --release --example echo` makes. With an environment as for
`bench/serving.py`, Triton is also asked for as many answers a second. It needs h2load then.
"""

import contextlib
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.request import urlopen

import pandas
import serving as peers
from common import ROOT, Running, cloud, run, scratch, serving, table, timed_rows, train_landsat

DEVICES, SECONDS, ROUNDS = 10_000, 15, 3
BENCH = "sidewire bench --bytes 2 --cloud"


@dataclass
class Paced:
    samples_a_second: float
    microseconds: float
    p99_ms: float = float("nan")
    kilobytes: float = float("nan")


def connections(server: Running) -> int:
    return len(list(Path(f"/proc/{server.process.pid}/fd").iterdir()))


def paced(server: Running) -> Paced:
    """The CPU is that of ten seconds in which every device is connected and has sent before."""
    # Each key's side row is read once, so that the memory measured is the connections' own.
    run(f"{BENCH} {server.url} --devices 4 --batch 256 --keys {DEVICES} --duration 1s")
    idle = server.mib("VmRSS")
    line = f"{BENCH} {server.url} --devices {DEVICES} --rate 1 --duration {SECONDS}s --side-loaded"
    with subprocess.Popen(line.split(), stdout=subprocess.PIPE, text=True) as fleet:
        while connections(server) < DEVICES and fleet.poll() is None:
            time.sleep(0.1)
        time.sleep(3)
        before, started = server.cpu_seconds(), time.monotonic()
        time.sleep(10)
        busy = (server.cpu_seconds() - before) / (time.monotonic() - started)
        kilobytes = (server.mib("VmRSS") - idle) * 2**20 / 1000 / DEVICES
        report = pandas.read_json(fleet.stdout, typ="series")
    if report.errors:
        raise SystemExit(f"{report.errors} devices failed")
    return Paced(report.samples / SECONDS, 1e6 * busy / DEVICES, report.p99_ms, kilobytes)


def paced_triton(venv: Path) -> Paced:
    """It has no stream, so 100 connections make the calls."""
    codes = peers.prepare()
    with peers.triton(venv, "dynamic_batching {}") as server:
        body = peers.request(codes[:1])
        peers.load(server, peers.INFER, body, 32)
        started = time.monotonic()
        before = server.cpu_seconds()
        pace = f"-c100 --rps {DEVICES // 100} -D10"
        each, _ = peers.load(server, peers.INFER, body, 8, pace)
        calls = each * (server.cpu_seconds() - before)
        return Paced(calls / (time.monotonic() - started), 1e6 / each)


def fleet_table(echo: Path, triton: Path | None) -> None:
    trials: dict[str, list[Paced]] = {"A bare tonic stream": [], "Sidewire, on SQLite": []}
    for _ in range(ROUNDS):
        starts = [serving(f"{echo} 127.0.0.1:PORT model/manifest.json"), cloud()]
        for start, figures in zip(starts, trials.values(), strict=True):
            with start as server:
                figures.append(paced(server))
    if triton:
        trials["Triton, storing nothing"] = [paced_triton(triton)]
    medians = {name: pandas.DataFrame(figures).median() for name, figures in trials.items()}
    floor = medians["A bare tonic stream"].microseconds
    table(
        [
            "Server",
            "Samples a second",
            "CPU a sample, µs",
            "p99, ms",
            "KB a connection",
            "CPU ÷ the bare stream's",
        ],
        [
            [name, *(f"{figure:,.1f}" for figure in row), f"{row.microseconds / floor:.2f}"]
            for name, row in medians.items()
        ],
    )


def with_keys(keys: int) -> tuple[float, float]:
    """Microseconds of CPU a sample once 99% of the keys have been used, and the peak MiB."""
    flags = f"--devices 4 --batch 256 --in-flight 8 --keys {keys}"
    with cloud() as server:
        sent = run(f"{BENCH} {server.url} {flags} --duration 1s").json()["samples"]
        while sent < 5 * keys:
            sent += run(f"{BENCH} {server.url} {flags} --side-loaded --duration 5s").json()[
                "samples"
            ]
        costs = []
        for _ in range(ROUNDS):
            before = server.cpu_seconds()
            report = run(f"{BENCH} {server.url} {flags} --side-loaded --duration 2s").json()
            costs.append(1e6 * (server.cpu_seconds() - before) / report["samples"])
        return statistics.median(costs), server.mib()


def keys_table() -> None:
    figures = {keys: with_keys(keys) for keys in (100_000, 1_000_000)}
    table(
        ["Keys, at random", "CPU a sample, µs", "÷ 100,000 keys", "Peak MiB"],
        [
            [f"{keys:,}", f"{cost:.2f}", f"{cost / figures[100_000][0]:.2f}", f"{peak:.0f}"]
            for keys, (cost, peak) in figures.items()
        ],
    )


def metric(server: Running, name: str) -> float:
    lines = urlopen(f"{server.url}/metrics").read().decode().splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(name))


@contextlib.contextmanager
def broker() -> Iterator[str]:
    Path("mosquitto.conf").write_text("max_queued_messages 0\nmax_inflight_messages 0\n")
    with serving("mosquitto -c mosquitto.conf -p PORT") as server:
        yield f"mqtt://127.0.0.1:{server.port}"


def frames_table() -> None:
    devices, repeats = 10, 16
    rows = pandas.DataFrame(timed_rows(ROOT / "demo/test.csv", "site", repeats))
    rows.to_csv("rows.csv", index=False)
    total = devices * len(rows)
    with broker() as url, cloud(f"--mqtt {url}") as server:
        run(f"sidewire side {ROOT}/demo/test.csv --key id --cloud {server.url}")
        Path("side.csv").write_text(
            pandas.concat([rows[:1].assign(id=f"device-{at}") for at in range(devices)]).to_csv(
                index=False
            )
        )
        run(f"sidewire side side.csv --key id --cloud {server.url}")
        while not metric(server, "sidewire_cloud_broker_connected"):
            time.sleep(0.1)
        before = server.cpu_seconds()
        line = f"sidewire edge --model model --cloud {url} --input rows.csv --time at --bytes 1 --frame-samples 16 --log error"
        edges = [
            subprocess.Popen(f"{line} --device device-{at} --spool spool-{at}".split())
            for at in range(devices)
        ]
        if any(edge.wait() for edge in edges):
            raise SystemExit("an edge failed")
        while metric(server, "sidewire_cloud_results_total") < total:
            time.sleep(0.2)
        speed = total / (server.cpu_seconds() - before)
        size = total / metric(server, "sidewire_cloud_frames_total")
    table(
        ["Samples a frame, by MQTT", "Durable samples a CPU-second"],
        [[f"{size:.1f}", f"{speed:,.0f}"]],
    )


if __name__ == "__main__":
    echo, *triton = (Path(argument).absolute() for argument in sys.argv[1:])
    with scratch():
        train_landsat()
        fleet_table(echo, triton[0] if triton else None)
        keys_table()
        frames_table()
