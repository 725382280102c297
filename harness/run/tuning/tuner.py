"""Tuning a Helion entry for each benchmark shape, and writing its configs back."""

import dataclasses
import hashlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.core.codec import from_json, to_json
from harness.core.comparison import Ratio
from harness.core.entry import Entry
from harness.core.entry_files import read_folder
from harness.core.errors import HarnessError, ProblemError, UnsupportedError, UsageError
from harness.core.options import Options
from harness.core.problem import Case, Problem
from harness.core.result import Result
from harness.core.tasks import Compare, Evaluate, OnProgress, Progress, Tune, about
from harness.host.atomic_file import write_atomically, write_output
from harness.host.cache import cache_root
from harness.run.backend import Backend
from harness.run.tuning.config_table import ConfigTable, Key, file_with_table

DEFAULT_BUDGET_S = 600.0
_FIRST_GUESS_OF_OVERHEAD_S = 5.0
_LEAST_SEARCH_S = 4.0
_JOURNAL_VERSION = 1


@dataclass(frozen=True)
class Outcome:
    label: str
    note: str
    config: dict[str, Any] | None = None
    """The new config, if it was measurably faster."""
    configs_tried: int = 0
    measured: Ratio | None = None
    failed: bool = False


@dataclass(frozen=True)
class Tuned:
    shapes: list[Outcome]
    written: Path | None


class Journal:
    """The shapes that are finished, saved on disk so that an interrupt loses one shape at most."""

    def __init__(self, *identity: str | None) -> None:
        """Each combination of source, problem and GPU has a journal of its own."""
        digest = hashlib.sha256(repr((_JOURNAL_VERSION, *identity)).encode()).hexdigest()
        self._path = cache_root() / "tuning" / f"{digest[:32]}.json"
        try:
            outcomes = from_json(list[Outcome], self._path.read_bytes())
        except (OSError, ValueError):
            outcomes = []
        self.outcomes = {outcome.label: outcome for outcome in outcomes if not outcome.failed}

    def add(self, outcome: Outcome) -> None:
        self.outcomes[outcome.label] = outcome
        write_atomically(self._path, to_json(list(self.outcomes.values())))

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)


def tune(
    backend: Backend,
    problem: Problem,
    file: str,
    options: Options,
    on_progress: OnProgress,
    *,
    budget_s: float | None = None,
    out: Path | None = None,
    shapes: tuple[int, ...] = (),
) -> Tuned | Result:
    """If the entry fails its tests before tuning starts, that Result is returned instead."""
    deadline = time.monotonic() + (budget_s or DEFAULT_BUDGET_S)
    cases, entry = _chosen_cases(problem, shapes), Entry.read(file)
    name, is_folder = file_with_table(entry), Path(file).is_dir()
    if out and out.exists() and out.is_dir() != is_folder:
        raise UsageError(f"--out must be a {'folder' if is_folder else 'file'}, as '{file}' is.")
    source, target = (Path(it, name if is_folder else "") for it in (file, out or file))
    copied, original = read_folder(Path(file)) if out and is_folder else {}, source.read_bytes()
    table, first = ConfigTable(original), problem.cases_of("benchmark")[0]
    table.require_keys_like(_key(first), list(first.shape))
    journal = Journal(entry.sha256, problem.sha256, backend.describe()[0].gpu_uuid)
    if not all(device.gpu_uuid for device in backend.describe()):
        raise UnsupportedError("Tuning needs a GPU, and none is in use.")
    before = backend.run(
        Evaluate(problem, entry, dataclasses.replace(options, mode="test")), about(entry.path, on_progress)
    )
    if not before.accepted:
        return before

    if journal.outcomes:
        on_progress(Progress(f"Resuming: {len(journal.outcomes)} shape(s) are done.", kind="note"))
    waiting = [case for case in cases if case.label not in journal.outcomes]
    for case, search_s in _shares_of_time(waiting, deadline):
        outcome = _tune_shape(
            backend, Tune(problem, entry, options, case, search_s), table, about("tuning", on_progress)
        )
        if outcome:
            journal.add(outcome)
            on_progress(Progress(f"{outcome.label}: {outcome.note}", kind="note"))
    outcomes = {case.label: journal.outcomes.get(case.label) for case in cases}

    tuned = _tuned_source(original, problem, journal)
    if tuned != original:
        entry = Entry.from_files(entry.files | {name: tuned}, str(out or file))
        after = backend.run(Evaluate(problem, entry, options), about(entry.path, on_progress))
        if not after.accepted:
            journal.discard()
            raise HarnessError(f"Nothing was written, because the tuned entry fails: {after.message}")
    if out is None and source.read_bytes() != original:
        raise HarnessError(
            f"Nothing was written, because {source} was edited meanwhile. Undo that, and run again."
        )
    if written := target if out or tuned != original else None:
        try:
            for other in copied.keys() - {name}:
                write_output(Path(out or file, other), copied[other])
            write_output(written, tuned)
        except HarnessError as error:
            raise HarnessError(f"{error} The tuning is kept: run it again, or with another --out.") from None
    if all(outcomes.values()):
        journal.discard()
    return Tuned(
        [it or Outcome(label, "kept: the budget ran out") for label, it in outcomes.items()], written
    )


def _chosen_cases(problem: Problem, numbers: tuple[int, ...]) -> list[Case]:
    cases = problem.cases_of("benchmark")
    if not all(1 <= number <= len(cases) for number in numbers):
        raise UsageError(
            f"--shape takes a number from 1 to {len(cases)}; `kh show` lists the benchmark shapes."
        )
    return [case for number, case in enumerate(cases, 1) if not numbers or number in numbers]


def _shares_of_time(cases: Sequence[Case], deadline: float) -> Iterator[tuple[Case, float]]:
    """Each case with the seconds for its search. Stops early if too little time is left for one."""
    overhead_s = _FIRST_GUESS_OF_OVERHEAD_S
    for done, case in enumerate(cases):
        started = time.monotonic()
        if deadline - started < overhead_s + _LEAST_SEARCH_S:
            return
        search_s = max(_LEAST_SEARCH_S, (deadline - started) / (len(cases) - done) - overhead_s)
        yield case, search_s
        overhead_s = max(_FIRST_GUESS_OF_OVERHEAD_S, time.monotonic() - started - search_s)


def _tune_shape(backend: Backend, task: Tune, table: ConfigTable, on_progress: OnProgress) -> Outcome | None:
    """Helion searches, and the judge measures whether its best config is faster. None if it timed none."""
    label = task.case.label
    try:
        found = backend.run(task, on_progress)
        if found.config is None and not found.configs_tried:
            return None
        if found.config is None:
            return Outcome(label, "kept: nothing faster was found", configs_tried=found.configs_tried)
        changed = {file_with_table(task.entry): table.with_config(_key(task.case), found.config)}
        candidate = Entry.from_files(task.entry.files | changed, "the candidate")
        comparison = Compare(task.problem, task.entry, task.options, candidate, (label,))
        measured = backend.run(comparison, on_progress).overall
    except (ProblemError, UnsupportedError):
        raise
    except HarnessError as error:
        return Outcome(label, f"kept: {str(error).splitlines()[0]}", failed=True)
    if not measured.second_is_faster:
        return Outcome(
            label, "kept: the winner was not measurably faster", None, found.configs_tried, measured
        )
    return Outcome(label, "replaced", found.config, found.configs_tried, measured)


def _tuned_source(raw: bytes, problem: Problem, journal: Journal) -> bytes:
    # A new row goes to the top of the table, so adding them in reverse gives the problem's order.
    for case in reversed(problem.cases_of("benchmark")):
        if (outcome := journal.outcomes.get(case.label)) and outcome.config:
            raw = ConfigTable(raw).with_config(_key(case), outcome.config)
    return raw


def _key(case: Case) -> Key:
    return tuple(tuple(value) if isinstance(value, list) else value for value in case.shape.values())
