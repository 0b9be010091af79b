"""What is measured."""

from dataclasses import dataclass

DURABILITIES = ("write", "fsync")
LOCAL_SERVERS = ("memory", "log", "tarantool", "floor", "unmetered")
# The last is the memory store with no admin listener, and so with no metrics.
MEMORY, LOG, TARANTOOL, FLOOR, UNMETERED = LOCAL_SERVERS
# These have a database behind them.
PROXIES = ("twemproxy", "redis", "redis-spread", "postgres", "ring", "cache")
TWEMPROXY, REDIS, SPREAD, POSTGRES, RING, CACHE = PROXIES
SERVERS = LOCAL_SERVERS + PROXIES


@dataclass(frozen=True)
class Shape:
    connections: int
    depth: int  # Requests in flight on each connection.

    def __str__(self) -> str:
        return f"{self.connections}x{self.depth}"


PIPELINED, ONE_AT_A_TIME = SHAPES = (Shape(8, 64), Shape(64, 1))


@dataclass(frozen=True)
class Case:
    protocol: str
    operation: str
    shape: Shape
    durability: str

    def runs_on(self, server: str) -> bool:
        if server in PROXIES:
            plain = self.operation in ("get", "put") and self.durability == "write"
            return plain and self.protocol == "tarantool"
        if server == UNMETERED:
            return self.shape == PIPELINED and self.durability == "write"
        return server != TARANTOOL or self.protocol == "tarantool"

    def workload(self, server: str) -> str:
        """The load generator's name for it."""
        return f"{'redis' if server == TWEMPROXY else self.protocol}-{self.operation}"

    @property
    def floor(self) -> str:
        return "h2o-floor" if self.protocol == "riak" else "epoll-floor"


_SHAPES_OF: dict[str, dict[str, tuple[Shape, ...]]] = {
    "tarantool": {
        "get": SHAPES,
        "put": SHAPES,
        "update": SHAPES,
        "range": (PIPELINED,),
        "lua": (PIPELINED,),
    },
    "aerospike": {"get": SHAPES, "put": SHAPES, "udf": SHAPES},
    "riak": {"get": (ONE_AT_A_TIME,), "put": (ONE_AT_A_TIME,)},
    "riak_pb": {"get": SHAPES, "put": SHAPES},
}

# Syncing costs every kind of write the same, and reads nothing, so put stands for all under fsync.
CASES = [
    Case(protocol, operation, shape, durability)
    for protocol, operations in _SHAPES_OF.items()
    for durability in DURABILITIES
    for operation, shapes in operations.items()
    for shape in shapes
    if durability == "write" or operation == "put"
]
