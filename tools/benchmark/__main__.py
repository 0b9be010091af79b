"""Measures kvgate beside its peers and the kernel's floor, and prints Markdown tables."""

import argparse
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path

from tools.benchmark import buckets, foundationdb, migration, proxy, replication, shared, things
from tools.benchmark.cases import CASES, SERVERS
from tools.benchmark.measure import Setup, measure
from tools.benchmark.report import render
from tools.benchmark.servers import BenchError

BUILD = Path(__file__).resolve().parents[2] / "zig-out"
FILTERS = ("protocol", "operation", "shape", "durability")
# What is measured beside the requests' throughput. Each returns a section of Markdown.
FEATURES: dict[str, Callable[[Setup], str]] = {
    "buckets": buckets.measure,
    "fdb": foundationdb.measure,
    "migration": migration.measure,
    "proxy": proxy.measure,
    "replication": replication.measure,
    "shared": shared.measure,
    "things": things.measure,
}
PARTS = ["requests", *FEATURES]


def at_least(least: float, kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= kind(text) < 2**32:
            raise argparse.ArgumentTypeError(f"must be at least {least}, and below {2**32}")
        return kind(text)

    return number


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tools/bench", description=__doc__)
    add = parser.add_argument
    add("--part", nargs="+", choices=PARTS, help="default: all, or with a filter, requests")
    for name in FILTERS:
        choices = list(dict.fromkeys(str(getattr(case, name)) for case in CASES))
        add(f"--{name}", nargs="+", choices=choices, default=choices, help="default: all")
    add("--server", nargs="+", choices=SERVERS, default=SERVERS, help="default: all")
    add("--records", type=at_least(10, int), default=1_000_000, help="default: one million")
    add("--seconds", type=at_least(0.001, float), default=0.8, help="of each run; default: 0.8")
    add("--runs", type=at_least(1, int), default=3, help="to take the median of; default: 3")
    add("--kvgate", type=Path, default=BUILD / "bin/kvgate", help="another build to measure")
    add("--folder", type=Path, default=BUILD / "bench", help="for data; default: zig-out/bench")
    return parser


def main() -> None:
    parser = make_parser()
    options = parser.parse_args()
    cases = [
        case
        for case in CASES
        if all(str(getattr(case, name)) in getattr(options, name) for name in FILTERS)
    ]
    if not cases:
        parser.error("no case has all of those; docs/performance.md lists the cases")
    cores = sorted(os.sched_getaffinity(0))
    setup = Setup(
        kvgate=options.kvgate.resolve(),
        loadgen=BUILD / "bin/kvgate-loadgen",
        folder=options.folder.resolve(),
        servers=list(dict.fromkeys(options.server)),
        records=options.records,
        seconds=options.seconds,
        runs=options.runs,
        # Neighbouring numbers are often two threads of one core.
        server_core=cores[-1],
        generator_core=cores[0],
        database_core=cores[(len(cores) - 1) // 2],
    )
    # Unwinding is what stops the servers and removes their data.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        setup.folder.mkdir(parents=True, exist_ok=True)
        is_filtered = len(cases) < len(CASES) or options.server != SERVERS
        for part in options.part or (["requests"] if is_filtered else PARTS):
            if part in FEATURES:
                print(FEATURES[part](setup), end="\n\n")
            else:
                print(render(setup, cases, measure(setup, cases)), end="\n\n")
    except (BenchError, OSError) as error:
        sys.exit(f"tools/bench: {error}")
    except KeyboardInterrupt:
        sys.exit("tools/bench: interrupted")


if __name__ == "__main__":
    main()
