"""An entry's figures for each benchmark shape. These need its records in full."""

import collections
import functools
from collections.abc import Mapping
from dataclasses import dataclass

from harness.contest.board.rows import Row, pooled_figure
from harness.contest.store.record import Record, read_record
from harness.core.errors import HarnessError
from harness.core.result import Timing
from harness.core.score import Scoring, pooled_score


@dataclass(frozen=True)
class ShapeTime:
    label: str
    time_us: float
    interval_us: tuple[float, float]
    kernel_us: float | None
    baseline_us: float | None
    floor_us: float | None
    weight: float


def full_record(path: str) -> Record:
    try:
        return read_record(path)
    except (OSError, ValueError) as error:
        raise HarnessError(f"{path} changed while it was being read: {error}. Try again.") from None


def shape_times(row: Row) -> Mapping[str, ShapeTime]:
    """By label. Benchmarks of one shape, as with two distributions, are numbered from the second on."""
    if not row.pool:
        return {}
    return _shape_times(
        row.pool[0].timing_method, *((run.path, run.created_at, run.score_us) for run in row.pool)
    )


# A cache, since one entry may have many records to read, and every entry's page needs the leader's.
@functools.lru_cache(maxsize=512)
def _shape_times(timing_method: int, *runs: tuple[str, str, float]) -> Mapping[str, ShapeTime]:
    timings: dict[tuple[str, float], list[Timing]] = collections.defaultdict(list)
    for path, *_ in runs:
        seen: collections.Counter[str] = collections.Counter()
        for case in full_record(path).cases:
            if case.timing:
                seen[case.label] += 1
                label = case.label if seen[case.label] == 1 else f"{case.label} ({seen[case.label]})"
                timings[label, case.weight].append(case.timing)
    return {label: _pooled(label, pool, weight, timing_method) for (label, weight), pool in timings.items()}


def _pooled(label: str, runs: list[Timing], weight: float, timing_method: int) -> ShapeTime:
    spread = Scoring((1.0,)).spread_between_runs([min(run.median_us for run in runs)], timing_method)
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
