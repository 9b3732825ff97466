"""What the benchmarks share: processes, their cost, and Markdown tables.

Each benchmark runs the `sidewire` that is on PATH, in a temporary directory.
"""

import contextlib
import csv
import json
import os
import shlex
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
LANDSAT = "--x vis_* --side nir_* --label cover"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@dataclass
class Finished:
    out: str
    log: str
    seconds: float
    peak_mib: float

    def json(self) -> Any:
        return json.loads(self.out)

    def lines(self) -> list[Any]:
        return [json.loads(line) for line in self.out.splitlines()]


def run(line: str) -> Finished:
    """GNU time measures the memory: a child of Python would start with Python's own."""
    started = time.perf_counter()
    done = subprocess.run(["time", "-f%M", *shlex.split(line)], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{line}\n{done.stderr}")
    log, _, peak = done.stderr.rstrip().rpartition("\n")
    return Finished(done.stdout, log, time.perf_counter() - started, int(peak) / 1024)


@contextlib.contextmanager
def scratch() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        yield


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


@dataclass
class Running:
    process: subprocess.Popen[bytes]
    port: int

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def cpu_seconds(self) -> float:
        return _cpu_seconds(self.process.pid)

    def mib(self, name: str = "VmHWM") -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split(f"{name}:")[1].split()[0]) / 1024


def _cpu_seconds(pid: int) -> float:
    """Of a process and its descendants."""
    times = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    children = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True).stdout.split()
    own = sum(map(int, times)) / os.sysconf("SC_CLK_TCK")
    return own + sum(_cpu_seconds(int(child)) for child in children)


@contextlib.contextmanager
def serving(line: str, port: int = 0) -> Iterator[Running]:
    """Runs `line` until it listens on PORT, a free one unless it is given."""
    port = port or free_port()
    words = shlex.split(line.replace("PORT", str(port)))
    with open("server.log", "w") as log:
        process = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=log, stderr=log)
    try:
        while True:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            if process.poll() is not None:
                raise SystemExit(Path("server.log").read_text())
            time.sleep(0.1)
        yield Running(process, port)
    finally:
        process.terminate()
        process.wait()


def cloud(flags: str = "", program: str = "sidewire") -> contextlib.AbstractContextManager[Running]:
    """A cloud for the bundle `model`, on a new SQLite store unless the flags name one."""
    store = "" if "--store" in flags else f"--store {tempfile.mkdtemp(dir='.')}/cloud.db"
    return serving(f"{program} cloud --model model --listen 127.0.0.1:PORT {store} {flags}")


def train_landsat(program: str = "sidewire") -> None:
    run(f"{program} train {ROOT}/demo/train.csv {LANDSAT} --out model")


def timed_rows(path: Path, device: str, repeats: int = 1) -> list[dict[str, str]]:
    """A CSV file's rows as one device's, a minute apart, with its name in `id` and the time in `at`."""
    start = datetime(2026, 3, 1, tzinfo=UTC)
    rows = list(csv.DictReader(path.read_text().splitlines())) * repeats
    times = (start + timedelta(minutes=minute) for minute in range(len(rows)))
    return [
        {**row, "id": device, "at": at.isoformat()} for row, at in zip(rows, times, strict=True)
    ]


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    for row in [header, ["---"] * len(header), *rows]:
        print("|", " | ".join(map(str, row)), "|")
    print(flush=True)
