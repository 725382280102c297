"""Judges stay warm from problem to problem, and no problem leaves a trace for the next."""

import contextlib
import os
import socket
import subprocess
import sys

import pytest
import warm_servers
from model_support import model, write_model
from support import DOUBLE_ENTRY, write_problem

from harness.core.entry import Entry
from harness.core.options import Options
from harness.core.tasks import Evaluate
from harness.formats.catalog import describe
from harness.judge.waiting import is_stalled
from harness.run.judge_pool import JudgePool
from harness.sandbox.channel import Channel


def scaling(folder, factor, header=""):
    """Its reference notes the judge's process id."""
    note = f"import os, torch\nopen({str(folder.parent / 'judges')!r}, 'a').write(f'{{os.getpid()}} ')\n"
    return write_problem(folder, reference=f"{note}{header}\ndef reference(x):\n    return {factor} * x\n")


def test_many_problems_share_a_judge_and_each_keeps_its_own_answer(judge, backends, tmp_path):
    (device,) = backends("cpu").devices
    device.judges.retire_idle()
    problems = {factor: scaling(tmp_path / f"p{factor}", factor) for factor in (2, 3, 4)}
    assert [judge(DOUBLE_ENTRY, problems[factor]).accepted for factor in (2, 2, 3, 2)] == [
        True,
        True,
        False,
        True,
    ]
    assert judge("custom_kernel = lambda data: 4 * data[0]", problems[4]).accepted
    loads = (tmp_path / "judges").read_text().split()
    assert len(loads) == 4 and len(set(loads)) == 1


def test_a_gpu_with_several_jobs_keeps_a_judge_ready(tmp_path):
    # The pool takes this for a GPU. Its judges come from a fork server for the CPU.
    pool = JudgePool({"CUDA_VISIBLE_DEVICES": "GPU-0"}, (), os.memfd_create("lock"))
    pool._server = warm_servers.borrow(warm_servers.INTERPRETING, warm_servers.on_offer())
    task = Evaluate(
        describe(write_problem(tmp_path / "double")), Entry.from_text(DOUBLE_ENTRY), Options("test")
    )
    spares, replies = [], []

    def start_another(step):
        if step.text == "starting":
            spares.append(pool.idle_count)
            if len(spares) < 3:
                replies.append(pool.run(task, (), start_another))

    with contextlib.closing(pool):
        replies.append(pool.run(task, (), start_another))
    assert spares == [0, 1, 1]
    assert [is_reused for _, is_reused in replies] == [True, False, False]
    assert all(reply.value["cases"] and not reply.failure for reply, _ in replies)


@pytest.mark.parametrize(
    "header",
    ["torch.set_default_dtype(torch.float16)", "torch.rand = None", "torch.backends.fp32_precision = 'tf32'"],
)
def test_what_a_problem_does_to_torch_does_not_reach_the_next(judge, tmp_path, header):
    for name in ("first", "second"):
        judge(DOUBLE_ENTRY, scaling(tmp_path / name, 2, header))
    result = judge(model("x if x.dtype == torch.float32 else None"), write_model(tmp_path, "x"))
    assert result.accepted, result.message
    settings = result.environment.settings
    assert (settings["tf32_matmul"], settings["tf32_cudnn"]) == (False, True)


@pytest.mark.parametrize(
    ("work", "stalled"), [("import time; time.sleep(60)", True), ("while True: pass", False)]
)
def test_a_worker_that_only_waits_is_stalled_and_one_that_compiles_is_not(work, stalled):
    parent = f"import subprocess as s; c = s.Popen({[sys.executable, '-c', work]}); input(); c.kill()"
    ours, theirs = socket.socketpair()
    with ours, theirs, subprocess.Popen([sys.executable, "-c", parent], stdin=subprocess.PIPE) as supervisor:
        found = is_stalled(Channel(ours), supervisor.pid, most_idle_s=1, most_s=60 if stalled else 2.5)
        supervisor.communicate(b"\n")
    assert found is stalled


@pytest.mark.gpu
def test_a_kernel_that_hangs_is_stopped_long_before_the_limit(judge, tmp_path):
    entry = "import torch\ndef p(x):\n    torch.cuda._sleep(1 << 40)\n    torch.cuda.synchronize()\n"
    result = judge(entry, write_problem(tmp_path / "p"), "cuda", static_checks=False)
    assert (result.verdict, "seems to hang" in result.message) == ("timeout", True), result.message
