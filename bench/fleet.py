"""The cloud under many devices and many keys. Usage: python3 bench/fleet.py"""

from common import Running, cloud, run, scratch, serving, table, train_landsat


def simulate(server: Running, name: str, flags: str, store: Running | None = None) -> list[str]:
    def cpu_seconds() -> float:
        return server.cpu_seconds() + (store.cpu_seconds() if store else 0)

    before = cpu_seconds()
    report = run(f"sidewire bench --cloud {server.url} --bytes 2 {flags}").json()
    return [
        name,
        f"{report['samples_per_second']:,.0f}",
        f"{1e6 * (cpu_seconds() - before) / report['samples']:.1f}",
        f"{report['p99_ms']:.0f}",
        f"{server.mib():.0f}",
        f"{report['socket_bytes_per_sample']:.1f}",
    ]


def main() -> None:
    train_landsat()
    fleet, rows = "--devices 10000 --rate 1 --duration 20s", []
    with cloud() as server:
        rows.append(simulate(server, "10,000 devices, a sample a second, SQLite", fleet))
    redis = (
        "redis-server --bind 127.0.0.1 --port PORT --appendonly yes --appendfsync always --save ''"
    )
    with serving(redis) as store, cloud(f"--store redis://127.0.0.1:{store.port}") as server:
        rows.append(simulate(server, "The same on Redis, with its CPU", fleet, store))
        used = run(f"redis-cli -p {store.port} MEMORY USAGE {{sidewire}}:results").out
        print(f"Redis holds {int(used) / 200_000:.0f} bytes a result.\n")
    for keys, cache, filling in [
        (100_000, "256MiB", 6),
        (1_000_000, "256MiB", 15),
        (1_000_000, "1GiB", 60),
    ]:
        flags = f"--devices 4 --batch 256 --in-flight 8 --keys {keys}"
        with cloud(f"--cache {cache}") as server:
            simulate(
                server,
                "loading, and filling the cache",
                f"{flags} --duration {filling}s",
            )
            name = f"{keys:,} keys at random, `--cache {cache}`"
            rows.append(simulate(server, name, f"{flags} --side-loaded --duration 5s"))
    table(
        [
            "Load",
            "Samples a second",
            "CPU a sample, µs",
            "p99, ms",
            "Peak MiB",
            "Bytes up a sample",
        ],
        rows,
    )


if __name__ == "__main__":
    with scratch():
        main()
