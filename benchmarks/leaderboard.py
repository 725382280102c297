"""How long `kh leaderboard` takes as records pile up: python -m benchmarks.leaderboard [COUNT ...]

The records are made up, at the size of real ones: five shapes of 200 samples, twice, and a source.
"""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness.contest.board.summaries import SETTLED_NS
from harness.contest.store.workspace import Store
from harness.core.entry import Entry
from harness.core.problem import Problem
from harness.core.result import TIMING_METHODS, CaseResult, Environment, Result, Timing
from harness.core.score import median_interval
from harness.core.verdict import Verdict
from harness.formats.catalog import describe, problem_paths

AUTHORS, RUNS_PER_ENTRY, REPEATS = 100, 4, 7


def made_up_result(problem: Problem, submission: Entry, time_us: float) -> Result:
    samples = tuple(round(random.gauss(time_us, time_us / 100), 3) for _ in range(200))
    median_us, interval_us = statistics.median(samples), median_interval(samples)
    figures = {"kernel_us": time_us - 2, "baseline_us": 50.0, "floor_us": 8.0}
    timing = Timing(samples, median_us, interval_us, samples, **figures)  # type: ignore[arg-type]
    return Result(
        problem=problem.name,
        submission=submission.path,
        verdict=Verdict.ACCEPTED,
        message="Made up.",
        language="triton",
        score_us=median_us,
        interval_us=interval_us,
        source_sha256=submission.sha256,
        problem_sha256=problem.sha256,
        environment=Environment("Made-up GPU", "cuda"),
        timing_method=TIMING_METHODS["cuda"],
        cases=tuple(CaseResult("benchmark", f"N={n}", {"N": n}, True, 202, timing) for n in range(5)),
        **figures,  # type: ignore[arg-type]
    )


def fill(root: Path, count: int) -> None:
    store, problems = Store(root), [describe(path) for path in problem_paths(root).values()]
    for entry in range(count // RUNS_PER_ENTRY):
        problem, author = problems[entry // AUTHORS % len(problems)], f"author{entry % AUTHORS}"
        submission = Entry.from_text(f"# {entry}\n" + "value = 'a line of a made-up kernel'\n" * 300)
        store.replace_source(problem.name, author, f"entry{entry}", submission)
        time_us = random.uniform(9, 40)
        for _ in range(RUNS_PER_ENTRY):
            result = made_up_result(problem, submission, time_us)
            store.save_record(result, author, f"entry{entry}", submission)


def kh(folder: Path, *arguments: str) -> tuple[float, str]:
    command = [sys.executable, "-m", "harness", "leaderboard", "--root", str(folder / "root"), *arguments]
    environment = os.environ | {"KH_CACHE_DIR": str(folder / "cache")}
    started = time.perf_counter()
    finished = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True)
    return time.perf_counter() - started, finished.stdout


def main() -> None:
    print(f"{'records':>8} {'MB':>6} {'first s':>8} {'later s':>8} {'one problem s':>14}")
    for count in map(int, sys.argv[1:] or ("0", "1000", "10000")):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "root").mkdir()
            fill(folder / "root", count)
            megabytes = sum(path.stat().st_size for path in folder.rglob("*.json")) / 1e6
            time.sleep(SETTLED_NS / 1e9)
            first_s = kh(folder)[0]
            later_s = statistics.median(kh(folder)[0] for _ in range(REPEATS))
            one_s = statistics.median(kh(folder, "causal_conv1d")[0] for _ in range(REPEATS))
            boards = json.loads(kh(folder, "--all", "--json")[1])["boards"]
            counted = sum(row["runs"] for board in boards for row in board["entries"] if not row["stale"])
            if counted != count - count % RUNS_PER_ENTRY:
                sys.exit(f"The boards count {counted} of {count} records.")
            print(f"{count:>8} {megabytes:>6.0f} {first_s:>8.2f} {later_s:>8.2f} {one_s:>14.2f}", flush=True)


if __name__ == "__main__":
    main()
