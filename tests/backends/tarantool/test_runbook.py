"""docs/leaving-tarantool.md, followed as it is written while a client writes."""

import os
import re
import subprocess

import yaml

from tests.backends.tarantool.support import APP, ITEMS, QUIET, connect
from tests.gateway.migration.support import status
from tests.support.gateway import KVGATE, ROOT

MANUAL = (ROOT / "docs/leaving-tarantool.md").read_text()


def test_the_runbook(real, before):
    runbook = MANUAL.partition("\n## Runbook\n")[2].partition("\n## ")[0]
    (_, login), (_, start), *blocks = re.findall(r"```(\w+)\n(.*?)```", runbook, re.DOTALL)
    server = real(ITEMS + login)
    gateway = before(server)
    (gateway.folder / "app.lua").write_text("box.cfg{}" + ITEMS)
    first = yaml.safe_load(start.replace("127.0.0.1:3301", server.address))
    gateway.config |= first | {"listen": gateway.config["listen"]}
    environment = {**os.environ, "PATH": f"{KVGATE.parent}:{os.environ['PATH']}"}
    phases, written = [], []
    with connect(gateway.start(), **APP) as client:
        for key, (language, text) in enumerate(blocks, 1000):
            written += client.insert("items", (key, language)).data
            assert client.call("double", key).data == [2 * key]
            if language == "yaml":
                gateway.config |= yaml.safe_load(text)
                gateway.config["routes"][0]["migrate"]["quiet"] = QUIET
                gateway.write_config()
                continue
            subprocess.run(
                ["sh", "-ec", text], cwd=gateway.folder, env=environment, check=True, timeout=60
            )
            if "reload" in text:
                phases.append(status(gateway)["phase"])
    assert phases == ["verified", "switched", "verified", "done"]
    server.kill()
    with connect(gateway, **APP) as client:
        assert client.select("items").data[100:] == written
