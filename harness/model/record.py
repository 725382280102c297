"""A leaderboard record: a result, who sent it, and the source that was judged (docs/records.md)."""

import datetime
from dataclasses import dataclass

from harness.model.problem import AS_WRITTEN, Variant
from harness.model.result import Result


@dataclass(frozen=True, kw_only=True)
class Record(Result):
    author: str
    name: str
    submitted_at: str | None = None
    """When the source was handed in, which the deadline is held against. None means `created_at`."""
    origin: str | None = None
    """The path of a problem that its name alone does not find, from the workspace if it lies inside."""
    variant: Variant = AS_WRITTEN
    source: str
    """Kept here too, so that a later entry of the same name loses nothing."""


def timestamp(moment: datetime.datetime) -> str:
    """In UTC and of one length, so that timestamps sort as text."""
    if moment.tzinfo is None:
        raise ValueError("it has no time zone")
    try:
        return moment.astimezone(datetime.UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    except OverflowError:
        raise ValueError("it is out of range") from None


def read_timestamp(text: str) -> str:
    """Any ISO 8601 time with a zone, as a timestamp. Raises ValueError."""
    return timestamp(datetime.datetime.fromisoformat(text))
