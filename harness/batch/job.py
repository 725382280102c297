"""One job of a batch, and finding the files that it names."""

import functools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from harness.formats.catalog import find_problem
from harness.schema.entry import Entry
from harness.schema.errors import UsageError
from harness.schema.problem import Problem, Variant

JobId = str | int


@dataclass(frozen=True)
class Job:
    id: JobId
    problem: str
    submission: str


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
        self.problem = functools.lru_cache(maxsize=64)(self._find_problem)

    def entry(self, path: str) -> Entry:
        return Entry.read(next(self._existing(path), path))

    def _find_problem(self, name: str) -> Problem:
        refusals = []
        # A folder of entries is often named after their problem, and must not hide it.
        for candidate in (*map(str, self._existing(name)), name):
            try:
                return find_problem(candidate, self._root, self._variant)
            except UsageError as error:
                refusals.append(error)
        raise refusals[0]

    def _existing(self, path: str) -> Iterator[Path]:
        expanded = path if "\0" in path else os.path.expanduser(path)
        return filter(os.path.exists, (folder / expanded for folder in self._folders))
