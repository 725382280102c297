"""A leaderboard record: a result, who sent it, and the source that was judged (docs/records.md)."""

from dataclasses import dataclass

from harness.model.result import Result


@dataclass(frozen=True, kw_only=True)
class Record(Result):
    author: str
    name: str
    source: str
    """Kept here too, so that a later entry of the same name loses nothing."""
