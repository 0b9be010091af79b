"""A gateway that speaks Tarantool, and clients of it."""

import argparse
from pathlib import Path

import tarantool

from tests.protocols.tarantool.oracle.replay import CaseRun
from tests.support.gateway import Gateway

ADMIN = {"user": "tester", "password": "secret"}
USERS = {"tester": {"password": "secret", "grants": {"tarantool/*": "admin"}}}


def tarantool_gateway(folder, init=None, store="memory", users=USERS, **section):
    """Not yet started. `init` is the text of the operator's script."""
    gateway = Gateway(folder, "tarantool", store=store, users=dict(users), tarantool=section)
    if init is not None:
        (Path(folder) / "init.lua").write_text(init)
        section["init"] = "init.lua"
    return gateway


def connect(gateway, user="tester", password="secret"):
    return tarantool.Connection(
        "127.0.0.1",
        gateway.ports["tarantool"],
        user=user,
        password=password,
        socket_timeout=60,
        reconnect_max_attempts=0,
    )


def replay_options(gateway, timeout=20.0):
    return argparse.Namespace(
        address=("127.0.0.1", gateway.ports["tarantool"]),
        timeout=timeout,
        record=False,
        codes_only=False,
        **ADMIN,
    )


def raw_link(gateway, label="main"):
    """A connection that sends packets as they are given. Labels from "guest" do not log in."""
    return CaseRun(replay_options(gateway)).connection(label)
