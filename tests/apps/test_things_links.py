"""A link-sharing site, over a ring of two PostgreSQL databases behind a cache."""

import json
import random
from datetime import UTC, datetime

import pytest
from kvgate_things import Conflict, NotFound

from tests.protocols.things.support import open_site
from tests.support.admin import Admin, basic
from tests.support.gateway import free_port
from tests.support.postgres_server import PostgresServer

USERS = {
    "web": {"password": "secret", "grants": {"things/links": "write"}},
    "operator": {"password": "secret", "grants": {"system/admin": "admin", "things/*": "admin"}},
}
MEMBERS = ["ada", "bob", "cy"]


class LinkSite:
    """What one of the site's web servers does."""

    def __init__(self, site):
        self.site = site

    def submit(self, user, title):
        url = f"https://example.org/{title}"
        return self.site.new("link", title=title, url=url, score=0).save(creator=user)

    def reply(self, user, link, text):
        return self.site.new("comment", link=link, text=text).save(creator=user)

    def edit(self, user, name, change):
        while True:
            thing = self.site.get(name)
            change(thing)
            try:
                return thing.save(creator=user)
            except Conflict:
                continue

    def vote(self, user, link):
        return self.edit(user, link, lambda thing: setattr(thing, "score", thing.score + 1))

    def profile(self, user):
        found = self.site.query(kind=["link", "comment"], creator=user, limit=7)
        return [thing.name for thing in found]

    def front_page(self):
        return [
            (link.title, link.score) for link in self.site.page(kind="link", sort="-score").things
        ]

    def everything(self):
        return {thing.name: thing.properties for thing in self.site.query()}


@pytest.fixture
def databases(postgres):
    with PostgresServer(free_port()) as second:
        yield postgres, second


def test_a_users_page_and_a_spammers_undoing(make_gateway, databases):
    stores = {
        "main": {"type": "cache", "store": "both"},
        "both": {"type": "ring", "members": ["east", "west"]},
        **{name: server.store() for name, server in zip(["east", "west"], databases, strict=True)},
    }
    gateway = make_gateway("things", stores=stores, users=USERS).start()
    chance = random.Random(2)
    with (
        open_site(gateway, "links", user="web", password="secret") as first,
        open_site(gateway, "links", user="web", password="secret") as second,
    ):
        writer, reader = LinkSite(first), LinkSite(second)
        posted, links = {user: [] for user in MEMBERS}, []
        for user in MEMBERS:
            first.new("user", user, karma=0).save(creator=user)
        for number in range(60):
            user = chance.choice(MEMBERS)
            if number % 3 == 0:
                links.append((thing := writer.submit(user, f"link{number}")).name)
            else:
                thing = writer.reply(user, chance.choice(links), f"comment{number}")
            posted[user].insert(0, thing.name)
            writer.vote(chance.choice(MEMBERS), chance.choice(links))
        assert {user: reader.profile(user) for user in MEMBERS} == posted
        assert {second.get(name).kind for name in posted["ada"]} == {"link", "comment"}
        for server, name in zip(databases, ["east", "west"], strict=True):
            held = server.sql(f'SELECT count(*) FROM "{stores[name]["schema"]}/both".records')
            assert int(held) > 5  # Of about 190, which their random names share out.

        # A spammer sets to work, among people who go on voting and mending.
        wanted, began = reader.everything(), datetime.now(UTC)
        for link in links[:8]:
            writer.edit("eve", link, lambda thing: thing.properties.update(url="spam", pills=1))
        advert = writer.submit("eve", "advert")
        first.get(links[8]).delete(creator="eve")
        for link in links[:3] + links[10:12]:
            wanted[link]["score"] = writer.vote("bob", link).score
        writer.edit("cy", links[3], lambda thing: setattr(thing, "url", "mended"))
        wanted[links[3]]["url"] = "mended"
        honest = writer.reply("ada", links[0], "What happened here?")
        wanted[honest.name] = honest.properties
        posted["ada"].insert(0, honest.name)
        spoilt, versions = reader.everything(), {one.name: one.version for one in second.query()}

        operator = Admin(gateway.crash_and_restart(), basic("operator", "secret"))
        asked = {"user": "eve", "since": began.isoformat()}
        plan = operator.send("POST", "/api/records/revert", json.dumps(asked)).body
        assert plan["totals"] == {"restored": 5, "merged": 4, "deleted": 1, "left": 0, "failed": 0}
        assert reader.everything() == spoilt != wanted
        asked |= {"until": plan["until"], "dry_run": False}
        done = operator.send("POST", "/api/records/revert", json.dumps(asked)).body
        assert done["records"] == plan["records"]

        assert reader.everything() == wanted
        assert {user: reader.profile(user) for user in [*MEMBERS, "eve"]} == posted | {"eve": []}
        written = {one.name for one in second.query() if one.version != versions.get(one.name)}
        assert written == set(links[:9])
        scores = sorted((wanted[link]["score"] for link in links), reverse=True)
        assert [score for _, score in reader.front_page()] == scores
        with pytest.raises(NotFound):
            second.get(advert.name)
        assert [one.creator for one in second.versions(advert.name)] == ["operator", "eve"]
        gateway.stop()
