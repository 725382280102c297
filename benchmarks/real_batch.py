"""`kh batch` on real model-written CUDA entries, with cold caches and start-up included. Needs a GPU.

    python -m benchmarks.real_batch KernelBenchLeaderboard --out results.jsonl [--peer KernelBench]

Every entry there was published as right. With --peer, KernelBench's own evaluator judges some of the same
entries as its scripts do: it builds on every core, and then gives each entry a new process.
"""

import argparse
import collections
import importlib
import json
import multiprocessing
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.running import REPO
from harness.core.codec import decode
from harness.core.result import Result

Pair = tuple[Path, Path]
"""A problem and an entry."""


def draw(clone: Path, count: int, seed: int) -> list[Pair]:
    """`clone` is KernelBenchLeaderboard, or technoabsurdist/KernelBench, which has the present sizes."""
    assets, pairs = clone.resolve() / "docs/assets", []
    if (runs := clone.resolve() / "runs").is_dir():
        for entry in sorted(map(str, runs.glob("*/*_kernel.py"))):
            level, number = re.findall(r"level(\d)[^/]*/[^/]*problem_(\d+)[^/]*$", entry)[0]
            pairs.append((next(clone.resolve().glob(f"KernelBench/level{level}/{number}_*.py")), Path(entry)))
        return random.Random(seed).sample(pairs, count)
    for title, entries in json.loads((assets / "data.json").read_text()).items():
        level, number = re.findall(r"\d+", title)[:2]
        problem = assets / f"problems/l{level}_p{number}.py"
        pairs += [(problem, assets / f"solutions/{entry['file']}.py") for entry in entries]
    return random.Random(seed).sample(sorted(pair for pair in set(pairs) if pair[1].exists()), count)


def judge_all(
    pairs: list[Pair], out: Path, folder: Path, limit_s: float, *flags: str, checkout: Path = REPO
) -> list[Result]:
    """With a new cache, in `folder`/cache."""
    jobs = ({"problem": str(problem), "submission": str(entry)} for problem, entry in pairs)
    (folder / "jobs.jsonl").write_text(
        "\n".join(json.dumps({"id": id_} | job) for id_, job in enumerate(jobs))
    )
    command = [
        sys.executable,
        "-m",
        "harness",
        "batch",
        str(folder / "jobs.jsonl"),
        "--out",
        str(out),
        *flags,
    ]
    environment = os.environ | {"KH_CACHE_DIR": str(folder / "cache")}
    subprocess.run(["timeout", str(limit_s), *command], cwd=checkout, env=environment, capture_output=True)
    return [decode(Result, json.loads(line)) for line in out.read_text().splitlines()]


def run_ours(pairs: list[Pair], out: Path, folder: Path, limit_s: float) -> None:
    started = time.monotonic()
    results = judge_all(pairs, out, folder, limit_s)
    wall_s = time.monotonic() - started
    for result in results:
        if not result.accepted:
            print(f"{result.problem} {Path(result.submission).stem[:8]} {result.verdict}: {result.message}")
    print(dict(collections.Counter(result.verdict.value for result in results)))
    print("builds:", dict(collections.Counter(result.build for result in results)))
    print("failed another draw:", sum(bool(result.failed_draws) for result in results))
    print(f"median entry, from start to verdict: {statistics.median(it.duration_s for it in results):.1f} s")
    print(f"kh batch: {len(results)} entries in {wall_s:.0f} s, {60 * len(results) / wall_s:.1f} a minute")


def peer_builds(entry: Path, folder: Path) -> None:
    importlib.import_module("kernelbench.eval").build_compile_cache(
        entry.read_text(), build_dir=str(folder / entry.stem)
    )


def peer_judges(problem: Path, entry: Path, folder: Path) -> bool:
    result = importlib.import_module("kernelbench.eval").eval_kernel_against_ref(
        *(problem.read_text(), entry.read_text()),
        num_correct_trials=5,
        num_perf_trials=100,
        measure_performance=True,
        build_dir=str(folder / entry.stem),
    )
    return bool(result and result.correctness)


def run_peer(pairs: list[Pair], clone: Path, folder: Path, arch: str) -> None:
    sys.path.append(str(clone.resolve() / "src"))
    os.environ["TORCH_CUDA_ARCH_LIST"] = arch
    processes, started = multiprocessing.get_context("spawn"), time.monotonic()
    with processes.Pool(len(os.sched_getaffinity(0))) as pool:
        pool.starmap(peer_builds, [(entry, folder) for _, entry in pairs], chunksize=1)
    print(f"KernelBench: built in {time.monotonic() - started:.0f} s", flush=True)
    for problem, entry in pairs:
        with processes.Pool(1) as pool:
            is_right = pool.apply(peer_judges, (problem, entry, folder))
        print(f"KernelBench: {problem.stem} {entry.stem[:8]} {'right' if is_right else 'wrong'}", flush=True)
    wall_s = time.monotonic() - started
    print(f"KernelBench: {len(pairs)} entries in {wall_s:.0f} s, {60 * len(pairs) / wall_s:.1f} a minute")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("clone", type=Path, help="of ScalingIntelligence/KernelBenchLeaderboard")
    parser.add_argument("--out", type=Path, help="a new file for our results; without it only the peer runs")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--limit", type=float, default=3600, help="seconds, after which it reports what is done"
    )
    parser.add_argument("--peer", type=Path, help="a clone of ScalingIntelligence/KernelBench")
    parser.add_argument("--peer-count", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--arch", default="9.0", help="for the peer's builds")
    options = parser.parse_args()
    if options.out and options.out.exists():
        parser.error(f"{options.out} exists, and the batch would resume from it")
    pairs = draw(options.clone, options.count, options.seed)
    with tempfile.TemporaryDirectory() as folder:
        if options.out:
            run_ours(pairs, options.out.resolve(), Path(folder), options.limit)
        if options.peer:
            run_peer(pairs[: options.peer_count], options.peer, Path(folder), options.arch)


if __name__ == "__main__":
    main()
