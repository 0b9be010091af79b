"""A client of the admin listener, which holds every reply to the OpenAPI file."""

import base64
import http.client
import json
import re
import urllib.parse
from dataclasses import dataclass

import jsonschema
import yaml

from tests.support.gateway import ROOT, open_http

SPEC_PATH = ROOT / "gateway/admin/openapi.yaml"
SPEC = yaml.safe_load(SPEC_PATH.read_text())


def _strict(node):
    """An object has no members but those described, and all of them unless `required` says less."""
    if isinstance(node, list):
        return [_strict(item) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        _, _, kind, name = node["$ref"].split("/")
        return _strict(SPEC["components"][kind][name])
    strict = {key: _strict(value) for key, value in node.items()}
    if "properties" in node:
        return {"required": list(node["properties"]), "additionalProperties": False, **strict}
    return strict


def check_against_spec(method, path, query, status, content_type, document):
    [described] = [
        methods[method.lower()]
        for pattern, methods in SPEC["paths"].items()
        if re.fullmatch(re.sub(r"{\w+}", "[^/]+", pattern), path)
    ]
    assert set(query) <= {parameter["name"] for parameter in described.get("parameters", [])}
    responses = described["responses"]
    response = _strict(responses.get(str(status)) or responses["default"])
    jsonschema.validate(document, response["content"][content_type]["schema"])


def basic(user, password):
    return {"Authorization": "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()}


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: object


class Admin:
    """`headers` go with every request. `context` is for TLS."""

    def __init__(self, gateway, headers=None, context=None):
        self.port, self.headers, self.context = gateway.ports["admin"], headers or {}, context

    def open(self, method, path, body=None, **query):
        connection = open_http(self.port, self.context)
        target = f"{path}?{urllib.parse.urlencode(query)}"
        connection.request(method, target, body, {**self.headers, "Connection": "close"})
        return connection.getresponse()

    def send(self, method, path, body=None, **query):
        with self.open(method, path, body, **query) as response:
            text = response.read().decode()
        kind = response.headers.get_content_type()
        document = json.loads(text) if kind == "application/json" else text
        if kind != "text/html":  # A refusal of another site comes before any endpoint.
            check_against_spec(method, path, query, response.status, kind, document)
        return Reply(response.status, response.headers, document)

    def get(self, path, **query):
        reply = self.send("GET", path, **query)
        assert reply.status == 200, reply.body
        return reply.body

    def refusal(self, method, path, body=None, **query):
        reply = self.send(method, path, body, **query)
        return reply.status, reply.body["error"]["message"]

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        samples = re.findall(rf"^kvgate_{name}({{.*}})? (\S+)$", self.get("/metrics"), re.M)
        wanted = [f'{label}="{value}"' for label, value in labels.items()]
        return sum(float(value) for has, value in samples if all(pair in has for pair in wanted))
