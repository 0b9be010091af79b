"""A thing, whose properties are its attributes."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, ClassVar, Self

if TYPE_CHECKING:
    from ._site import Site


@dataclass(frozen=True)
class Save:
    creator: str
    date: datetime
    comment: str

    @staticmethod
    def _members(sent: dict[str, Any]) -> tuple[str, datetime, str]:
        return sent["creator"], datetime.fromisoformat(sent["date"]), sent["comment"]


@dataclass(frozen=True)
class Version(Save):
    version: int
    action: str  # "save", "delete" or "expire".
    thing: Thing | None  # As that version left it.


class Thing:
    """A copy of one version, which nothing but its own methods changes.

    A property whose name is one of the members below, or starts with an underscore, is reached as
    `thing["name"]`. A subclass can annotate its properties, for a type checker, and give them
    defaults.
    """

    _defaults: ClassVar[dict[str, Any]] = {}

    def __init_subclass__(cls) -> None:
        # Left on the class, a default would hide the property.
        given = vars(cls).keys() & inspect.get_annotations(cls).keys()
        defaults = {name: vars(cls)[name] for name in given if not name.startswith("_")}
        cls._defaults = cls._defaults | defaults
        for name in defaults:
            delattr(cls, name)

    def __init__(self, site: Site, sent: dict[str, Any]) -> None:
        """Things come from a Site."""
        self._site = site
        self._become(sent)

    def _become(self, sent: dict[str, Any]) -> Self:
        self._sent = sent
        for name in self._defaults.keys() - self.properties.keys():
            self.properties[name] = copy.deepcopy(self._defaults[name])
        return self

    @property
    def name(self) -> str:
        return str(self._sent["name"])

    @property
    def kind(self) -> str:
        return str(self._sent["kind"])

    @kind.setter
    def kind(self, kind: str) -> None:
        self._sent["kind"] = kind

    @property
    def version(self) -> int:
        """0 until it is saved, and once it is deleted."""
        return int(self._sent["version"])

    @property
    def creator(self) -> str:
        """Who saved it first."""
        return str(self._once_saved("creator"))

    @property
    def date(self) -> datetime:
        """When it was first saved."""
        return datetime.fromisoformat(self._once_saved("date"))

    @property
    def saved(self) -> Save:
        """The save that made this version."""
        return Save(*Save._members(self._once_saved("saved")))

    @property
    def properties(self) -> dict[str, Any]:
        properties: dict[str, Any] = self._sent["properties"]
        return properties

    def _once_saved(self, member: str) -> Any:
        if member not in self._sent:
            raise AttributeError(member)
        return self._sent[member]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if hasattr(type(self), name):
            raise AttributeError(f"{self!r} has no {name} until it is saved")
        if name not in self.properties:
            raise AttributeError(f"{self!r} has no property {name!r}")
        return self.properties[name]

    def __setattr__(self, name: str, value: Any) -> None:
        member = getattr(type(self), name, None)
        if name.startswith("_") or (isinstance(member, property) and member.fset):
            super().__setattr__(name, value)
        elif hasattr(type(self), name):
            raise AttributeError(f"{name} is a thing's own; for a property, set thing[{name!r}]")
        else:
            self.properties[name] = value

    def __delattr__(self, name: str) -> None:
        if name not in self.properties:
            raise AttributeError(f"{self!r} has no property {name!r}")
        del self.properties[name]

    def __getitem__(self, name: str) -> Any:
        return self.properties[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self.properties[name] = value

    def __delitem__(self, name: str) -> None:
        del self.properties[name]

    def __contains__(self, name: str) -> bool:
        return name in self.properties

    def __iter__(self) -> Iterator[str]:
        return iter(self.properties)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.properties]

    def __deepcopy__(self, _memo: object = None) -> Self:
        """Any copy has properties of its own, and the same site."""
        return type(self)(self._site, copy.deepcopy(self._sent))

    __copy__ = __deepcopy__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Thing) and self._sent == other._sent

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name!r}>"

    def save(
        self,
        *,
        creator: str | None = None,
        comment: str | None = None,
        date: datetime | None = None,
    ) -> Self:
        """Makes a version, or raises Conflict if another has been made since this one.

        The creator is by default the site's account. A new thing can be given an earlier `date`.
        """
        given: dict[str, Any] = {
            "kind": self.kind,
            "properties": self.properties,
            "version": self.version,
        }
        given |= {"creator": creator, "comment": comment}
        return self._become(self._site._save(self.name, given, date))

    def reload(self) -> Self:
        """Becomes the latest version, without what was set and not saved."""
        return self._become(self._site.get(self.name)._sent)

    def delete(self, *, creator: str | None = None, comment: str | None = None) -> None:
        """Its versions stay. Raises Conflict as `save` does."""
        given = {"version": self.version, "creator": creator, "comment": comment}
        self._site._delete(self.name, given)
        self._sent["version"] = 0

    def versions(self) -> Iterator[Version]:
        """Newest first."""
        return self._site.versions(self.name)

    def revert(self, to: int, *, creator: str | None = None, comment: str | None = None) -> Self:
        """Saves that version again. Raises Conflict as `save` does."""
        given = {"to": to, "version": self.version, "creator": creator, "comment": comment}
        return self._become(self._site._revert(self.name, given) or self._sent | {"version": 0})
