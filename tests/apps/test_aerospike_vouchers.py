"""A travel site's vouchers, on the official Aerospike client.

A customer is a record with a map of vouchers for each line of business. A voucher that is good for
any line is in every map, and spending it must take it out of all of them at once: a job for a UDF.
"""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import aerospike
import pytest
from aerospike import exception as errors
from aerospike_helpers.operations import map_operations

from tests.protocols.aerospike.clients import await_reconnection, connect, upload

LINES = ["flights", "hotels", "trains"]
MONTH_S = 30 * 24 * 3600
KEEP_TTL = {"ttl": aerospike.TTL_DONT_UPDATE}

MODULE = """
function spend(customer, code)
  if not aerospike:exists(customer) then
    return "no such customer"
  end
  lines = {}
  for _, line in ipairs(record.bin_names(customer)) do
    local vouchers = customer[line]
    if vouchers[code] ~= nil then
      map.remove(vouchers, code)
      customer[line] = vouchers
      aerospike:update(customer)
      table.insert(lines, line)
    end
  end
  return table.concat(lines, ",")
end
"""


def customer(name):
    return ("test", "customers", name)


def grant(client, name, codes, lines=LINES):
    vouchers = {code: {"value": 500, "reason": "late check-in"} for code in codes}
    puts = [map_operations.map_put_items(line, vouchers) for line in lines]
    client.operate(customer(name), puts, policy={"ttl": MONTH_S})


def spend(client, name, code):
    return client.apply(customer(name), "vouchers", "spend", [code], KEEP_TTL)


def wallet(client, name):
    return {line: set(vouchers) for line, vouchers in client.get(customer(name))[2].items()}


def spend_until_refused(client, name, codes, interruption):
    """Spends from four threads, interrupts them, and returns the codes spent and the errors."""
    spent, under_way = [], threading.Event()

    def spender(share):
        for code in share:
            try:
                assert spend(client, name, code) == ",".join(LINES)
            except errors.AerospikeError as error:
                return error
            spent.append(code)
            if len(spent) >= 20:
                under_way.set()
        return None

    with ThreadPoolExecutor(4) as pool:
        spenders = [pool.submit(spender, codes[n::4]) for n in range(4)]
        assert under_way.wait(30)
        interruption()
        return spent, [each.result() for each in spenders]


def test_vouchers(make_gateway, store, tmp_path):
    gateway = make_gateway("aerospike", store=store).start()
    with connect(gateway) as client:
        with pytest.raises(errors.UDFError, match="vouchers.lua;line=3;message='then' expected"):
            upload(client, tmp_path, "vouchers", MODULE.replace("(customer) then", "(customer) do"))
        upload(client, tmp_path, "vouchers", MODULE)

        grant(client, "asha", ["ANY"])
        grant(client, "asha", ["STAY"], ["hotels"])
        assert spend(client, "nobody", "ANY") == "no such customer"
        assert spend(client, "asha", "ANY") == "flights,hotels,trains"
        assert spend(client, "asha", "ANY") == ""
        assert client.exists(customer("asha"))[1]["gen"] == 3

        # A write from a stale read loses. A bin that is no map fails the call, and undoes it.
        checked = {"gen": aerospike.POLICY_GEN_EQ, **KEEP_TTL}
        with pytest.raises(errors.RecordGenerationError):
            client.put(customer("asha"), {"points": 5}, {"gen": 2}, checked)
        client.put(customer("asha"), {"points": 5}, {"gen": 3}, checked)
        with pytest.raises(errors.UDFError, match="attempt to index a number"):
            spend(client, "asha", "STAY")
        client.remove_bin(customer("asha"), ["points"], policy=KEEP_TTL)
        client.put(customer("guest"), {"hotels": {"TODAY": 1}}, policy={"ttl": 1})
        guest_gone_at = time.monotonic() + 1

        codes = [f"C{n}" for n in range(1500)]
        grant(client, "ben", codes)
        spent, failures = spend_until_refused(client, "ben", codes, gateway.kill)
        assert all(failures)
        gateway.start()
        await_reconnection(client, customer("ben"))

        left = wallet(client, "ben")
        assert left["flights"] == left["hotels"] == left["trains"]
        assert left["flights"].isdisjoint(spent)
        assert len(codes) - len(spent) - len(left["flights"]) in range(5), "those in flight"
        assert wallet(client, "asha") == {"flights": set(), "hotels": {"STAY"}, "trains": set()}
        meta = client.exists(customer("asha"))[1]
        assert meta["gen"] == 5
        assert MONTH_S - 600 < meta["ttl"] <= MONTH_S
        assert [module["name"] for module in client.udf_list()] == ["vouchers.lua"]
        assert client.udf_get("vouchers.lua") == MODULE

        # Removing the module lets the calls in flight finish, and refuses later ones.
        codes = sorted(left["flights"])
        spent, failures = spend_until_refused(
            client, "ben", codes, lambda: client.udf_remove("vouchers.lua")
        )
        assert {type(failure) for failure in failures} == {errors.UDFError}
        assert wallet(client, "ben") == {line: set(codes) - set(spent) for line in LINES}

        gateway.crash_and_restart()
        await_reconnection(client, customer("ben"))
        assert client.udf_list() == []
        time.sleep(max(0, guest_gone_at - time.monotonic()))
        assert client.exists(customer("guest"))[1] is None
