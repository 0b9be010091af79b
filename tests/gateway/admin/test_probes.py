"""The admin listener's probes."""

import http.client

import pytest


@pytest.fixture
def ask(make_gateway):
    gateway = make_gateway("riak_http").start()
    connection = http.client.HTTPConnection("127.0.0.1", gateway.ports["admin"], 30)

    def send(method, path, **headers):
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode()

    return send


def test_probes_answer_reads_alone(ask):
    for path in ("/healthz", "/readyz", "/readyz?verbose"):
        assert ask("GET", path) == (200, "ok\n")
        assert ask("HEAD", path) == (200, "")
        assert ask("POST", path)[0] == 405
    assert ask("GET", "/nothing")[0] == 404


def test_other_origins_are_refused_and_their_text_stays_text(ask):
    assert ask("GET", "/healthz", Origin="http://evil.example")[0] == 403
    status, page = ask("GET", "/healthz", Host="<script>evil.example")
    assert (status, "evil.example" in page, "<script>" in page) == (403, True, False)
