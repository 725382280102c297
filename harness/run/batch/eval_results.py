"""KernelBench's eval_results.json, as its scripts/benchmark_eval_analysis.py reads it."""

import itertools
import json
import statistics
from collections import defaultdict
from pathlib import Path
from typing import Any

from harness.core.errors import UsageError
from harness.core.result import Result
from harness.core.verdict import Verdict
from harness.host.atomic_file import write_output
from harness.run.batch.job import JobId, JobList, Place
from harness.run.batch.results_file import ResultsFile


class EvalResults:
    def __init__(self, path: Path, jobs: JobList) -> None:
        """Raises UsageError now, before hours of judging, if the jobs cannot be put in that format."""
        self._path = path
        self._places = {job.id: job.place for job in jobs}
        holders: dict[Place, JobId] = {}
        for job_id, place in self._places.items():
            if place.problem_id is None:
                raise UsageError(
                    f"--eval-results needs each problem's KernelBench number, and job {job_id!r} has none. "
                    "Give it the key 'problem_id'."
                )
            if place.sample_id is not None and (first := holders.setdefault(place, job_id)) != job_id:
                raise UsageError(f"Jobs {first!r} and {job_id!r} are the same sample of the same problem.")
        unused = defaultdict[Place, "itertools.count[int]"](itertools.count)
        for job_id, place in self._places.items():
            if place.sample_id is None:
                numbered = (Place(place.level, place.problem_id, sample) for sample in unused[place])
                self._places[job_id] = next(it for it in numbered if it not in holders)

    def write(self, results: ResultsFile) -> list[Path]:
        """The format has no field for the level, so with several levels each is written to its own folder."""
        rows = {
            self._places[line.id]: _row(self._places[line.id], line.result)
            for line in results.read()
            if line.id in self._places
        }
        levels: dict[int | None, dict[str, list[dict[str, Any]]]] = defaultdict(lambda: defaultdict(list))
        for place in sorted(rows, key=lambda it: (it.level or 0, it.problem_id, it.sample_id)):
            levels[place.level][str(place.problem_id)].append(rows[place])
        paths = []
        for level, problems in levels.items():
            is_apart = len(levels) > 1 and level is not None
            paths.append(self._path.parent / f"level{level}" / self._path.name if is_apart else self._path)
            write_output(paths[-1], json.dumps(problems, indent=4).encode())
        return paths


def _row(place: Place, result: Result) -> dict[str, Any]:
    """Times are in milliseconds, and -1 where there is none."""
    timings = [case.timing for case in result.cases if case.timing and result.accepted]
    times_ms = [us / 1000 for timing in timings for us in timing.samples_us]
    stats = {}
    if times_ms:
        stats = {"mean": statistics.fmean(times_ms), "std": statistics.pstdev(times_ms)}
        stats |= {"min": min(times_ms), "max": max(times_ms), "num_trials": len(times_ms)}
    return {
        "sample_id": place.sample_id,
        # `cases` is empty unless the entry was built, imported and called.
        "compiled": bool(result.cases) and result.verdict is not Verdict.COMPILE_ERROR,
        "correctness": result.accepted,
        "metadata": {
            "hardware": result.environment.device,
            "verdict": result.verdict.value,
            "message": result.message,
        },
        "runtime": -1.0 if result.score_us is None else result.score_us / 1000,
        "runtime_stats": stats,
    }
