"""Waiting for a reply from a worker that may be running Triton's interpreter, which is slow but not hung."""

import time
from collections.abc import Sequence
from typing import Any

from harness.judge.rejection import Rejection
from harness.process.channel import Channel
from harness.schema.interpreting import Interpreting
from harness.schema.result import Verdict
from harness.schema.tasks import OnProgress, Progress
from harness.schema.text import printable

# An entry can forge its progress, so the wait must end some time.
LONGEST_WAIT_S = 1800.0
_REPORT_INTERVAL_S = 1.0


def receive_patiently(
    channel: Channel,
    kinds: Sequence[type[Any]],
    timeout_s: float,
    where: str,
    report: OnProgress,
    *,
    is_shrunk: bool = False,
) -> Any:
    """Raises TimeoutError only after `timeout_s` with no word of progress."""
    # A problem is shrunk to get an answer soon, often in a loop that one slow entry would hold up.
    longest_s = timeout_s if is_shrunk else max(LONGEST_WAIT_S, timeout_s)
    started = reported = time.monotonic()
    while isinstance(answer := channel.receive(*kinds, Interpreting, timeout_s=timeout_s), Interpreting):
        now, kernel = time.monotonic(), printable(answer.kernel[:60])
        if now - started > longest_s:
            raise Rejection(
                Verdict.UNSUPPORTED,
                f"The interpreter was still running {kernel} after {now - started:.0f} s {where}. "
                "Judge this entry on a GPU.",
            )
        if now - reported >= _REPORT_INTERVAL_S:
            reported, total = now, min(max(answer.programs, 0), 1 << 62)
            report(
                Progress(f"interpreting {kernel} {where}", min(max(answer.programs_done, 0), total), total)
            )
    return answer
