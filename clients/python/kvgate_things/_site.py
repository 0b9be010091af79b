"""A site: one collection of things."""

import json
import secrets
import ssl
import urllib.parse
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Self, TypedDict, TypeVar, Unpack, overload

from ._cache import Cache, Entry
from ._errors import NotFound
from ._http import Endpoint
from ._thing import Save, Thing, Version

T = TypeVar("T", bound=Thing)


class Query(TypedDict, total=False):
    kind: str | Sequence[str]  # Any of them. By default, all kinds.
    creator: str | Sequence[str]
    where: Mapping[str, Any]  # {"url": "...", "score": {"gte": 10}, "tags": {"has": "c"}}
    since: datetime
    until: datetime
    sort: str  # "date", "saved" or a property; after "-", descending. By default "-date".
    limit: int  # Of a page.


@dataclass(frozen=True)
class Page:
    things: list[Thing]
    next: str | None  # To give as `after`.


@dataclass(frozen=True)
class Change(Save):
    name: str
    version: int
    action: str


@dataclass(frozen=True)
class Reversal:
    dry_run: bool
    until: datetime
    totals: dict[str, int]  # By outcome: restored, deleted, merged, left and failed.
    outcomes: dict[str, str]  # By name, for the first 1,000 things.


def _moment(time: datetime | None) -> str | None:
    return None if time is None else time.astimezone(UTC).isoformat()


def _path(name: str) -> str:
    return "/things/" + urllib.parse.quote(name, safe="")


def _entry_of_thing(reply: bytes) -> Entry:
    sent = json.loads(reply)
    return Entry(reply, [sent["name"]], sent["version"], is_lasting="expires" not in sent)


class Site:
    """`url` ends with the site's name. Threads can share a Site, but not the things that it gives.

    `get`, `page` and `query` are answered from a cache of at most `cache_bytes`.
    """

    def __init__(
        self,
        url: str,
        *,
        user: str | None = None,
        password: str = "",
        tls: ssl.SSLContext | None = None,
        timeout: float = 60.0,
        cache_bytes: int = 64 * 1024 * 1024,
    ) -> None:
        self._endpoint = Endpoint(url, user, password, tls, timeout)
        self._cache = Cache(self._endpoint, cache_bytes)

    def close(self) -> None:
        self._cache.close()
        self._endpoint.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def cache_hits(self) -> int:
        return self._cache.hits

    @property
    def cache_misses(self) -> int:
        return self._cache.misses

    def new(self, kind: str, name: str | None = None, **properties: Any) -> Thing:
        """A thing that has yet to be saved. With no name, it gets a random one."""
        name = secrets.token_hex(12) if name is None else name
        thing = Thing(self, {"name": name, "kind": kind, "version": 0, "properties": {}})
        for key, value in properties.items():
            if key.startswith("_"):
                thing[key] = value
            else:
                setattr(thing, key, value)
        return thing

    @overload
    def get(self, name: str, *, version: int | None = ..., at: datetime | None = ...) -> Thing: ...

    @overload
    def get(
        self, name: str, as_type: type[T], *, version: int | None = ..., at: datetime | None = ...
    ) -> T: ...

    def get(
        self,
        name: str,
        as_type: type[Thing] = Thing,
        *,
        version: int | None = None,
        at: datetime | None = None,
    ) -> Thing:
        """The latest version, or that one, or the one of that time. Raises NotFound."""

        def fetch() -> Entry:
            try:
                reply = self._endpoint.send("GET", _path(name), {}, is_for_cache=True)
            except NotFound:
                return Entry(None, [name])
            return _entry_of_thing(reply)

        reply = (
            self._cache.read(("thing", name), fetch)
            if version is None and at is None
            else self._endpoint.send("GET", _path(name), {"version": version, "at": _moment(at)})
        )
        if reply is None:
            raise NotFound(f"there is no thing named {name!r}", "absent")
        return as_type(self, json.loads(reply))

    def page(self, *, after: str | None = None, **query: Unpack[Query]) -> Page:
        times = {"since": _moment(query.get("since")), "until": _moment(query.get("until"))}
        given = {**query, **times, "after": after}

        def fetch() -> Entry:
            reply = self._endpoint.send("POST", "/query", given, is_for_cache=True)
            sent = json.loads(reply)
            depends = sent["depends"]
            names = [thing["name"] for thing in sent["things"]]
            return Entry(
                reply,
                [*names, depends["beyond"]] if "beyond" in depends else names,
                dates=tuple(depends["dates"]),
                tags=depends["tags"],
                is_lasting=not any("expires" in thing for thing in sent["things"]),
            )

        sent = json.loads(self._cache.read(("page", json.dumps(given)), fetch) or b"")
        return Page([Thing(self, thing) for thing in sent["things"]], sent["next"])

    def query(self, **query: Unpack[Query]) -> Iterator[Thing]:
        """All that match, fetched a page at a time."""
        page = self.page(**query)
        yield from page.things
        while page.next is not None:
            page = self.page(after=page.next, **query)
            yield from page.things

    def _each(self, path: str, member: str, given: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        after = None
        while True:
            sent = json.loads(self._endpoint.send("GET", path, {**given, "after": after}))
            yield from sent[member]
            if (after := sent["next"]) is None:
                return

    def versions(self, name: str) -> Iterator[Version]:
        """Newest first. A thing that has been deleted has them too."""
        for sent in self._each(f"{_path(name)}/versions", "versions", {}):
            thing = sent["thing"] and Thing(self, sent["thing"])
            yield Version(*Save._members(sent), sent["version"], sent["action"], thing)

    def changes(
        self, *, creator: str | None = None, since: datetime | None = None
    ) -> Iterator[Change]:
        """The site's saves and deletions, newest first."""
        for sent in self._each(
            "/changes", "changes", {"creator": creator, "since": _moment(since)}
        ):
            yield Change(*Save._members(sent), sent["name"], sent["version"], sent["action"])

    def revert(
        self,
        creator: str,
        since: datetime,
        *,
        until: datetime | None = None,
        dry_run: bool = True,
        by: str | None = None,
        comment: str | None = None,
    ) -> Reversal:
        """Undoes all that `creator` did in that time, and keeps what others did."""
        given = {"creator": creator, "since": _moment(since), "until": _moment(until)}
        options = {"dry_run": dry_run, "by": by, "comment": comment}
        reply = self._endpoint.send("POST", "/revert", {**given, **options}, is_write=not dry_run)
        sent = json.loads(reply)
        outcomes = {thing["name"]: thing["outcome"] for thing in sent["things"]}
        return Reversal(dry_run, datetime.fromisoformat(sent["until"]), sent["totals"], outcomes)

    def declare_indexes(self, indexes: Iterable[Mapping[str, Any]]) -> None:
        """Replaces the declared indexes, each such as {"where": ["kind"], "sort": "score"}."""
        self._endpoint.send("PUT", "/indexes", {"indexes": list(indexes)}, is_write=True)

    def _save(self, name: str, given: Mapping[str, Any], date: datetime | None) -> dict[str, Any]:
        def fetch() -> Entry:
            dated = {**given, "date": _moment(date)}
            return _entry_of_thing(self._endpoint.send("PUT", _path(name), dated, is_write=True))

        return dict(json.loads(self._cache.write(("thing", name), fetch) or b""))

    def _delete(self, name: str, given: Mapping[str, Any]) -> None:
        self._endpoint.send("DELETE", _path(name), given, is_write=True)

    def _revert(self, name: str, given: Mapping[str, Any]) -> dict[str, Any] | None:
        reply = self._endpoint.send("POST", f"{_path(name)}/revert", given, is_write=True)
        return json.loads(reply) if reply else None
