"""An entry's figures for each benchmark shape. These need its records in full."""

import collections
from dataclasses import dataclass

from harness.contest.board.rows import Row, pooled_figure
from harness.contest.board.runs import Run
from harness.contest.store.record_file import read_record
from harness.core.errors import HarnessError
from harness.core.record import Record
from harness.core.result import Timing
from harness.core.score import Scoring
from harness.core.statistics import pooled_score


@dataclass(frozen=True)
class ShapeTime:
    label: str
    time_us: float
    interval_us: tuple[float, float]
    kernel_us: float | None
    baseline_us: float | None
    floor_us: float | None
    weight: float


def full_record(run: Run) -> Record:
    try:
        return read_record(run.path)
    except (OSError, ValueError) as error:
        raise HarnessError(f"{run.path} changed while it was being read: {error}. Try again.") from None


def shape_times(row: Row) -> list[ShapeTime]:
    timings: dict[str, list[Timing]] = collections.defaultdict(list)
    weights: dict[str, float] = {}
    for run in row.pool:
        for case in full_record(run).cases:
            if case.timing:
                timings[case.label].append(case.timing)
                weights[case.label] = case.weight
    return [_pooled(label, runs, weights[label]) for label, runs in timings.items()]


def _pooled(label: str, runs: list[Timing], weight: float) -> ShapeTime:
    spread = Scoring((1.0,)).spread_between_runs([min(run.median_us for run in runs)])
    time_us, low_us, high_us = pooled_score([(run.median_us, *run.interval_us) for run in runs], spread)
    return ShapeTime(
        label,
        time_us,
        (low_us, high_us),
        pooled_figure([run.kernel_us for run in runs]),
        pooled_figure([run.baseline_us for run in runs]),
        pooled_figure([run.floor_us for run in runs]),
        weight,
    )
