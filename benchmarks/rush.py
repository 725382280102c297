"""Many teams submit at once to a new `kh serve`, and one more sends a test in the middle of that.

    python -m benchmarks.rush [OTHER_CHECKOUT] [--count 32] [--limit SECONDS]

The caches are cold, and the server's start is included. With `--device cpu` it only tries the script.
"""

import argparse
import json
import os
import statistics
import tempfile
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from benchmarks.running import REPO
from benchmarks.service_rig import DOUBLE_ENTRY, Server, new_workspace, submission
from benchmarks.start_up import PROBLEM, TRITON_ENTRY


def judged_at(server: Server, token: str, job: dict[str, Any]) -> float:
    status = json.loads(server.call("POST", "/api/v1/jobs", token, job)[1])
    while status["state"] != "done":
        status = json.loads(server.call("GET", f"/api/v1/jobs/{status['id']}?wait=25", token)[1])
    if (result := status["result"])["verdict"] != "accepted":
        print(f"{result['verdict']}: {result['message']}", flush=True)
    return time.monotonic()


def rush(checkout: Path, root: Path, device: str, count: int, limit_s: float) -> str:
    problem, source = ("double", DOUBLE_ENTRY) if device == "cpu" else (PROBLEM, TRITON_ENTRY.read_text())
    (new_workspace(root) / "competition.toml").write_text(f'schema = 1\nproblems = ["{problem}"]\n')
    server = Server(root, "--device", device, checkout=checkout)
    server.environment["KH_CACHE_DIR"] = str(root / "cache")
    tester, *teams = server.tokens(*(f"team{number}" for number in range(count + 1)))
    # Each source has a cache of its own, so a comment makes it a new entry to compile.
    test, *jobs = (submission(problem, f"{source}# {number}\n", str(number)) for number in range(count + 1))
    test |= {"kind": "evaluate", "options": {"mode": "test"}}
    started = time.monotonic()
    with ThreadPoolExecutor(count + 1) as threads:
        server.start()
        try:
            server.await_health()
            sent = [threads.submit(judged_at, server, *pair) for pair in zip(teams, jobs, strict=True)]
            while len(_times(sent)) < count // 3 and time.monotonic() - started < limit_s / 2:
                time.sleep(0.1)
            test_sent, tested = time.monotonic(), threads.submit(judged_at, server, tester, test)
            wait([*sent, tested], started + limit_s - time.monotonic())
            times_s = [it - started for it in _times(sent)]
            test_s = f"{tested.result() - test_sent:.1f} s" if tested.done() else "unfinished"
        finally:
            server.kill()
    whole_s = max(times_s) if len(times_s) == count else limit_s
    verdicts = (
        f"first after {min(times_s):.1f} s, median {statistics.median(times_s):.1f} s" if times_s else ""
    )
    rate = f"{len(times_s)} of {count} in {whole_s:.0f} s, {60 * len(times_s) / whole_s:.1f} a minute"
    return f"{rate}; {verdicts}; the test took {test_s}"


def _times(futures: list[Future[float]]) -> list[float]:
    return [it.result() for it in futures if it.done()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("other", type=Path, nargs="?", help="another checkout of this project")
    parser.add_argument("--count", type=int, default=32)
    parser.add_argument("--limit", type=float, default=600, help="seconds for each checkout")
    parser.add_argument("--device", default="cuda")
    options = parser.parse_args()
    for checkout in filter(None, (REPO, options.other)):
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as root:
            outcome = rush(checkout.resolve(), Path(root), options.device, options.count, options.limit)
        print(f"{os.path.relpath(checkout)}: {outcome}", flush=True)


if __name__ == "__main__":
    main()
