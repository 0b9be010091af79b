"""That the benchmark of replicas runs. Nothing here depends on speed."""

import subprocess
import sys

from tests.support.gateway import KVGATE, ROOT


def test_a_replica_has_its_figures(tmp_path):
    options = "--part=replication --records=200 --seconds=0.005 --runs=1 --server memory"
    command = [sys.executable, "-m", "tools.benchmark", "--kvgate", KVGATE, "--folder", tmp_path]
    said = subprocess.check_output([*command, *options.split()], cwd=ROOT, text=True)
    rows = [line.split(" | ") for line in said.splitlines() if line.startswith("| kvgate")]
    assert [row[0] for row in rows] == ["| kvgate", "| kvgate, `copies: 2`"]
    assert all(float(cell.split()[0].replace(",", "")) > 0 for row in rows for cell in row[1:4])
    assert list(tmp_path.iterdir()) == []
