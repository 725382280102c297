"""The quick build against the plain one, on real `load_inline` entries, with cold caches. Needs no GPU.

    python -m benchmarks.builds KernelBenchLeaderboard/docs/assets/solutions KernelBench/runs

Each folder is searched for entries. Every build is pinned to one core, and a plain one takes 3 GB.
"""

import argparse
import collections
import contextlib
import importlib.util
import json
import multiprocessing
import os
import random
import re
import shutil
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.utils import cpp_extension

from harness.builds import building, cuda_build
from harness.builds.build_errors import build_failure
from harness.builds.quick import kit
from harness.builds.quick.stand_in import NotCovered
from harness.core.building import Built
from harness.core.entry import Entry
from harness.host.toolkit import CannotBuildHere, find_cuda_home
from harness.lint.cpp_sources import inline_builds
from harness.lint.parsing import Unparsable
from harness.lint.program import Program

# A CPU build of torch has no CUDA libraries to link against.
LINK = torch.version.cuda is not None


@dataclass(frozen=True)
class Job:
    path: Path
    arguments: dict[str, Any]
    plain: bool
    cache: Path
    cuobjdump: str | None = None


@dataclass(frozen=True)
class Outcome:
    ending: str
    """built, compile_error, unsupported, or for the quick build "falls back"."""
    seconds: float
    reason: str = ""
    kernels: dict[str, str] | None = None


def calls_in(path: Path) -> list[dict[str, Any]]:
    entry = Entry.from_text(path.read_text("utf-8"))
    try:
        return [] if entry.defect else list(inline_builds(Program(entry, ["ModelNew"])).calls)
    except Unparsable:
        return []


def take_a_core(cores: Any) -> None:
    os.sched_setaffinity(0, {cores.get()})
    os.environ["MAX_JOBS"] = "2"


def run(job: Job) -> Outcome:
    load_inline: Any = cpp_extension.load_inline
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        started = time.perf_counter()
        try:
            recipe = building.Recipe.of(load_inline(**job.arguments), plain_build=job.plain, link=LINK)
            built = (building.build if job.plain else building.build_quickly)(recipe, [job.cache])
        except (NotCovered, TypeError, ValueError) as reason:
            return Outcome("falls back", time.perf_counter() - started, str(reason))
        seconds = time.perf_counter() - started
        objects = list(Path().glob("*/*.cuda.o"))
        kernels = machine_code(objects[0], job.cuobjdump) if objects and job.cuobjdump else None
        return Outcome(ending_of(built, recipe.extension.name), seconds, kernels=kernels)


def ending_of(built: Built, name: str) -> str:
    if built.product is None:
        return "unsupported" if isinstance(build_failure(built.log, {}), CannotBuildHere) else "compile_error"
    if LINK:
        library = Path(f"{name}.so").resolve()
        library.write_bytes(built.product)
        spec = importlib.util.spec_from_file_location(f"{library.parent.name}.{name}", library)
        assert spec
        try:
            importlib.util.module_from_spec(spec)
        except ImportError:
            return "import fails"
    return "built"


def machine_code(compiled: Path, cuobjdump: str) -> dict[str, str]:
    """Each kernel's instructions, by its name."""
    path = f"{Path(cuobjdump).parent}:{os.environ['PATH']}"
    done = subprocess.run(
        [cuobjdump, "-sass", compiled],
        capture_output=True,
        text=True,
        env=os.environ | {"PATH": path},
        check=False,
    )
    # The name of an anonymous namespace has a hash of the file's path in it.
    listing = re.sub(r"_GLOBAL__N__\w+?_cu_[\da-f]{8}(_\d+)?", "", done.stdout)
    parts = re.split(r"Function : (\S+)", listing)[1:]
    return {
        name: "".join(re.findall(r"0x[\da-f]{16}", code))
        for name, code in zip(parts[::2], parts[1::2], strict=True)
    }


def find_cuobjdump() -> str | None:
    triton = importlib.util.find_spec("triton")
    folders = [f"{find_cuda_home()}/bin", os.environ["PATH"]]
    folders += [f"{Path(triton.origin).parent}/backends/nvidia/bin"] if triton and triton.origin else []
    return shutil.which("cuobjdump", path=":".join(folders))


def median_s(outcomes: list[Outcome]) -> float:
    return statistics.median(outcome.seconds for outcome in outcomes) if outcomes else float("nan")


def coverage_row(folder: Path, entries: dict[Path, list[Outcome]], total: int) -> str:
    quick = [it for it in entries.values() if it and all(one.ending != "falls back" for one in it)]
    built = [one for it in quick for one in it if one.ending == "built"]
    unread = sum(not it for it in entries.values())
    return (
        f"| Quick build in {folder.name} | {len(quick)} of {len(entries)} drawn from {total}: "
        f"{len(quick) / len(entries):.1%} ({unread} with no call to read); median {median_s(built):.2f} s |"
    )


def comparison_rows(pairs: list[tuple[Outcome, Outcome]]) -> list[str]:
    rows = []
    for ending in ("built", "compile_error"):
        chosen = [(quick, plain) for quick, plain in pairs if quick.ending == ending]
        quick_s, plain_s = (median_s([pair[side] for pair in chosen]) for side in (0, 1))
        rows.append(
            f"| Median time, {ending} | quick {quick_s:.2f} s, plain {plain_s:.1f} s: "
            f"{plain_s / quick_s:.1f}x, over {len(chosen)} |"
        )
    same = sum(quick.ending == plain.ending for quick, plain in pairs)
    coded = [(quick.kernels, plain.kernels) for quick, plain in pairs if quick.kernels and plain.kernels]
    rows.append(f"| The same outcome | {same} of {len(pairs)} |")
    rows.append(f"| The same machine code | {sum(a == b for a, b in coded)} of {len(coded)} with kernels |")
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument(
        "--draw", type=int, help="entries from each folder for the quick build (default: all)"
    )
    parser.add_argument(
        "--plain", type=int, default=32, help="of those that built, how many to build plainly"
    )
    parser.add_argument("--plain-errors", type=int, default=8, help="the same, of those that did not compile")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--arch", default="9.0")
    parser.add_argument("--cuobjdump", default=find_cuobjdump())
    options = parser.parse_args()
    os.environ["TORCH_CUDA_ARCH_LIST"] = options.arch
    cuda_build.install(lambda extension: extension)
    folders = [folder.resolve() for folder in options.folders]
    cuobjdump = options.cuobjdump and os.path.abspath(options.cuobjdump)
    draws, context = random.Random(options.seed), multiprocessing.get_context("fork")
    cores = context.Queue()
    for core in (sorted(os.sched_getaffinity(0)) * options.jobs)[: options.jobs]:
        cores.put(core)

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        cache, started = Path(folder), time.perf_counter()
        kit.kit_in([cache])
        rows = [f"| Preparing the quick build, once | {time.perf_counter() - started:.1f} s |"]
        results: list[tuple[Job, Outcome]] = []
        with ProcessPoolExecutor(options.jobs, context, take_a_core, (cores,)) as pool:
            for source in folders:
                paths = sorted(source.rglob("*.py"))
                drawn = draws.sample(paths, min(options.draw or len(paths), len(paths)))
                calls = zip(drawn, pool.map(calls_in, drawn), strict=True)
                jobs = [Job(path, arguments, False, cache) for path, found in calls for arguments in found]
                entries: dict[Path, list[Outcome]] = {path: [] for path in drawn}
                for job, outcome in zip(jobs, pool.map(run, jobs), strict=True):
                    entries[job.path].append(outcome)
                    results.append((job, outcome))
                rows.append(coverage_row(source, entries, len(paths)))
                print(rows[-1], flush=True)
            reasons = collections.Counter(outcome.reason for _, outcome in results if outcome.reason)
            print(
                *(f"{count} fall back: {reason[:130]}" for reason, count in reasons.most_common(15)), sep="\n"
            )
            print(json.dumps(collections.Counter(outcome.ending for _, outcome in results)), flush=True)

            chosen = []
            for failed, count in ((False, options.plain), (True, options.plain_errors)):
                endings = ("compile_error",) if failed else ("built", "import fails")
                jobs = [job for job, outcome in results if outcome.ending in endings]
                chosen += draws.sample(jobs, min(count, len(jobs)))
            quick, plain = (
                pool.map(run, [Job(job.path, job.arguments, is_plain, cache, cuobjdump) for job in chosen])
                for is_plain in (False, True)
            )
            pairs = list(zip(quick, plain, strict=True))
    for job, (first, second) in zip(chosen, pairs, strict=True):
        if first.ending != second.ending or (first.ending == "built" and first.kernels != second.kernels):
            names = [sorted(outcome.kernels or ()) for outcome in (first, second)]
            print(f"Differs: {job.path}: {first.ending}, {second.ending}; kernels {names}")
    print("| Measure | Result |", "|---|---|", *rows, *comparison_rows(pairs), sep="\n")


if __name__ == "__main__":
    main()
