"""Expressions and paths, through the official client."""

import operator
import random

import aerospike
import msgpack
import pytest
from aerospike import exception as errors
from aerospike_helpers import cdt_ctx
from aerospike_helpers import expressions as exp
from aerospike_helpers.batch import records as batch
from aerospike_helpers.operations import expression_operations, operations

from tests.protocols.aerospike.clients import READ, field, key_fields, message, raw

BINS = {"zero": 0, "few": 3, "minus": -7, "large": 2**62, "text": "no number"}


def wrap(number):
    return (number + 2**63) % 2**64 - 2**63


def divide(a, b):
    return None if b == 0 or (a, b) == (-(2**63), -1) else abs(a) // abs(b) * (-1) ** (a * b < 0)


def random_number(rng, depth):
    """An expression and its value, which is None if it is unknown."""
    if depth == 0:
        name = rng.choices([*BINS, "missing"], [5, 9, 9, 9, 1, 1])[0]
        return exp.IntBin(name), BINS.get(name) if name != "text" else None
    (a, x), (b, y) = random_number(rng, depth - 1), random_number(rng, depth - 1)
    kind = rng.randrange(8)
    if kind == 0:
        condition, truth = random_truth(rng, depth - 1)
        return exp.Cond(condition, a, b), None if truth is None else x if truth else y
    if kind == 1:
        name = f"v{depth}"
        difference = exp.Let(exp.Def(name, a), exp.Sub(b, exp.Var(name)))
        return difference, None if None in (x, y) else wrap(y - x)
    make, compute = [
        (exp.Add, operator.add),
        (exp.Mul, operator.mul),
        (exp.Div, divide),
        (exp.IntXOr, operator.xor),
        (exp.Min, min),
        (exp.Max, max),
    ][kind - 2]
    value = None if None in (x, y) else compute(x, y)
    return make(a, b), None if value is None else wrap(value)


def random_truth(rng, depth):
    if depth == 0 or rng.random() < 0.4:
        (a, x), (b, y) = random_number(rng, depth), random_number(rng, 0)
        make, compute = rng.choice(
            [(exp.Eq, operator.eq), (exp.LT, operator.lt), (exp.GE, operator.ge)]
        )
        return make(a, b), None if None in (x, y) else compute(x, y)
    (a, x), (b, y) = random_truth(rng, depth - 1), random_truth(rng, depth - 1)
    make, decisive = rng.choice([(exp.And, False), (exp.Or, True)])
    value = decisive if decisive in (x, y) else None if None in (x, y) else not decisive
    return exp.Not(make(a, b)), None if value is None else not value


def compute(client, key, expression):
    read = expression_operations.expression_read(
        "x", expression.compile(), aerospike.EXP_READ_EVAL_NO_FAIL
    )
    return client.operate(key, [read])[2]["x"]


def test_arithmetic_and_logic_with_unknowns(client, key):
    rng = random.Random(3)
    client.put(key, BINS)
    cases = [rng.choice([random_number, random_truth])(rng, rng.randrange(4)) for _ in range(500)]
    assert [compute(client, key, e) for e, _ in cases] == [value for _, value in cases]
    assert 50 < sum(value is None for _, value in cases) < 400


def test_a_filter_guards_each_kind_of_row_in_a_batch(client, set_name):
    keys = [("test", set_name, n) for n in range(300)]
    for key in keys:
        client.put(key, {"n": key[2]})
    write = [operations.write("w", 1)]
    makers = [lambda k: batch.Read(k, None, True), lambda k: batch.Write(k, write), batch.Remove]
    rows = [makers[key[2] % 3](key) for key in keys]
    odd = exp.Eq(exp.Mod(exp.IntBin("n"), 2), 1).compile()
    done = client.batch_write(batch.BatchRecords(rows), {"expressions": odd})
    assert [row.result for row in done.batch_records] == [27, 0] * 150
    assert [n for n in range(12) if client.exists(keys[n])[1] is None] == [5, 11]


def test_paths_select_and_replace_members(client, key):
    shelves = {"a": [{"price": 3}, {"price": 12}], "b": [{"price": 20}], "c": "closed"}
    client.put(key, {"m": shelves})
    price = exp.LoopVarInt(aerospike.EXP_LOOPVAR_VALUE)
    dear = cdt_ctx.cdt_ctx_all_children_with_filter(exp.GT(price, 10).compile())
    path = [cdt_ctx.cdt_ctx_all_children(), cdt_ctx.cdt_ctx_all_children(), dear]

    def select(flags):
        return client.operate(key, [operations.select_by_path("m", path, flags)])[2]["m"]

    with pytest.raises(errors.BinIncompatibleType):
        select(aerospike.EXP_PATH_SELECT_VALUE)
    lenient = aerospike.EXP_PATH_SELECT_NO_FAIL
    assert select(aerospike.EXP_PATH_SELECT_VALUE | lenient) == [12, 20]
    assert select(lenient) == {"a": [{}, {"price": 12}], "b": [{"price": 20}]}

    halve = operations.modify_by_path("m", path, exp.Div(price, 2).compile(), lenient)
    client.operate(key, [halve])
    assert client.get(key)[2]["m"] == shelves | {
        "a": [{"price": 3}, {"price": 6}],
        "b": [{"price": 10}],
    }


@pytest.mark.filterwarnings("ignore:CmpRegex")
def test_no_pattern_takes_more_than_linear_time(client, key):
    client.put(key, {"t": "a" * 100_000})
    hopeless = exp.CmpRegex(aerospike.REGEX_EXTENDED, "^(a*)*(a|aa)+b", exp.StrBin("t"))
    assert compute(client, key, hopeless) is False
    with pytest.raises(errors.UnsupportedFeature):
        compute(client, key, exp.CmpRegex(aerospike.REGEX_EXTENDED, r"(a*)\1b", exp.StrBin("t")))
    with pytest.raises(errors.RecordTooBig):
        compute(client, key, exp.CmpRegex(aerospike.REGEX_EXTENDED, "(a{999}){999}", "a"))


def test_an_expression_is_limited_in_depth_parts_and_work(gateway, client, key):
    def nest(depth):
        return [18, nest(depth - 1)] if depth else True

    client.put(key, {"l": list(range(500_000))})
    doubled = [127, 4, 0x40, [2, [81, 4, "l"]], [81, 4, "l"]]
    size = [3, [127, 2, 0, [16], doubled], 0]
    with raw(gateway) as connection:
        for source, result in [
            (nest(200), "rc=0"),
            (nest(300), "rc=13"),
            ([16, *[True] * 60_000], "rc=0"),
            ([16, *[True] * 70_000], "rc=13"),
            ([16, size], "rc=0"),
            ([16, *[size] * 1000], "rc=13"),
        ]:
            fields = [*key_fields(key[1], key[2]), field(43, msgpack.packb(source))]
            [reply] = connection.exchange(message(READ | 0x20, fields), None)
            assert reply.split()[0] == result
