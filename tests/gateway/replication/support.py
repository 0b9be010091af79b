"""Records in a Tarantool space, by which the tests of replication and backup see a node's data."""

import contextlib
import json

import tarantool

from tests.support.cluster import Cluster, kvgate


def cluster_in(folder, *listeners, **sections):
    return Cluster(folder, "tarantool", *listeners, **sections)


@contextlib.contextmanager
def connected(node, **options):
    client = tarantool.Connection(
        "127.0.0.1", node.ports["tarantool"], reconnect_max_attempts=0, **options
    )
    try:
        yield client
    finally:
        client.close()


def lua(node, code, *arguments):
    with connected(node) as client:
        return list(client.eval(code, *arguments).data)


def create(node, space="items", if_not_exists=False):
    lua(
        node,
        """
        local name, lenient = ...
        local space = box.schema.space.create(name, {if_not_exists = lenient})
        space:create_index('primary', {if_not_exists = lenient})
        space:create_index('by_text',
            {parts = {{2, 'string'}}, unique = false, if_not_exists = lenient})
        """,
        space,
        if_not_exists,
    )
    return node


def fill(node, first, last, text="v", space="items"):
    lua(
        node,
        """
        local space, first, last, text = ...
        for key = first, last, 500 do
            box.begin()
            for at = key, math.min(key + 499, last) do
                box.space[space]:replace{at, text}
            end
            box.commit()
        end
        """,
        space,
        first,
        last,
        text,
    )
    return node


def put(node, key, text="v"):
    with connected(node) as client:
        client.replace("items", [key, text])


def rows(node, space="items", **options):
    with connected(node) as client:
        return client.select(space, **options).data


def keys(node):
    return [row[0] for row in rows(node)]


def dump(node, *options):
    """Every collection, record and saved user, headers included."""
    outcome = kvgate("dump", node.config_path, *options)
    assert outcome.returncode == 0, outcome.stderr
    return [json.loads(line) for line in outcome.stdout.splitlines()]


def churn(node, megabytes):
    """Moves the journal on by so much, with few records."""
    lua(
        node,
        """
        local space = box.schema.space.create('churn', {if_not_exists = true})
        space:create_index('primary', {if_not_exists = true})
        local text = string.rep('x', 1024 * 1000)
        for at = 1, ... do space:replace{at % 2, text} end
        """,
        megabytes,
    )
