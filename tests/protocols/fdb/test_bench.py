import subprocess
import sys

import pytest

from tests.protocols.fdb import launch
from tests.support.gateway import KVGATE, ROOT


def test_the_benchmark_has_its_figures(tmp_path):
    if launch.sanitizer_environment():
        pytest.skip("the benchmark's clients are built without a sanitizer's runtime")
    options = ["--part=fdb", "--records=205", "--seconds=0.005", "--runs=1"]
    command = [sys.executable, "-m", "tools.benchmark", "--kvgate", KVGATE, "--folder", tmp_path]
    said = subprocess.check_output([*command, *options], cwd=ROOT, text=True)
    rows = [line.split(" | ") for line in said.splitlines() if line.startswith("| `")]
    assert [row[1].split()[0] for row in rows] == ["reads,", "writes,", "leaderboard"] * 2
    assert all(float(cell.replace(",", "")) > 0 for row in rows for cell in row[2:4])
