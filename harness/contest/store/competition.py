"""competition.toml: the contest's name, times, rules, points and hosting. Without it, the defaults hold."""

import dataclasses
import datetime
import itertools
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from msgspec import Meta

from harness.contest.store.disqualified import Disqualification
from harness.core.errors import UsageError
from harness.core.options import STRICTER_RULES, Options
from harness.core.settings import SettingsTable
from harness.core.timestamps import now, timestamp

FILE = "competition.toml"
VERSION = 2
_TIMES = ("start", "freeze", "deadline", "unfreeze")
_A_TIME = "a date and time with a zone and no quotes, such as 2030-06-30T23:59:59Z"
_Points = Annotated[
    tuple[Annotated[int, Meta(ge=0, le=10**9)] | Annotated[float, Meta(ge=0, le=1e9)], ...],
    Meta(min_length=1, description="a list of numbers from 0 to 1e9, with first place's first"),
]
_Count = Annotated[int, Meta(ge=1, le=1_000_000, description="a whole number from 1 to a million")]


@dataclass(frozen=True)
class Rules:
    """The options that every entry is judged with, whoever submits it and by whatever route."""

    robust: bool = True
    require_kernel: bool = False
    required_of_records: tuple[str, ...] = ()
    """A pass judged without one of these is stale. In a version 1 file, only explicit rules are required."""

    def applied_to(self, options: Options, *, keep_choices: bool = False) -> Options:
        """With `keep_choices`, for a run that is not recorded, the user's own options override the rules."""
        ruled = dataclasses.replace(options, **{rule: getattr(self, rule) for rule in STRICTER_RULES})
        return dataclasses.replace(ruled, **_choices(options)) if keep_choices else ruled

    def conflict_with(self, options: Options) -> str | None:
        for rule, chosen in _choices(options).items():
            if chosen != getattr(self, rule):
                value = str(not chosen).lower()
                return f"The contest judges with {rule} = {value}. Only [rules] in {FILE} changes that."
        return None


def _choices(options: Options) -> dict[str, Any]:
    return {
        rule: is_on for rule, is_on in options.stricter_rules().items() if is_on != getattr(Options, rule)
    }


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
    rules: Rules = Rules()
    device: str | None = None
    """The GPU whose boards earn points. None means that each has its own standings."""

    def is_late(self, submitted_at: str) -> bool:
        return self.deadline is not None and submitted_at > self.deadline

    def is_past_deadline(self) -> bool:
        return self.is_late(now())

    def points_for(self, rank: int) -> float:
        return self.points[rank - 1] if rank <= len(self.points) else 0

    def counts(self, problem: str) -> bool:
        return self.problems is None or problem in self.problems

    def weight(self, problem: str) -> float:
        """What the problem's points are multiplied by."""
        return self.weights.get(problem, 1)

    def why_disqualified(self, author: str, problem: str, source_sha256: str) -> str | None:
        rulings = (it for it in self.disqualified if it.author == author)
        return next((it.reason for it in rulings if it.covers(author, problem, source_sha256)), None)


def read_settings(root: Path) -> SettingsTable:
    if not os.path.lexists(root / FILE):
        return SettingsTable(root / FILE, {}, error_type=UsageError)
    settings = SettingsTable.read(root / FILE, UsageError)
    if (
        not 1
        <= (version := settings.get("schema", Annotated[int, Meta(description=str(VERSION))]))
        <= VERSION
    ):
        settings.fail("schema", f"is {version}, and this kernel-harness reads 1 to {VERSION}.")
    keys = ("name", *_TIMES, "points", "problems", "weights", "device", "rules", "service")
    return settings.allow_only("schema", *keys)


def competition_in(settings: SettingsTable) -> Competition:
    times, weights = {key: _time(settings, key) for key in _TIMES}, settings.table("weights")
    for earlier, later in itertools.pairwise(key for key in _TIMES if times[key]):
        if str(times[later]) < str(times[earlier]):
            settings.fail(later, f"is before '{earlier}'. The order is {', '.join(_TIMES)}.")
    if list(points := settings.get("points", _Points, Competition.points)) != sorted(points, reverse=True):
        settings.fail("points", "gives a lower place more than a higher one. List the most first.")
    return Competition(
        name=settings.get("name", str, Competition.name),
        deadline=times["deadline"],
        points=points,
        problems=settings.get("problems", tuple[str, ...], None),
        weights={
            problem: weights.get(problem, Annotated[float, Meta(ge=0, le=1e6)]) for problem in weights.values
        },
        start=times["start"],
        freeze=times["freeze"],
        unfreeze=times["unfreeze"],
        rules=_rules(settings),
        device=settings.get("device", str, None),
    )


def _rules(settings: SettingsTable) -> Rules:
    table = settings.table("rules").allow_only(*STRICTER_RULES)
    values = {rule: table.get(rule, bool, getattr(Rules, rule)) for rule in STRICTER_RULES}
    binding = STRICTER_RULES if settings.values.get("schema", 1) > 1 else table.values
    return Rules(**values, required_of_records=tuple(rule for rule in binding if values[rule]))


def _time(settings: SettingsTable, key: str) -> str | None:
    moment = settings.get(key, Annotated[datetime.datetime, Meta(description=_A_TIME)], None)
    try:
        return None if moment is None else timestamp(moment)
    except ValueError as error:
        settings.fail(key, f"cannot be used: {error}. Set it to {_A_TIME}.")


@dataclass(frozen=True)
class Hosting:
    """The [service] table."""

    url: str | None = None
    """Where people reach the contest, through a proxy on this machine."""
    sign_up: Literal["open", "invitation"] = "open"
    team_size: _Count = 4
    submissions_per_hour: _Count = 60
    runs_per_hour: _Count = 240
    counters_per_hour: _Count = 20
    unfinished_jobs: _Count = 50
    job_timeout_s: _Count = 600
    requests_per_minute: _Count = 1200
    keep_runs_days: _Count = 30
    keep_counter_reports: _Count = 200


def hosting_in(settings: SettingsTable) -> Hosting:
    if (hosting := settings.table("service").to(Hosting)).url is None:
        return hosting
    url = hosting.url.rstrip("/").lower()
    try:
        parts = urlsplit(url)
        usable = parts.hostname and parts.port != 0 and url == f"{parts.scheme}://{parts.netloc}"
    except ValueError:
        usable = False
    if not (usable and url.startswith(("http://", "https://"))):
        settings.fail(
            "service.url",
            f'is {url!r:.60}. Set it to an address with no path: "https://contest.example.org".',
        )
    return dataclasses.replace(hosting, url=url)
