"""What a call can raise. Every error but OutcomeUnknown means that nothing has changed."""

import json


class Error(Exception):
    """`code` is the server's word for it, such as "invalid" or "too_large"."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code


class NotFound(Error, LookupError):
    """There is no such thing or version."""


class Conflict(Error):
    """Someone else has saved or deleted the thing since it was read, or taken its name."""


class Denied(Error):
    """The login failed, or lacks the grant."""


class Unavailable(Error):
    """The gateway or its store cannot be reached just now. The same call may work later."""


class OutcomeUnknown(Error):
    """The write may or may not have happened. Read the thing to find out."""


_BY_CODE = {
    "absent": NotFound,
    "conflict": Conflict,
    "denied": Denied,
    "outcome_unknown": OutcomeUnknown,
}


def refusal(status: int, body: bytes, is_write: bool) -> Error:
    try:
        said = json.loads(body)["error"]
        code, message = said["code"], said["message"]
    except (ValueError, LookupError, TypeError):
        # From a proxy, or from a gateway whose disk has not answered in time.
        message = f"status {status}: {body[:300].decode(errors='replace')}"
        code = "outcome_unknown" if is_write and status >= 500 else ""
    return _BY_CODE.get(code, Unavailable if status == 503 else Error)(message, code)
