"""Background jobs and stream UDFs."""

import ast
import subprocess
import sys

import aerospike
import pytest
from aerospike import exception as errors
from aerospike import predicates
from aerospike_helpers import expressions as exp
from aerospike_helpers.operations import operations

from tests.gateway.migration import support as migration
from tests.protocols.aerospike.clients import connect, create_index, info, put_all, register
from tests.support.gateway import until

MODULE = """
function halve(r)
  if r.n % 2 == 1 then error("odd") end
  r.n = r.n // 2
  aerospike:update(r)
end

local function add(a, b) return a + b end
function total(s, least)
  return s:filter(function(r) return r.n >= least end):map(function(r) return r.n end):reduce(add)
end
function tally(s)
  local function count(m, r) m[r.n % 3] = (m[r.n % 3] or 0) + 1 return m end
  return s:aggregate(map(), count):reduce(function(a, b) return map.merge(a, b, add) end)
end
function groups(s)
  return s:map(function(r) return r.n end):groupby(function(n) return n // 500 end)
end
function kept(s)
  local records = {}
  return s:map(function(r) records[#records + 1] = r return records[1].n  end)
end
function writer(s) return s:map(function(r) r.n = 0 return aerospike:update(r) end) end
function spinner(s) return s:map(function(r) while true do end end) end
function hoarder(s)
  local all = {}
  return s:map(function(r) all[#all + 1] = string.rep("x", 1 << 20) .. r.n end)
end
function escaper(s) return s:map(function(r) return io.open("/etc/passwd") end) end
"""


@pytest.fixture(scope="module", autouse=True)
def module(gateway):
    register(gateway, "jobs", MODULE)
    (gateway.folder / "jobs.lua").write_text(MODULE)  # The client runs the last steps.


def status(gateway, job_id):
    return dict(pair.split("=") for pair in info(gateway, f"query-show:id={job_id}").split(":"))


def await_end(gateway, job_id):
    until(lambda: status(gateway, job_id)["status"].startswith("done"))
    return status(gateway, job_id)


def numbers(client, set_name):
    return sorted(bins["n"] for _, _, bins in client.query("test", set_name).results())


def increments(client, set_name, step):
    query = client.query("test", set_name)
    query.add_ops([operations.increment("n", step)])
    return query


def test_a_job_that_moves_records_along_its_index_changes_each_once(make_gateway, store):
    gateway = make_gateway("aerospike", store=store).start()
    with connect(gateway) as client:
        put_all(client, "s", [{"n": n} for n in range(2000)])
        create_index(gateway, "n", "set=s;bin=n;type=numeric")
        job = increments(client, "s", 2000).where(predicates.between("n", 100, 10**9))
        job_id = job.execute_background({"expressions": exp.NE(exp.IntBin("n"), 700).compile()})
        ended = await_end(gateway, job_id)
        assert (ended["status"], ended["recs-succeeded"]) == ("done(ok)", "1899")
        assert client.job_info(job_id, aerospike.JOB_QUERY)["progress_pct"] == 100
    with connect(gateway.crash_and_restart()) as client:
        assert numbers(client, "s") == sorted(
            n if n < 100 or n == 700 else n + 2000 for n in range(2000)
        )


@pytest.mark.parametrize("by_index", [False, True])
def test_jobs_and_indexes_go_through_a_migration(make_gateway, by_index):
    stores = {"old": {"type": "memory"}, "new": {"type": "log"}}
    gateway = make_gateway("aerospike", stores=stores, routes=[{"match": "*", "store": "old"}])
    with connect(gateway.start()) as client:
        put_all(client, "s", [{"n": n} for n in range(500)])
        migration.drive_to(gateway, "verified")
        create_index(gateway, "n", "set=s;bin=n;type=numeric")
        job = increments(client, "s", 1000)
        job.records_per_second = 500
        job_id = (
            job.where(predicates.between("n", 0, 9999)) if by_index else job
        ).execute_background()
        until(lambda: status(gateway, job_id)["recs-succeeded"] != "0")
        migration.finish(gateway)
        assert await_end(gateway, job_id)["status"] == "done(ok)"
        rows = client.query("test", "s").where(predicates.between("n", 0, 9999)).results()
        assert sorted(bins["n"] for _, _, bins in rows) == list(range(1000, 1500))


def test_a_udf_that_fails_on_some_records_goes_on_to_the_rest(gateway, client, set_name):
    put_all(client, set_name, [{"n": n} for n in range(10)])
    ended = await_end(gateway, client.scan_apply("test", set_name, "jobs", "halve"))
    assert (ended["recs-succeeded"], ended["recs-failed"]) == ("5", "5")
    assert numbers(client, set_name) == sorted([0, 1, 2, 3, 4, 1, 3, 5, 7, 9])
    assert "odd" in gateway.log()


def test_a_job_can_be_aborted_and_does_not_hold_up_a_stop(make_gateway):
    gateway = make_gateway("aerospike").start()
    with connect(gateway) as client:
        put_all(client, "s", [{"n": 0}] * 1000)
        slow = increments(client, "s", 1)
        slow.records_per_second = 1
        first, second = slow.execute_background(), slow.execute_background()
        until(lambda: status(gateway, first)["recs-succeeded"] != "0")
        assert info(gateway, f"query-abort:id={first}") == "ok"
        assert await_end(gateway, first)["status"] == "done(user-aborted)"
        assert info(gateway, f"query-abort:id={first}").startswith("ERROR:2:")
        assert status(gateway, second)["status"] == "active(ok)"
        assert 0 in numbers(client, "s")

        with pytest.raises(errors.QueryQueueFull):
            for _ in range(128):
                slow.execute_background()
    gateway.stop()
    assert f"the job {second} stops short" in gateway.log()


# The client library takes its folder of modules once for a process, so this has one of its own.
AGGREGATE = """
import aerospike, sys
port, folder, set_name, function, *arguments = sys.argv[1:]
config = {"hosts": [("127.0.0.1", int(port))], "lua": {"user_path": folder}}
query = aerospike.client(config | {"connect_timeout": 30000}).query("test", set_name)
query.apply("jobs", function, list(map(int, arguments)))
try:
    print(query.results())
except aerospike.exception.AerospikeError as failure:
    print(repr((failure.code, failure.msg)))
"""


@pytest.fixture
def aggregate(gateway, set_name):
    def run(*call):
        arguments = (gateway.ports["aerospike"], gateway.folder, set_name, *call)
        output = subprocess.check_output([sys.executable, "-c", AGGREGATE, *map(str, arguments)])
        return ast.literal_eval(output.decode().splitlines()[-1])

    return run


def test_streams_are_filtered_mapped_aggregated_and_reduced(client, set_name, aggregate):
    assert aggregate("total", 0) == []
    put_all(client, set_name, [{"n": n} for n in range(1500)])
    assert aggregate("total", 1000) == [sum(range(1000, 1500))]
    assert aggregate("tally") == [{0: 500, 1: 500, 2: 500}]
    [groups] = aggregate("groups")
    assert {k: sorted(v) for k, v in groups.items()} == {
        k: list(range(500 * k, 500 * k + 500)) for k in range(3)
    }
    kept = aggregate("kept")
    assert kept == [kept[0]] * 1500


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        ("writer", "cannot be changed"),
        ("spinner", "Timeout"),
        ("hoarder", "out of memory"),
        ("escaper", "global 'io'"),
        ("missing", "function not found"),
    ],
)
def test_a_stream_udf_is_held_to_the_sandbox(client, set_name, aggregate, function, cause):
    put_all(client, set_name, [{"n": n} for n in range(100)])
    _, text = aggregate(function)
    assert cause in text
    assert numbers(client, set_name) == list(range(100))
