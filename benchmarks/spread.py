"""How much a score varies between fresh runs, and how far it lies from the trace. Needs a GPU.

    python -m benchmarks.spread [PROBLEM] [--runs 10] [--out results.jsonl]

Each run is a new `kh eval` of our entries for the problem, in leaderboard mode. The default, causal_conv1d,
has one each in Triton, Helion and CUDA. The runs share the GPU, as a contest's jobs do.
"""

import argparse
import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.running import REPO, run_eval, timings

RUNS = 10


def mean_and_spread(values_us: list[float]) -> str:
    mean_us = statistics.mean(values_us)
    return f"{mean_us:.3f} ({statistics.stdev(values_us) / mean_us:.2%})"


def show_spread(problem: str = "causal_conv1d", count: int = RUNS, out: Path | None = None) -> None:
    entries = sorted((REPO / "submissions" / problem / "maintainers").glob("*.*"))
    with ThreadPoolExecutor(count) as threads:
        flags = ("--device", "cuda", "--mode", "leaderboard")
        runs = list(threads.map(lambda _: run_eval(problem, entries, *flags), range(count)))
    if out:
        out.write_text("".join(f"{it.to_json()}\n" for run in runs for it in run.results))
    print(f"{runs[0].results[0].environment.device}: mean us (standard deviation) of {count} runs\n")
    print("| Entry | Score | Kernel time | Score less kernel time, worst shape |\n|---|--:|--:|--:|")
    for number, entry in enumerate(entries):
        results = [run.results[number] for run in runs]
        gaps_us = [it.median_us - (it.kernel_us or 0) for each in results for it in timings(each).values()]
        score = mean_and_spread([it.score_us or 0 for it in results])
        kernel = mean_and_spread([it.kernel_us or 0 for it in results])
        print(f"| {entry.stem} | {score} | {kernel} | {max(gaps_us, key=abs):.2f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("problem", nargs="?", default="causal_conv1d")
    parser.add_argument("--runs", type=int, default=RUNS)
    parser.add_argument("--out", type=Path, help="gets every result")
    options = parser.parse_args()
    show_spread(options.problem, options.runs, options.out)
