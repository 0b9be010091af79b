"""Things with free-form properties and a history, kept by kvgate."""

from ._errors import Conflict, Denied, Error, NotFound, OutcomeUnknown, Unavailable
from ._site import Change, Page, Reversal, Site
from ._thing import Save, Thing, Version

__all__ = [
    "Change",
    "Conflict",
    "Denied",
    "Error",
    "NotFound",
    "OutcomeUnknown",
    "Page",
    "Reversal",
    "Save",
    "Site",
    "Thing",
    "Unavailable",
    "Version",
]
