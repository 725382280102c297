"""The harness shortens a slow compile, and does not hold a slow interpreter against an entry."""

import pytest
from support import write_problem

from harness.host.devices import resolve_device
from harness.judge.timing.gpu_neighbours import count_other_processes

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
AHEAD = """\
import glob, os, time, torch, helion, helion.language as hl

@helion.kernel(config=helion.Config(block_sizes=[64], occupancy=2))
def twice(x):
    y = torch.empty_like(x)
    for tile in hl.tile(x.size(0)):
        y[tile] = 2 * x[tile]
    return y

def custom_kernel(data):
    # Only the worker that is judged gets the first shape. It lets the others finish.
    for _ in range(600 if len(data[0]) == 7 else 0):
        if len(glob.glob(os.environ["HELION_CACHE_DIR"] + "/generated/*.json")) == 2:
            break
        time.sleep(0.1)
    cubins = lambda: len(glob.glob(os.environ["TRITON_CACHE_DIR"] + "/*/*twice.cubin"))
    before, y = cubins(), twice(data[0])
    print(f"N={len(y)}: traced {len(twice._bound_kernels)}, compiled {cubins() - before}")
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


@pytest.mark.gpu(alone=True)
def test_later_shapes_are_traced_and_compiled_ahead(judge, tmp_path):
    problem = write_problem(tmp_path / "double")
    result = judge(AHEAD, problem, "cuda", "benchmark", static_checks=False)
    assert (result.verdict, result.language) == ("accepted", "helion"), result.message
    later = {line for line in result.log.splitlines() if line.startswith(("N=64", "N=4096"))}
    assert later == {"N=64: traced 1, compiled 0", "N=4096: traced 1, compiled 0"}
    # Earlier tests may have left contexts in pytest's own processes. The extra workers must add none.
    assert result.environment.other_gpu_processes == count_other_processes(resolve_device("cuda").gpu_uuid)
