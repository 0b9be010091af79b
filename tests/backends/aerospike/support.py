"""A gateway in front of an Aerospike server, and what either of them holds."""

import os
import re

from tests.gateway.migration import support as migration
from tests.protocols.aerospike.clients import PATIENT, address_of, connect, info

REAL = os.environ.get("KVGATE_TEST_AEROSPIKE")
QUIET = "200ms"


def put_in_front(gateway, *nodes, **settings):
    addresses = ["{}:{}".format(*address_of(node)) for node in nodes]
    gateway.config["stores"] = {
        "old": {"type": "aerospike", "address": addresses, "timeout": "30s", **settings},
        "new": {"type": "memory"},
    }
    gateway.config["routes"] = [{"match": "aerospike/*", "store": "old"}]
    return gateway


def drive_to(gateway, phase, **migrate):
    return migration.drive_to(gateway, phase, quiet=QUIET, **migrate)


def await_blocker(gateway, kind, text):
    def is_shown(found):
        return any(each["kind"] == kind and text in each["text"] for each in found["blockers"])

    return migration.await_status(gateway, is_shown)


def records(server, set_name=None):
    """Each record's set, stored key, generation and bins, by its digest. One that expires has no
    generation here, as a slow flow back may need a further touch to get its void-time right."""
    with connect(server) as client:
        rows = client.query("test", set_name).results(PATIENT)
    return {
        bytes(digest): (in_set, key, None if 0 < meta["ttl"] < 2**31 else meta["gen"], bins)
        for (_, in_set, key, digest), meta, bins in rows
    }


def schema(server):
    """The indexes and the modules."""
    indexes = re.sub(":state=..", "", info(server, "sindex-list:b64=true").lower())
    return {*indexes.split(";"), *info(server, "udf-list").split(";")} - {""}
