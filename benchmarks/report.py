"""The time and memory of `kh report`, with its pages and CSV: python -m benchmarks.report [COUNT]

The results are made up, at the size of real ones: four models on 250 problems, 6 kB of code each, and for
the accepted half, 100 samples twice.
"""

import dataclasses
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness.core.codec import encode
from harness.core.result import CaseResult, Environment, Result, Timing
from harness.core.verdict import Verdict

MODELS, PROBLEMS = 4, 250
CODE = "    if (i < n && j < m) { out[i * m + j] = a[i] * b[j] + 1.0f; }  // made up\n" * 78
FAILURES = {
    Verdict.WRONG_ANSWER: "Wrong answer on test case default: {} of 65,536 elements of the output are wrong.",
    Verdict.COMPILE_ERROR: 'On import: BuildError: submission.py, line {}: error: "x" is undefined.',
}


def made_up_line(number: int) -> str:
    result = Result(
        problem=f"kernelbench-level1-{number // MODELS % PROBLEMS}_Made_up",
        submission="submission.py",
        verdict=Verdict.ACCEPTED,
        message="Made up.",
        language="cuda",
        environment=Environment("Made-up GPU", "cuda"),
    )
    if random.random() < 0.5:
        time_us = random.lognormvariate(4 - number % MODELS / 4, 1)
        samples = tuple(round(random.gauss(time_us, time_us / 100), 3) for _ in range(100))
        timing = Timing(samples, time_us, (min(samples), max(samples)), samples)
        cases = (CaseResult("benchmark", "default", {}, True, 102, timing),)
        result = dataclasses.replace(result, score_us=time_us, baseline_us=40.0, cases=cases)
    else:
        verdict, message = random.choice(list(FAILURES.items()))
        detail = "[11]         1.69472957        1.69503915\n" * 20
        result = dataclasses.replace(result, verdict=verdict, message=message.format(number), detail=detail)
    job = {"id": number, "notes": {"model": f"model-{number % MODELS}", "turn": number % 3}}
    return json.dumps(job | encode(result) | {"files": {"submission.py": f"# {number}\n{CODE}"}}) + "\n"


def main() -> None:
    count = int(sys.argv[1]) if sys.argv[1:] else 100_000
    with tempfile.TemporaryDirectory() as name:
        results, site, table = (Path(name, it) for it in ("results.jsonl", "site", "results.csv"))
        with open(results, "w") as file:
            file.writelines(map(made_up_line, range(count)))
        command = [
            sys.executable,
            "-m",
            "harness",
            "report",
            results,
            "--html",
            site,
            "--csv",
            table,
            "--json",
        ]
        started = time.perf_counter()
        finished = subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE)
        wall_s, used = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
        counted = sum(group["jobs"] for group in json.loads(finished.stdout)["groups"])
        shown = sum(page.read_bytes().count(b"<article") for page in site.iterdir())
        if not counted == shown == count:
            sys.exit(f"Of {count} results, the report counts {counted} and its pages show {shown}.")
        print(
            f"{count:,} results, {results.stat().st_size / 1e6:,.0f} MB: {wall_s:.1f} s, "
            f"{used.ru_utime + used.ru_stime:.1f} s of CPU, {used.ru_maxrss / 1e3:,.0f} MB of memory"
        )


if __name__ == "__main__":
    main()
