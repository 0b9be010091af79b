"""A library's catalogue and its readers' lists, kept in Riak with curl.

The gateway is killed in the middle. Clocks and contexts that were read before must work after.
"""

import email
import json
import subprocess
from dataclasses import dataclass
from email.message import Message

BUCKET_TYPES = {
    "lists": {"allow_mult": True},
    "counters": {"datatype": "counter"},
    "sets": {"datatype": "set"},
    "maps": {"datatype": "map"},
}
BOOK = {"title": "The Left Hand of Darkness", "author": "Ursula K. Le Guin", "year": 1969}
COVER = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 6000  # Large enough for curl to send Expect.

CLUB = "/types/lists/buckets/clubs/keys/summer"
FAVOURITES = "/types/sets/buckets/favourites/datatypes/ada"
PUBLISHED = "/types/counters/buckets/published/datatypes/2015-06-16"
PROFILE = "/types/maps/buckets/profiles/datatypes/ada"

# For allow_mult and last_write_wins: what two writers leave, who had both read the same value.
OUTCOMES = {
    (False, False): ["second"],
    (False, True): ["second"],
    (True, False): ["first", "second"],
    (True, True): ["second"],
}


@dataclass
class Reply:
    status: int
    headers: Message
    body: bytes

    @property
    def clock(self):
        return self.headers["X-Riak-Vclock"]

    @property
    def values(self):
        if self.status != 300:
            return [self.body.decode()]
        head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
        return sorted(
            part.get_payload() for part in email.message_from_bytes(head + self.body).get_payload()
        )


class Curl:
    def __init__(self, gateway):
        self.base = f"http://127.0.0.1:{gateway.ports['riak_http']}"
        self.head_file = gateway.folder / "head"

    def run(self, method, path, *headers, body=None):
        command = ["curl", "-q", "-sS", "--noproxy", "*", "-D", self.head_file, "-X", method]
        command += [word for header in headers for word in ("-H", header)]
        command += [] if body is None else ["--data-binary", "@-"]
        done = subprocess.run(
            [*command, self.base + path], input=body, capture_output=True, check=True
        )
        last_head = self.head_file.read_bytes().strip().split(b"\r\n\r\n")[-1]
        status_line, _, fields = last_head.partition(b"\r\n")
        return Reply(int(status_line.split()[1]), email.message_from_bytes(fields), done.stdout)

    def read(self, path):
        return self.run("GET", path, "Accept: multipart/mixed, */*;q=0.5")

    def write(self, path, text, after=None):
        headers = ["Content-Type: text/plain", "Accept: multipart/mixed, */*;q=0.5"]
        headers += [f"X-Riak-Vclock: {after.clock}"] if after else []
        return self.run("PUT", f"{path}?returnbody=true", *headers, body=text.encode())

    def send_json(self, method, path, document, *headers):
        body = json.dumps(document).encode()
        reply = self.run(method, path, "Content-Type: application/json", *headers, body=body)
        assert reply.status == 204, reply.body

    def get_json(self, path):
        return json.loads(self.run("GET", path).body)


def shelf(allow_mult, last_write_wins):
    return f"/buckets/shelf-{allow_mult}-{last_write_wins}"


def test_library(make_gateway, store):
    gateway = make_gateway("riak_http", store=store, riak={"bucket_types": BUCKET_TYPES}).start()
    curl = Curl(gateway)

    # The catalogue.
    curl.send_json("PUT", "/buckets/books/keys/0441478123", BOOK, "X-Riak-Index-Year_int: 1969")
    curl.send_json("PUT", "/buckets/books/keys/withdrawn", {}, "X-Riak-Index-Year_int: 1970")
    assert curl.run("DELETE", "/buckets/books/keys/withdrawn").status == 204
    cover = curl.run("POST", "/buckets/covers/keys", "Content-Type: image/png", body=COVER)
    assert cover.status == 201

    # Two readers take turns at one list, each knowing only their own last write. Dots keep that to
    # two siblings, however long it goes on.
    ada = bo = None
    for turn in range(4):
        ada = curl.write(CLUB, f"ada {turn}", after=ada)
        bo = curl.write(CLUB, f"bo {turn}", after=bo)
    assert (bo.status, bo.values) == (300, ["ada 3", "bo 3"])

    read_by_both = {}
    for mult, lww in OUTCOMES:
        props = {"props": {"allow_mult": mult, "last_write_wins": lww}}
        curl.send_json("PUT", f"{shelf(mult, lww)}/props", props)
        read_by_both[mult, lww] = curl.write(f"{shelf(mult, lww)}/keys/k", "start")
        curl.write(f"{shelf(mult, lww)}/keys/k", "first", after=read_by_both[mult, lww])

    for step in ("increment", {"increment": 5}, {"decrement": 2}):
        curl.send_json("POST", PUBLISHED, step)
    curl.send_json("POST", FAVOURITES, {"add_all": ["Kindred", "Solaris", "Ubik"]})
    favourites_context = curl.get_json(FAVOURITES)["context"]
    fields = {
        "name_register": "Ada",
        "subscriber_flag": "enable",
        "logins_counter": 1,
        "loans_map": {"update": {"overdue_set": {"add": "Ubik"}}},
    }
    curl.send_json("POST", PROFILE, {"update": fields})
    profile_context = curl.get_json(PROFILE)["context"]

    gateway.crash_and_restart()

    book = curl.run("GET", "/buckets/books/keys/0441478123")
    assert (book.headers["Content-Type"], json.loads(book.body)) == ("application/json", BOOK)
    stored_cover = curl.run("GET", cover.headers["Location"])
    assert (stored_cover.headers["Content-Type"], stored_cover.body) == ("image/png", COVER)
    assert curl.run("GET", "/buckets/books/keys/withdrawn").status == 404
    assert curl.get_json("/buckets/books/keys?keys=true") == {"keys": ["0441478123"]}
    assert curl.get_json("/buckets/books/index/year_int/1960/1979") == {"keys": ["0441478123"]}

    # Each sibling can be fetched alone, and the clock that covered both resolves them.
    vtags = curl.run("GET", CLUB).body.decode().split()[1:]
    assert [curl.run("GET", f"{CLUB}?vtag={vtag}").body for vtag in vtags] == [b"ada 3", b"bo 3"]
    curl.write(CLUB, "ada 3, bo 3", after=bo)
    assert curl.read(CLUB).values == ["ada 3, bo 3"]

    for (mult, lww), values in OUTCOMES.items():
        curl.write(f"{shelf(mult, lww)}/keys/k", "second", after=read_by_both[mult, lww])
        assert curl.read(f"{shelf(mult, lww)}/keys/k").values == values

    curl.send_json("POST", PUBLISHED, 10)
    assert curl.get_json(PUBLISHED)["value"] == 14

    # A removal takes only what its context had seen.
    curl.send_json("POST", FAVOURITES, {"add": "Solaris"})
    removal = {"remove_all": ["Solaris", "Ubik"], "context": favourites_context}
    curl.send_json("POST", FAVOURITES, removal)
    assert curl.get_json(FAVOURITES)["value"] == ["Kindred", "Solaris"]

    loan = {"loans_map": {"update": {"overdue_set": {"add": "Kindred"}}}, "logins_counter": 1}
    curl.send_json("POST", PROFILE, {"update": loan})
    removal = {"remove": ["loans_map", "subscriber_flag"], "context": profile_context}
    curl.send_json("POST", PROFILE, removal)
    assert curl.get_json(PROFILE)["value"] == {
        "name_register": "Ada",
        "logins_counter": 2,
        "loans_map": {"overdue_set": ["Kindred"]},
    }
