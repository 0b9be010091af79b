"""Bit operations against a string of ones and zeros, and HyperLogLogs against sets."""

import operator
import random

import aerospike
import pytest
from aerospike_helpers.operations import bitwise_operations as bits
from aerospike_helpers.operations import hll_operations as hll
from aerospike_helpers.operations import operations


def as_bytes(digits):
    digits += "0" * (-len(digits) % 8)
    return int(digits, 2).to_bytes(len(digits) // 8, "big")


def random_digits(rng, count):
    ones = rng.choice([0.02, 0.5, 0.98])
    return "".join("01"[rng.random() < ones] for _ in range(count))


def random_write(rng, at, run):
    """An operation on the run of digits at `at`, and what it makes of them."""
    size, old = len(run), int(run, 2)
    given, shift = random_digits(rng, size), rng.randrange(size + 3)
    value = as_bytes(given)
    choices = [
        (make("b", at, size, len(value), value), combine(old, int(given, 2)))
        for make, combine in [
            (bits.bit_set, lambda _, new: new),
            (bits.bit_or, operator.or_),
            (bits.bit_xor, operator.xor),
            (bits.bit_and, operator.and_),
        ]
    ]
    choices += [
        (bits.bit_not("b", at, size), ~old),
        (bits.bit_lshift("b", at, size, shift), old << shift),
        (bits.bit_rshift("b", at, size, shift), old >> shift),
    ]
    if size < 64:
        step, top = int(given, 2), 2**size - 1
        choices += [
            (bits.bit_add("b", at, size, step, False, aerospike.BIT_OVERFLOW_WRAP), old + step),
            (
                bits.bit_add("b", at, size, step, False, aerospike.BIT_OVERFLOW_SATURATE),
                min(old + step, top),
            ),
            (
                bits.bit_subtract("b", at, size, step, False, aerospike.BIT_OVERFLOW_SATURATE),
                max(old - step, 0),
            ),
        ]
    write, number = rng.choice(choices)
    return write, format(number % 2**size, f"0{size}b")


@pytest.mark.filterwarnings("ignore:value_byte_size")
def test_bits(client, key):
    rng = random.Random(8)
    digits = random_digits(rng, 8 * 40)
    client.put(key, {"b": as_bytes(digits)})
    for _ in range(300):
        start = rng.randrange(len(digits))
        size = rng.randint(1, min(len(digits) - start, rng.choice([9, 64, 300])))
        at = rng.choice([start, start - len(digits)])
        write, run = random_write(rng, at, digits[start : start + size])
        digits = digits[:start] + run + digits[start + size :]
        reads = [
            (operations.read("b"), as_bytes(digits)),
            (bits.bit_get("b", at, size), as_bytes(run)),
            (bits.bit_count("b", at, size), run.count("1")),
            (bits.bit_lscan("b", at, size, True), run.find("1")),
            (bits.bit_rscan("b", at, size, False), run.rfind("0")),
        ]
        if size <= 64:
            signed = int(run, 2) - (2**size if run[0] == "1" else 0)
            reads.append((bits.bit_get_int("b", at, size, True), signed))
        answers = client.operate_ordered(key, [write, *(read for read, _ in reads)])[2]
        assert [value for _, value in answers[1:]] == [wanted for _, wanted in reads], write


def test_a_sketch_has_the_bytes_that_the_original_makes(client, key):
    # These four, at 8 index bits, are the sample in the tests of Aerospike's Node.js client.
    client.operate(key, [hll.hll_add("h", ["jaguar", "leopard", "lion", "tiger"], 8)])
    sketch = bytes(client.get(key)[2]["h"])
    registers = format(int.from_bytes(sketch[11:], "big"), f"0{6 * 256}b")
    ranks = {n: int(registers[6 * n : 6 * n + 6], 2) for n in range(256)}
    assert sketch[:11] == bytes([0, 8]) + bytes(9)
    assert {n: rank for n, rank in ranks.items() if rank} == {33: 1, 43: 4, 202: 1, 203: 1}


@pytest.mark.parametrize("minhash_bits", [0, 4, 20])
@pytest.mark.parametrize("size", [300, 3000, 60_000])
def test_sketches_estimate_their_sets(client, key, size, minhash_bits):
    # Long enough to fill several of the hash's blocks.
    members = [f"visitor {n:030}" for n in range(size)]
    third = size // 3
    first, second = members[: 2 * third], members[third:]
    adds = [hll.hll_add("a", first, 12, minhash_bits), hll.hll_add("b", second, 12, minhash_bits)]
    client.operate(key, adds)
    other = [client.get(key)[2]["b"]]
    reads = [
        hll.hll_get_count("a"),
        hll.hll_get_union_count("a", other),
        hll.hll_get_intersect_count("a", other),
        hll.hll_get_similarity("a", other),
    ]
    count, united, shared, similarity = (v for _, v in client.operate_ordered(key, reads)[2])
    # The standard error at 12 index bits is 1.6%.
    assert (count, united) == pytest.approx((2 * third, size), rel=0.05)
    assert shared == pytest.approx(third, rel=0.12)
    assert similarity == pytest.approx(1 / 3, abs=0.04)


def test_a_folded_sketch_is_the_one_that_fewer_bits_would_have_made(client, key):
    members = list(range(2000))
    ops = [hll.hll_add("a", members, 14), hll.hll_fold("a", 7), hll.hll_add("b", members, 7)]
    client.operate(key, ops)
    bins = client.get(key)[2]
    assert bins["a"] == bins["b"]
