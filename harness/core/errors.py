"""Errors that the user can act on. The command line prints them in one place."""

import contextlib
import enum
from collections.abc import Iterator


class Cause(enum.StrEnum):
    """Why something failed, for the failures that may be worth retrying."""

    OUT_OF_MEMORY = "out_of_memory"
    KILLED = "killed"
    """A process was ended by a signal that may have come from outside."""


class HarnessError(Exception):
    """The harness could not do its job. Never the fault of an entry."""

    def __init__(self, *args: object, cause: Cause | None = None) -> None:
        super().__init__(*args)
        self.cause = cause


class UsageError(HarnessError):
    """The request makes no sense: an unknown problem, a missing file, a bad option."""


class ProblemError(HarnessError):
    """The problem's settings or code are broken."""


class UnsupportedError(HarnessError):
    """This machine cannot do what was asked."""


class NotFound(UsageError):
    """The server has no such problem or job."""


class Unreachable(HarnessError):
    """The server did not answer, or could not take the request. It may do so later."""

    def __init__(self, message: str, retry_after_s: float = 0.0) -> None:
        super().__init__(message)
        self.retry_after_s = retry_after_s


@contextlib.contextmanager
def os_errors_as(kind: type[HarnessError], failure: str) -> Iterator[None]:
    """Adds the system's reason to `failure`, as in "Cannot write x: Permission denied."."""
    try:
        yield
    except OSError as error:
        raise kind(f"{failure}: {error.strerror}.") from None
