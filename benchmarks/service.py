"""A large contest, with kills along the way: python -m benchmarks.service [--submissions N] ...

Every submission is really judged, on the CPU. One in ten is wrong. Each team sends its own at random times,
sends again under the same key when it gets no answer, and holds a poll open while one is unfinished.
Readers fetch pages throughout. The records that are there at the start are made up, at the size of real ones.
"""

import argparse
import collections
import contextlib
import html
import http.client
import json
import random
import re
import statistics
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import psutil

from benchmarks.leaderboard import fill
from benchmarks.service_rig import DOUBLE_ENTRY, Server, new_workspace, submission
from harness.contest.store.record import read_record
from harness.core.entry import Entry

MOST_P95_MS = 200
READERS = 8
_PAGE_LINK = re.compile(r'href="(/(problems|authors|entries)/[^"#?]*)"')


class Contest:
    def __init__(self, server: Server, settings: argparse.Namespace) -> None:
        self.server, self.settings = server, settings
        self.times_ms: dict[str, list[float]] = collections.defaultdict(list)
        self.unanswered: collections.Counter[str] = collections.Counter()
        self.kills: collections.Counter[str] = collections.Counter()
        self.finished: dict[int, dict[str, Any]] = {}
        self.over = threading.Event()

    def ask(self, kind: str, method: str, path: str, token: str | None, body: Any = None) -> bytes:
        """Tries until the server is back. Only an answered try is timed."""
        while True:
            started = time.perf_counter()
            try:
                status, text = self.server.call(method, path, token, body)
            except (OSError, http.client.HTTPException):
                self.unanswered[kind] += 1
                time.sleep(random.uniform(0.5, 1.5))
                continue
            if status not in (200, 202):
                print(self.server.log.read_text()[-4000:], file=sys.stderr)
                raise RuntimeError(f"{method} {path}: {status} {text[:300]!r}")
            self.times_ms[kind].append(1e3 * (time.perf_counter() - started))
            return text

    def compete(self, token: str, numbers: range) -> None:
        start, span_s = time.monotonic(), self.settings.submissions / self.settings.rate
        due = sorted((start + random.uniform(0, span_s), number) for number in numbers)
        sent: list[tuple[int, int]] = []
        seen = "nothing"
        while due or sent:
            wait_s = min(due[0][0] - time.monotonic(), 25) if due else 25
            if wait_s <= 0:
                number = due.pop(0)[1]
                body = submission("double", source_of(number), str(number))
                sent.append(
                    (number, json.loads(self.ask("submission", "POST", "/api/v1/jobs", token, body))["id"])
                )
            elif not sent:
                time.sleep(wait_s)
            else:
                status = json.loads(
                    self.ask("poll", "GET", f"/api/v1/jobs/{sent[0][1]}?wait={wait_s}&seen={seen}", token)
                )
                seen = status["version"]
                if status["state"] == "done":
                    self.finished[sent.pop(0)[0]] = status

    def read(self, token: str) -> None:
        """Follows links, as a visitor does."""
        paths = {"front page": ["/"], "history": ["/jobs"], "problems": ["/problems/double"]}
        paths["board, by the API"] = ["/api/v1/leaderboard?problem=double"]
        while not self.over.wait(random.expovariate(self.settings.pages / READERS)):
            kind = random.choice(list(paths))
            page = self.ask(kind, "GET", random.choice(paths[kind]), token).decode()
            links = [it for it in _PAGE_LINK.findall(page) if not it[0].endswith("/source")]
            for path, found in random.sample(links, min(5, len(links))):
                paths.setdefault(found, []).append(html.unescape(path))

    def kill(self) -> None:
        """At even steps of the work: the server, or else every judge and worker, in turn."""
        for number in range(self.settings.kills):
            while len(self.finished) < self.settings.submissions * (number + 1) / (self.settings.kills + 1):
                if self.over.wait(0.2):
                    return
            time.sleep(random.random())
            if number % 2 == 0:
                self.server.kill()
                self.server.start()
            else:
                for process in psutil.Process(self.server.process.pid).children(recursive=True):
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.kill()
            self.server.await_health()
            print(f"Kill {number + 1}, with {len(self.finished)} judged.", file=sys.stderr)
            self.kills["the server" if number % 2 == 0 else "the judges and workers"] += 1


def source_of(number: int) -> str:
    return f"# {number}\n" + (DOUBLE_ENTRY if number % 10 else DOUBLE_ENTRY.replace("+", "-"))


def audit(contest: Contest, tokens: list[str]) -> dict[str, int]:
    """Counts what should not have happened, from the server's own lists and from the files."""
    jobs: list[Any] = []
    for token in tokens:
        before = ""
        while page := json.loads(contest.server.call("GET", f"/api/v1/jobs?before={before}", token)[1])[
            "jobs"
        ]:
            jobs, before = jobs + page, page[-1]["id"]
    paths = (it for it in contest.server.root.glob("leaderboard/double/cpu*/*.json"))
    records = collections.Counter(read_record(path).source_sha256 for path in paths)
    numbers = range(contest.settings.submissions)
    copies = {n: records[Entry.from_text(source_of(n)).sha256] - bool(n % 10) for n in numbers}
    verdicts = {n: status["result"]["verdict"] for n, status in contest.finished.items()}
    return {
        "jobs lost": len(numbers) - len({it["id"] for it in contest.finished.values()}),
        "jobs doubled": len(jobs) - len(numbers),
        "wrong verdicts": sum(it != ("accepted" if n % 10 else "wrong_answer") for n, it in verdicts.items()),
        "records lost": sum(it < 0 for it in copies.values()),
        "records doubled": sum(it > 0 for it in copies.values()),
    }


def report(contest: Contest, faults: dict[str, int], took_s: float) -> bool:
    print(f"{vars(contest.settings)}\nTook {took_s:.0f} s. Kills: {dict(contest.kills)}.")
    print(", ".join(f"{count} {what}" for what, count in faults.items()))
    print(
        f"{'request':<18} {'answered':>9} {'server down':>12} {'median ms':>10} {'p95 ms':>8} {'most ms':>8}"
    )
    is_quick = True
    for kind, times in sorted(contest.times_ms.items()):
        # A poll is meant to wait.
        if kind != "poll":
            p95 = sorted(times)[int(0.95 * len(times))]
            is_quick &= p95 <= MOST_P95_MS
            figures = f"{statistics.median(times):>10.0f} {p95:>8.0f} {max(times):>8.0f}"
            print(f"{kind:<18} {len(times):>9} {contest.unanswered[kind]:>12} {figures}")
    return is_quick and not any(faults.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"teams": 200, "submissions": 2000, "records": 10_000, "kills": 10}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    # This is 200 teams, each at the default hourly limit.
    parser.add_argument("--rate", type=float, default=3.3, help="submissions a second")
    parser.add_argument("--pages", type=float, default=5, help="pages a second")
    parser.add_argument("--database", default="sqlite")
    settings = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        root = new_workspace(Path(folder, "contest"))
        each = -(-settings.submissions // settings.teams)
        limits = f"submissions_per_hour = {each}\nunfinished_jobs = {each}\n"
        (root / "competition.toml").write_text(f"schema = 1\n[service]\n{limits}")
        fill(root, settings.records)
        server = Server(root, "--device", "cpu", "--database", settings.database)
        server.start()
        stack.callback(server.kill)
        server.await_health()
        tokens = server.tokens(*(f"team{number}" for number in range(settings.teams)))
        contest, started = Contest(server, settings), time.monotonic()
        with ThreadPoolExecutor(settings.teams + READERS + 1) as threads:
            others = [
                threads.submit(contest.kill),
                *(threads.submit(contest.read, it) for it in random.choices(tokens, k=READERS)),
            ]
            shares = (range(first, settings.submissions, settings.teams) for first in range(settings.teams))
            try:
                list(threads.map(contest.compete, tokens, shares))
            finally:
                contest.over.set()
        for other in others:
            other.result()
        return 0 if report(contest, audit(contest, tokens), time.monotonic() - started) else 1


if __name__ == "__main__":
    sys.exit(main())
