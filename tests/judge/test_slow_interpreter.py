"""The harness does not hold a slow interpreter against an entry."""

import pytest
from support import write_problem

SLOW = """\
import time, torch, triton, triton.language as tl

@triton.jit
def twice(x, y, n):
    i = tl.arange(0, 64)
    {statement}
    tl.store(y + i, 2 * tl.load(x + i, i < n), i < n)

pauses = iter([0.2] * 16)

def custom_kernel(data):
    y = torch.empty_like(data[0])
    {loop}:
        twice[(1,)](data[0], y, len(y))
        time.sleep(next(pauses, 0))
    return y
"""


@pytest.mark.parametrize(
    ("statement", "loop", "verdict"),
    [
        ("pass", "for _ in range(16)", "accepted"),
        ("pass", "while True", "timeout"),
        ("while n > 0: tl.load(x)", "for _ in range(1)", "timeout"),
    ],
)
def test_only_an_endless_loop_is_a_timeout_in_the_interpreter(judge, tmp_path, statement, loop, verdict):
    problem = write_problem(tmp_path / "double")
    result = judge(SLOW.format(statement=statement, loop=loop), problem, timeout_s=2.5, static_checks=False)
    assert result.verdict == verdict, result.message
    assert result.accepted or "on test case" in result.message
