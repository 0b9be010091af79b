"""Random transactions, several open at once, against a model of what each must see and do.

The model shares no code or method with the library. It copies the whole database for a snapshot,
finds selectors by arithmetic on a sorted list, and holds conflict ranges as sets of keys.
"""

import bisect
import operator
import random

import fdb

from tests.protocols.fdb.clients.tools import fails, pairs

END = b"\xff"
KEYS = sorted({b"", b"\x00", b"a", b"a\x00", b"a\x00\x00", b"a\xff", b"\xfe\xff"})
KEYS = sorted(KEYS + [bytes([letter]) for letter in b"bcdefghijklmnop"])
# Every bound that can arise is one of these, so two ranges overlap only if they share one.
POINTS = sorted({*KEYS, *(key + b"\x00" for key in KEYS)})
VALUES = [b"", b"\x00", b"\x01", b"\xff", b"\xff\xff", b"\x01\x02\x03", b"v" * 120]
SMALL_MODE_BYTES = 256


def numeric(combine):
    def apply(old, operand):
        width = len(operand)
        result = combine(int.from_bytes(old[:width], "little"), int.from_bytes(operand, "little"))
        return (result % 256**width).to_bytes(width, "little")

    return apply


ATOMICS = {
    "add": numeric(operator.add),
    "bit_and": numeric(operator.and_),
    "bit_or": numeric(operator.or_),
    "bit_xor": numeric(operator.xor),
    "max": numeric(max),
    "min": numeric(min),
    "byte_max": max,
    "byte_min": min,
    "append_if_fits": operator.add,
}


def points(begin, end):
    return {point for point in POINTS if begin <= point < end}


def mutate(data, name, key, parameter):
    if name == "clear_range":
        for point in points(key, parameter):
            data.pop(point, None)
    elif name == "clear" or (name == "compare_and_clear" and data.get(key) == parameter):
        data.pop(key, None)
    elif name != "compare_and_clear":
        atomic = name != "set" and key in data
        data[key] = ATOMICS[name](data[key], parameter) if atomic else parameter


def anchor(selector):
    return selector.key + b"\x00" * selector.or_equal


def position(keys, selector):
    return bisect.bisect_left(keys, anchor(selector)) + selector.offset - 1


def after(keys, index):
    return keys[index] + b"\x00" if index < len(keys) else END


def bound(keys, selector):
    """Where the selector cuts the key space, and the points that decide that."""
    at = position(keys, selector)
    if selector.offset <= 0:
        cut = keys[at] if at >= 0 else b""
        return cut, points(cut, anchor(selector))
    cut = min(anchor(selector), END) if selector.offset == 1 else after(keys, at - 1)
    return cut, points(anchor(selector), cut)


def select_key(data, selector):
    keys = sorted(data)
    at = position(keys, selector)
    key = b"" if at < 0 else keys[at] if at < len(keys) else END
    if selector.offset <= 0:
        return key, points(key, anchor(selector))
    return key, points(anchor(selector), after(keys, at))


def select_range(data, begin, end, limit, max_bytes, reverse):
    keys = sorted(data)
    if begin.offset >= end.offset and min(anchor(begin), END) >= min(anchor(end), END):
        return ([], False), set()
    chosen = keys[max(position(keys, begin), 0) : max(position(keys, end), 0)]
    rows, more = [], False
    for key in reversed(chosen) if reverse else chosen:
        rows.append((key, data[key]))
        more = len(rows) == limit or sum(len(k) + len(v) for k, v in rows) >= max_bytes
        if more:
            break

    (low, low_points), (high, high_points) = bound(keys, begin), bound(keys, end)
    if more and reverse:
        low = rows[-1][0]
        low_points = low_points if begin.offset > 0 else low_points & points(low, END)
    elif more:
        high = rows[-1][0] + b"\x00"
        high_points = high_points if end.offset <= 0 else high_points & points(b"", high)
    return (rows, more), low_points | high_points | points(low, high)


class Transaction:
    def __init__(self, db, chance, data, history):
        self.chance, self.history, self.began = chance, history, len(history)
        self.favourite = chance.randrange(len(KEYS))  # So that its own reads and writes meet.
        self.real = db.create_transaction()
        self.sees_own_writes = chance.random() < 0.9
        if not self.sees_own_writes:
            self.real.options.set_read_your_writes_disable()
        self.real.get_read_version().wait()
        self.snapshot, self.own = dict(data), dict(data)
        self.mutations, self.unsettled = [], []
        self.reads, self.writes, self.overwritten = set(), set(), set()

    def some_range(self):
        first = self.chance.choice([self.favourite, self.chance.randrange(len(KEYS))])
        return KEYS[first], [*KEYS, *[END] * 6][first + self.chance.randrange(6)]

    def some_selector(self, key):
        offset = self.chance.choice([1, 1, 1, 1, 0, 0, 2, 3, -1, -3, 30, -30])
        return fdb.KeySelector(key, self.chance.random() < 0.3, offset)

    def depend_on(self, touched):
        self.reads |= touched - self.overwritten if self.sees_own_writes else touched

    def write(self):
        name = self.chance.choice(
            ["set"] * 12 + ["clear"] * 3 + ["clear_range", *["compare_and_clear"] * 3, *ATOMICS]
        )
        key, parameter = (
            self.chance.choice([k for k in self.some_range() if k != END]),
            self.chance.choice(VALUES),
        )
        touched = {key}
        if name == "clear_range":
            key, parameter = self.some_range()
            touched = points(key, parameter)
        if self.chance.random() < 0.15:
            self.real.options.set_next_write_no_write_conflict_range()
        else:
            self.writes |= touched
        getattr(self.real, name)(*([key] if name == "clear" else [key, parameter]))
        mutate(self.own, name, key, parameter)
        if touched:
            self.mutations.append((name, key, parameter))
        if name in ("set", "clear", "clear_range"):
            self.overwritten |= touched

    def declare_conflict(self):
        begin, end = self.some_range()
        if self.chance.random() < 0.5:
            self.real.add_read_conflict_range(begin, end)
            self.depend_on(points(begin, end))
        else:
            self.real.add_write_conflict_range(begin, end)
            self.writes |= points(begin, end)

    def read(self):
        """Starts a read. It is checked later, when more may have been written."""
        snapshot = self.chance.random() < 0.3
        reader = self.real.snapshot if snapshot else self.real
        data = self.own if self.sees_own_writes else self.snapshot
        kind = self.chance.choice(["get", "get", "key", "range", "range"])
        if kind == "get":
            key = self.chance.choice(KEYS)
            future, wanted, touched = reader.get(key), data.get(key), {key}
        elif kind == "key":
            selector = self.some_selector(self.chance.choice([*KEYS, END]))
            future, (wanted, touched) = reader.get_key(selector), select_key(data, selector)
        else:
            bounds = self.some_range()[:: self.chance.choice([1] * 9 + [-1])]
            begin, end = map(self.some_selector, bounds)
            limit, reverse = self.chance.choice([0, 0, 1, 2, 5]), self.chance.random() < 0.5
            mode, max_bytes = self.chance.choice(
                [(fdb.StreamingMode.want_all, 10**5), (fdb.StreamingMode.small, SMALL_MODE_BYTES)]
            )
            # One batch, where get_range would hide `more` and fetch the next.
            future = reader._get_range(begin, end, limit, mode, 1, reverse)
            wanted, touched = select_range(data, begin, end, limit, max_bytes, reverse)
        if not snapshot:
            self.depend_on(touched)
        self.unsettled.append((kind, future, wanted))

    def settle(self):
        for kind, future, wanted in self.unsettled:
            if kind == "range":
                rows, _, more = future.wait()
                seen = (pairs(rows), bool(more))
            else:
                seen = future.value
            assert seen == wanted, (kind, seen, wanted)
        self.unsettled.clear()

    def commit(self, data):
        """Returns whether it conflicted."""
        future = self.real.commit()
        self.settle()
        rivals = set().union(*self.history[self.began :])
        if (self.mutations or self.writes) and rivals & self.reads:
            with fails(1020):
                future.wait()
            return True
        future.wait()
        self.history.append(self.writes)
        for mutation in self.mutations:
            mutate(data, *mutation)
        return False


def compare(db, seed, count):
    chance = random.Random(seed)
    data, history, outcomes = {}, [], []
    del db[:]
    running = [Transaction(db, chance, data, history) for _ in range(3)]
    steps = [Transaction.write] * 8 + [Transaction.read] * 6
    steps += [Transaction.settle] * 4 + [Transaction.declare_conflict]
    while len(outcomes) < count:
        index = chance.randrange(len(running))
        for _ in range(chance.choice([1, 2, 3, 24])):
            chance.choice(steps)(running[index])
        if chance.random() < 0.6:
            outcomes.append(running[index].commit(data))
            running[index] = Transaction(db, chance, data, history)
            assert pairs(db[:]) == sorted(data.items())
    assert count / 10 < sum(outcomes) < count * 9 / 10, "too few of one outcome to prove anything"


def compare_on_tuples(db, seed, count):
    """With keys in, between and at the edges of the subspaces "a", "c" and "c"/1."""
    tuples = [(name, *rest) for name in "abc" for rest in [(), (0,), (1,), (1, 1), (2,)]]
    edges = [fdb.tuple.pack(key) + b"\xff" for key in [("a",), ("c",), ("c", 1)]]
    KEYS[:] = sorted([b"", b"z", *edges, *map(fdb.tuple.pack, tuples)])
    POINTS[:] = sorted({*KEYS, *(key + b"\x00" for key in KEYS)})
    compare(db, seed, count)
