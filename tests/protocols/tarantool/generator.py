"""Seeded requests, and the spaces that they are for.

They stay clear of what Tarantool itself has changed between Debian's 2.6 and the 3.3 that kvgate
speaks; docs/tarantool.md has that list.
"""

import itertools
import random
from dataclasses import dataclass, field

import msgpack

from tests.protocols.tarantool.oracle.replay import (
    BODY_KEYS,
    ITERATORS,
    NO_LIMIT,
    REQUEST_TYPES,
    pack_decimal,
)

SPACE_ID = 600
SCALARS = ["unsigned", "integer", "string", "number", "boolean", "scalar", "uuid", "decimal"]
WORDS = ["", "a", "A", "ab", "á", "b", "Ё", "ё", "е", "a\0", "zz", "10", "9"]
DECIMALS = [
    msgpack.unpackb(pack_decimal(text))
    for text in ["0", "1", "1.0", "-1.5", "2.25", "3", "1E+20", "0.001", "-7"]
]
UUIDS = [msgpack.ExtType(2, bytes([n, 0, 0, 1, 0, n, 64, 0, 128] + [n] * 7)) for n in (0, 1, 200)]
TREE_ITERATORS = ["EQ", "REQ", "ALL", "LT", "LE", "GE", "GT"]
ITERATORS_OF = {
    "TREE": TREE_ITERATORS,
    "HASH": ["EQ", "EQ", "ALL"],
    "BITSET": ["EQ", "ALL", "BITS_ALL_SET", "BITS_ANY_SET", "BITS_ALL_NOT_SET"],
    "RTREE": ["EQ", "ALL", "LT", "LE", "GE", "GT", "OVERLAPS"],
}
# After the scalars: bits, a box, a document, and one that has no type.
SCALAR_COUNT, BITS, BOX, DOCUMENT, FREE, FIELD_COUNT = 4, 4, 5, 6, 7, 8


@dataclass
class Request:
    op: str
    body: dict
    unordered: bool = False

    def packed(self, sync):
        body = {BODY_KEYS[name]: value for name, value in self.body.items()}
        packet = msgpack.packb({0: REQUEST_TYPES[self.op], 1: sync}) + msgpack.packb(body)
        return msgpack.packb(len(packet)) + packet


@dataclass
class Index:
    type: str
    unique: bool
    parts: list = field(default_factory=list)

    def options(self):
        return {"type": self.type, "unique": self.unique, "parts": self.parts}


class Round:
    """One space, with random fields and indexes, and the requests that make and use it."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.spread = rng.choice([4, 12, 60])
        self.types = [rng.choice(SCALARS[:4]), *rng.choices(SCALARS, k=SCALAR_COUNT - 1)]
        self.nullable = {at for at in (2, 3) if rng.random() < 0.3}
        self.indexes = [self.ordered_index([0, 1][: rng.randint(1, 2)], unique=True)]
        self.indexes += [self.secondary_index() for _ in range(rng.randint(0, 4))]

    def ordered_index(self, fields, unique):
        parts = []
        for at in fields:
            part = {"field": at + 1, "type": self.types[at], "is_nullable": at in self.nullable}
            if self.types[at] == "string" and self.rng.random() < 0.4:
                part["collation"] = self.rng.choice(["unicode", "unicode_ci"])
            parts.append(part)
        # Tarantool hashes equal numbers of different types apart.
        hashable = unique and all(
            not part["is_nullable"] and part["type"] in ("unsigned", "integer", "string")
            for part in parts
        )
        return Index("HASH" if hashable and self.rng.random() < 0.3 else "TREE", unique, parts)

    def secondary_index(self):
        rng = self.rng
        path = rng.choice(["n", "list[*]"])
        special = [
            Index("BITSET", False, [{"field": BITS + 1, "type": "unsigned"}]),
            Index("RTREE", False, [{"field": BOX + 1, "type": "array"}]),
            Index("TREE", False, [{"field": DOCUMENT + 1, "type": "integer", "path": path}]),
        ]
        if rng.random() < 0.45:
            return rng.choice(special)
        return self.ordered_index(
            rng.sample(range(SCALAR_COUNT), rng.randint(1, 3)), rng.random() < 0.3
        )

    def setup(self):
        types = [*self.types, "unsigned", "array", "map"]
        fields = [
            {"name": f"f{at}", "type": kind, "is_nullable": at in self.nullable}
            for at, kind in enumerate(types)
        ]
        code = """local id, format, indexes = ...
            if box.space.s then box.space.s:drop() end
            local s = box.schema.space.create('s', {id = id, format = format})
            for at, options in ipairs(indexes) do s:create_index('i' .. at, options) end"""
        options = [index.options() for index in self.indexes]
        return Request("eval", {"expr": code, "args": [SPACE_ID, fields, options]})

    def value(self, kind):
        rng = self.rng
        match kind:
            case "unsigned":
                extremes = [2**32, 2**63, 2**64 - 1]
                return rng.choice(extremes) if rng.random() < 0.03 else rng.randrange(self.spread)
            case "integer":
                if rng.random() < 0.02:
                    return -(2**63)
                return self.value("unsigned") if rng.random() < 0.6 else -rng.randrange(self.spread)
            case "double":
                return rng.randrange(-8, 4 * self.spread) / 4
            case "number":
                return self.value(rng.choice(["integer", "integer", "double", "decimal"]))
            case "string":
                return rng.choice(WORDS) + (rng.choice(WORDS) if self.spread > 4 else "")
            case "boolean":
                return rng.random() < 0.5
            case "uuid":
                return rng.choice(UUIDS)
            case "decimal":
                return rng.choice(DECIMALS)
            case "array":
                return [rng.randrange(-10, 10) / 2 for _ in range(rng.choice([2, 4]))]
        if kind == "scalar" and rng.random() < 0.1:
            return rng.choice(WORDS).encode()
        return self.value(rng.choice(["number", "string", "boolean"]))

    def wrong_value(self):
        return self.rng.choice([None, -1, "x", 1.5, True, [], {}])

    def field_value(self, at):
        rng = self.rng
        if rng.random() < 0.01:
            return self.wrong_value()
        if at < SCALAR_COUNT:
            absent = at in self.nullable and rng.random() < 0.3
            return None if absent else self.value(self.types[at])
        if at == DOCUMENT:
            numbers = [self.value("integer") for _ in range(rng.randrange(4))]
            return {"n": self.value("integer"), "list": numbers, "in": {"s": self.value("string")}}
        return self.value({BITS: "unsigned", BOX: "array"}.get(at, "any"))

    def tuple(self):
        count = self.rng.randrange(DOCUMENT) if self.rng.random() < 0.01 else FIELD_COUNT
        return [self.field_value(at) for at in range(count)]

    def key(self, index, whole):
        rng = self.rng
        if index.type == "RTREE":
            return self.value("array")
        count = len(index.parts) if whole else rng.randint(0, len(index.parts))
        key = [self.value(part["type"]) for part in index.parts[:count]]
        if key and rng.random() < 0.03:
            key[-1] = self.wrong_value()
        return [*key, 1] if rng.random() < 0.01 else key

    def operation(self, at):
        rng = self.rng
        target = rng.choice([at, at, f"f{at}"]) if at < FREE else at
        if at == DOCUMENT:
            path = rng.choice(["n", "list[1]", "list[3]", "in.s", "in.t", "no.way", "list"])
            target = f"f{at}.{path}"
        splices = at >= SCALAR_COUNT or self.types[at] != "scalar"  # It may be a binary.
        symbol = rng.choice("===++--&|^" + ":" * splices + "!#" * (at >= DOCUMENT))
        if symbol == "=" and at != DOCUMENT:
            return [symbol, target, self.field_value(at)]
        if symbol == ":":
            return [symbol, target, rng.randint(-4, 4), rng.randint(-2, 3), self.value("string")]
        if symbol == "#":
            return [symbol, target, rng.randrange(3)]
        return [symbol, target, self.value("number" if symbol in "+-" else "integer")]

    def operations(self):
        """No two on one field, and none after one that could shift the fields."""
        fields = sorted(self.rng.sample(range(FIELD_COUNT), self.rng.choice([1, 1, 2, 3])))
        return [self.operation(at) for at in fields]

    def select(self, number, index):
        rng = self.rng
        iterator = rng.choice(ITERATORS_OF[index.type])
        body = {
            "index": number,
            "iterator": ITERATORS.index(iterator),
            "key": self.key(index, whole=index.type != "TREE"),
            "offset": 0,
            "limit": NO_LIMIT,
        }
        if index.type == "TREE":
            body |= {"offset": rng.choice([0, 0, 1, 5]), "limit": rng.choice([0, 1, 3, 8, 8])}
        return body

    def through_lua(self, number, index):
        """The same questions, as a procedure asks them."""
        code = self.rng.choice(
            [
                "return i:count(key, options), box.space.s:len()",
                "options.limit = 4 options.offset = 1 return i:select(key, options)",
                "return i:get(key)",
                "box.begin() local ok, t = pcall(i.delete, i, key)"
                " local left = i:count(key, options) box.rollback() return ok, ok and t, left",
                "return i:pairs(key, options):take_n(5):map(function(t) return #t end):sum()",
                "local t = i:min(key) return t and t:bsize(), (i:max(key) or {})[1] ~= nil",
            ]
        )
        code = "local n, key, options = ... local i = box.space.s.index[n] " + code
        # 2.6 gives Lua a binary as a string.
        key = self.key(index, whole=False)
        key = list(itertools.takewhile(lambda part: not isinstance(part, bytes), key))
        options = {"iterator": self.rng.choice(TREE_ITERATORS)}
        return Request("eval", {"expr": code, "args": [number, key, options]})

    def request(self):
        rng = self.rng
        number = rng.randrange(len(self.indexes))
        index = self.indexes[number]
        op = rng.choices(
            ["select", "insert", "replace", "update", "upsert", "delete", "eval"],
            [36, 12, 14, 20, 8, 8, 12 * (index.type == "TREE")],
        )[0]
        if op == "eval":
            return self.through_lua(number, index)
        if op == "select":
            body = self.select(number, index)
        elif op in ("update", "delete"):
            number = number if index.unique or rng.random() < 0.05 else 0
            body = {"index": number, "key": self.key(self.indexes[number], whole=True)}
            body |= {"tuple": self.operations()} if op == "update" else {}
        else:
            body = {"tuple": self.tuple()} | ({"ops": self.operations()} if op == "upsert" else {})
        return Request(op, {"space": SPACE_ID, **body}, op == "select" and index.type != "TREE")
