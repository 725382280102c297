"""Real model-written entries by this checkout and by another: the verdicts that differ, and each one's rate.

    python -m benchmarks.changed_verdicts KernelBenchLeaderboard OTHER_CHECKOUT --out FOLDER

In place of that clone it takes one of technoabsurdist/KernelBench, or a jobs file with whole paths.
Both batches have cold caches, and start-up is included. It needs a GPU.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

from benchmarks.real_batch import Pair, draw, judge_all
from benchmarks.running import REPO
from harness.core.result import Result


def run(name: str, checkout: Path, pairs: list[Pair], out: Path, limit_s: float) -> dict[str, Result]:
    with tempfile.TemporaryDirectory() as folder:
        started = time.monotonic()
        results = judge_all(pairs, out / f"{name}.jsonl", Path(folder), limit_s, checkout=checkout)
        wall_s = time.monotonic() - started
    accepted, rate = sum(it.accepted for it in results), 60 * len(results) / wall_s
    print(f"{name}: {accepted} of {len(results)} accepted in {wall_s:.0f} s, {rate:.1f} a minute", flush=True)
    return {it.submission: it for it in results}


def listed(jobs: Path) -> list[Pair]:
    return [
        (Path(it["problem"]), Path(it["submission"])) for it in map(json.loads, jobs.read_text().splitlines())
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "clone", type=Path, help="of ScalingIntelligence/KernelBenchLeaderboard, or a jobs file"
    )
    parser.add_argument("other", type=Path, help="another checkout of this project")
    parser.add_argument("--out", type=Path, required=True, help="gets this.jsonl and other.jsonl")
    parser.add_argument("--count", type=int, default=225)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--limit", type=float, default=3600, help="seconds for each of the two batches")
    options = parser.parse_args()
    out = options.out.resolve()
    pairs = (
        listed(options.clone) if options.clone.is_file() else draw(options.clone, options.count, options.seed)
    )
    if any(out.glob("*.jsonl")):
        parser.error(f"{out} holds results, and the batches would resume from them")
    ours = run("this", REPO, pairs, out, options.limit)
    theirs = run("other", options.other.resolve(), pairs, out, options.limit)
    for path, now in ours.items():
        if (before := theirs.get(path)) and before.verdict is not now.verdict:
            print(f"{now.problem} {Path(path).stem[:8]}: {before.verdict}, and here {now.verdict}.")
            print(f"    {now.message[:300]}")


if __name__ == "__main__":
    main()
