"""competition.toml: the contest's name, deadline and points. Without the file, the defaults hold."""

import datetime
import os
from dataclasses import dataclass
from pathlib import Path

from harness.formats.settings_table import SettingsTable
from harness.schema.errors import UsageError
from harness.schema.timestamps import timestamp

FILE = "competition.toml"
VERSION = 1
_A_DEADLINE = "a date and time with a zone and no quotes, such as 2030-06-30T23:59:59Z"


@dataclass(frozen=True)
class Competition:
    name: str = "Kernel leaderboard"
    deadline: str | None = None
    points: tuple[float, ...] = (10, 8, 6, 5, 4, 3, 2, 1)
    """The points for first place on a board, for second place, and so on."""
    problems: tuple[str, ...] | None = None
    """The problems that earn points. None means all of them."""

    def is_late(self, submitted_at: str) -> bool:
        return self.deadline is not None and submitted_at > self.deadline

    def points_for(self, rank: int) -> float:
        return self.points[rank - 1] if rank <= len(self.points) else 0

    def counts(self, problem: str) -> bool:
        return self.problems is None or problem in self.problems


def read_competition(root: Path) -> Competition:
    if not os.path.lexists(root / FILE):
        return Competition()
    settings = SettingsTable.read(root / FILE, UsageError)
    if (version := settings.get("schema", (int,), str(VERSION))) != VERSION:
        settings.fail("schema", f"is {version}, and this kernel-harness reads {VERSION}.")
    settings.allow_only("schema", "name", "deadline", "points", "problems")
    return Competition(
        name=settings.text("name", Competition.name),
        deadline=_deadline(settings),
        points=_points(settings),
        problems=settings.names("problems") if "problems" in settings.values else None,
    )


def _deadline(settings: SettingsTable) -> str | None:
    moment = settings.get("deadline", (datetime.datetime,), _A_DEADLINE, None)
    try:
        return None if moment is None else timestamp(moment)
    except ValueError as error:
        settings.fail("deadline", f"cannot be used: {error}. Set it to {_A_DEADLINE}.")


def _points(settings: SettingsTable) -> tuple[float, ...]:
    wanted = "a list of numbers from 0 to 1e9, with first place's first"
    points = tuple(settings.get("points", (list,), wanted, Competition.points))
    if not points or not all(type(value) in (int, float) and 0 <= value <= 1e9 for value in points):
        settings.fail("points", f"is {list(points)!r:.60}. Set it to {wanted}.")
    if list(points) != sorted(points, reverse=True):
        settings.fail("points", "gives a lower place more than a higher one. List the most first.")
    return points
