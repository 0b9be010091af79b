"""Runs kvgate's commands, and stores and reads records through its Riak listener."""

import http.client
import os
import subprocess

from tests.support.gateway import KVGATE


def kvgate(*arguments, cwd=None, **environment):
    return subprocess.run(
        [KVGATE, *arguments],
        capture_output=True,
        text=True,
        timeout=60,
        cwd=cwd,
        env={**os.environ, **environment},
    )


def request(port, method, path, body=None, headers=()):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        connection.request(method, path, body, {"Content-Type": "text/plain", **dict(headers)})
        reply = connection.getresponse()
        return reply.status, reply.read()
    finally:
        connection.close()


def put(gateway, bucket, value=b"value"):
    return request(gateway.ports["riak_http"], "PUT", f"/buckets/{bucket}/keys/k", value)[0]


def get(gateway, bucket, headers=()):
    return request(gateway.ports["riak_http"], "GET", f"/buckets/{bucket}/keys/k", None, headers)
