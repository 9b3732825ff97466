"""The bytes that a sample costs on a link, in both directions and with everything counted.

Usage: python3 bench/links.py [RELEASED]

It takes 35 minutes, since the devices keep real time. Each has a network namespace of its own,
whose IP counters see nothing else. It needs unshare, ip, ss, openssl and mosquitto.
"""

import contextlib
import itertools
import json
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from common import LANDSAT, ROOT, Running, cloud, run, scratch, serving, table, timed_rows

# A TLS record, an HTTP/2 frame and a gRPC message.
AROUND_A_BATCH = 22 + 9 + 5
LORAWAN_BYTES = 13
TLS = "--tls-cert ../cloud.pem --tls-key ../cloud.key --tokens ../tokens.toml"


@dataclass
class Case:
    name: str
    program: str
    period: float
    linger: int
    # After the first, which is not counted.
    batches: int
    is_mqtt: bool = False


@dataclass
class Counts:
    acknowledged: int
    ip_bytes: int
    connections: int
    # Of the device's socket.
    bytes_up: int
    segments_up: int


def kernel_counter(file: str, group: str, name: str) -> int:
    lines = Path(f"/proc/net/{file}").read_text().splitlines()
    names, values = (line.split() for line in lines if line.startswith(f"{group}:"))
    return int(values[names.index(name)])


def count(case: Case, port: int) -> Counts:
    spool = run(f"{case.program} edge --spool spool --status").json()
    words = run(f"ss -Htin dport = :{port}").out.split()
    socket = dict(word.split(":", 1) for word in words if ":" in word)
    return Counts(
        spool["accepted"] - spool["depth"],
        kernel_counter("netstat", "IpExt", "OutOctets"),
        kernel_counter("snmp", "Tcp", "ActiveOpens"),
        int(socket.get("bytes_sent", 0)),
        int(socket.get("data_segs_out", 0)),
    )


@contextlib.contextmanager
def device(case: Case, cloud_flags: str = "") -> Iterator[tuple[subprocess.Popen[bytes], int]]:
    """A connected edge that reads its standard input, and the port that it sends to."""
    server: contextlib.AbstractContextManager[Running]
    if case.is_mqtt:
        files = "certfile ../cloud.pem\nkeyfile ../cloud.key\nallow_anonymous true"
        Path("mosquitto.conf").write_text(f"user root\nlistener 8883 127.0.0.1\n{files}\n")
        server = serving("mosquitto -c mosquitto.conf", 8883)
    else:
        server = cloud(f"{TLS} {cloud_flags}", case.program)
    with server as running:
        line = (
            f"{case.program} edge --cloud {'mqtts' if case.is_mqtt else 'https'}://127.0.0.1:{running.port}"
            " --model model --input - --spool spool --device pump-1 --tls-ca ../ca.pem --log error"
            f" --token-file ../pump-1.token --bytes 1 --no-results --linger {case.linger}s"
        )
        edge = subprocess.Popen(shlex.split(line), stdin=subprocess.PIPE, bufsize=0)
        try:
            time.sleep(5)
            yield edge, running.port
        finally:
            edge.terminate()
            edge.wait()


def steady_cost(case: Case) -> tuple[float, float]:
    """A sample's bytes on the link, and in the batch itself."""
    rows = itertools.cycle(timed_rows(ROOT / "demo/test.csv", "pump-1"))
    # One just after each batch.
    seen: list[Counts] = []
    with device(case) as (edge, port):
        assert edge.stdin
        started = time.monotonic()
        for number in itertools.count():
            time.sleep(max(0, started + number * case.period - time.monotonic()))
            edge.stdin.write(json.dumps(next(rows)).encode() + b"\n")
            time.sleep(0.7 * case.period)
            now = count(case, port)
            if now.acknowledged > (seen[-1].acknowledged if seen else 0):
                seen.append(now)
            if len(seen) > case.batches:
                break
    first, last = seen[0], seen[-1]
    samples = last.acknowledged - first.acknowledged
    own = last.bytes_up - first.bytes_up - AROUND_A_BATCH * (last.segments_up - first.segments_up)
    return (last.ip_bytes - first.ip_bytes) / samples, own / samples


def renewal_cost(case: Case) -> float:
    """The bytes of ending one connection and opening the next."""
    is_long_lived = case.linger and case.program == "sidewire"
    with device(case, f"--max-connection-age {125 if is_long_lived else 3000}ms") as (_, port):
        seen = [count(case, port)]
        while len(seen) < 8:
            time.sleep(0.3)
            if count(case, port).connections > seen[-1].connections:
                time.sleep(0.5)
                seen.append(count(case, port))
    return (seen[-1].ip_bytes - seen[1].ip_bytes) / (seen[-1].connections - seen[1].connections)


def measure(case: Case) -> list[str]:
    run("ip link set lo up")
    os.symlink(Path("../model").resolve(), "model")
    renewal = 0.0 if case.is_mqtt else renewal_cost(case)
    steady, own = steady_cost(case)
    # A connection lasts 7/8 of the cloud's limit on average.
    life = 0.875 * 3600 * (24 if case.linger and case.program == "sidewire" else 1)
    is_ours = case.program == "sidewire" and not case.is_mqtt
    return [
        case.name,
        f"{steady + renewal * case.period / life:.1f}",
        f"{own:.2f}" if is_ours else "",
        f"{renewal:,.0f}" if renewal else "",
    ]


def certify() -> None:
    key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    run(f"openssl req -x509 {key} -subj /CN=ca -keyout ca.key -out ca.pem")
    run(
        f"openssl req -x509 {key} -subj /CN=cloud -CA ca.pem -CAkey ca.key -keyout cloud.key"
        " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE -out cloud.pem"
    )
    Path("pump-1.token").write_text(run("sidewire token pump-1 --tokens tokens.toml").out)


def frames() -> Iterator[list[str]]:
    rows = timed_rows(ROOT / "demo/test.csv", "pump-1", repeats=5)
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    for size in [51, 11]:
        lines = run(
            "sidewire edge --model model --input rows.jsonl --time at --device pump-1"
            f" --code-bits 4 --frame-size {size} --print-frames"
        ).lines()
        total = sum(LORAWAN_BYTES + len(line["frame"]) // 2 for line in lines)
        yield [f"LoRaWAN frames of {size} bytes, 4-bit codes", f"{total / len(rows):.3f}", "", ""]


def main() -> None:
    # An earlier release must be able to read the bundle.
    programs = ["sidewire", *sys.argv[1:]]
    run(f"{programs[-1]} train {ROOT}/demo/train.csv {LANDSAT} --effort 0.2 --out model")
    certify()
    cases = [Case("MQTT, a byte a minute, `--linger 10m`", "sidewire", 60, 600, 2, is_mqtt=True)]
    for program in programs:
        which = "" if program == "sidewire" else ", released"
        cases += [
            Case(f"gRPC, a byte every 1.28 s, `--linger 30s`{which}", program, 1.28, 30, 40),
            Case(f"gRPC, a byte a minute, `--linger 10m`{which}", program, 60, 600, 2),
            Case(f"gRPC, a byte a minute, each on its own{which}", program, 60, 0, 20),
        ]
    children = []
    for number, case in enumerate(cases):
        os.mkdir(str(number))
        line = ["unshare", "-rn", sys.executable, __file__, "--case", json.dumps(asdict(case))]
        children.append(subprocess.Popen(line, cwd=str(number), stdout=subprocess.PIPE))
    rows = [json.loads(child.communicate()[0]) for child in children]
    table(["Case", "Bytes a sample", "The batch itself", "A new connection"], [*rows, *frames()])


if __name__ == "__main__":
    if sys.argv[1:2] == ["--case"]:
        print(json.dumps(measure(Case(**json.loads(sys.argv[2])))))
    else:
        with scratch():
            main()
