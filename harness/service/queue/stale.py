"""Judging entries again, without being asked, when their problem or the rules change before the deadline."""

import json
import logging

from harness.contest.board.index import Snapshot
from harness.contest.board.rows import OUTDATED
from harness.contest.store.contest import Contest
from harness.core.verdict import Verdict
from harness.service.contest import boards, contest
from harness.service.models import Job, State
from harness.service.queue.intake import rejudge

Identity = tuple[str, str, str, str]
_COLUMNS = ("problem", "team__name", "name", "source_sha256")
_log = logging.getLogger(__name__)


class StaleEntries:
    def __init__(self) -> None:
        self._contest: Contest | None = None
        self._snapshot: Snapshot | None = None
        self._tried: set[Identity] = set()
        """Since the contest last changed. An entry that cannot get a new record is not queued for ever."""

    def queue(self) -> None:
        current, snapshot = contest(), boards().snapshot()
        is_new = current is not self._contest
        has_changed = is_new or snapshot is not self._snapshot
        if current.mistakes or current.competition.is_past_deadline() or not has_changed:
            return
        if is_new:
            self._tried.clear()
        due = (_outdated(snapshot) - self._tried) | (_met_a_broken_problem(current) if is_new else set())
        jobs = Job.objects.filter(kind="submit", problem__in={it[0] for it in due}).exclude(
            state=State.CANCELLED
        )
        # The first job has the earliest time. One that is unfinished will meet the new problem anyway.
        first = {it[1:]: it[0] for it in jobs.order_by("-submitted_at", "pk").values_list("pk", *_COLUMNS)}
        due -= set(jobs.exclude(state=State.DONE).values_list(*_COLUMNS))
        chosen = (Job.objects.get(pk=pk) for pk in sorted(first[it] for it in due if it in first))
        if count := rejudge(chosen, "Its problem, or the way that it is judged, has changed."):
            _log.warning("Stale entries are being judged again: %d.", count)
        self._contest, self._snapshot, self._tried = current, snapshot, self._tried | due


def _outdated(snapshot: Snapshot) -> set[Identity]:
    """One that is fresh on another device is left alone, since the server's card may have been replaced."""
    stale, fresh = set(), set()
    suspects = {it.problem for it in snapshot.leaderboard.boards for row in it.rows if row.reason in OUTDATED}
    for board in snapshot.leaderboard.boards:
        needs_a_look = board.problem in suspects and board.current == snapshot.problems.get(board.problem)
        for row in board.rows if needs_a_look else ():
            identity = (board.problem, row.author, row.name, row.latest.source_sha256)
            if not row.stale:
                fresh.add(identity)
            elif row.reason in OUTDATED:
                stale.add(identity)
    return stale - fresh


def _met_a_broken_problem(current: Contest) -> set[Identity]:
    """The submissions that got no verdict because of a fault in their problem's code, since edited."""
    found, submissions = set(), Job.objects.filter(kind="submit")
    failed = submissions.filter(verdict=Verdict.PROBLEM_ERROR).values_list("pk", "answer_json", *_COLUMNS)
    for pk, answer, *identity in failed:
        problem, met = current.problems.offered.get(identity[0]), json.loads(answer)["problem_sha256"]
        later = submissions.filter(**dict(zip(_COLUMNS, identity, strict=True)), pk__gt=pk).exclude(reason="")
        if problem and met not in ("", problem.sha256) and not later.exists():
            found.add(tuple(identity))
    return found
