"""Results files, read once into groups. A row is kept of each result, without its code or samples."""

import itertools
import json
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.core.errors import UsageError, os_errors_as
from harness.core.text import did_you_mean, natural_order
from harness.core.verdict import Verdict
from harness.run.batch.job import JobId, Place
from harness.run.batch.result_lines import Line, ResultLines
from harness.run.batch.summary import Summary, Tally
from harness.run.report.paired import Difference, difference
from harness.run.report.triage import cause_of, doubts_about

_DEFAULT_KEYS = ("file", "model")
_MOST_GROUPS_FOR_ALL_PAIRS = 6
_NOTE_CHARS, _MESSAGE_CHARS = 200, 500
_ADVICE = "Give a file that `kh batch --out` wrote."


@dataclass(eq=False)
class Group:
    keys: dict[str, str | None]
    name: str = ""
    tally: Tally = field(default_factory=Tally)
    summary: Summary = field(init=False)


@dataclass(frozen=True, slots=True)
class Row:
    index: int
    file: str
    id: JobId
    group: Group
    problem: str
    verdict: Verdict
    language: str | None
    score_us: float | None
    baseline_us: float | None
    speedup: float | None
    cause: str
    second_look: tuple[str, ...]
    message: str
    notes: dict[str, Any]


@dataclass(frozen=True)
class Report:
    rows: list[Row]
    groups: list[Group]
    differences: list[Difference]
    failures: list[list[Row]]
    """The rows of each cause, the commonest first."""
    second_look: list[Row]
    """The rows with the most reasons first, and of those the fastest."""
    warnings: list[str]


def read_report(
    paths: Sequence[Path], by: Sequence[str], keep: Callable[[Line], None] | None = None
) -> Report:
    """`keep` gets each line, in the order of the rows, for a caller that needs more than a row holds."""
    keys, rows, warnings = by or _DEFAULT_KEYS, list[Row](), list[str]()
    groups: dict[tuple[str | None, ...], Group] = {}
    known_keys, conditions = set[str](), set[tuple[str, object]]()
    folder = os.path.commonpath([os.path.dirname(os.path.abspath(path)) for path in paths])
    for path in paths:
        name = os.path.relpath(path, folder)
        for line in _lines_of(path, warnings):
            facts = _facts(line) | {"file": name}
            known_keys.update(facts)
            values = tuple(_as_text(facts[key]) if key in facts else None for key in keys)
            if not (group := groups.get(values)):
                group = groups[values] = Group(dict(zip(keys, values, strict=True)))
            group.tally.add(line.result, level if type(level := facts.get("level")) is int else None)
            rows.append(_row(len(rows), path, line, group))
            conditions.update(_conditions(line).items())
            if keep:
                keep(line)
    for key in set(by) - known_keys:
        hint = did_you_mean(key, known_keys) or f" They have: {', '.join(sorted(known_keys)[:30])}."
        raise UsageError(f"No result has the key '{key}'.{hint}")
    for name in sorted({name for name, _ in conditions} - set(by)):
        if (seen := sorted(_as_text(it) for key, it in conditions if key == name and it is not None))[1:]:
            warnings.append(f"The results differ in {name}: {', '.join(seen)}.")
    if by:
        groups = dict(sorted(groups.items(), key=lambda it: [natural_order(value or "") for value in it[0]]))
    return _report(rows, [*groups.values()], warnings)


def _report(rows: list[Row], groups: list[Group], warnings: list[str]) -> Report:
    keys = list(groups[0].keys)
    telling = [key for key in keys if len({it.keys[key] for it in groups}) > 1] or keys[:1]
    for group in groups:
        group.name = " / ".join(group.keys[key] or f"(no {key})" for key in telling)
        group.summary = group.tally.summary(0, (), {})
    few = len(groups) <= _MOST_GROUPS_FOR_ALL_PAIRS
    pairs = itertools.combinations(groups, 2) if few else itertools.product(groups[:1], groups[1:])
    differences = [difference(a.name, a.tally, b.name, b.tally) for a, b in pairs]
    causes = defaultdict[tuple[Verdict, str], list[Row]](list)
    for row in rows:
        if row.verdict is not Verdict.ACCEPTED:
            causes[row.verdict, row.cause].append(row)
    if unjudged := sum(row.verdict.exit_status == 3 for row in rows):
        warnings.append(
            f"{unjudged:,} of the results could not be judged. They count as failed, as in a batch."
        )
    doubtful = sorted(
        (it for it in rows if it.second_look), key=lambda it: (-len(it.second_look), -(it.speedup or 0))
    )
    return Report(
        rows, groups, differences, sorted(causes.values(), key=len, reverse=True), doubtful, warnings
    )


def report_json(report: Report) -> dict[str, Any]:
    def figures(group: Group) -> dict[str, Any]:
        of_a_batch = ("resumed", "skipped", "problems_without_entry")
        return {key: value for key, value in vars(group.summary).items() if key not in of_a_batch}

    def named(row: Row) -> dict[str, Any]:
        return {"file": row.file, "id": row.id, "group": row.group.name, "problem": row.problem}

    return {
        "groups": [{"name": it.name, "keys": it.keys, **figures(it)} for it in report.groups],
        "differences": report.differences,
        "failures": [
            {"verdict": rows[0].verdict, "cause": rows[0].cause, "count": len(rows)}
            | {"groups": Counter(it.group.name for it in rows), "results": list(map(named, rows))}
            for rows in report.failures
        ],
        "second_look": [
            named(it) | {"speedup": it.speedup, "reasons": it.second_look} for it in report.second_look
        ],
        "warnings": report.warnings,
    }


def _lines_of(path: Path, warnings: list[str]) -> Iterator[Line]:
    lines, count = ResultLines(path, _ADVICE), 0
    with os_errors_as(UsageError, f"Cannot read '{path}'"), open(path, "rb") as file:
        for line in lines.read(file):
            count += 1
            yield line
    if not count:
        state = "empty" if lines.torn_at is None else "cut short in its first result"
        raise UsageError(f"'{path}' is {state}. {_ADVICE}")
    if lines.torn_at is not None:
        warnings.append(
            f"'{path}' is cut short after result {count:,}, and the rest is left out. Resume its batch."
        )


def _facts(line: Line) -> dict[str, object]:
    """What a result can be grouped by. The job's own keys hide the harness's."""
    result = line.result
    level = Place.of_job({"id": line.id, "problem": result.problem}).level
    ours = {"problem": result.problem, "level": level, "language": result.language} | _conditions(line)
    return {key: value for key, value in (*ours.items(), *line.notes.items()) if value is not None}


def _conditions(line: Line) -> dict[str, object]:
    """What must be the same for results to be comparable, or None where it played no part or is not known."""
    result = line.result
    return {
        "device": result.environment.device or None,
        "mode": result.mode,
        "timing_method": result.timing_method if result.score_us else None,
        **{name: line.settings.get(name) for name in ("baseline", "robust", "require_kernel")},
    }


def _row(index: int, path: Path, line: Line, group: Group) -> Row:
    it = line.result
    notes = {
        key: value if value is None or type(value) in (int, float) else _as_text(value)[:_NOTE_CHARS]
        for key, value in line.notes.items()
    }
    figures = (it.language, it.score_us, it.baseline_us, it.speedup)
    triage = (cause_of(it), tuple(doubts_about(it)), it.message[:_MESSAGE_CHARS])
    return Row(index, str(path), line.id, group, it.problem, it.verdict, *figures, *triage, notes)


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
