"""What travels between a client and `kh serve` under /api/v1 (docs/service-api.md).

Each type is sent as the JSON that `codec.encode` gives. Fields may be added, but never changed or removed.
The list of problems and the leaderboard travel as the types of `harness.contest.browse`.
"""

from dataclasses import dataclass, field
from typing import Literal

from harness.core.comparison import Comparison
from harness.core.compilation import DEFAULT_ARCH, CompileReport
from harness.core.entry import Entry
from harness.core.options import AS_WRITTEN, Options, Variant
from harness.core.problem import Problem
from harness.core.result import DeviceSurvey, Result
from harness.core.tasks import Progress

PREFIX = "/api/v1"
LONGEST_WAIT_S = 25.0
"""The longest that the server keeps a long poll open. Proxies commonly time out at 30 or 60 seconds."""

JobKind = Literal["evaluate", "compile", "compare", "submit"]
JobState = Literal["waiting", "running", "done", "cancelled"]


@dataclass(frozen=True)
class Refusal:
    """The body of every answer with a status of 400 or more."""

    error: str


@dataclass(frozen=True)
class Identity:
    name: str
    team: str
    """The author of whatever this account submits."""
    organiser: bool
    competition: str
    version: str
    """The server's release of kernel-harness."""
    trainer: bool = False


@dataclass(frozen=True)
class ProblemView:
    problem: Problem
    """Without the files that describe hidden cases: enough to show it and to lint, but not to judge."""
    unsupported: str | None = None


@dataclass(frozen=True, kw_only=True)
class JobRequest:
    kind: JobKind = "evaluate"
    problem: str | Problem
    """The name of one of the server's problems, or, from a trainer or an organiser, a whole problem."""
    entry: Entry
    options: Options = field(default_factory=Options)
    """The mode `profile` asks for a profile. A submission is always judged in the mode `leaderboard`."""
    variant: Variant = AS_WRITTEN
    """Applies only if `problem` is a name. A Problem object already has its variant."""
    key: str | None = None
    """Up to 100 characters. Sending the same request with the same key again gives the same job."""
    name: str | None = None
    """For `submit`: the entry's name. With None it gets a new name, so that it replaces no other entry."""
    arch: str = DEFAULT_ARCH
    """Used only by `compile`."""
    emit: bool = False
    """For `compile`: report each kernel's code too."""
    rival: Entry | None = None
    """Used only by `compare`."""


@dataclass(frozen=True, kw_only=True)
class JobStatus:
    id: int
    kind: JobKind
    state: JobState
    problem: str
    name: str | None = None
    arrived_at: str
    version: str = ""
    """Changes whenever anything else here does. A poll sends it back as `seen`."""
    place: int | None = None
    """The job's position in the queue, while it waits: 1 is next."""
    progress: Progress | None = None
    """While it runs: the latest step."""
    notices: tuple[Progress, ...] = ()
    """Every note and warning so far, such as that the deadline has passed. It only ever grows."""
    result: Result | None = None
    """A done `evaluate` or `submit` always has one."""
    report: CompileReport | None = None
    comparison: Comparison | None = None
    notes: tuple[str, ...] = ()
    """For a finished `submit`: what was stored, and how the entry ranks."""
    error: str | None = None
    """Why a done job has no report or comparison, or why an entry that passed could not be stored."""

    @property
    def finished(self) -> bool:
        return self.state in ("done", "cancelled")


@dataclass(frozen=True)
class JobList:
    jobs: tuple[JobStatus, ...]
    """The newest first, without their results, reports and comparisons."""


@dataclass(frozen=True)
class Devices:
    survey: DeviceSurvey
    """What `kh gpu` shows, from the first machine that answered."""
    names: tuple[str, ...]
    """One for each machine that takes jobs."""
    capacity: int
    """How many jobs are worth sending at once: as many as can run, within this team's limits."""
    waiting: int
