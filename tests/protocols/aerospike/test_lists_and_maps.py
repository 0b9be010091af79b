"""Lists and maps agree with Python's own under seeded random operations."""

import os
import random

import aerospike
import pytest
from aerospike import exception as errors
from aerospike_helpers import cdt_ctx
from aerospike_helpers.operations import list_operations as lists
from aerospike_helpers.operations import map_operations as maps
from aerospike_helpers.operations import operations

from tests.protocols.aerospike.clients import EXPLAINED

SEED = int(os.environ.get("KVGATE_TEST_SEED", 1))
STEPS = 400
CONTEXTS = {"top": None, "nested": [cdt_ctx.cdt_ctx_map_key("in"), cdt_ctx.cdt_ctx_list_index(-1)]}


def order_of(value):
    return [int, str, list, float].index(type(value)), value


def random_value(rng):
    number = rng.randrange(-3, 6)
    return rng.choice([number, number * 70000, "s" * abs(number) * 9, [number], number / 2])


def window(rng, size):
    """A start and a count, and the places that they name."""
    start, count = rng.randint(-size - 2, size + 2), rng.randrange(4)
    first = start + size if start < 0 else start
    return start, count, [i for i in range(size) if first <= i < first + count]


def run(client, key, operation, ctx):
    """The operation's result, and the list or map afterwards."""
    answers = client.operate_ordered(key, [operation, operations.read("b")])[2]
    after = answers[-1][1]
    return answers[0][1], after["in"][-1] if ctx else after


def start(client, key, empty, ctx):
    client.put(key, {"b": {"a": 1, "in": [0, empty], "z": 2} if ctx else empty})


def list_step(rng, model, ordered, ctx):
    """Changes the model, and returns the operation that should do the same and its result."""
    value, other = random_value(rng), random_value(rng)
    first, count, places = window(rng, len(model))
    returns, inverted = aerospike.LIST_RETURN_VALUE, rng.random() < 0.1
    kind = rng.randrange(9)
    if kind < 3:
        model += [value, other]
        return lists.list_append_items("b", [value, other], ctx=ctx), len(model)
    if kind == 3 and not ordered:
        at = rng.randint(0, len(model))
        model.insert(at, value)
        return lists.list_insert("b", at, value, ctx=ctx), len(model)
    if kind < 5:
        flags = aerospike.LIST_WRITE_ADD_UNIQUE | aerospike.LIST_WRITE_NO_FAIL
        if order_of(value) not in map(order_of, model):
            model.append(value)
        return lists.list_append("b", value, {"write_flags": flags}, ctx=ctx), len(model)
    if kind == 5:
        operation = lists.list_remove_by_index_range("b", first, returns, count, inverted, ctx)
    elif kind == 6:
        by_rank = sorted(range(len(model)), key=lambda i: order_of(model[i]))
        places = [by_rank[rank] for rank in places]
        operation = lists.list_remove_by_rank_range("b", first, returns, count, inverted, ctx)
    elif kind == 7:
        wanted = [order_of(value), order_of("absent")]
        places = [i for i, v in enumerate(model) if order_of(v) in wanted]
        operation = lists.list_remove_by_value_list("b", ["absent", value], returns, inverted, ctx)
    else:
        low, high = order_of(value), order_of(other)
        places = [i for i, v in enumerate(model) if low <= order_of(v) < high]
        operation = lists.list_remove_by_value_range("b", returns, value, other, inverted, ctx)
    removed = [v for i, v in enumerate(model) if (i in places) != inverted]
    model[:] = [v for i, v in enumerate(model) if (i in places) == inverted]
    return operation, sorted(removed, key=order_of)


@pytest.mark.parametrize("where", CONTEXTS)
@pytest.mark.parametrize("ordered", [False, True])
def test_lists(client, key, ordered, where):
    rng, model, ctx = random.Random(SEED), [], CONTEXTS[where]
    start(client, key, [], ctx)
    client.operate(key, [lists.list_set_order("b", int(ordered), ctx)])
    for _ in range(STEPS):
        operation, expected = list_step(rng, model, ordered, ctx)
        if ordered:
            model.sort(key=order_of)
        result, after = run(client, key, operation, ctx)
        if isinstance(result, list):
            result.sort(key=order_of)
        assert repr((result, after)) == repr((expected, model)), operation


def map_step(rng, model, ctx):
    name, other = (rng.choice([n := rng.randrange(12), f"k{n}"]) for _ in range(2))
    value = random_value(rng)
    names = sorted(model, key=order_of)
    first, count, places = window(rng, len(model))
    returns, inverted = aerospike.MAP_RETURN_KEY, rng.random() < 0.1
    kind = rng.randrange(9)
    if kind < 3:
        model |= (items := {name: value, other: 0})
        return maps.map_put_items("b", items, ctx=ctx), len(model)
    if kind == 3 and isinstance(model.get(name, 0), int):
        model[name] = model.get(name, 0) + 5
        return maps.map_increment("b", name, 5, ctx=ctx), model[name]
    if kind < 5:
        flags = aerospike.MAP_WRITE_FLAGS_CREATE_ONLY | aerospike.MAP_WRITE_FLAGS_NO_FAIL
        model.setdefault(name, value)
        return maps.map_put("b", name, value, {"map_write_flags": flags}, ctx), len(model)
    if kind == 5:
        picked = [names[i] for i in places]
        operation = maps.map_remove_by_index_range("b", first, count, returns, inverted, ctx)
    elif kind == 6:
        picked = [sorted(names, key=lambda n: order_of(model[n]))[i] for i in places]
        operation = maps.map_remove_by_rank_range("b", first, count, returns, inverted, ctx)
    elif kind == 7:
        picked = [n for n in names if n in (name, other)]
        operation = maps.map_remove_by_key_list("b", [name, other], returns, inverted, ctx)
    else:
        picked = [n for n in names if order_of(name) <= order_of(n) < order_of(other)]
        operation = maps.map_remove_by_key_range("b", name, other, returns, inverted, ctx)
    if inverted:
        picked = [n for n in names if n not in picked]
    for removed in picked:
        del model[removed]
    return operation, picked


@pytest.mark.parametrize("where", CONTEXTS)
def test_maps(client, key, where):
    rng, model, ctx = random.Random(SEED), {}, CONTEXTS[where]
    start(client, key, {}, ctx)
    for _ in range(STEPS):
        operation, expected = map_step(rng, model, ctx)
        result, after = run(client, key, operation, ctx)
        in_order = [(name, model[name]) for name in sorted(model, key=order_of)]
        assert repr((result, list(after.items()))) == repr((expected, in_order)), operation


def test_a_large_leaderboard(client, key):
    scores = {n: n * 7919 % 100_003 for n in range(100_000)}
    client.put(key, {"m": scores})
    top = maps.map_get_by_rank_range("m", -3, 3, aerospike.MAP_RETURN_KEY)
    by_score = sorted(scores, key=scores.get)
    assert client.operate(key, [top])[2]["m"] == by_score[-3:]
    place = maps.map_get_by_key("m", 500, aerospike.MAP_RETURN_RANK)
    assert client.operate(key, [place])[2]["m"] == by_score.index(500)


def test_repeats_in_a_list_of_values_cannot_blow_up_the_reply(client, key):
    client.operate(key, [lists.list_append_items("l", [0] * 100_000, {"list_order": 1})])
    repeated = lists.list_get_by_value_list("l", [0] * 100_000, aerospike.LIST_RETURN_VALUE)
    with pytest.raises(errors.RecordTooBig, match="match more than"):
        client.operate(key, [repeated], policy=EXPLAINED)


def test_nesting_is_limited_however_it_is_built(client, key):
    value = []
    for _ in range(249):
        value = [value]
    client.put(key, {"l": value})
    with pytest.raises(errors.RecordTooBig, match="250 deep"):
        client.put(key, {"l": [value]}, policy=EXPLAINED)
    step = [cdt_ctx.cdt_ctx_list_index(0)]
    with pytest.raises(errors.RecordTooBig, match="250 deep"):
        client.operate(key, [lists.list_append("l", value[0], ctx=step)], policy=EXPLAINED)
    assert client.operate(key, [lists.list_size("l", step * 32)])[2] == {"l": 1}
    with pytest.raises(errors.RecordTooBig, match="32 steps"):
        client.operate(key, [lists.list_size("l", step * 33)], policy=EXPLAINED)
    assert client.exists(key)[1]["gen"] == 1


def test_all_but_the_highest_ranks_come_in_order_of_rank(client, key):
    client.put(key, {"m": {"a": 9, "b": 2, "c": 1}})
    rest = maps.map_get_by_rank_range("m", -1, 1, aerospike.MAP_RETURN_KEY, inverted=True)
    assert client.operate(key, [rest])[2]["m"] == ["c", "b"]
