"""Replies, kept until the server says that they have changed."""

import threading
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ._feed import Feed
from ._http import Endpoint

BYTES_AN_ENTRY = 600
ANY_TAG = None


@dataclass
class Entry:
    """A reply, or None for a thing that does not exist, and the changes that would alter it."""

    reply: bytes | None
    names: Sequence[str]
    version: int = 0  # Of the thing, whose earlier changes it has taken in.
    # For a page: a changed thing can join it if its date is within these, and it has a tag of each.
    dates: tuple[int, int] | None = None
    tags: Sequence[Sequence[int]] = ()
    is_lasting: bool = True  # Nothing in it expires.

    @property
    def size(self) -> int:
        return BYTES_AN_ENTRY * (1 + len(self.names)) + len(self.reply or b"")

    @property
    def hooks(self) -> Iterable[Hashable]:
        """A change that alters it has one of these as its name or among its tags."""
        joining = () if self.dates is None else self.tags[0] if self.tags else [ANY_TAG]
        return {*self.names, *joining}

    def is_altered_by(self, change: dict[str, Any]) -> bool:
        if "reset" in change:
            return True
        if change["name"] in self.names:
            return bool(change["version"] > self.version)
        if self.dates is None or not self.dates[0] <= change.get("date", -1) <= self.dates[1]:
            return False
        return "tags" not in change or all({*change["tags"]}.intersection(one) for one in self.tags)


@dataclass(eq=False)
class _Fetch:
    """The changes that other threads have taken in while a request was under way."""

    changes: list[dict[str, Any]] = field(default_factory=list)


class Cache:
    def __init__(self, endpoint: Endpoint, most_bytes: int) -> None:
        self.hits = self.misses = 0
        self._lock = threading.Lock()
        self._feed = Feed(endpoint, self._apply)
        self._most_bytes, self._bytes = most_bytes, 0
        self._entries: OrderedDict[Hashable, Entry] = OrderedDict()  # Least recently used first.
        self._by_hook: defaultdict[Hashable, set[Hashable]] = defaultdict(set)
        self._fetches: set[_Fetch] = set()

    def close(self) -> None:
        with self._lock:
            self._feed.close()

    def read(self, key: Hashable, fetch: Callable[[], Entry]) -> bytes | None:
        return self._through(key, fetch, may_hit=True)

    def write(self, key: Hashable, fetch: Callable[[], Entry]) -> bytes | None:
        """For a request that changes what `key` stands for, and returns the outcome."""
        return self._through(key, fetch, may_hit=False)

    def _through(self, key: Hashable, fetch: Callable[[], Entry], may_hit: bool) -> bytes | None:
        own, entry = _Fetch(), None
        with self._lock:
            is_current = self._most_bytes > 0 and self._feed.catch_up()
            if is_current and may_hit and key in self._entries:
                self.hits += 1
                self._entries.move_to_end(key)
                return self._entries[key].reply
            self.misses += may_hit
            self._fetches.add(own)
        try:
            entry = fetch()
        finally:
            with self._lock:
                self._fetches.remove(own)
                if is_current and entry and not any(map(entry.is_altered_by, own.changes)):
                    self._add(key, entry)
        return entry.reply

    def _add(self, key: Hashable, entry: Entry) -> None:
        if key in self._entries:
            self._drop(key)
        if not entry.is_lasting or entry.size > self._most_bytes:
            return
        self._entries[key] = entry
        self._bytes += entry.size
        for hook in entry.hooks:
            self._by_hook[hook].add(key)
        while self._bytes > self._most_bytes:
            self._drop(next(iter(self._entries)))

    def _drop(self, key: Hashable) -> None:
        entry = self._entries.pop(key)
        self._bytes -= entry.size
        for hook in entry.hooks:
            self._by_hook[hook].remove(key)
            if not self._by_hook[hook]:
                del self._by_hook[hook]

    def _apply(self, change: dict[str, Any]) -> None:
        for fetch in self._fetches:
            fetch.changes.append(change)
        if "reset" in change or ("date" in change and "tags" not in change):
            suspects = set(self._entries)
        else:
            hooks = [change["name"], ANY_TAG, *change.get("tags", ())]
            suspects = {key for hook in hooks for key in self._by_hook.get(hook, ())}
        for key in suspects:
            if self._entries[key].is_altered_by(change):
                self._drop(key)
