"""How soon a verdict comes, beside a process that only starts torch and CUDA. Needs a GPU."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence

from benchmarks.running import REPO, Run, run_eval

PROBLEM = "causal_conv1d"
TRITON_ENTRY = REPO / "submissions/causal_conv1d/maintainers/triton_rows.py"
HELION_ENTRY = REPO / "submissions/causal_conv1d/maintainers/helion_tiled.py"
RUNS = 4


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


def main() -> None:
    # So that neither side of the ratio pays for reading torch from the disk, or for making its bytecode.
    run_eval(PROBLEM, [TRITON_ENTRY], "--device", "cuda", "--mode", "test")
    with tempfile.TemporaryDirectory() as folder:
        caches, cold, bare_s = [f"{folder}/{number}" for number in range(RUNS)], [], []
        for cache in caches:
            cold.append(run_eval(PROBLEM, [TRITON_ENTRY], "--device", "cuda", cache=cache))
            bare_s.append(bare_process_s())
        warm = run_eval(PROBLEM, [TRITON_ENTRY], "--device", "cuda", cache=caches[0])
        several = run_eval(PROBLEM, [TRITON_ENTRY] * 4, "--device", "cuda", cache=caches[0])
    print(warm.results[0].environment.device, warm.results[0].environment.versions)
    show_start_up(cold, warm, several, statistics.median(bare_s))


if __name__ == "__main__":
    main()
