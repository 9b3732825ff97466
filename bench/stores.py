"""How fast each store takes results, and what the monitor costs. Usage: python3 bench/stores.py

The cloud, its store and the devices share the machine's cores.
"""

import contextlib
import json
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from common import ROOT, Running, cloud, run, scratch, serving, table, train_landsat

BATCHES = "--batch 256 --in-flight 8 --keys 1000 --bytes 2"
PACED = "--devices 1000 --rate 10 --bytes 2"
ROUNDS = 3
MANY_RESULTS = 10_000_000
REDIS = "redis-server --bind 127.0.0.1 --port PORT --appendonly yes --appendfsync always --save ''"


@dataclass
class Store:
    address: str
    server: Running | None
    bytes_held: Callable[[], int]


@contextlib.contextmanager
def sqlite() -> Iterator[Store]:
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory, "cloud.db")
        yield Store(str(file), None, lambda: file.stat().st_size)


@contextlib.contextmanager
def redis() -> Iterator[Store]:
    with tempfile.TemporaryDirectory() as path, serving(f"{REDIS} --dir {path}") as server:
        usage = f"redis-cli -p {server.port} MEMORY USAGE {{sidewire}}:results"
        yield Store(f"redis://127.0.0.1:{server.port}", server, lambda: int(run(usage).out))


@contextlib.contextmanager
def postgres() -> Iterator[Store]:
    script = ROOT / "tests/support/postgres.sh"
    with tempfile.TemporaryDirectory() as path, serving(f"{script} {path} PORT") as server:
        # It listens a moment before it takes logins.
        time.sleep(1)
        url = f"postgres://sidewire@127.0.0.1:{server.port}/postgres"
        partitions = "pg_partition_tree('sidewire.stored_results')"
        size = f'psql -XAtc "SELECT sum(pg_total_relation_size(relid)) FROM {partitions}" {url}'
        yield Store(url, server, lambda: int(run(size).out))


def measure(store: Store, devices: str) -> list[float]:
    """The monitor reads the results only after the load, so that its CPU can be told apart."""
    with cloud(f"--store {store.address} --monitor-interval 0s") as server:

        def cpu_seconds() -> float:
            return server.cpu_seconds() + (store.server.cpu_seconds() if store.server else 0)

        start = cpu_seconds()
        load = run(f"sidewire bench --cloud {server.url} {devices} --duration 4s").json()
        served = cpu_seconds()
        run(f"sidewire monitor --cloud {server.url} --json")
        share = (cpu_seconds() - served) / (served - start)
    return [load["samples_per_second"], store.bytes_held() / load["samples"], share]


def on_many_results(name: str, store: Store) -> list[str]:
    with cloud(f"--store {store.address} --monitor-interval 1s") as server:
        results = 0
        while results < MANY_RESULTS:
            load = f"sidewire bench --cloud {server.url} {BATCHES} --devices 100 --duration 10s"
            results += run(load).json()["samples"]
        time.sleep(5)
    # A new cloud has nothing in memory.
    with cloud(f"--store {store.address} --monitor-interval 0s") as server:
        report = run(f"sidewire monitor --cloud {server.url} --json")
        counted = json.loads(report.out)["samples"]
        return [name, f"{counted:,}", f"{report.seconds:.2f}", f"{server.mib():.0f}"]


def main() -> None:
    train_landsat()
    stores = {"SQLite": sqlite, "Redis": redis, "PostgreSQL": postgres}
    runs: dict[str, list[list[float]]] = {name: [] for name in stores}
    for name, start in list(stores.items()) * ROUNDS:
        with start() as store:
            in_batches = measure(store, f"{BATCHES} --devices 4")
        with start() as store:
            runs[name].append([*in_batches, measure(store, PACED)[-1]])
    medians = {
        name: [statistics.median(each) for each in zip(*own, strict=True)]
        for name, own in runs.items()
    }
    rows = [
        [
            name,
            f"{rate:,.0f}",
            f"{rate / medians['Redis'][0]:.2f}",
            f"{size:.0f}",
            *(f"{share:.1%}" for share in shares),
        ]
        for name, (rate, size, *shares) in medians.items()
    ]
    table(
        ["Store", "Results a second", "÷ Redis", "Bytes a result", "Monitor ÷ serving", "Paced"],
        rows,
    )

    rows = []
    for name in ["SQLite", "PostgreSQL"]:
        with stores[name]() as store:
            rows.append(on_many_results(name, store))
    table(["Store", "Results", "`monitor`, s", "The cloud's peak MiB"], rows)


if __name__ == "__main__":
    with scratch():
        main()
