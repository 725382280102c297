"""`kh debug`, and what `kh eval` says to lead there."""

import dataclasses
import os
import pty
import shlex
import subprocess

import pytest
import torch
from model_support import model
from sol_support import write_sol
from support import DOUBLE_ENTRY, DOUBLE_INPUTS, DOUBLE_SETTINGS, KH, kh, write_problem

from harness.core.errors import UsageError
from harness.formats.catalog import FORMATS, describe

STOPPING = """\
import torch, triton, triton.language as tl

@triton.jit
def twice(x, y, n):
    i = tl.program_id(0) * 4 + tl.arange(0, 4)
    breakpoint()
    tl.store(y + i, 2 * tl.load(x + i, i < n), i < n)

def custom_kernel(data):
    breakpoint()
    twice[(triton.cdiv(len(data[0]), 4),)](data[0], y := torch.empty_like(data[0]), len(y))
    return y
"""
WRONG_BACKWARDS = """\
import torch

class Twice(torch.autograd.Function):
    forward = staticmethod(lambda context, x: 2 * x)
    backward = staticmethod(lambda context, gradient: gradient * (3 if len(gradient) == 301 else 2))

def custom_kernel(data):
    return Twice.apply(data[0])
"""


def entry_in(folder, source):
    (path := folder / "mine.py").write_text(source)
    return path


def test_breakpoints_stop_in_the_host_code_and_in_each_program_of_a_kernel(tmp_path):
    command = [*KH, "debug", write_problem(tmp_path / "double"), entry_in(tmp_path, STOPPING)]
    ours, theirs = pty.openpty()
    os.write(ours, b"p data[0].shape\nc\np i\nc\np i\nc\n")
    done = subprocess.run(
        [*command, "--shape", "N=6", "--device", "cpu"], stdin=theirs, capture_output=True, text=True
    )
    os.close(ours), os.close(theirs)
    assert done.returncode == 0 and "runs unconfined" in done.stderr, done
    for seen in ("torch.Size([6])", "[0, 1, 2, 3]", "[4, 5, 6, 7]", "Right on test case N=6."):
        assert seen in done.stdout


def test_the_offered_command_repeats_a_failed_draw_and_saves_it(judge, device, tmp_path):
    entry = entry_in(tmp_path, "def custom_kernel(data):\n    return data[0].clamp(max=50) * 2\n")
    result = judge(entry, write_problem(tmp_path / "double"), device)
    assert "--call" in result.debug and result.debug.endswith("--draw large")
    done = kh(*shlex.split(result.debug)[1:], "--save", "call.pt", cwd=tmp_path)
    assert done.returncode == 1 and result.message in done.stdout, done
    assert all(line in done.stdout for line in result.detail.splitlines())
    saved = torch.load(tmp_path / "call.pt")
    (x,) = saved["inputs"]
    assert saved["expected"].equal(2 * x) and saved["output"].equal(2 * x.clamp(max=50)) and x.max() > 50


def test_the_offered_command_repeats_the_backward_pass_of_a_hidden_case(judge, tmp_path):
    inputs = f"{DOUBLE_INPUTS}\ndef hidden_shapes(rng):\n    return [{{'N': 9}}, {{'N': 301}}]\n"
    problem = write_problem(tmp_path / "double", f'{DOUBLE_SETTINGS}gradients = ["x"]\n', inputs)
    result = judge(entry_in(tmp_path, WRONG_BACKWARDS), problem, mode="leaderboard")
    assert result.debug.endswith("--case 5 --call 3 --backward")
    done = kh(*shlex.split(result.debug)[1:], cwd=tmp_path)
    assert result.message in done.stdout and result.detail.splitlines()[-1] in done.stdout, done


def resized(problem, **sizes):
    case = problem.cases[0]
    problem = FORMATS[problem.format].with_sizes(problem, case, sizes)
    return dataclasses.replace(problem, cases=(dataclasses.replace(case, shape=case.shape | sizes),))


def test_a_model_takes_new_sizes_and_what_derives_from_them_follows(judge, model_problem):
    problem = model_problem(
        "2 * x", header="rows, unused = 8, 1\nsize = (rows, WIDTH)\n", inputs="torch.rand(size)"
    )
    result = judge(model("2 * x", before="assert x.shape == (3, 5)"), resized(problem, rows=3, WIDTH=5))
    assert result.accepted, result.message
    with pytest.raises(UsageError, match=r"no size 'width'\. It has: WIDTH, rows"):
        resized(problem, width=5)


def test_a_workload_takes_new_axes(judge, tmp_path):
    problem = describe(write_sol(tmp_path / "rows"))
    result = judge("def run(x, scale):\n    return scale * x.view(3, 100)\n", resized(problem, rows=3))
    assert result.accepted, result.message
    with pytest.raises(UsageError, match="whole number"):
        resized(problem, rows="many")


@pytest.mark.parametrize(
    "source",
    [
        STOPPING,
        STOPPING.replace("    breakpoint()\n    twice", "    twice"),
        DOUBLE_ENTRY.replace("return", "import pdb; pdb.set_trace()\n    return"),
    ],
    ids=["host", "kernel", "pdb"],
)
def test_a_breakpoint_under_the_judge_points_to_kh_debug(judge, tmp_path, source):
    result = judge(source, write_problem(tmp_path / "double"))
    assert result.verdict.exit_status == 1 and "use `kh debug" in result.message
    assert "BdbQuit" not in result.to_json()


@pytest.mark.parametrize("module", ["helper", ".helper", "triton_kernels"])
def test_an_entry_that_imports_a_file_beside_it_is_told_to_pass_the_folder(judge, tmp_path, module):
    entry, problem = (
        entry_in(tmp_path, f"from {module} import custom_kernel\n"),
        write_problem(tmp_path / "double"),
    )
    assert "Pass a folder" not in judge(entry, problem).message
    (tmp_path / f"{module.strip('.')}.py").write_text(DOUBLE_ENTRY)
    result = judge(entry, problem)
    assert result.verdict == "compile_error" and "Pass a folder" in result.message
