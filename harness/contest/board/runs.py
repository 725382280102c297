"""The few fields of each record that ranking needs, and the hash of each stored source."""

import functools
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from harness.contest.store.competition import Rules
from harness.contest.store.entry_forms import entry_name
from harness.contest.store.names import name_of_part
from harness.contest.store.record import Record, read_record
from harness.core.codec import from_json, to_json
from harness.core.entry import Entry
from harness.core.errors import UsageError
from harness.core.options import AS_WRITTEN, STRICTER_RULES, Variant
from harness.core.result import TIMING_METHODS, is_todays_method
from harness.core.score import Scoring
from harness.core.text import printable
from harness.core.timestamps import read_timestamp
from harness.core.verdict import Verdict

Sources = Mapping[tuple[str, str], str]
"""The hash of each stored entry that can be read, by author and entry name."""
Method = tuple[str, int]
"""A problem's hash and a timing method. Times are comparable only if this is the same."""


class Run(NamedTuple):
    """A record's summary. It is a tuple because ten thousand dataclasses take too long to create."""

    path: str
    created_at: str
    submitted_at: str
    author: str
    name: str
    device: str
    device_type: str | None
    origin: str | None
    variant_json: str
    source_sha256: str
    problem_sha256: str
    timing_method: int
    verdict: str
    failure: str
    """The result's message, or "" if the run was accepted."""
    language: str | None
    escape_hatch_percent: float | None
    score_us: float
    """The score and its interval are zero unless the run was accepted."""
    low_us: float
    high_us: float
    spread: float
    """The relative standard deviation to expect of this score between runs."""
    kernel_us: float | None
    baseline_us: float | None
    floor_us: float | None
    failed_under: str | None
    """The contest rule (`robust` or `require_kernel`) without which this run would not have failed."""
    waived_rules: list[str]
    trial: bool

    @property
    def method(self) -> Method:
        return self.problem_sha256, self.timing_method

    def method_today(self, problem_sha256: str) -> Method:
        return problem_sha256, TIMING_METHODS[self.device_type]

    def fits(self, method: Method) -> bool:
        """A run that the linter refused met no device, so it fits any timing method."""
        return self.method == method if self.device_type else self.problem_sha256 == method[0]

    def fits_today(self, problem_sha256: str) -> bool:
        is_current = not self.device_type or is_todays_method(self.timing_method, self.device_type)
        return is_current and self.problem_sha256 == problem_sha256

    def follows(self, rules: Rules) -> bool:
        """Whether its verdict would have been the same under these rules."""
        if self.score_us:
            return not any(rule in self.waived_rules for rule in rules.required_of_records)
        return self.failed_under is None or bool(getattr(rules, self.failed_under))


@functools.cache
def variant_of(variant_json: str) -> Variant:
    return from_json(Variant, variant_json) if variant_json else AS_WRITTEN


def handed_in_by(moment: str, runs: Sequence[Run], sources: Sources) -> tuple[list[Run], Sources]:
    """The runs and sources as of `moment`. An entry that was submitted but not yet judged counts.

    A source that was replaced later is restored, or its row would become stale and reveal the replacement.
    """
    earlier = [run for run in runs if run.submitted_at <= moment]
    replaced = {(run.author, run.name) for run in runs if run.submitted_at > moment}
    then = {key: sha256 for key, sha256 in sources.items() if key not in replaced}
    for run in sorted(earlier, key=lambda run: run.submitted_at):
        if (key := (run.author, run.name)) in replaced and key in sources:
            then[key] = run.source_sha256
    return earlier, then


def final_method(runs: Sequence[Run], sources: Sources, deadline: str) -> Method | None:
    """The method that a board keeps after the deadline, whatever an upgrade changes. `runs` are oldest first.

    It is the one in use at the deadline, until all its entries have been judged with a later one.
    """
    runs, sources = handed_in_by(deadline, runs, sources)
    if not (judged := [run for run in reversed(runs) if run.device_type]):
        return None
    ended_with = next((run for run in judged if run.created_at <= deadline), judged[-1]).method
    stored = [run for run in runs if run.source_sha256 == sources.get((run.author, run.name))]

    def entries(method: Method) -> set[tuple[str, str]]:
        return {(run.author, run.name) for run in stored if run.fits(method) and not run.trial}

    newest_first = dict.fromkeys(run.method for run in judged)
    return next(it for it in newest_first if entries(it) >= entries(ended_with))


class Source(NamedTuple):
    author: str
    name: str
    sha256: str


def summarise_source(path: str) -> Source | str:
    """A string is the reason why the stored entry cannot be read."""
    try:
        author = name_of_part(os.path.basename(os.path.dirname(path)))
        return Source(author, str(entry_name(path)), Entry.read(path).sha256)
    except UsageError as error:
        return str(error)


def summarise_record(problem: str, path: str) -> Run | str:
    """A string is the reason why the record cannot be used."""
    try:
        record = read_record(path)
    except ValueError as error:
        return printable(str(error))[:300]
    if record.problem != problem:
        return f"it is a record of '{record.problem:.80}', in the folder of another problem"
    timed = record.accepted
    low_us, high_us = record.interval_us if timed and record.interval_us else (0.0, 0.0)
    cases = [case for case in record.cases if timed and case.timing]
    scoring = Scoring(tuple(case.weight for case in cases), record.mean)
    return Run(
        path=path,
        created_at=read_timestamp(record.created_at),
        submitted_at=read_timestamp(record.submitted_at or record.created_at),
        author=record.author,
        name=record.name,
        device=record.environment.device,
        device_type=record.environment.device_type,
        origin=record.origin,
        variant_json="" if record.variant == AS_WRITTEN else to_json(record.variant),
        source_sha256=record.source_sha256,
        problem_sha256=record.problem_sha256,
        timing_method=record.timing_method,
        verdict=record.verdict.value,
        failure="" if timed else record.message[:300],
        language=record.language,
        escape_hatch_percent=record.escape_hatch_percent,
        score_us=record.score_us or 0.0,
        low_us=low_us,
        high_us=high_us,
        spread=scoring.spread_between_runs(
            [case.timing.median_us for case in cases if case.timing], record.timing_method
        ),
        kernel_us=record.kernel_us if timed else None,
        baseline_us=record.baseline_us if timed else None,
        floor_us=record.floor_us if timed else None,
        failed_under=_failed_under(record),
        waived_rules=[rule for rule in STRICTER_RULES if not record.environment.settings.get(rule)],
        trial=record.trial,
    )


def _failed_under(record: Record) -> str | None:
    settings, rules_broken = record.environment.settings, [finding.rule for finding in record.findings]
    if record.verdict is Verdict.WRONG_ANSWER and record.failed_draws and settings.get("robust"):
        return "robust"
    return "require_kernel" if not record.accepted and "require-kernel" in rules_broken else None
