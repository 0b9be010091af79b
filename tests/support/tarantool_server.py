"""Debian's real Tarantool, on a loopback port and in a folder of its own."""

import shutil
import subprocess
from pathlib import Path

import tarantool

from tests.support.gateway import free_port, until

LOGIN = {"user": "gate", "password": "gate-secret"}


class TarantoolServer:
    """`script` runs at each start, before anyone can connect. The user of LOGIN has every right."""

    def __init__(self, folder, script="", settings=""):
        self.folder, self.port = Path(folder), free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.folder.mkdir(parents=True)
        (self.folder / "application.lua").write_text(script)
        (self.folder / "start.lua").write_text(f"""
            box.cfg{{feedback_enabled = false, memtx_memory = 2^27, {settings}}}
            if not box.info.ro and not box.schema.user.exists('{LOGIN["user"]}') then
                box.schema.user.create('{LOGIN["user"]}', {{password = '{LOGIN["password"]}'}})
                box.schema.user.grant('{LOGIN["user"]}', 'super')
            end
            dofile('application.lua')
            box.cfg{{listen = '{self.address}'}}
            io.open('ready', 'w'):close()""")
        self.process = None

    def start(self):
        ready = self.folder / "ready"
        ready.unlink(missing_ok=True)
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                [shutil.which("tarantool"), "start.lua"], cwd=self.folder, stderr=log
            )
        until(lambda: ready.exists() or self.process.poll() is not None)
        assert ready.exists(), (self.folder / "log").read_text()
        return self

    def kill(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()
        self.process = None

    def store(self, **keys):
        """Its section of `stores`."""
        return {"type": "tarantool", "address": self.address, **LOGIN, **keys}

    def connect(self, **login):
        return tarantool.Connection(
            "127.0.0.1", self.port, reconnect_max_attempts=0, **(login or LOGIN)
        )

    def eval(self, code, *arguments):
        client = self.connect()
        try:
            return client.eval(code, arguments).data
        finally:
            client.close()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
