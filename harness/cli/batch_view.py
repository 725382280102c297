"""A batch's progress and summary, for a person."""

import contextlib
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from rich import progress as bars

from harness.cli import terminal
from harness.cli.terminal import say
from harness.core.explanation import ratio
from harness.core.figures import counted, share
from harness.core.result import Result
from harness.core.verdict import Verdict
from harness.run.batch.job import Job
from harness.run.batch.summary import Summary, Tally

_LOG_PERIOD_S = 10.0
_MOST_WARNINGS = 20


@contextlib.contextmanager
def progress(tally: Tally, total: int, out: Path) -> Iterator[Callable[[Job, Result], None]]:
    """A bar on a terminal; elsewhere, a line on stderr now and then."""
    bar = bars.Progress(
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TextColumn("{task.description}"),
        bars.TimeElapsedColumn(),
        bars.TimeRemainingColumn(),
        console=terminal.err,
        transient=True,
        speed_estimate_period=600,
    )
    task = bar.add_task("", total=total, completed=tally.verdicts.total())
    logged_at, warnings = -_LOG_PERIOD_S, 0

    def refresh() -> None:
        nonlocal logged_at
        done, accepted = tally.verdicts.total(), f"{tally.verdicts[Verdict.ACCEPTED]:,} accepted"
        bar.update(task, completed=done, description=accepted)
        if not terminal.err.is_terminal and (time.monotonic() - logged_at >= _LOG_PERIOD_S or done == total):
            say(f"{done}/{total} jobs, {accepted}", console=terminal.err)
            logged_at = time.monotonic()

    def show(job: Job, result: Result) -> None:
        nonlocal warnings
        # A failure that is not the entry's fault often means a mistake in the batch, so warn at once.
        if result.verdict.exit_status == 3 and (warnings := warnings + 1) <= _MOST_WARNINGS:
            terminal.warn(f"job {job.id!r}: {result.verdict}: {result.message}")
        refresh()

    refresh()
    try:
        with bar if terminal.err.is_terminal else contextlib.nullcontext():
            yield show
    finally:
        if (done := tally.verdicts.total()) < total:
            say(f"{done} of {total} results are in {out}. The same command resumes.", console=terminal.err)


def show_summary(summary: Summary, out: Path) -> None:
    resumed = f", {summary.resumed:,} of them from an earlier run" if summary.resumed else ""
    say(f"{counted(summary.jobs, 'result')} in {out}{resumed}.", style="bold")
    if summary.skipped:
        say(f"{len(summary.skipped):,} skipped. The first: {summary.skipped[0]}", style="yellow")
    verdicts = ((it, f"{count:,}", share(count / summary.jobs)) for it, count in summary.verdicts.items())
    terminal.print_table(("verdict", ">jobs", ">share"), verdicts)

    absent = f", {summary.problems_without_entry:,} with no entry" if summary.problems_without_entry else ""
    say(f"Correct, with a speed-up above p, over {counted(summary.problems, 'problem')}{absent}:")
    _show_fast_p(summary)
    if len(summary.pass_at_k) > 1:
        say(", ".join(f"pass@{k} {share(it)}" for k, it in summary.pass_at_k.items()))
    if summary.levels:
        _show_levels(summary)

    if (speedup := summary.geometric_mean_speedup) is not None:
        say(f"Geometric-mean speed-up: {speedup:.2f}x, over {counted(summary.timed, 'timed result')}.")
    if trivial := summary.timed_on_trivial_problems:
        rest = summary.nontrivial_geometric_mean_speedup
        without = "No other is timed." if rest is None else f"The mean of the others is {rest:.2f}x."
        say(
            f"{trivial:,} of them came from problems that zeros or another input's output pass. {without}",
            style="yellow",
        )
    if summary.failed_other_draws:
        say(f"Right on the problem's own inputs, but wrong on another draw: {summary.failed_other_draws:,}.")
    if summary.missed_by_rounding:
        say(f"Wrong only by rounding, which a wider --tolerance would pass: {summary.missed_by_rounding:,}.")
    if untimed := summary.verdicts.get(Verdict.ACCEPTED, 0) - summary.timed:
        say(f"Accepted but not timed, so counted only at p = 0: {untimed:,}.")


def _show_fast_p(summary: Summary) -> None:
    kinds = {"fast_p": summary.fast_p}
    if summary.robust_fast_p != summary.fast_p:
        kinds["fast_p, as with --robust"] = summary.robust_fast_p
    else:
        kinds["fast_p, as with --no-robust"] = summary.no_robust_fast_p
    if summary.jobs > summary.problems - summary.problems_without_entry:
        kinds["best of each problem's jobs"] = summary.best_fast_p
    rows = ((kind, *map(share, fast_p.values())) for kind, fast_p in kinds.items())
    terminal.print_table(("p", *(f">{p}" for p in summary.fast_p)), rows)


def _show_levels(summary: Summary) -> None:
    most_k, rows = list(summary.pass_at_k)[1:][-1:], []
    for name, level in summary.levels.items():
        shares = [*map(level.pass_at_k.get, ["1", *most_k]), level.fast_p["1"], level.fast_p["2"]]
        counts = (f"{count:,}" for count in (level.problems, level.jobs, level.accepted))
        rows.append((name, *counts, *map(share, shares), ratio(level.geometric_mean_speedup, 1)))
    headings = ("problems", "jobs", "accepted", "pass@1", *(f"pass@{k}" for k in most_k), "fast_1", "fast_2")
    terminal.print_table(("level", *(f">{heading}" for heading in headings), ">speed-up"), rows)
