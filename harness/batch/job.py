"""One job of a batch, and finding the files that it names."""

import dataclasses
import functools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from harness.formats.catalog import find_problem
from harness.schema.entry import Entry
from harness.schema.errors import UsageError
from harness.schema.options import Options
from harness.schema.problem import Problem, Variant

JobId = str | int
Rules = dict[str, bool | float]
SWITCHES = ("robust", "require_kernel", "plain_build")


@dataclass(frozen=True)
class Job:
    id: JobId
    problem: str
    submission: str
    robust: bool | None = None
    """This and the rest override the batch's options, unless they are None."""
    require_kernel: bool | None = None
    plain_build: bool | None = None
    tolerance: float | None = None

    def options(self, of_batch: Options) -> Options:
        own = {name: value for name in SWITCHES if (value := getattr(self, name)) is not None}
        return dataclasses.replace(of_batch, **own)

    def variant(self, of_batch: Variant) -> Variant:
        return of_batch if self.tolerance is None else dataclasses.replace(of_batch, tolerance=self.tolerance)


class JobList(Protocol):
    """Can be read more than once, and always gives the same jobs, each id once."""

    path: Path
    complaints: list[str]
    """One for each line or file that is no job."""
    problems_without_entry: int

    def __iter__(self) -> Iterator[Job]: ...


def is_id(value: object) -> bool:
    return type(value) in (str, int)


class Loader:
    """A relative path is tried in the folder of the jobs, the working directory, and the workspace."""

    def __init__(self, jobs_folder: Path, root: Path, variant: Variant) -> None:
        self._folders, self._root, self._variant = (jobs_folder, Path(), root), root, variant
        self._found = functools.lru_cache(maxsize=64)(self._find_problem)

    def problem(self, job: Job) -> Problem:
        return self._found(job.problem, job.variant(self._variant))

    def rules(self, job: Job, of_batch: Options) -> Rules:
        """What this job counts as right, where that differs from its problem as written."""
        tolerance = job.variant(self._variant).tolerance
        return {
            **job.options(of_batch).stricter_rules(),
            **({} if tolerance is None else {"tolerance": tolerance}),
        }

    def entry(self, path: str) -> Entry:
        return Entry.read(next(self._existing(path), path))

    def _find_problem(self, name: str, variant: Variant) -> Problem:
        refusals = []
        # A folder of entries is often named after their problem, and must not hide it.
        for candidate in (*map(str, self._existing(name)), name):
            try:
                return find_problem(candidate, self._root, variant)
            except UsageError as error:
                refusals.append(error)
        raise refusals[0]

    def _existing(self, path: str) -> Iterator[Path]:
        expanded = path if "\0" in path else os.path.expanduser(path)
        return filter(os.path.exists, (folder / expanded for folder in self._folders))
