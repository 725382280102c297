"""How much a score varies between fresh runs, and how far it lies from the trace. Needs a GPU.

    python -m benchmarks.spread [--runs 10] [--out results.jsonl]

Each run is a new `kh eval` of our Triton, Helion and CUDA entries for causal_conv1d, in leaderboard mode.
The runs share the GPU, as a contest's jobs do.
"""

import argparse
import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.running import REPO, run_eval, timings

ENTRIES = sorted((REPO / "submissions/causal_conv1d/maintainers").glob("*.py"))


def mean_and_spread(values_us: list[float]) -> str:
    mean_us = statistics.mean(values_us)
    return f"{mean_us:.3f} ({statistics.stdev(values_us) / mean_us:.2%})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--out", type=Path, help="gets every result")
    options = parser.parse_args()
    with ThreadPoolExecutor(options.runs) as threads:
        flags = ("--device", "cuda", "--mode", "leaderboard")
        runs = list(threads.map(lambda _: run_eval("causal_conv1d", ENTRIES, *flags), range(options.runs)))
    if options.out:
        options.out.write_text("".join(f"{it.to_json()}\n" for run in runs for it in run.results))
    print(f"{runs[0].results[0].environment.device}: mean us (standard deviation) of {options.runs} runs\n")
    print("| Entry | Score | Kernel time | Score less kernel time, worst shape |\n|---|--:|--:|--:|")
    for number, entry in enumerate(ENTRIES):
        results = [run.results[number] for run in runs]
        gaps_us = [it.median_us - (it.kernel_us or 0) for each in results for it in timings(each).values()]
        score = mean_and_spread([it.score_us or 0 for it in results])
        kernel = mean_and_spread([it.kernel_us or 0 for it in results])
        print(f"| {entry.stem} | {score} | {kernel} | {max(gaps_us, key=abs):.2f} |")


if __name__ == "__main__":
    main()
