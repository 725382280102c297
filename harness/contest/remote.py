"""What a user can do on a server besides running a task. Each returns the same type as its local version."""

import contextlib
import dataclasses
import hashlib
import json
import os
from pathlib import Path

from harness.contest.browse import BoardQuery, BoardReport, ProblemList
from harness.contest.store.names import checked_name
from harness.contest.submit import Note, Submitted
from harness.core.codec import encode
from harness.core.entry import Entry
from harness.core.errors import HarnessError, Unreachable, UsageError
from harness.core.options import Options
from harness.core.problem import Problem
from harness.core.tasks import Evaluate, OnProgress, Progress, about
from harness.core.text import printable
from harness.core.wire import Identity, JobRequest, JobStatus
from harness.host.atomic_file import write_atomically
from harness.host.cache import cache_root
from harness.run.evaluation import unjudged
from harness.run.server.backend import ServerBackend
from harness.run.server.jobs import new_key
from harness.run.server.tokens import checked_token, keep_token


def log_in(address: str, token: str) -> tuple[Identity, Path]:
    """Save the token if the server accepts it. Returns its owner, and the file that it was saved in."""
    token = checked_token(token)
    with ServerBackend(address, token) as server:
        return _identity(server), keep_token(server.connection.address, token)


def server_problems(server: ServerBackend) -> ProblemList:
    return server.connection.ask(ProblemList, "/problems")


def server_boards(server: ServerBackend, query: BoardQuery) -> BoardReport:
    asked = vars(query) | {"problem": query.problem and printable(query.problem)}
    return server.connection.ask(
        BoardReport, "/leaderboard", query={key: it or None for key, it in asked.items()}
    )


def submit_to_server(
    server: ServerBackend,
    problem: Problem,
    entry: Entry,
    options: Options,
    on_progress: OnProgress,
    *,
    author: str | None = None,
    name: str | None = None,
) -> Submitted:
    """The token says who the author is. If `author` is given too, the two must agree."""
    if author is not None and checked_name(author, "author") != (team := _identity(server).team):
        raise UsageError(f"This token submits as '{team}', not as '{author}'. Leave out --author.")
    name = checked_name(entry.default_name if name is None else name, "entry's name")
    task = Evaluate(problem, entry, dataclasses.replace(options, mode="leaderboard"))
    request = server.request("submit", task, name=name)
    # The key is kept until the verdict, so a command that is cut off and run again follows the same job.
    whole = json.dumps([server.connection.address, server.connection.token, encode(request)], sort_keys=True)
    key_file = cache_root() / "unanswered-1" / hashlib.sha256(whole.encode()).hexdigest()
    on_progress = about(entry.path, on_progress)
    try:
        status = server.jobs.follow(_hand_in(server, request, key_file, on_progress), on_progress)
        with contextlib.suppress(OSError):
            key_file.unlink()
        notes = tuple(Note("receipt", text) for text in status.notes)
        return Submitted(server.result_of(status, task), notes, error=status.error)
    except UsageError:
        raise
    except HarnessError as error:
        cut_off = isinstance(error, Unreachable) and not error.retry_after_s
        advice = "The server may have it. Run the same command again for its verdict: it counts only once."
        return Submitted(
            unjudged(error, problem, entry, task.options), (Note("advice", advice),) if cut_off else ()
        )


def _hand_in(
    server: ServerBackend, request: JobRequest, key_file: Path, on_progress: OnProgress
) -> JobStatus:
    """If the cache cannot be written, the submission still goes ahead."""
    if os.access(key_file, os.R_OK) and (key := key_file.read_text("ascii", "ignore")[:100]):
        status = server.jobs.send(dataclasses.replace(request, key=key), on_progress)
        if status.state != "cancelled":
            arrived = f"This is job {status.id}, which arrived at {status.arrived_at}."
            on_progress(Progress(arrived, kind="note"))
            return status
    key = new_key()
    with contextlib.suppress(HarnessError):
        write_atomically(key_file, key)
    return server.jobs.send(dataclasses.replace(request, key=key), on_progress)


def _identity(server: ServerBackend) -> Identity:
    return server.connection.ask(Identity, "/me")
