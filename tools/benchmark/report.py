"""The results, as Markdown."""

import os
import platform
import re
import statistics
import subprocess
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from tools.benchmark.cases import (
    FLOOR,
    LOCAL_SERVERS,
    LOG,
    MEMORY,
    PROXIES,
    TARANTOOL,
    TWEMPROXY,
    UNMETERED,
    Case,
)
from tools.benchmark.measure import Results, Sample, Setup

TITLES = {
    MEMORY: "kvgate memory",
    LOG: "kvgate log",
    TARANTOOL: "Tarantool",
    FLOOR: "Floor",
    UNMETERED: "No metrics",
}
RATIOS = [(MEMORY, TARANTOOL), (LOG, TARANTOOL), (MEMORY, FLOOR), (MEMORY, UNMETERED)]


def table(labels: Sequence[str], figures: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---"] * len(labels) + ["---:"] * len(figures)
    return "\n".join(f"| {' | '.join(row)} |" for row in [[*labels, *figures], rule, *rows])


def rates(cases: Sequence[Case], results: Results, rate: Callable[[Sample], float]) -> str:
    medians = {key: statistics.median(map(rate, runs)) for key, runs in results.samples.items()}
    servers = [name for name in LOCAL_SERVERS if any((case, name) in medians for case in cases)]
    ratios = [pair for pair in RATIOS if set(pair) <= set(servers)]

    def row(case: Case) -> list[str]:
        found = {name: medians[case, name] for name in servers if (case, name) in medians}
        return [
            *(case.protocol, case.operation, str(case.shape), case.durability),
            *(f"{found[name] / 1000:,.1f}" if name in found else "" for name in servers),
            *(f"{found[a] / found[b]:.2f}" if {a, b} <= set(found) else "" for a, b in ratios),
        ]

    return table(
        ["Protocol", "Operation", "Shape", "Durability"],
        [*(TITLES[name] for name in servers), *(f"{a} / {TITLES[b]}" for a, b in ratios)],
        map(row, cases),
    )


def proxies(cases: Sequence[Case], results: Results) -> str:
    def median(case: Case, name: str, figure: str) -> float:
        return statistics.median(float(getattr(run, figure)) for run in results.samples[case, name])

    def row(case: Case, name: str) -> list[str]:
        rate = median(case, name, "per_cpu_second")
        compared = name != TWEMPROXY and (case, TWEMPROXY) in results.samples
        return [
            *(case.operation, str(case.shape), name if name == TWEMPROXY else f"kvgate {name}"),
            f"{rate / 1000:,.1f}",
            f"{rate / median(case, TWEMPROXY, 'per_cpu_second'):.2f}" if compared else "",
            f"{median(case, name, 'per_second') / 1000:,.1f}",
            f"{median(case, name, 'database_microseconds'):.2f}",
        ]

    return table(
        ["Operation", "Shape", "Proxy"],
        [
            "Thousands per proxy CPU-second",
            "/ twemproxy",
            "Thousands per second",
            "Database µs each",
        ],
        (row(case, name) for case in cases for name in PROXIES if (case, name) in results.samples),
    )


def memory_use(results: Results) -> str:
    sizes = results.bytes_a_record
    servers = [name for name in LOCAL_SERVERS if any(name == server for _, server in sizes)]
    rows = (
        [
            protocol,
            *(f"{sizes[protocol, s]:.0f}" if (protocol, s) in sizes else "" for s in servers),
        ]
        for protocol in dict.fromkeys(protocol for protocol, _ in sizes)
    )
    return table(["Protocol"], [TITLES[name] for name in servers], rows)


def first_line(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True).splitlines()[0]


def conditions(setup: Setup) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    ram_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    filesystem = first_line("findmnt", "--noheadings", "-o", "FSTYPE", "--target", setup.folder)
    versions = [first_line(setup.kvgate, "--version")]
    if TARANTOOL in setup.servers:
        versions.append(first_line("tarantool", "--version"))
    if TWEMPROXY in setup.servers:
        said = subprocess.run(["nutcracker", "--version"], capture_output=True, text=True).stderr
        versions.append(said.splitlines()[0].removeprefix("This is "))
    cores = (
        "Server and generator share one core"
        if setup.server_core == setup.generator_core
        else "The server is on one core and the generator on another"
    )
    return (
        f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores, {ram_gib:.0f} GiB, "
        f"Linux {platform.release()}, data on {filesystem}. {'; '.join(versions)}.\n"
        f"{cores}. {setup.records:,} records of 100 bytes; "
        f"medians of {setup.runs} runs of {setup.seconds:g} s."
    )


def render(setup: Setup, cases: Sequence[Case], results: Results) -> str:
    sections = [conditions(setup)]
    if set(setup.servers) & set(LOCAL_SERVERS):
        sections += [
            "### Thousands of operations per server CPU-second",
            rates(cases, results, lambda sample: sample.per_cpu_second),
            "### Thousands of operations per second",
            rates(cases, results, lambda sample: sample.per_second),
            "### Bytes of RAM a record",
            memory_use(results),
        ]
    if any(name in PROXIES for _, name in results.samples):
        sections += ["### In front of a database", proxies(cases, results)]
    return "\n\n".join(sections)
