"""Secondary indexes, and queries on them."""

import math
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import aerospike
import pytest
from aerospike import exception as errors
from aerospike import predicates
from aerospike_helpers import expressions as exp
from aerospike_helpers.operations import operations

from tests.protocols.aerospike.clients import connect, create_index, info, put_all


def found(client, set_name, predicate):
    rows = client.query("test", set_name).where(predicate).results()
    return sorted(bins["id"] for _, _, bins in rows)


def test_indexes_follow_random_writes_and_last(make_gateway, store):
    gateway = make_gateway("aerospike", store=store).start()
    rng, records = random.Random(5), {}

    def write(count):
        for n in rng.choices(range(150), k=count):
            tags = rng.choices(["red", "green", 4, 9, 11], k=rng.randrange(4))
            number = rng.choice([rng.randrange(-20, 20)] * 5 + ["5", 5.0])
            records[n] = {"id": n, "n": number, "tags": tags, "m": dict.fromkeys(tags, n % 7)}
            client.put(("test", "s", n), records[n])
        for n in rng.sample(sorted(records), 10):
            client.remove(("test", "s", n))
            del records[n]

    def check():
        lists, keys = aerospike.INDEX_TYPE_LIST, aerospike.INDEX_TYPE_MAPKEYS
        for predicate, matches in [
            (predicates.between("n", -5, 8), lambda r: type(r["n"]) is int and -5 <= r["n"] <= 8),
            (predicates.range("tags", lists, 0, 10), lambda r: {4, 9} & set(r["tags"])),
            (predicates.contains("m", keys, "red"), lambda r: "red" in r["m"]),
            (
                predicates.contains("m", aerospike.INDEX_TYPE_MAPVALUES, 3),
                lambda r: 3 in r["m"].values(),
            ),
        ]:
            wanted = sorted(n for n, record in records.items() if matches(record))
            assert found(client, "s", predicate) == wanted != []

    with connect(gateway) as client:
        write(150)
        create_index(gateway, "n", "set=s;bin=n;type=numeric")
        create_index(gateway, "tags", "set=s;bin=tags;type=numeric;indextype=list")
        create_index(gateway, "keys", "set=s;bin=m;type=string;indextype=mapkeys")
        create_index(gateway, "values", "set=s;bin=m;type=numeric;indextype=mapvalues")
        write(150)
        check()
    listed = info(gateway, "sindex-list")
    assert "ns=test:indexname=keys:set=s:bin=m:type=string:indextype=mapkeys:" in listed

    with connect(gateway.crash_and_restart()) as client:
        assert info(gateway, "sindex-list") == listed
        write(50)
        check()
        client.index_remove("test", "n")
        with pytest.raises(errors.IndexNotFound):
            check()


def test_an_index_is_built_under_writes_and_through_restarts(make_gateway):
    gateway = make_gateway("aerospike").start()
    with connect(gateway) as client:
        put_all(client, "s", [{"id": n, "a": 0, "b": n} for n in range(20_000)])
    assert info(gateway, "sindex-create:ns=test;set=s;indexname=a;indexdata=a,numeric") == "ok"
    gateway.crash_and_restart()
    assert info(gateway, "sindex-create:ns=test;set=s;indexname=b;indexdata=b,numeric") == "ok"
    gateway.stop()
    gateway.start()

    built, moved = threading.Event(), []

    def move():
        while len(moved) < 20_000 and not (built.is_set() and moved):
            client.put(("test", "s", len(moved)), {"a": 1})
            moved.append(len(moved))

    with connect(gateway) as client, ThreadPoolExecutor() as pool:
        mover = pool.submit(move)
        try:
            create_index(gateway, "a", "set=s;bin=a;type=numeric")
            create_index(gateway, "b", "set=s;bin=b;type=numeric")
        finally:
            built.set()
        mover.result()
        assert found(client, "s", predicates.equals("a", 1)) == moved
        assert found(client, "s", predicates.between("b", 0, 20_000)) == list(range(20_000))


def test_an_index_of_a_namespace_covers_sets_old_and_new(make_gateway):
    gateway = make_gateway("aerospike").start()
    with connect(gateway) as client:
        client.put(("test", "old", 1), {"id": 1, "a": 5})
        create_index(gateway, "a", "bin=a;type=numeric")
        client.put(("test", "new", 2), {"id": 2, "a": 5})
        client.put(("test", None, 3), {"id": 3, "a": 5})
        create_index(gateway, "a", "bin=a;type=numeric")
        assert found(client, None, predicates.equals("a", 5)) == [1, 2, 3]
        assert found(client, "new", predicates.equals("a", 5)) == [2]
        assert found(client, "unknown", predicates.equals("unindexed", 5)) == []


@pytest.mark.parametrize("forgets", [False, True])
def test_pages_of_a_query_cover_it_once(make_gateway, forgets):
    gateway = make_gateway("aerospike").start()
    with connect(gateway) as client:
        for first, set_name in ((0, "one"), (3000, "two")):
            put_all(client, set_name, [{"id": first + n, "l": [n % 50, 60]} for n in range(3000)])
        create_index(gateway, "l", "bin=l;type=numeric;indextype=list")

    seen, partitions, done = [], {"begin": 0, "count": 4096}, False
    while not done:
        with connect(gateway) as client:
            query = client.query("test")
            query.where(predicates.range("l", aerospike.INDEX_TYPE_LIST, 10, 99))
            query.max_records = 1100
            query.paginate()
            page = query.results({"partition_filter": partitions})
            done = query.is_done()
            partitions["partition_status"] = query.get_partitions_status()
        assert len(page) <= 1100
        seen += [bins["id"] for _, _, bins in page]
        if forgets and len(seen) == 2200:
            gateway.crash_and_restart()
    assert sorted(seen) == list(range(6000))


def test_an_index_on_an_expression(gateway, client, set_name):
    put_all(client, set_name, [{"id": n, "w": n, "h": 2} for n in range(20)] + [{"id": 20}])
    area = exp.Mul(exp.IntBin("w"), exp.IntBin("h")).compile()
    encoded = client.get_expression_base64(area)
    create_index(gateway, set_name, f"set={set_name};exp={encoded};type=numeric")
    rows = client.query("test", set_name).where_with_expr(area, predicates.between(None, 5, 9))
    assert sorted(bins["id"] for _, _, bins in rows.results()) == [3, 4]

    ttl = client.get_expression_base64(exp.TTL().compile())
    for definition, refusal in [
        (f"indexname=x;exp={encoded};type=string", "ERROR:4:"),
        (f"indexname=x;exp={ttl};type=numeric", "ERROR:4:"),
        (f"indexname={set_name};bin=w;type=numeric", "ERROR:200:"),
        ("indexname=x;bin=w;context=kgTD;type=numeric", "ERROR:4:"),
    ]:
        answer = info(gateway, f"sindex-create:namespace=test;set={set_name};{definition}")
        assert answer.startswith(refusal), definition


def test_a_build_that_fails_says_why_and_holds_up_no_write(gateway, client, key):
    client.put(key, {"l": list(range(70_000))})
    with pytest.raises(AssertionError, match="ERROR:203:cannot build.*65535"):
        create_index(gateway, "long", f"set={key[1]};bin=l;type=numeric;indextype=list")
    client.put(key, {"a": 1})
    client.index_remove("test", "long")
    create_index(gateway, "short", f"set={key[1]};bin=a;type=numeric")


# ---- Places ----


def metres_between(a, b):
    (x1, y1), (x2, y2) = (map(math.radians, place) for place in (a, b))
    half = math.sin((y2 - y1) / 2) ** 2 + math.cos(y1) * math.cos(y2) * math.sin((x2 - x1) / 2) ** 2
    return 2 * 6_371_000 * math.asin(math.sqrt(half))


def near(rng, place, degrees):
    x, y = (part + rng.uniform(-degrees, degrees) for part in place)
    return [(x + 180) % 360 - 180, max(-90, min(90, y))]


def shape(kind, coordinates):
    return aerospike.GeoJSON({"type": kind, "coordinates": coordinates})


def test_circles_and_points_find_each_other_anywhere(gateway, client, set_name):
    rng = random.Random(2)
    spots = [((180, 0), 1), ((0, 90), 3), ((0, 0), 0.001), ((13.4, 52.5), 0.05), ((-70, -40), 80)]
    points = [near(rng, *spot) for spot in spots for _ in range(40)]
    circles = [
        (near(rng, place, degrees), rng.uniform(0.2, 1.5) * degrees * 111_000)
        for place, degrees in spots
        for _ in range(8)
    ]
    shapes = [shape("Point", p) for p in points] + [shape("AeroCircle", list(c)) for c in circles]
    put_all(client, set_name, [{"id": n, "g": g} for n, g in enumerate(shapes)])
    create_index(gateway, set_name, f"set={set_name};bin=g;type=geo2dsphere")

    pairs = {
        (p, c)
        for p, point in enumerate(points)
        for c, (centre, radius) in enumerate(circles, len(points))
        if metres_between(point, centre) <= radius
    }
    assert len(pairs) > 300
    for c, (centre, radius) in enumerate(circles, len(points)):
        within = predicates.geo_within_radius("g", *map(float, centre), radius)
        assert found(client, set_name, within) == sorted(p for p, other in pairs if other == c)
    for p, point in list(enumerate(points))[::5]:
        around = found(client, set_name, predicates.geo_contains_point("g", *map(float, point)))
        assert [c for c in around if c >= len(points)] == sorted(c for q, c in pairs if q == p)


@pytest.mark.parametrize("winding", [1, -1])
def test_polygons_have_holes_bays_and_curved_edges(gateway, client, set_name, winding):
    across_the_date_line = [[170, 0], [-170, 0], [-170, 10], [180, 2], [170, 10], [170, 0]]
    hole = [[171, 1], [173, 1], [173, 3], [171, 3], [171, 1]]
    northern = [[0, 60], [90, 60], [90, 80], [0, 80], [0, 60]]
    around_the_pole = [[0, -80], [120, -80], [-120, -80], [0, -80]]
    polygons = [[across_the_date_line, hole], [northern], [around_the_pole]]
    region = shape("MultiPolygon", [[ring[::winding] for ring in rings] for rings in polygons])
    inside = [[175, 1], [-175, 1], [180, 1], [170.5, 2], [45, 70], [45, 82], [0, -90], [60, -86]]
    outside = [[172, 2], [180, 5], [169, 1], [0, 1], [45, 62], [-135, -70], [0, 90], [60, -82]]
    places = [{"id": n, "g": shape("Point", p)} for n, p in enumerate(inside + outside)]
    put_all(client, set_name, places)
    create_index(gateway, set_name, f"set={set_name};bin=g;type=geo2dsphere")
    within = predicates.geo_within_geojson_region("g", region.dumps())
    assert found(client, set_name, within) == list(range(len(inside)))


@pytest.mark.filterwarnings("ignore:CmpRegex")
def test_a_query_projects_and_filters(gateway, client, set_name):
    put_all(client, set_name, [{"id": n, "name": f"n{n}"} for n in range(30)])
    create_index(gateway, set_name, f"set={set_name};bin=id;type=numeric")
    query = client.query("test", set_name).where(predicates.between("id", 5, 25))
    query.add_ops([operations.read("name")])
    ends_in_one = exp.CmpRegex(aerospike.REGEX_NONE, "1$", exp.StrBin("name")).compile()
    rows = query.results({"expressions": ends_in_one})
    assert sorted(bins["name"] for _, _, bins in rows if list(bins) == ["name"]) == ["n11", "n21"]
