"""Whether an entry has become slower than its record."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

from harness.contest.board.boards import Board
from harness.contest.board.rows import Row
from harness.contest.ci.checks import GateCheck, entry_check
from harness.contest.store.entry_forms import entry_name
from harness.contest.store.names import name_of_part
from harness.core.figures import interval, microseconds
from harness.core.problem import Problem
from harness.core.result import Result
from harness.core.score import pooled_score

# One run may meet a busy machine, so an entry fails only if this many in a row are slower.
_RUNS = 3


@dataclasses.dataclass(frozen=True)
class Records:
    boards: Sequence[Board]
    device: str

    def row_of(self, path: Path, problem: Problem) -> Row | None:
        """The entry's row, perhaps of an earlier source, if its time can be compared with a new one."""
        boards = (it for it in self.boards if (it.problem, it.device) == (problem.name, self.device))
        for row in (row for it in boards for row in it.by_author.get(name_of_part(path.parent.name), ())):
            if row.name == entry_name(str(path)) and row.pool and row.latest.fits_today(problem.sha256):
                return row
        return None


def against_record(
    check: GateCheck, row: Row | None, result: Result, rerun: Callable[[], Result]
) -> GateCheck:
    """As on a board, two times differ only if their 95% intervals do not overlap."""
    runs = 0
    while row and row.interval_us and result.score_us and result.interval_us:
        score_us, low_us, high_us = pooled_score([(result.score_us, *result.interval_us)], row.pool[0].spread)
        times = (
            f"{microseconds(score_us)} us ({interval((low_us, high_us))}), and its record is "
            f"{microseconds(row.score_us)} us ({interval(row.interval_us)})."
        )
        if low_us <= row.interval_us[1]:
            return dataclasses.replace(check, message=f"{check.message} It takes {times}")
        if (runs := runs + 1) == _RUNS:
            remedy = "To accept the new time, record it with `kh submit`."
            return dataclasses.replace(
                check, status="failed", verdict="slower", message=f"It takes {times}", detail=remedy
            )
        if not (result := rerun()).accepted:
            return entry_check(check.path, result, None)
    reason = "it was not timed" if row else "it has no record to compare with on this device"
    return dataclasses.replace(check, message=f"{check.message} Its speed was not checked: {reason}.")
