"""Sidewire beside Triton and MLServer, on one bundle and the same requests.

Usage: python3 bench/serving.py TRITON_VENV MLSERVER_VENV ECHO [RELEASED]

The environments hold nvidia-pytriton==0.7.0 and mlserver==1.7.1, each with onnxruntime.
ECHO is the program that `cargo build --release --example echo` makes. It also needs h2load.
RELEASED is the `sidewire` of an earlier release, whose cloud then takes turns with the others.
"""

import contextlib
import json
import os
import re
import shutil
import statistics
import struct
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import grpc
import numpy as np
import pandas
from common import ROOT, Running, cloud, free_port, run, scratch, serving, table, train_landsat
from tritonclient.grpc import service_pb2 as pb

INFER = "/inference.GRPCInferenceService/ModelInfer"
ROUNDS, SECONDS = 5, 2
STREAMS = ["--devices 100", "--devices 4 --batch 256 --keys 2000"]
TEST = ROOT / "demo/test.csv"


def python_setting(venv: Path, name: str) -> str:
    """Of the environment's own Python, which Triton must load, and which need not be this one."""
    script = f"import sysconfig; print(sysconfig.get_config_var('{name}'))"
    return run(f'{venv}/bin/python -c "{script}"').out.strip()


@contextlib.contextmanager
def triton(venv: Path, batching: str) -> Iterator[Running]:
    home = next(venv.glob("lib/python3*/site-packages/pytriton/tritonserver"))
    version = python_setting(venv, "py_version_short")
    stub = home / f"python_backend_stubs/{version}/triton_python_backend_stub"
    if not (home / "backends/python" / stub.name).exists():
        Path(shutil.copy(stub, home / "backends/python")).chmod(0o755)
    models = Path(tempfile.mkdtemp(dir="."))
    (models / "sidewire/1").mkdir(parents=True)
    shutil.copy(ROOT / "bench/peers/head.py", models / "sidewire/1")
    shutil.copy(ROOT / "bench/peers/for_triton.py", models / "sidewire/1/model.py")
    (models / "sidewire/config.pbtxt").write_text(
        f"""backend: "python" max_batch_size: 256 {batching}
        input [{{name: "code" data_type: TYPE_UINT8 dims: 2}}, {{name: "key" data_type: TYPE_STRING dims: 1}}]
        output [{{name: "label" data_type: TYPE_STRING dims: 1}}]"""
    )
    libraries = python_setting(venv, "LIBDIR")
    variables = f"PATH={venv}/bin:{os.environ['PATH']} LD_LIBRARY_PATH={libraries}"
    with serving(
        f"env {variables} {home}/bin/tritonserver --model-repository {models} --backend-directory {home}/backends "
        "--allow-http false --allow-metrics false --grpc-address 127.0.0.1 --grpc-port PORT"
    ) as server:
        yield server


@contextlib.contextmanager
def mlserver(venv: Path, batch: int) -> Iterator[Running]:
    port, directory = free_port(), Path(tempfile.mkdtemp(dir="."))
    shutil.copytree(ROOT / "bench/peers", directory, dirs_exist_ok=True)
    ports = {"host": "127.0.0.1", "grpc_port": port, "http_port": free_port()}
    lean = {"debug": False, "parallel_workers": 0, "metrics_endpoint": None}
    model = {"name": "sidewire", "implementation": "for_mlserver.Model"}
    batching = {"max_batch_size": batch, "max_batch_time": 0.001}
    (directory / "settings.json").write_text(json.dumps(ports | lean))
    (directory / "model-settings.json").write_text(json.dumps(model | batching))
    with serving(f"{venv}/bin/mlserver start {directory}", port) as server:
        yield server


def request(lines: list[dict[str, str]]) -> bytes:
    keys = b"".join(struct.pack("<I", len(line["key"])) + line["key"].encode() for line in lines)
    message = pb.ModelInferRequest(model_name="sidewire")
    message.inputs.add(name="code", datatype="UINT8", shape=[len(lines), 2])
    message.inputs.add(name="key", datatype="BYTES", shape=[len(lines), 1])
    message.outputs.add(name="label")
    message.raw_input_contents.extend(
        [bytes.fromhex("".join(line["code"] for line in lines)), keys]
    )
    return bytes(message.SerializeToString())


def call(server: Running, path: str, body: bytes) -> bytes:
    with grpc.insecure_channel(f"127.0.0.1:{server.port}") as channel:
        return bytes(channel.unary_unary(path)(body))


def labels(reply: bytes) -> list[str]:
    raw, found = pb.ModelInferResponse.FromString(reply).raw_output_contents[0], []
    while raw:
        end = 4 + struct.unpack_from("<I", raw)[0]
        found.append(raw[4:end].decode())
        raw = raw[end:]
    return found


def load(
    server: Running, path: str, body: bytes, in_flight: int, pace: str = f"-D{SECONDS}"
) -> tuple[float, float]:
    """Requests for each server CPU-second, and the median latency in microseconds."""
    Path("body").write_bytes(struct.pack(">BI", 0, len(body)) + body)
    Path("latencies").unlink(missing_ok=True)
    before = server.cpu_seconds()
    report = run(
        f"h2load {pace} -m{in_flight} -d body --log-file latencies -H content-type:application/grpc -H te:trailers {server.url}{path}"
    ).out
    cpu = server.cpu_seconds() - before
    done, data = (
        int(re.findall(pattern, report)[0]) for pattern in (r"(\d+) succeeded", r"\((\d+)\) data")
    )
    # gRPC reports a failure with HTTP's 200, but then sends no message.
    if data < done * (5 + len(call(server, path, body))) or not done:
        raise SystemExit(f"some requests failed:\n{report}")
    return done / cpu, statistics.median(np.loadtxt("latencies", usecols=2))


def check(server: Running, codes: list[dict[str, str]], expected: list[str]) -> None:
    parts = (request(codes[start : start + 250]) for start in range(0, len(codes), 250))
    if [label for part in parts for label in labels(call(server, INFER, part))] != expected:
        raise SystemExit("its labels are not predict's")


def measure(server: Running, codes: list[dict[str, str]]) -> list[float]:
    """Requests a CPU-second singly, samples a CPU-second in batches, and the latency."""
    one, many = request(codes[:1]), request(codes[:256])
    return [
        load(server, INFER, one, 32)[0],
        256 * load(server, INFER, many, 4)[0],
        load(server, INFER, one, 1)[1],
    ]


def streamed(flags: str, program: str) -> float:
    """Durable results for each server CPU-second."""
    with cloud(program=program) as server:
        before = server.cpu_seconds()
        report = run(f"sidewire bench --cloud {server.url} --bytes 2 --duration 4s {flags}").json()
        return float(report["samples"] / (server.cpu_seconds() - before))


def prepare() -> list[dict[str, str]]:
    """Writes the side rows for the peers, and gives the codes of the test rows."""
    os.environ["BENCH_DIRECTORY"] = os.getcwd()
    rows, fields = (
        pandas.read_csv(TEST),
        json.loads(Path("model/manifest.json").read_text())["side"],
    )
    np.savez(
        "side.npz",
        key=np.array(rows.id, "U"),
        side=rows[[field["column"] for field in fields]].to_numpy("f4"),
    )
    return run(
        f"sidewire edge --model model --input {TEST} --key id --bytes 2 --print-codes"
    ).lines()


def main(triton_venv: Path, mlserver_venv: Path, echo: Path, *released: Path) -> None:
    ours = {f"Sidewire at {path}": str(path) for path in released} | {"Sidewire": "sidewire"}
    # The earliest release trains, since every later one opens its bundles.
    train_landsat(next(iter(ours.values())))
    codes = prepare()
    expected = [line["label"] for line in run(f"sidewire predict model {TEST} --bytes 2").lines()]

    starts: dict[str, contextlib.AbstractContextManager[Running]] = {
        "Triton": triton(triton_venv, ""),
        "Triton, dynamic batching": triton(triton_venv, "dynamic_batching {}"),
        "Triton, batching with a 1 ms delay": triton(
            triton_venv, "dynamic_batching {max_queue_delay_microseconds: 1000}"
        ),
        "MLServer": mlserver(mlserver_venv, 0),
        "MLServer, adaptive batching": mlserver(mlserver_venv, 32),
    }
    peers = len(starts)
    starts |= {name: cloud(program=program) for name, program in ours.items()}
    with contextlib.ExitStack() as stack:
        servers = {name: stack.enter_context(start) for name, start in starts.items()}
        bare = stack.enter_context(serving(f"{echo} 127.0.0.1:PORT model/manifest.json"))
        for name in ours:
            run(f"sidewire side {TEST} --key id --cloud {servers[name].url}")
        for server in servers.values():
            check(server, codes, expected)
        # A shared machine's speed drifts, so the servers take turns, and medians are compared.
        turns, floors, streams = [], [], []
        for _ in range(ROUNDS):
            turns.append([measure(server, codes) for server in servers.values()])
            floors.append(load(bare, "/grpc.health.v1.Health/Check", b"", 1)[1])
            streams.append(
                [[streamed(flags, program) for program in ours.values()] for flags in STREAMS]
            )
    figures = np.median(turns, axis=0)
    single, _, latency = figures[-1]
    singles, batches, latencies = figures[:peers].T
    floor = np.median(floors)
    durable = np.median(streams, axis=0)
    stream, batched = durable[:, -1]

    table(
        ["Durable samples a CPU-second", *ours],
        [
            [flags, *(f"{figure:,.0f}" for figure in row)]
            for flags, row in zip(STREAMS, durable, strict=True)
        ],
    )
    table(
        ["Server", "Unary, 32 in flight", "Samples in calls of 256", "p50, µs"],
        [
            [name, *(f"{figure:,.0f}" for figure in row)]
            for name, row in zip(servers, figures, strict=True)
        ],
    )
    ratios = [
        ("Unary, 32 in flight", single, max(singles)),
        ("Stream, one sample a message, durable", stream, max(singles)),
        ("Stream, batches of 256, durable", batched, max(batches)),
        ("Unary p50, µs", latency, min(latencies)),
        ("Unary p50 beside a bare tonic call, µs", latency, floor),
    ]
    table(
        ["Measure", "Sidewire", "Best peer", "Ratio"],
        [[name, f"{own:,.0f}", f"{peer:,.0f}", f"{own / peer:.2f}"] for name, own, peer in ratios],
    )


if __name__ == "__main__":
    paths = [Path(argument).absolute() for argument in sys.argv[1:]]
    with scratch():
        main(*paths)
