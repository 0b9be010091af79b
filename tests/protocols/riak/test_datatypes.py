"""Data types, beyond what the recorded cases cover."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.protocols.riak.client import Client, fresh_bucket


def test_counters_go_beyond_64_bits(riak):
    key = f"{fresh_bucket('counters')}/datatypes/k"
    steps = [2**63 - 1, 2**63 - 1, {"increment": 10**40}, {"decrement": 2**70}, -(10**41)]
    assert {riak.post_json(key, step).status for step in steps} == {204}
    assert riak.get(key).json()["value"] == 2**64 - 2 + 10**40 - 2**70 - 10**41


def test_a_long_integer_leaves_the_strings_beside_it_alone(riak):
    key = f"{fresh_bucket('maps')}/datatypes/k"
    text = f'\\" {10**30} \x00'
    riak.post_json(key, {"update": {"r_register": text, "n_counter": 10**30}})
    assert riak.get(key).json()["value"] == {"r_register": text, "n_counter": 10**30}


def test_a_counter_has_a_limit_of_digits(riak):
    key = f"{fresh_bucket('counters')}/datatypes/k"
    assert riak.send("POST", key, "9" * 10000).status == 204
    refused = riak.send("POST", key, "1")
    assert (refused.status, "10000 digits" in refused.text) == (413, True)
    assert "9" * 10000 in riak.get(key).text


def test_simultaneous_updates_all_count(gateway, riak):
    key = f"{fresh_bucket('maps')}/datatypes/k"

    def write(writer):
        client = Client(gateway)
        for number in range(20):
            update = {"n_counter": 1, "s_set": {"add": f"{writer}/{number}"}}
            assert client.post_json(key, {"update": update}).status == 204

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(write, range(6)))
    value = riak.get(key).json()["value"]
    assert (value["n_counter"], len(value["s_set"])) == (120, 120)


def test_an_enable_outlives_a_disable_that_did_not_see_it(riak):
    key = f"{fresh_bucket('maps')}/datatypes/k"
    enable, disable = ({"update": {"f_flag": word}} for word in ("enable", "disable"))
    context = riak.post_json(f"{key}?returnbody=true", enable).json()["context"]
    riak.post_json(key, enable)
    kept = riak.post_json(f"{key}?returnbody=true", disable | {"context": context}).json()
    assert kept["value"] == {"f_flag": True}
    gone = riak.post_json(f"{key}?returnbody=true", disable | {"context": kept["context"]}).json()
    assert gone["value"] == {"f_flag": False}


def test_a_failed_update_changes_nothing(riak):
    key = f"{fresh_bucket('maps')}/datatypes/k"
    before = riak.post_json(f"{key}?returnbody=true", {"update": {"n_counter": 1}}).json()
    failing = {"update": {"n_counter": 1, "s_set": {"remove": "absent"}}}
    assert riak.post_json(key, failing).status == 500
    assert riak.get(key).json() == before


def test_a_copied_state_merges_with_the_one_that_is_there(riak):
    bucket = fresh_bucket("sets")
    source = riak.post_json(f"{bucket}/datatypes/a?returnbody=true", {"add_all": ["1", "2"]}).json()
    riak.post_json(f"{bucket}/datatypes/b", {"add": "3"})
    state = riak.get(f"{bucket}/keys/a")
    typed = {"Content-Type": state.headers["Content-Type"]}
    assert riak.put(f"{bucket}/keys/b", state.body, typed).status == 204
    assert riak.get(f"{bucket}/datatypes/b").json()["value"] == ["1", "2", "3"]

    riak.post_json(f"{bucket}/datatypes/b", {"remove": "1", "context": source["context"]})
    riak.put(f"{bucket}/keys/b", state.body, typed)
    assert riak.get(f"{bucket}/datatypes/b").json()["value"] == ["2", "3"]
    assert riak.put(f"{bucket}/keys/b", state.body[:-1], typed).status == 400


def test_fields_nest_127_deep(riak):
    def nested(depth):
        update = {"update": {"s_set": {"add": "leaf"}}}
        for _ in range(depth - 1):
            update = {"update": {"m_map": update}}
        return update

    key = f"{fresh_bucket('maps')}/datatypes/k"
    assert riak.post_json(key, nested(127)).status == 204
    refused = riak.post_json(key, nested(128))
    assert (refused.status, "127 deep" in refused.text) == (413, True)
    assert "leaf" in riak.get(key).text


@pytest.mark.parametrize(
    ("bucket_type", "body", "cause"),
    [
        ("sets", '{"add": "a"', "Invalid JSON at byte"),
        ("sets", '{"add": ["a"]}', "Invalid operation on datatype 'set'"),
        ("sets", '{"add_all": ["a", 1]}', "Invalid operation on datatype 'set'"),
        ("sets", '{"add": 123456789012345678901234567890}', "Invalid operation"),
        ("sets", '{"remove": "a", "context": "g2wAAAAB"}', "Invalid context"),
        ("maps", '{"update": {"name": "x"}}', "Invalid map field name 'name'"),
        ("maps", '{"update": {"f_flag": true}}', "Invalid operation on datatype 'flag'"),
        ("counters", "", "Invalid JSON"),
    ],
)
def test_a_bad_operation_names_its_cause(riak, bucket_type, body, cause):
    key = f"{fresh_bucket(bucket_type)}/datatypes/k"
    refused = riak.send("POST", key, body)
    assert (refused.status, cause in refused.text) == (400, True), refused.text
    assert riak.get(key).status == 404


def test_a_body_saved_by_an_editor_is_read(riak):
    key = f"{fresh_bucket('sets')}/datatypes/k"
    assert riak.send("POST", key, b'\xef\xbb\xbf{"add":\r\n"a"}\r\n').status == 204
    assert riak.get(key).json()["value"] == ["a"]
