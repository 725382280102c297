"""What the timer adds to a kernel, and how soon a verdict comes. Needs a GPU."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import click

from benchmarks.running import REPO, Run, run_eval, timings
from harness.cli import terminal
from harness.core.explanation import ratio
from harness.core.result import Result

PROBLEM = "causal_conv1d"
TRITON_ENTRY = REPO / "submissions/causal_conv1d/maintainers/triton_rows.py"
HELION_ENTRY = REPO / "submissions/causal_conv1d/maintainers/helion_tiled.py"
COLD_RUNS = 4


def bare_process_s() -> float:
    started = time.monotonic()
    subprocess.run([sys.executable, "-c", "import torch; torch.zeros(1, device='cuda').item()"], check=True)
    return time.monotonic() - started


def show_start_up(cold: Sequence[Run], warm: Run, several: Run, bare_s: float) -> None:
    cold_s = statistics.median(run.wall_s for run in cold)
    further = [result.duration_s for result in several.results[1:]]
    print(f"import torch and make a CUDA context: {bare_s:.2f} s")
    print(f"eval.py, empty compile cache: {cold_s:.2f} s ({cold_s / bare_s:.2f}x)")
    print(f"eval.py, warm compile cache: {warm.wall_s:.2f} s ({warm.wall_s / bare_s:.2f}x)")
    print(f"each further entry, warm cache: {statistics.mean(further):.2f} s (longest {max(further):.2f} s)")


def show_entries(results: Sequence[Result]) -> None:
    columns = (">score / floor", ">trace us, 3 largest", ">/ Helion's", ">event - trace us, each shape")
    rows = []
    spans = [
        statistics.geometric_mean(it.kernel_us or 0 for it in [*timings(result).values()][-3:])
        for result in results
    ]
    for result, span_us in zip(results, spans, strict=True):
        gaps = " ".join(f"{it.median_us - (it.kernel_us or 0):.2f}" for it in timings(result).values())
        over_floor = ratio(result.score_us, result.floor_us)
        name = Path(result.submission).name
        rows.append((name, over_floor, f"{span_us:.2f}", ratio(span_us, spans[0]), gaps))
    terminal.print_table(("entry", *columns), rows)


@click.command(help=__doc__ + " PEERS are other causal_conv1d entries to set beside ours.")
@click.argument("peers", nargs=-1, type=click.Path(exists=True, resolve_path=True, path_type=Path))
def main(peers: tuple[Path, ...]) -> None:
    # So that neither side of the ratio pays for reading torch from the disk, or for making its bytecode.
    run_eval(PROBLEM, [TRITON_ENTRY], "--device", "cuda", "--mode", "test")
    with tempfile.TemporaryDirectory() as folder:
        caches, cold, bare_s = [f"{folder}/{number}" for number in range(COLD_RUNS)], [], []
        for cache in caches:
            cold.append(run_eval(PROBLEM, [TRITON_ENTRY], "--device", "cuda", cache=cache))
            bare_s.append(bare_process_s())
        warm = run_eval(PROBLEM, [TRITON_ENTRY], "--device", "cuda", cache=caches[0])
        several = run_eval(PROBLEM, [TRITON_ENTRY] * 4, "--device", "cuda", cache=caches[0])
    environment = warm.results[0].environment
    print(environment.device, environment.versions)
    show_start_up(cold, warm, several, statistics.median(bare_s))
    show_entries(run_eval(PROBLEM, [HELION_ENTRY, TRITON_ENTRY, *peers], "--device", "cuda").results)


if __name__ == "__main__":
    main()
