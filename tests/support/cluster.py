"""Gateways that replicate each other, and the commands that work on them."""

import contextlib
import json
import subprocess
import time
import urllib.request
from pathlib import Path

from tests.support.gateway import KVGATE, START_TIMEOUT_S, Gateway, free_port

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def kvgate(*arguments, **options):
    """Runs a command, and returns its outcome with the output as text, unless `text` is False."""
    options.setdefault("text", True)
    return subprocess.run(
        [KVGATE, *map(str, arguments)], capture_output=True, timeout=120, check=False, **options
    )


class Node(Gateway):
    """A gateway with a replication listener."""

    def __init__(self, folder, *listeners, upstream=None, copies=1, **sections):
        # A busy machine must not pass for a lost node.
        replication = {"timeout": "20s", **sections.pop("replication", {})}
        super().__init__(folder, *listeners, **sections)
        self.ports["replication"] = free_port()
        self.address = f"127.0.0.1:{self.ports['replication']}"
        self.config["replication"] = {"listen": self.address, **replication}
        if upstream is not None:
            self.config["replication"]["primary"] = upstream.address
        if copies > 1:
            self.config["routes"] = [{**route, "copies": copies} for route in self.config["routes"]]
        self.data_dir = self.folder / "data"

    def status(self):
        """GET /api/replication, or {} while it does not answer, as when it restarts on a copy."""
        url = f"http://127.0.0.1:{self.ports['admin']}/api/replication"
        try:
            with _direct.open(url, timeout=30) as reply:
                return json.load(reply)
        except OSError:
            return {}

    def await_status(self, condition=lambda _: True, **wanted):
        deadline = time.monotonic() + START_TIMEOUT_S
        while not (
            (found := self.status()) and wanted.items() <= found.items() and condition(found)
        ):
            assert self.process.poll() is None, self.log()
            assert time.monotonic() < deadline, f"{found}\n{self.log()}"
            time.sleep(0.005)
        return found

    def catch_up_with(self, primary):
        """Until it serves all that `primary` has committed by now."""
        ahead = primary.await_status()
        self.await_status(
            lambda own: own["position"] >= ahead["position"] and self.is_ready(),
            state="following",
            epoch=ahead["epoch"],
        )
        return self

    def try_promote(self, *options):
        return kvgate("promote", self.config_path, *options)

    def promote(self, *options):
        outcome = self.try_promote(*options)
        assert outcome.returncode == 0, f"{outcome.stderr}\n{self.log()}"
        return outcome.stdout

    def set_aside(self):
        """The lines of its files of set-aside writes."""
        files = sorted(self.data_dir.glob("set-aside-*.jsonl"))
        return [json.loads(line) for file in files for line in file.read_text().splitlines()]


class Cluster(contextlib.ExitStack):
    """Makes nodes that have the same listeners and sections, and stops them at its end.

    with Cluster(tmp_path, "riak_http", copies=2) as cluster:
        primary = cluster.add().start()
        replica = cluster.add(primary).start()
        replica.promote()
    """

    def __init__(self, folder, *listeners, **sections):
        super().__init__()
        self.folder, self.listeners, self.sections = Path(folder), listeners, sections
        self.nodes = []

    def add(self, upstream=None, **sections):
        """A node that is not started. `upstream` is anything with an `address`."""
        folder = self.folder / f"node{len(self.nodes)}"
        node = Node(folder, *self.listeners, upstream=upstream, **{**self.sections, **sections})
        self.nodes.append(node)
        self.callback(node.stop)
        return node
