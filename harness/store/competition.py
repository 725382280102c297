"""competition.toml: the contest's name, times and points. Without the file, the defaults hold."""

import datetime
import itertools
import os
from dataclasses import dataclass, field
from pathlib import Path

from harness.formats.settings_table import SettingsTable
from harness.schema.errors import UsageError
from harness.schema.timestamps import timestamp
from harness.store.disqualified import Disqualification, read_disqualified

FILE = "competition.toml"
VERSION = 1
_TIMES = ("start", "freeze", "deadline", "unfreeze")
_A_TIME = "a date and time with a zone and no quotes, such as 2030-06-30T23:59:59Z"


@dataclass(frozen=True)
class Competition:
    name: str = "Kernel leaderboard"
    deadline: str | None = None
    points: tuple[float, ...] = (10, 8, 6, 5, 4, 3, 2, 1)
    """The points for first place on a board, for second place, and so on."""
    problems: tuple[str, ...] | None = None
    """The problems that earn points. None means all of them."""
    weights: dict[str, float] = field(default_factory=dict, hash=False)
    start: str | None = None
    freeze: str | None = None
    """From then on, a server's boards show entrants only what came in earlier."""
    unfreeze: str | None = None
    """None means at the deadline."""
    disqualified: tuple[Disqualification, ...] = ()

    def is_late(self, submitted_at: str) -> bool:
        return self.deadline is not None and submitted_at > self.deadline

    def has_started(self, moment: str) -> bool:
        return self.start is None or moment >= self.start

    def is_frozen(self, moment: str) -> bool:
        end = self.unfreeze or self.deadline
        return self.freeze is not None and self.freeze <= moment and (end is None or moment <= end)

    def points_for(self, rank: int) -> float:
        return self.points[rank - 1] if rank <= len(self.points) else 0

    def counts(self, problem: str) -> bool:
        return self.problems is None or problem in self.problems

    def weight(self, problem: str) -> float:
        """What the problem's points are multiplied by."""
        return self.weights.get(problem, 1)

    def why_disqualified(self, author: str, problem: str, source_sha256: str) -> str | None:
        return next(
            (it.reason for it in self.disqualified if it.covers(author, problem, source_sha256)), None
        )


def read_settings(root: Path) -> SettingsTable:
    if not os.path.lexists(root / FILE):
        return SettingsTable(root / FILE, {}, error_type=UsageError)
    settings = SettingsTable.read(root / FILE, UsageError)
    if (version := settings.get("schema", (int,), str(VERSION))) != VERSION:
        settings.fail("schema", f"is {version}, and this kernel-harness reads {VERSION}.")
    return settings.allow_only("schema", "name", *_TIMES, "points", "problems", "weights", "service")


def read_competition(root: Path) -> Competition:
    settings = read_settings(root)
    times, weights = {key: _time(settings, key) for key in _TIMES}, settings.table("weights")
    for earlier, later in itertools.pairwise(key for key in _TIMES if times[key]):
        if str(times[later]) < str(times[earlier]):
            settings.fail(later, f"is before '{earlier}'. The order is {', '.join(_TIMES)}.")
    return Competition(
        name=settings.text("name", Competition.name),
        deadline=times["deadline"],
        points=_points(settings),
        problems=settings.names("problems") if "problems" in settings.values else None,
        weights={problem: weights.number(problem, 1, high=1e6) for problem in weights.values},
        start=times["start"],
        freeze=times["freeze"],
        unfreeze=times["unfreeze"],
        disqualified=read_disqualified(root),
    )


def _time(settings: SettingsTable, key: str) -> str | None:
    moment = settings.get(key, (datetime.datetime,), _A_TIME, None)
    try:
        return None if moment is None else timestamp(moment)
    except ValueError as error:
        settings.fail(key, f"cannot be used: {error}. Set it to {_A_TIME}.")


def _points(settings: SettingsTable) -> tuple[float, ...]:
    wanted = "a list of numbers from 0 to 1e9, with first place's first"
    points = tuple(settings.get("points", (list,), wanted, Competition.points))
    if not points or not all(type(value) in (int, float) and 0 <= value <= 1e9 for value in points):
        settings.fail("points", f"is {list(points)!r:.60}. Set it to {wanted}.")
    if list(points) != sorted(points, reverse=True):
        settings.fail("points", "gives a lower place more than a higher one. List the most first.")
    return points
