"""A batch's jobs: finding the problem and the entry that each names or carries, and judging them."""

import dataclasses
import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeVar

from harness.core.entry import MAIN_FILE, Entry, Source, entry_of_source
from harness.core.errors import UsageError
from harness.core.options import Options, Variant
from harness.core.problem import Problem
from harness.core.result import Result
from harness.core.tasks import Evaluate
from harness.formats import kernelbench
from harness.formats.catalog import read_entry
from harness.run.backend import Backend
from harness.run.evaluation import unjudged
from harness.run.reply import entry_in_reply

_IN_ID = re.compile(r"level_(?P<level>\d{1,9})_problem_(?P<problem_id>\d{1,9})_sample_(?P<sample_id>\d{1,9})")
_IN_PROBLEM = re.compile(
    r"(?:^|/|kernelbench-)(?:level(?P<level>\d{1,9})[/-])?(?P<problem_id>\d{1,9})_[^/]*$"
)
JobId = str | int
T = TypeVar("T", Options, Variant)


@dataclass(frozen=True, slots=True)
class Place:
    """A job's position in KernelBench. The field names are KernelBench's, and a job can set them as keys."""

    level: int | None = None
    problem_id: int | None = None
    sample_id: int | None = None

    @classmethod
    def of_job(cls, fields: Mapping[str, Any]) -> "Place":
        """Taken from the job's keys, or else from an id in KernelBench's style, or else from its problem."""
        known: dict[str, int] = {}
        for found in (_IN_PROBLEM.search(str(fields.get("problem"))), _IN_ID.search(str(fields["id"]))):
            known |= (
                {key: int(digits) for key, digits in found.groupdict().items() if digits} if found else {}
            )
        return cls(**known | {key: fields[key] for key in _IN_ID.groupindex if type(fields.get(key)) is int})


@dataclass(frozen=True, eq=False)
class Job:
    id: JobId
    problem: str = kernelbench.TEXT_ORIGIN
    submission: str | None = None
    problem_source: str | None = None
    """In place of `problem`."""
    source: Source | None = None
    reply: Any = None
    """A model's reply, which holds the entry if there is no `submission` and no `source`."""
    own_options: Mapping[str, Any] = field(default_factory=dict)
    """Fields of Options and of Variant that override the batch's."""
    place: Place = field(default_factory=Place)
    notes: Mapping[str, Any] = field(default_factory=dict)
    """The user's own keys, such as `model`, which the result keeps."""

    def overriding(self, of_batch: T) -> T:
        own = {name: value for name, value in self.own_options.items() if name in vars(of_batch)}
        return dataclasses.replace(of_batch, **own)


class JobList(Protocol):
    """Can be read more than once, and always gives the same jobs, each id once."""

    path: Path
    complaints: list[str]
    """A message for each line or file that is not a valid job."""
    problems_without_entry: Mapping[int, int]
    """How many problems have no job, by KernelBench level."""

    def __iter__(self) -> Iterator[Job]: ...


def is_id(value: object) -> bool:
    return type(value) in (str, int)


class Loader:
    """A relative path is tried in the folder of the jobs, the working directory, and the workspace."""

    def __init__(self, jobs_folder: Path, root: Path, variant: Variant, backend: Backend) -> None:
        self._folders, self._root, self._variant = (jobs_folder, Path(), root), root, variant
        self._backend = backend
        self._found = functools.lru_cache(maxsize=64)(self._find_problem)

    def problem(self, job: Job) -> Problem:
        return self._found(job.problem, job.problem_source, self.variant(job))

    def variant(self, job: Job) -> Variant:
        return job.overriding(self._variant)

    def entry(self, job: Job, problem: Problem) -> Entry:
        if job.submission is not None:
            return read_entry(next(self._existing(job.submission), job.submission))
        return entry_in_reply(job.reply, problem) if job.source is None else entry_of_source(job.source)

    def _find_problem(self, name: str, source: str | None, variant: Variant) -> Problem:
        if source is not None:
            return kernelbench.from_text(source, variant)
        refusals = []
        # A folder of entries is often named after their problem, so keep looking if a path is not a problem.
        for candidate in (*map(str, self._existing(name)), name):
            try:
                return self._backend.find_problem(candidate, self._root, variant)
            except UsageError as error:
                refusals.append(error)
        raise refusals[0]

    def _existing(self, path: str) -> Iterator[Path]:
        expanded = path if "\0" in path else os.path.expanduser(path)
        return filter(os.path.exists, (folder / expanded for folder in self._folders))


def run_jobs(
    jobs: Iterable[Job],
    loader: Loader,
    options: Options,
    backend: Backend,
    at_once: int | None,
    record: Callable[[Job, Result, dict[str, str]], None],
) -> None:
    """A job is read as it starts. Only the calling thread records, so an interrupt leaves no result."""
    waiting = iter(jobs)
    running: dict[Future[tuple[Result, dict[str, str]]], Job] = {}
    while True:
        while len(running) < (at_once or backend.capacity()) and (job := next(waiting, None)):
            sandboxed = backend.sandboxed(job.overriding(options))
            running[backend.threads.submit(_evaluate, job, loader, sandboxed, backend)] = job
        if not running:
            return
        # The timeout lets the loop use newly joined workers, and handle a signal sent to another thread.
        finished, _ = wait(running, timeout=0.5, return_when=FIRST_COMPLETED)
        for future in [it for it in running if it in finished]:
            record(running.pop(future), *future.result())


def _evaluate(job: Job, loader: Loader, options: Options, backend: Backend) -> tuple[Result, dict[str, str]]:
    """The result, and the files that were judged."""
    problem: Problem | None = None
    try:
        problem = loader.problem(job)
        entry = loader.entry(job, problem)
    except Exception as error:
        return unjudged(error, problem or job.problem, job.submission or MAIN_FILE, options), {}
    try:
        return backend.run(Evaluate(problem, entry, options)), entry.files
    except UsageError as refusal:
        # A server may refuse one job, for its options or its problem, and still take the rest.
        return unjudged(refusal, problem, entry, options), entry.files
