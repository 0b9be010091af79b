"""Queries, against a model, and how much of the indexes they read."""

import operator
import random
from contextlib import closing

import pytest

from tests.protocols.things.support import Api

LONG = "l" * 200
NUMBERS = [-(2**63), -2.5, -1, 0, -0.0, 1, 1.0, 1.5, 2**53, 2**53 + 1, 2.0**53, 2**63 - 1, 1e300]
TEXTS = ["", "a", "a\x00", "ab", "b", "é", LONG]
ORDERED = [None, False, True, *NUMBERS, *TEXTS]
UNORDERED = [LONG + "a", LONG + "b", [], [1, "a"], ["a", 1.0], {"x": 1, "y": 2}, {"y": 2, "x": 1}]
KINDS, CREATORS = ["link", "comment", "user"], ["ada", "bob", "cy"]
SIGNS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
INDEXES = [
    {"where": ["kind"], "sort": "n"},
    {"where": ["creator", "kind"], "sort": "date"},
    {"where": ["tags[]", ".date"], "sort": "v"},
]


def key_of(value):
    rank = {type(None): 0, bool: 1, int: 2, float: 2, str: 3}.get(type(value), 4)
    return (rank, value.encode() if rank == 3 else value or 0 if rank < 3 else value)


def passes(value, sign, given):
    if sign == "in":
        return any(passes(value, "eq", one) for one in given)
    if sign == "has":
        return isinstance(value, list) and passes(given, "in", value)
    if sign == "eq":
        return key_of(value) == key_of(given)
    return key_of(value)[0] == key_of(given)[0] and SIGNS[sign](key_of(value), key_of(given))


def expected(things, query):
    sort = query["sort"].lstrip("-")

    def place(thing):
        own = {"date": 0, "saved": thing["saved"]["date"], "kind": thing["kind"]}
        value = own[sort] if sort in own else key_of(thing["properties"][sort.lstrip(".")])
        return value, thing["date"], thing["name"]

    def matches(thing):
        properties = thing["properties"]
        return (
            all(thing[own] in query.get(own, [thing[own]]) for own in ("kind", "creator"))
            and query.get("since", "") <= thing["date"] <= query.get("until", "9")
            and (sort in ("date", "saved", "kind") or sort.lstrip(".") in properties)
            and all(
                name in properties
                and all(passes(properties[name], *test) for test in tests.items())
                for name, tests in query["where"].items()
            )
        )

    found = sorted(filter(matches, things.values()), key=place, reverse=query["sort"][0] == "-")
    return [thing["name"] for thing in found]


def some_properties(chance):
    choices = {
        "v": chance.choice(ORDERED),
        "n": chance.randrange(20),
        "date": chance.randrange(2),
        "any": chance.choice(ORDERED[:5] + UNORDERED),
        "tags": chance.choices("abcd", k=chance.randrange(4)),
    }
    return {name: value for name, value in choices.items() if chance.random() < 0.9}


def some_query(chance, dates):
    bounds = chance.choice([NUMBERS, TEXTS])
    conditions = [
        ("v", {sign: chance.choice(bounds) for sign in chance.sample(list(SIGNS), 2)}),
        ("v", {"in": chance.choices(ORDERED, k=chance.randrange(8))}),
        ("n", {"gte": chance.randrange(20)}),
        ("n", {"eq": chance.randrange(20)}),
        ("any", {"eq": chance.choice(UNORDERED)}),
        ("any", {}),
        ("tags", {"has": chance.choice("abcd")}),
        ("date", {"eq": chance.randrange(2)}),
    ]
    options = {
        "kind": chance.sample(KINDS, chance.randint(1, 2)),
        "creator": chance.sample(CREATORS, chance.randint(1, 2)),
        "since": chance.choice(dates),
        "until": chance.choice(dates),
    }
    return {
        "where": dict(chance.sample(conditions, chance.randrange(3))),
        "sort": chance.choice(["", "-"])
        + chance.choice(["date", "date", "saved", "kind", "v", "n", ".date"]),
        "limit": chance.choice([3, 25, 1000]),
        **{name: value for name, value in options.items() if chance.random() < 0.3},
    }


@pytest.mark.parametrize(("kind", "queries"), [("memory", 400), ("ring", 40)])
def test_random_queries_agree_with_a_model(make_gateway, remote_stores, kind, queries):
    def stores():
        return (
            remote_stores(kind)
            if kind == "ring"
            else {"main": {"type": kind, "durability": "none"}}
        )

    chance, things = random.Random(queries), {}
    with closing(Api(make_gateway("things", store=stores).start())) as api:
        for indexes in ([], INDEXES):
            assert api.done("PUT", "indexes", {"indexes": indexes})["indexes"] == indexes
            for _ in range(queries // 2 + 80):
                name = f"t{chance.randrange(400)}"
                dated = {} if name in things else {"date": 1e9 + chance.randrange(200)}
                members = {
                    "kind": chance.choice(KINDS),
                    "creator": chance.choice(CREATORS),
                    **dated,
                }
                things[name] = api.save(name, some_properties(chance), **members)
            for name in chance.sample(sorted(things), 10):
                api.done("DELETE", f"things/{things.pop(name)['name']}")
            dates = sorted(thing["date"] for thing in things.values())
            for _ in range(queries):
                query = some_query(chance, dates)
                assert api.names(**query) == expected(things, query), query


def test_a_query_can_be_a_url(api):
    for number, kind in enumerate(KINDS):
        api.save(kind, {"n": number}, kind, creator="ada")
    page = api.done("GET", "things", kind=KINDS[:2], creator="ada", limit=1)
    rest = api.done("GET", "things", kind=KINDS[:2], creator="ada", after=page["next"])
    assert [one["name"] for one in page["things"] + rest["things"]] == ["comment", "link"]
    assert rest["next"] is None
    assert api.done("GET", "things", where='{"n": 2.0}')["things"][0]["name"] == "user"


def test_a_page_reads_about_a_page_of_the_indexes(api):
    for n in range(3000):
        properties = {"score": n * 7 % 3000, "topic": n % 3, "rare": n % 1000}
        api.save(f"t{n}", properties, KINDS[n % 2], creator=f"user{n % 7}")

    def examined(**query):
        first = api.done("POST", "query", {"limit": 10, **query})
        later = api.done("POST", "query", {"limit": 10, "after": first["next"], **query})
        return max(first["examined"], later["examined"])

    for query in [{}, {"kind": "link"}, {"creator": "user1"}, {"where": {"topic": 1}}]:
        assert examined(**query) == 11
    assert examined(sort="-score", where={"score": {"lt": 1500}}) == examined(sort="saved") == 11
    assert examined(kind=KINDS) < 40 and examined(kind=["link", "comment"], creator="user1") == 11
    # Neither order is known to be the better one, and either may be.
    assert examined(sort="score", where={"topic": 1}) < 100
    assert examined(sort="score", where={"rare": 5}) < 100
    assert examined(where={"topic": 2, "rare": 5}) < 100

    crossed = {"sort": "-score", "kind": "link", "creator": "user1", "where": {"topic": 1}}
    assert examined(**crossed) > 400
    api.done(
        "PUT", "indexes", {"indexes": [{"where": ["kind", "creator", "topic"], "sort": "score"}]}
    )
    assert examined(**crossed) == 11


def test_a_page_of_large_things_ends_early(api):
    for n in range(10):
        api.save(f"t{n}", {"text": "x" * 10**6})
    assert len(api.done("GET", "things")["things"]) == 7
    assert api.names() == [f"t{n}" for n in reversed(range(10))]


def test_a_query_that_examines_too_much_is_refused(api):
    # Each test holds for nearly all, so each index is long, but no thing passes them all.
    for n in range(80):
        api.save(f"t{n}", {"text": "x" * 10**6, **{f"p{i}": i != n % 16 for i in range(16)}})
    status, message = api.refusal("POST", "query", {"where": {f"p{i}": True for i in range(16)}})
    assert status == 413 and "declare an index" in message
