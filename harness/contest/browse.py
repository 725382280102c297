"""Looking through a workspace's problems and boards. Each answer is plain data, so a server can send it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.contest.board.boards import Leaderboard
from harness.contest.board.render import figures
from harness.contest.board.render.json_view import board_json
from harness.contest.board.render.tables import Table, board_table, shape_table, standings_table
from harness.contest.board.standings import overall_standings
from harness.contest.store.workspace import Store
from harness.core.codec import encode
from harness.core.errors import HarnessError, UsageError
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
            rows.append(_row(path, root, device))
        except HarnessError as error:
            broken.append(BrokenProblem(path.name, str(error)))
    return ProblemList(tuple(rows), tuple(broken))


def _row(path: Path, root: Path, device: str) -> ProblemRow:
    problem = catalog.describe(path)
    return ProblemRow(
        name=problem.name,
        title=problem.title,
        format=problem.format,
        path=str(path),
        tests=len(problem.cases_of("test")),
        benchmarks=len(problem.cases_of("benchmark")),
        entries=len(Store(root).entries(problem.name)),
        unsupported=why_unsupported(problem, resolve_device(device)),
    )


def recorded_name(problem_name: str, root: Path) -> str:
    """The name under which a problem's records are stored. That name is itself accepted too."""
    known = problem_name in Store(root).problem_names()
    return problem_name if known else catalog.find_problem(problem_name, root).name


def board_report(
    leaderboard: Leaderboard, *, only: str | None, everything: bool, by_shape: bool, as_json: bool
) -> BoardReport:
    """`only` is the problem that `leaderboard` was read for, if any. Standings are then left out."""
    shown = [(board, board.rows if everything else board.headline) for board in leaderboard.boards]
    standings = overall_standings(leaderboard) if only is None else []
    competition = leaderboard.competition
    if as_json:
        boards = [board_json(board, rows, by_shape=by_shape) for board, rows in shown]
        whole = encode({"competition": competition, "boards": boards, "standings": standings})
        return BoardReport(competition.name, leaderboard.warnings, json=whole)
    tables = [(shape_table if by_shape else board_table)(board, rows) for board, rows in shown]
    tables += map(standings_table, standings)
    lines = [f"Deadline: {figures.moment(competition.deadline)}"] if competition.deadline else []
    lines += [] if shown else ["Nothing is recorded yet. kh submit records an entry."]
    return BoardReport(competition.name, leaderboard.warnings, tuple(tables), tuple(lines))
