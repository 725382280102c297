"""Records into boards: one for each problem and observed device."""

import collections
from collections.abc import Iterable
from dataclasses import dataclass

from harness.model.record import Record


@dataclass(frozen=True)
class Row:
    rank: int
    author: str
    name: str
    language: str | None
    score_us: float
    kernel_us: float | None
    baseline_us: float | None
    floor_us: float | None
    stale: bool = False


@dataclass(frozen=True)
class Board:
    problem: str
    device: str
    entries: tuple[Row, ...]


def build_boards(records: Iterable[Record]) -> list[Board]:
    latest: dict[tuple[str, str], dict[tuple[str, str], Record]] = collections.defaultdict(dict)
    for record in sorted(records, key=lambda record: record.created_at):
        if record.score_us is not None:
            latest[record.problem, record.environment.device][record.author, record.name] = record
    boards = []
    for (problem, device), entries in sorted(latest.items()):
        ordered = sorted(entries.values(), key=lambda record: record.score_us or 0.0)
        rows = tuple(
            Row(
                rank,
                it.author,
                it.name,
                it.language,
                it.score_us or 0.0,
                it.kernel_us,
                it.baseline_us,
                it.floor_us,
            )
            for rank, it in enumerate(ordered, 1)
        )
        boards.append(Board(problem, device, rows))
    return boards
