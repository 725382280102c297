"""Looking through a workspace's problems and boards. Each answer is plain data, so a server can send it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.contest.board.boards import Board, Leaderboard
from harness.contest.board.rows import Row, pooled_figure
from harness.contest.board.shapes import shape_times
from harness.contest.board.standings import overall_standings
from harness.contest.board.tables import board_table, shape_table, standings_table
from harness.contest.store.workspace import Store
from harness.core import figures
from harness.core.codec import encode
from harness.core.errors import HarnessError, UsageError
from harness.core.problem import Problem
from harness.core.tables import Table
from harness.formats import catalog
from harness.formats.needs import why_unsupported
from harness.host.devices import resolve_device


@dataclass(frozen=True)
class ProblemRow:
    name: str
    title: str
    format: str
    path: str
    tests: int
    benchmarks: int
    entries: int
    unsupported: str | None


@dataclass(frozen=True)
class BrokenProblem:
    name: str
    error: str


@dataclass(frozen=True)
class ProblemList:
    problems: tuple[ProblemRow, ...]
    broken: tuple[BrokenProblem, ...] = ()


@dataclass(frozen=True)
class BoardQuery:
    """The arguments of `kh leaderboard`. With a problem, the standings are left out."""

    problem: str | None = None
    all: bool = False
    shapes: bool = False
    json: bool = False


@dataclass(frozen=True)
class BoardReport:
    """All that `kh leaderboard` prints: either tables with lines under them, or JSON."""

    title: str
    warnings: tuple[str, ...] = ()
    tables: tuple[Table, ...] = ()
    lines: tuple[str, ...] = ()
    json: dict[str, Any] | None = None


def list_problems(root: Path, folder: Path | None = None, device: str = "auto") -> ProblemList:
    """The workspace's problems, or else those under `folder`."""
    if folder is None:
        paths = [*catalog.problem_paths(root).values(), *catalog.outside_paths(root)]
    elif not (paths := list(catalog.paths_under(folder))):
        raise UsageError(f"'{folder}' holds no problem. {catalog.WHAT_A_PROBLEM_IS}")
    rows, broken = [], []
    for path in paths:
        try:
            problem = catalog.describe(path)
            entries = len(Store(root).entries(problem.name))
            rows.append(problem_row(problem, path, entries, why_unsupported(problem, resolve_device(device))))
        except HarnessError as error:
            broken.append(BrokenProblem(path.name, str(error)))
    return ProblemList(tuple(rows), tuple(broken))


def problem_row(problem: Problem, path: Path | str, entries: int, unsupported: str | None) -> ProblemRow:
    tests, benchmarks = len(problem.cases_of("test")), len(problem.cases_of("benchmark"))
    return ProblemRow(
        problem.name, problem.title, problem.format, str(path), tests, benchmarks, entries, unsupported
    )


def recorded_name(problem_name: str, root: Path) -> str:
    """The name under which a problem's records are stored. That name is itself accepted too."""
    known = problem_name in Store(root).problem_names()
    return problem_name if known else catalog.find_problem(problem_name, root).name


def board_report(leaderboard: Leaderboard, query: BoardQuery) -> BoardReport:
    shown = [(board, board.rows if query.all else board.headline) for board in leaderboard.boards]
    standings = overall_standings(leaderboard) if query.problem is None else []
    competition = leaderboard.competition
    if query.json:
        boards = [_board_json(board, rows, query.shapes) for board, rows in shown]
        whole = encode({"competition": competition, "boards": boards, "standings": standings})
        return BoardReport(competition.name, leaderboard.warnings, json=whole)
    tables = [(shape_table if query.shapes else board_table)(board, rows) for board, rows in shown]
    tables += map(standings_table, standings)
    lines = [f"Deadline: {figures.moment(competition.deadline)}"] if competition.deadline else []
    lines += [] if shown else ["Nothing is recorded yet. kh submit records an entry."]
    return BoardReport(competition.name, leaderboard.warnings, tuple(tables), tuple(lines))


def _board_json(board: Board, rows: Sequence[Row], by_shape: bool) -> dict[str, Any]:
    entries = [entry_json(it) | ({"shapes": [*shape_times(it).values()]} if by_shape else {}) for it in rows]
    identity = {key: getattr(board, key) for key in ("problem", "device", "variant", "origin")}
    return identity | {"entries": entries}


def entry_json(row: Row) -> dict[str, Any]:
    """Here `baseline_us`, `floor_us` and their ratios are from the entry's own runs, not the board's."""
    own = row._replace(
        baseline_us=pooled_figure([run.baseline_us for run in row.pool]),
        floor_us=pooled_figure([run.floor_us for run in row.pool]),
    )
    keys = [key for key in Row._fields if key not in ("pool", "latest")]
    figures = {key: getattr(own, key) for key in (*keys, "stale", "speedup", "floor_percent")}
    figures |= {f"board_{key}": getattr(row, key) for key in ("speedup", "floor_percent")}
    return figures | {"runs": len(row.pool), "record": row.latest.path}
