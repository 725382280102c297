"""A report's figures as tables, for the terminal and for its pages."""

from collections import Counter
from collections.abc import Callable

from harness.core.figures import MISSING, counted, share, times
from harness.core.tables import Column, Table
from harness.core.verdict import Verdict
from harness.run.report.paired import Estimate
from harness.run.report.report import Report

_GROUP = Column("group", False)


def figure_tables(report: Report) -> list[Table]:
    groups = [(it.name, it.summary) for it in report.groups]
    seen = [verdict for verdict in Verdict if any(verdict in it.verdicts for _, it in groups)]
    verdicts = [
        (name, *(f"{count:,}" for count in (it.problems, it.jobs, *(it.verdicts.get(v, 0) for v in seen))))
        for name, it in groups
    ]
    # Each group's largest k, so that a group with one job a problem hides nobody else's.
    most = {int(list(it.pass_at_k)[-1]) for _, it in groups}
    ks = [str(k) for k in sorted({1, min(most), max(most)} | {k for k in (5, 10) if k < max(most)})]
    ps = list(groups[0][1].fast_p)[1:]
    scores = [
        (
            name,
            *map(share, [*map(it.pass_at_k.get, ks), *map(it.fast_p.get, ps)]),
            times(it.geometric_mean_speedup),
        )
        for name, it in groups
    ]
    headings = (*(f"pass@{k}" for k in ks), *(f"fast_{p}" for p in ps), "speed-up")
    note = "fast_p is the share that is right and over p times as fast. The speed-up is a geometric mean."
    tables = [
        Table("Verdicts", (_GROUP, *map(Column, ("problems", "results", *seen))), verdicts),
        Table("Scores", (_GROUP, *map(Column, headings)), scores, [note]),
    ]
    return [*tables, _differences(report)] if report.differences else tables


def _differences(report: Report) -> Table:
    def cell(it: Estimate | None, written: Callable[[float], str] = lambda it: f"{100 * it:+.1f}") -> str:
        interval = f" ({' to '.join(map(written, it.interval))})" if it and it.interval else ""
        return written(it.value) + interval if it else MISSING

    cells = [
        (
            it.second,
            it.first,
            f"{it.shared_problems:,}",
            cell(it.fast_p["0"]),
            cell(it.fast_p["1"]),
            f"{it.timed_problems:,}",
            cell(it.speedup_ratio, times),
        )
        for it in report.differences
        if it.shared_problems
    ]
    headings = ("shared", "pass@1, points", "fast_1, points", "both timed", "speed-up ratio")
    note = "95% intervals are in brackets. If one includes 0 points, or 1.00x, the difference may be chance."
    note = note if cells else "The groups that were compared share no problem."
    return Table(
        "Differences on shared problems",
        (_GROUP, Column("against", False), *map(Column, headings)),
        cells,
        [note],
    )


def failure_table(report: Report, most: int) -> Table:
    groups = report.groups if 1 < len(report.groups) <= 6 else []
    cells = []
    for rows in report.failures[:most]:
        counts = Counter(row.group for row in rows)
        by_group = (f"{counts[group]:,}" for group in groups)
        cells.append((rows[0].cause, rows[0].verdict.value, f"{len(rows):,}", *by_group, str(rows[0].id)))
    counts_of = map(Column, ("all", *(it.name for it in groups)))
    columns = (Column("cause", False), Column("verdict", False), *counts_of, Column("example", False))
    return Table("Failures by cause", columns, cells, _left_out(len(report.failures) - most, "more cause"))


def second_look_table(report: Report, most: int) -> Table:
    cells = [
        (it.group.name, it.problem, times(it.speedup), "; ".join(it.second_look), str(it.id))
        for it in report.second_look[:most]
    ]
    columns = (
        _GROUP,
        Column("problem", False),
        Column("speed-up"),
        Column("why", False),
        Column("id", False),
    )
    return Table(
        "Accepted, but worth a second look",
        columns,
        cells,
        _left_out(len(report.second_look) - most, "more result"),
    )


def _left_out(count: int, what: str) -> list[str]:
    return [f"{counted(count, what)}: --csv and --json list them all."] if count > 0 else []
