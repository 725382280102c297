"""A small contest through the service, beside judging alone: python -m benchmarks.contest [--device cpu]

It shows whether a server's scores agree with those of `kh eval`, on its own GPU and through Dask, and how
much longer a job takes on an idle server than through a warm Evaluator.
"""

import argparse
import contextlib
import functools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.running import REPO
from benchmarks.service_rig import (
    DOUBLE_ENTRY,
    ENVIRONMENT,
    KH,
    Server,
    dask_cluster,
    new_workspace,
    submission,
)
from harness import Evaluator
from harness.core.result import Result

MOST_EXTRA_S = 1.0
_ON_GPU = (("masked_row_broadcast", "triton_flat"), ("causal_conv1d", "triton_rows"))
_Score = tuple[float, list[float]]


def score_on_board(server: Server, token: str, problem: str, source: str) -> _Score:
    server.await_health()
    status = json.loads(server.call("POST", "/api/v1/jobs", token, submission(problem, source, problem))[1])
    while status["state"] != "done":
        status = json.loads(server.call("GET", f"/api/v1/jobs/{status['id']}?wait=25", token)[1])
    _require_accepted(status["result"])
    report = json.loads(server.call("GET", f"/api/v1/leaderboard?problem={problem}&json=true")[1])
    (row,) = (row for board in report["json"]["boards"] for row in board["entries"] if row["rank"])
    return row["score_us"], row["interval_us"]


def score_alone(root: Path, device: str, problem: str, source: str) -> _Score:
    (path := root / f"{problem}.py").write_text(source)
    command = [*KH, "eval", problem, str(path), "--mode", "leaderboard", "--device", device, "--json"]
    result = json.loads(subprocess.run(command, cwd=root, env=ENVIRONMENT, stdout=subprocess.PIPE).stdout)
    _require_accepted(result)
    return result["score_us"], result["interval_us"]


def seconds_of(evaluate: Callable[[], Result]) -> float:
    started = time.perf_counter()
    result = evaluate()
    took_s = time.perf_counter() - started
    _require_accepted(vars(result))
    return took_s


def _require_accepted(result: dict[str, Any]) -> None:
    if result["verdict"] != "accepted":
        raise RuntimeError(f"{result['verdict']}: {result['message']}\n{result['detail']}")


def _line(what: str, served: _Score, alone: _Score) -> tuple[str, bool]:
    agree = served[1][0] <= alone[1][1] and alone[1][0] <= served[1][1]
    cells = (f"{it[0]:.2f} ({it[1][0]:.2f} to {it[1][1]:.2f})" for it in (served, alone))
    return f"{what:<32} {''.join(f'{cell:<32}' for cell in cells)}{'yes' if agree else 'NO'}", agree


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--rounds", type=int, default=5, help="jobs to time, each way")
    parser.add_argument("--seconds", type=float, default=50, help="after which no further round starts")
    settings, started = parser.parse_args(), time.monotonic()
    device = settings.device
    entries = {
        name: (REPO / "submissions" / name / "maintainers" / f"{file}.py").read_text()
        for name, file in _ON_GPU
    }
    entries = {"double": DOUBLE_ENTRY} if device == "cpu" else entries
    first = next(iter(entries.items()))

    with (
        tempfile.TemporaryDirectory() as name,
        ThreadPoolExecutor(8) as threads,
        contextlib.ExitStack() as stack,
    ):
        root, cluster_root = (new_workspace(Path(name, it)) for it in ("contest", "cluster"))

        def serving(root: Path, *options: str) -> tuple[Server, list[str]]:
            (root / "competition.toml").write_text(f"schema = 2\nproblems = {list(entries)}\n")
            server = Server(root, "--device", device, *options)
            server.start()
            stack.callback(server.kill)
            return server, server.tokens("organiser", *entries)

        def through_dask() -> _Score:
            server, (_, team, *_) = serving(
                cluster_root, "--scheduler", stack.enter_context(dask_cluster(cluster_root))
            )
            return score_on_board(server, team, *first)

        on_dask = threads.submit(through_dask)
        alone = {it[0]: threads.submit(score_alone, root, device, *it) for it in entries.items()}
        here = stack.enter_context(Evaluator(device=device, root=root))
        locally = functools.partial(here.evaluate, first[0], source=first[1])
        warming = threads.submit(seconds_of, locally)
        server, (organiser, *teams) = serving(root)
        served = threads.map(functools.partial(score_on_board, server), teams, entries, entries.values())
        lines = [_line(it, score, alone[it].result()) for it, score in zip(entries, served, strict=True)]
        print(*(text for text, _ in lines), sep="\n", flush=True)
        lines.append(_line(f"{first[0]}, Dask", on_dask.result(), alone[first[0]].result()))
        print(f"{lines[-1][0]}\nThe contest took {time.monotonic() - started:.0f} s.", flush=True)

        warming.result()
        there = stack.enter_context(Evaluator(server=server.url, token=organiser, root=root))
        remotely = functools.partial(there.evaluate, first[0], source=first[1])
        seconds_of(remotely)
        rounds: list[tuple[float, float]] = []
        while not rounds or (len(rounds) < settings.rounds and time.monotonic() - started < settings.seconds):
            rounds.append((seconds_of(remotely), seconds_of(locally)))

    served_s, alone_s = (statistics.median(times) for times in zip(*rounds, strict=True))
    print(f"\n{'score, us (95% interval)':<32} {'on the board':<32}{'kh eval':<32}agree")
    print(*(text for text, _ in lines), sep="\n")
    print(f"A job, median of {len(rounds)}: {served_s:.2f} s served, {alone_s:.2f} s by a warm Evaluator.")
    print(f"In all, {time.monotonic() - started:.0f} s.")
    return 0 if all(agree for _, agree in lines) and served_s - alone_s <= MOST_EXTRA_S else 1


if __name__ == "__main__":
    sys.exit(main())
