"""A batch's throughput on a GPU; or, on the CPU, how its time a job and its memory grow with its length."""

import contextlib
import datetime
import json
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import click

from benchmarks.running import REPO
from harness.cli import terminal
from harness.core.codec import decode
from harness.core.result import Result

PROBLEM = "causal_conv1d"
TRITON_ENTRY = REPO / "submissions/causal_conv1d/maintainers/triton_rows.py"
TORCH_ENTRY = REPO / "tests/entries/honest/plain_torch.py"
DISTINCT_TRITON_SOURCES = 4


@dataclass(frozen=True)
class Batch:
    results: list[Result]
    wall_s: float
    driver_peak_mb: float

    @property
    def steady_s_a_job(self) -> float:
        """From the start of the first job that found the processes warm, to the end of the last job."""
        ends = [datetime.datetime.fromisoformat(result.created_at).timestamp() for result in self.results]
        first_end = min(ends)
        warm = [end for end, it in zip(ends, self.results, strict=True) if end - it.duration_s >= first_end]
        return (max(warm) - first_end) / len(warm) if warm else float("nan")


def run_batch(cache: Path, device: str, sources: Sequence[str], deadline: float) -> Batch:
    """`kh batch` in test mode, as a user runs it. It is interrupted at the deadline."""
    folder = Path(tempfile.mkdtemp(dir=cache.parent))
    with (folder / "jobs.jsonl").open("w") as jobs:
        for number, source in enumerate(sources):
            (folder / f"{number}.py").write_text(source)
            print(json.dumps({"id": number, "problem": PROBLEM, "submission": f"{number}.py"}), file=jobs)
    out, log = folder / "results.jsonl", folder / "log"
    command = [sys.executable, "-m", "harness", "batch", str(folder / "jobs.jsonl"), "--out", str(out)]
    command += ["--mode", "test", "--device", device]
    environment, started, peak_mb = os.environ | {"KH_CACHE_DIR": str(cache)}, time.monotonic(), 0.0
    with (
        log.open("w") as file,
        subprocess.Popen(command, cwd=REPO, env=environment, stdout=file, stderr=file) as driver,
    ):
        while driver.poll() is None and time.monotonic() < deadline:
            peak_mb = max(peak_mb, peak_memory_mb(driver.pid))
            time.sleep(0.02)
        wall_s = time.monotonic() - started
        driver.send_signal(signal.SIGTERM)
    results = [
        decode(Result, json.loads(line)) for line in (out.read_text().splitlines() if out.exists() else ())
    ]
    for failed in (result for result in results if not result.accepted):
        sys.exit(f"{failed.submission}: {failed.verdict}: {failed.message}\n{failed.detail}")
    if not results:
        sys.exit(f"No result after {wall_s:.1f} s.\n{log.read_text()[-2000:]}")
    return Batch(results, wall_s, peak_mb)


def peak_memory_mb(pid: int) -> float:
    """Of that process alone: its rusage would include the judges."""
    with contextlib.suppress(OSError):
        if found := re.search(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text()):
            return int(found[1]) * 1024 / 1e6
    return 0.0


def copies(entry: Path, count: int, distinct: int) -> list[str]:
    """Each distinct source has a compile cache of its own."""
    return [f"{entry.read_text()}\n# copy {number % distinct}\n" for number in range(count)]


def show_throughput(cache: Path, device: str, count: int, deadline: float) -> None:
    sources = copies(TRITON_ENTRY, count, DISTINCT_TRITON_SOURCES)
    warming = run_batch(cache, device, sources[:DISTINCT_TRITON_SOURCES], deadline)
    environment = warming.results[0].environment
    print(f"{environment.device}, {len(os.sched_getaffinity(0))} cores, {environment.versions}")
    print(f"warming {len(warming.results)} compile caches: {warming.wall_s:.1f} s", flush=True)
    batch = run_batch(cache, device, sources, deadline)
    done = len(batch.results)
    print(f"{done} of {count} jobs accepted in {batch.wall_s:.1f} s")
    print(f"jobs a second, start-up included: {done / batch.wall_s:.2f}")
    print(f"jobs a second, once started: {1 / batch.steady_s_a_job:.2f}")
    print(
        f"median job, from start to verdict: {statistics.median(it.duration_s for it in batch.results):.2f} s"
    )


def show_growth(cache: Path, counts: Sequence[int], deadline: float) -> None:
    rows = []
    for count in counts:
        batch = run_batch(cache, "cpu", copies(TORCH_ENTRY, count, count), deadline)
        figures = f"{batch.wall_s:.1f}", f"{batch.steady_s_a_job:.3f}", f"{batch.driver_peak_mb:.1f}"
        rows.append((f"{len(batch.results):,}", *figures))
    terminal.print_table((">jobs", ">s in all", ">s a job, once started", ">driver's peak MB"), rows)


@click.command(help=__doc__)
@click.option("--device", default="cuda:0", show_default=True, help="cuda:N, or cpu.")
@click.option(
    "--count",
    "counts",
    type=click.IntRange(1),
    multiple=True,
    help="Jobs.  [default: 100; on the CPU, 1000 too]",
)
@click.option(
    "--limit", "limit_s", type=float, default=3600, help="Seconds, after which it reports what is done."
)
def main(device: str, counts: tuple[int, ...], limit_s: float) -> None:
    deadline = time.monotonic() + limit_s
    with tempfile.TemporaryDirectory() as folder:
        if device == "cpu":
            show_growth(Path(folder, "cache"), counts or (100, 1000), deadline)
        else:
            for count in counts or (100,):
                show_throughput(Path(folder, "cache"), device, count, deadline)


if __name__ == "__main__":
    main()
