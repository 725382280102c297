"""Errors that the user can act on. The command line prints them in one place."""


class HarnessError(Exception):
    """The harness could not do its job. Never the fault of an entry."""


class UsageError(HarnessError):
    """The request makes no sense: an unknown problem, a missing file, a bad option."""


class ProblemError(HarnessError):
    """The problem's settings or code are broken."""


class UnsupportedError(HarnessError):
    """This machine cannot do what was asked."""
