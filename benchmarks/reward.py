"""Real model-written completions through `harness.Reward` in one process, with cold caches.

    python -m benchmarks.reward KernelBenchLeaderboard hzeng2000/KernelBench j1mk1m/Kernel-Coder --out r.jsonl

It gives the rate, how busy the GPU was, the verdicts and the memory. Then it judges some of the same
completions again, one at a time on the same inputs, and compares the verdicts. reward_draw.py has the draw.
"""

import argparse
import collections
import contextlib
import json
import logging
import os
import random
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import IO, Any, Literal

import psutil

import harness
from benchmarks.reward_draw import Completion, draw
from harness.host.devices import nvml, resolve_device

# Several groups are under way at once, as when verl's workers share a reward.
_GROUP, _GROUPS_AT_ONCE = 2, 32
_PARTS = 5
Scored = tuple[Completion, harness.Result]


class Log:
    """One JSON object a line, written as it comes."""

    def __init__(self, file: IO[str]) -> None:
        self._file, self._lock, self._started = file, threading.Lock(), time.monotonic()
        self.lines: dict[str, list[dict[str, Any]]] = collections.defaultdict(list)

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._started

    def add(self, event: str, **fields: Any) -> None:
        with self._lock:
            self.lines[event].append(line := {"event": event, "at_s": round(self.elapsed_s, 2), **fields})
            print(json.dumps(line), file=self._file, flush=True)


def watch(read: Callable[[], None], period_s: float, done: threading.Event) -> None:
    def loop() -> None:
        while not done.wait(period_s):
            read()

    threading.Thread(target=loop, daemon=True).start()


def read_memory(log: Log) -> None:
    """PSS, since the judges share most of their pages with the fork server."""
    own, others_bytes = psutil.Process(), 0
    for child in (children := own.children(recursive=True)):
        with contextlib.suppress(psutil.Error, OSError):
            others_bytes += child.memory_full_info().pss
    log.add(
        "memory", own_mb=own.memory_info().rss >> 20, others_mb=others_bytes >> 20, processes=len(children)
    )


def score_all(completions: Sequence[Completion], log: Log, how: argparse.Namespace) -> list[Scored]:
    scored: list[Scored] = []
    done, gpu = threading.Event(), resolve_device(how.device)
    watch(lambda: read_memory(log), 8.0, done)
    if gpu.is_gpu:
        handle, library = gpu.handle, nvml()
        watch(lambda: log.add("gpu", busy=library.nvmlDeviceGetUtilizationRates(handle).gpu), 0.2, done)

    def score_group(group: Sequence[Completion]) -> None:
        texts, problems = [it.text for it in group], [it.problem.read_text() for it in group]
        results = reward.judge(texts, problem_source=problems)
        for completion, result in zip(group, results, strict=True) if not done.is_set() else ():
            scored.append((completion, result))
            log.add("result", **_facts(completion, result), score=reward.score(result))

    threads = ThreadPoolExecutor(_GROUPS_AT_ONCE)
    with harness.Reward(device=how.device, mode=_mode(how), shrink=how.shrink) as reward:
        try:
            starts = range(0, len(completions), _GROUP)
            groups = [threads.submit(score_group, completions[at : at + _GROUP]) for at in starts]
            for group in wait(groups, how.limit * (1 - how.keep)).done:
                if error := group.exception():
                    log.add("error", error=repr(error))
        finally:
            done.set()
            log.add("scored", count=len(scored))
            threads.shutdown(wait=False, cancel_futures=True)
    return scored


def judge_alone(scored: Sequence[Scored], log: Log, how: argparse.Namespace) -> None:
    """Of those that reached a judge and took no plain build, which costs 90 s. Builds are cached by now."""
    pool = [it for it in scored if it[1].seed is not None and it[1].build != "plain"]
    pool.sort(key=lambda it: it[0].path)
    with harness.Evaluator(device=how.device) as evaluator:
        stop = threading.Timer(how.limit - log.elapsed_s, evaluator.close)
        stop.start()
        with contextlib.suppress(harness.UsageError):
            for completion, then in random.Random(0).sample(pool, min(how.alone, len(pool))):
                problem = completion.problem.read_text()
                now = evaluator.evaluate(
                    problem_source=problem,
                    reply=completion.text,
                    require_kernel=True,
                    seed=then.seed,
                    mode=_mode(how),
                    shrink=how.shrink,
                )
                if log.elapsed_s < how.limit:
                    log.add("alone", **_facts(completion, now), in_the_run=then.verdict)
        stop.cancel()


def _mode(how: argparse.Namespace) -> Literal["test", "benchmark"]:
    return "test" if how.shrink else "benchmark"


def _facts(completion: Completion, result: harness.Result) -> dict[str, Any]:
    return {
        "kind": completion.kind,
        "file": f"{completion.path.parent.name}/{completion.path.name}",
        **{key: getattr(result, key) for key in ("verdict", "language", "build", "speedup", "duration_s")},
        "feedback": result.feedback()[:900],
    }


def report(log: Log, drawn: int) -> None:
    results, wall_s = log.lines["result"], log.lines["scored"][0]["at_s"]
    for line in log.lines["error"]:
        print("A group raised", line["error"])
    verdicts = [it.value for it in harness.Verdict if any(line["verdict"] == it for line in results)]
    print(f"{'':14}{'all':>5}", *(f"{it:>15}" for it in verdicts))
    for kind in sorted({line["kind"] for line in results}):
        counts = collections.Counter(line["verdict"] for line in results if line["kind"] == kind)
        print(f"{kind:14}{counts.total():5}", *(f"{counts[it]:15}" for it in verdicts))
    print(f"{len(results)} of {drawn} in {wall_s:.0f} s: {60 * len(results) / wall_s:.1f} a minute")
    no_code = sum(line["feedback"].startswith("compile_error: The reply ") for line in results)
    unscored = sum(line["score"] is None for line in results)
    rest = len(results) - no_code - unscored
    print(f"{no_code} held no code, {unscored} got no score; other {rest}: {60 * rest / wall_s:.1f} a minute")
    print(f"Plain builds: {sum(line['build'] == 'plain' for line in results)}")
    if busy := [line["busy"] for line in log.lines["gpu"]]:
        print(f"A kernel was running for {statistics.fmean(busy):.0f}% of the time (NVML)")
    for key, name in (("own_mb", "this process"), ("others_mb", "judges, workers and compilers")):
        parts = collections.defaultdict(list)
        for line in log.lines["memory"]:
            parts[min(_PARTS - 1, int(_PARTS * line["at_s"] / wall_s))].append(line[key])
        print(
            f"Median MB in each fifth of the run, {name}:",
            *(statistics.median_low(it) for it in parts.values()),
        )
    differing = [line for line in log.lines["alone"] if line["verdict"] != line["in_the_run"]]
    kinds = dict(collections.Counter(str(line["verdict"]) for line in log.lines["alone"]))
    print(f"Judged alone: {len(differing)} of {len(log.lines['alone'])} verdicts differ; they were {kinds}")
    for line in differing:
        print(f"  {line['file']}: {line['in_the_run']} in the run, {line['verdict']} alone")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "leaderboard", type=Path, help="a clone of ScalingIntelligence/KernelBenchLeaderboard"
    )
    parser.add_argument("four_languages", type=Path, help="a clone of hzeng2000/KernelBench, at 833e16d")
    parser.add_argument("replies", type=Path, help="a clone of j1mk1m/Kernel-Coder, at 4d2c2fb")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--alone", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--shrink", action="store_true", help="to try it out with --device cpu")
    parser.add_argument("--limit", type=float, default=3600, help="seconds for all of it")
    parser.add_argument("--keep", type=float, default=0.25, help="the share of them kept for judging alone")
    options = parser.parse_args()
    completions = draw(
        options.leaderboard, options.four_languages, options.replies, options.count, options.seed
    )
    logging.getLogger("harness").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache, options.out.open("w") as file:
        os.environ["KH_CACHE_DIR"], log = cache, Log(file)
        scored = score_all(completions, log, options)
        try:
            judge_alone(scored, log, options)
        finally:
            report(log, len(completions))


if __name__ == "__main__":
    main()
