"""`--sanitize`. The reports in sanitizer_reports/ are the start of real ones, on the entries here."""

import contextlib
import shutil
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
from model_support import model
from support import rules_of

from harness.core.errors import UnsupportedError
from harness.core.gpu_tools import CHECKS, Hazard, LeaveTool, ReadReport, ToolReport, UseTool
from harness.core.messages import Done, Raised, Ready, StartDevice
from harness.core.source_lines import Place
from harness.core.verdict import Verdict
from harness.host import toolkit
from harness.judge import gpu_tools
from harness.judge.rejection import Rejection
from harness.sandbox.requests import SpawnRequest
from harness.sandbox.scratch import new_directory
from harness.sandbox.spawner import ForkServer
from harness.worker.sanitizer_reader import read_hazards

REPORTS = Path(__file__).with_name("sanitizer_reports")
DOUBLING = '''\
SOURCE = r"""
extern "C" __global__ void twice(const float* x, float* y, const float* unwritten) {{
    __shared__ volatile float staged[64];
    int lane = threadIdx.x, at = blockIdx.x * 64 + lane;
    staged[lane] = x[at];
    {}
    y[at] = 2 * staged[lane];
}}
"""
kernel = torch.cuda._compile_kernel(SOURCE, "twice")

def twice(x):
    y = torch.empty_like(x)
    kernel(grid=(x.numel() // 64, 1, 1), block=(64, 1, 1), args=[x, y, torch.empty_like(x)])
    return y
'''
# Each gives the right answer, or fails without naming a line.
FLAWS = {
    "memcheck": ("if (x[at + 1024] == 12345.678f) return;", "Invalid __global__ read of size 4 bytes"),
    "racecheck": (
        "if (staged[lane ^ 1] == 12345.678f) return;",
        "Race condition between a write and a read",
    ),
    "synccheck": ("if (lane % 32 < 16) __syncthreads();", "Barrier error"),
    "initcheck": ("if (unwritten[at] == 12345.678f) return;", "Uninitialized __global__ memory read"),
}


def entry(statement, argument="x"):
    return "import torch\n" + DOUBLING.format(statement) + model(f"twice({argument})")


@pytest.mark.gpu
@pytest.mark.parametrize("check", FLAWS)
def test_each_check_names_the_entrants_line(judge, model_problem, check):
    statement, found = FLAWS[check]
    result = judge(entry(statement), model_problem("2 * x", "", "torch.randn(1024)"), "cuda", sanitize=True)
    assert result.verdict == "runtime_error", result.message
    assert f"{check} reports: {found}" in result.message and "submission.py, line 7" in result.message


@pytest.mark.gpu
def test_what_cublas_wrote_is_not_held_against_the_entry(judge, model_problem):
    problem = model_problem("2 * (x.half() @ x.half()).view(torch.float32)", "", "torch.rand(256, 256)")
    result = judge(entry("", "(x.half() @ x.half()).view(torch.float32)"), problem, "cuda", sanitize=True)
    assert result.accepted, result.message
    assert "initcheck-unsure" in rules_of(result, "warning"), "cuBLAS chose a kernel without TMA stores"


@pytest.mark.parametrize("option", ["sanitize", "counters"])
def test_the_tools_need_a_gpu(judge, model_problem, option):
    result = judge(
        model("2 * x"), model_problem("2 * x", "", "torch.randn(8)"), mode="benchmark", **{option: True}
    )
    assert result.verdict == "unsupported" and "need a GPU" in result.message


def hazards_in(check, kernels=(), files=None, cut=None):
    source = entry(FLAWS[check][0])
    namespace = {}
    exec(source.partition("kernel = ")[0], namespace)
    # Where the worker saves what it gave NVRTC.
    Path(".build-1").mkdir(exist_ok=True)
    Path(".build-1/twice.cu").write_text(namespace["SOURCE"])
    report = (REPORTS / f"{check}.xml").read_text()[:cut]
    return read_hazards(report, {"submission.py": source} if files is None else files, kernels)


@pytest.mark.parametrize("check", [it.stem for it in sorted(REPORTS.glob("*.xml"))])
def test_a_real_report_is_read_as_one_hazard_at_the_entrants_line(check, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (hazard,) = hazards_in(check)
    assert hazard.text.startswith(FLAWS[check][1]) and hazard.kernel == "twice"
    assert hazard.lines[-1] == Place("submission.py", 7)


def test_only_the_entrys_own_kernels_count(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert hazards_in("racecheck", ["void ours::other<2>(float*)"], files={}) == ()
    (hazard,) = hazards_in("racecheck", ["void (anonymous namespace)::twice<2>(float*)"], files={})
    assert (hazard.kernel, hazard.lines) == ("twice", ())


def test_a_report_that_a_crash_cut_short_is_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len(hazards_in("memcheck", cut=-200)) == 1


@pytest.mark.parametrize(
    ("name", "package"), [("ncu", "nsight-compute"), ("compute-sanitizer", "sanitizer-api")]
)
def test_a_missing_tool_is_unsupported_with_the_remedy(name, package, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    with pytest.raises(UnsupportedError, match=f"{name} was not found.*{package}"):
        toolkit.require_tool(name)


def test_counters_that_are_for_administrators_are_unsupported_with_the_remedy(tmp_path, monkeypatch):
    (tmp_path / "ncu").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(toolkit, "_DRIVER_SETTINGS", settings := tmp_path / "params")
    settings.write_text("ModifyDeviceFiles: 1\nRmProfilingAdminOnly: 0\n")
    assert str(tmp_path) not in toolkit.require_tool("ncu").folders
    settings.write_text("ModifyDeviceFiles: 1\nRmProfilingAdminOnly: 1\n")
    with pytest.raises(UnsupportedError, match="NVreg_RestrictProfilingToAdminUsers=0"):
        toolkit.require_tool("ncu")


# It takes one request, as the worker would, and then aborts, as torch does after a kernel's fault.
CRASHING_TOOL = """#!/bin/sh
dd bs=4096 count=1 of=/dev/null 2>/dev/null
printf started > .tool.state
cp "$(dirname "$0")/memcheck.xml" .tool.xml
exit 6
"""


def test_the_report_of_a_worker_that_crashed_under_the_tool_is_still_read(tmp_path):
    (tool := tmp_path / "tool").write_text(CRASHING_TOOL)
    tool.chmod(0o755)
    shutil.copy(REPORTS / "memcheck.xml", tmp_path)
    with contextlib.closing(ForkServer({"CUDA_VISIBLE_DEVICES": ""})) as server:
        child = server.spawn(SpawnRequest("harness.worker.under_tool", new_directory()))

        def ask(message, reply):
            child.channel.send(message)
            return child.channel.receive(reply, timeout_s=60)

        child.channel.receive(Ready, timeout_s=120)
        child.channel.send(UseTool("memcheck", str(tool), (), ("twice",)))
        assert "status 6" in ask(StartDevice(), Raised).summary
        ask(LeaveTool(), Done)
        (hazard,) = ask(ReadReport({}, ()), ToolReport).hazards
        child.stop()
    assert hazard.text.startswith("Invalid __global__ read")


FOUND = ToolReport((Hazard("A fault", "own", (Place("submission.py", 7),)),))
WRONG = Rejection(Verdict.WRONG_ANSWER, "Wrong.")


def sanitized(monkeypatch, reports, known=None, library="at::native::add"):
    """Each check gives its report, and any other check gives an empty one."""
    loop = mock.MagicMock()
    loop.worker.task.entry.files, checks = {}, iter(CHECKS)
    monkeypatch.setattr(gpu_tools, "under", lambda *args: contextlib.nullcontext(loop))
    monkeypatch.setattr(gpu_tools, "_run_under_tool", lambda *args: reports.get(next(checks), ToolReport()))
    monkeypatch.setattr("torch.cuda.get_device_capability", lambda: (9, 0))
    seen = SimpleNamespace(own_kernels={"own": "cuda"}, library_kernels={library})
    return gpu_tools.sanitize(loop, None, seen, known)


@pytest.mark.parametrize("check", CHECKS)
def test_what_any_check_finds_is_a_runtime_error_that_keeps_the_first_failure(monkeypatch, check):
    with pytest.raises(Rejection, match=f"{check} reports: A fault in the kernel own, at .*line 7") as raised:
        sanitized(monkeypatch, {check: FOUND}, WRONG)
    assert raised.value.verdict is Verdict.RUNTIME_ERROR and "Wrong." in raised.value.detail


def test_initcheck_is_not_believed_where_a_library_may_have_written_the_memory(monkeypatch):
    (warning,) = sanitized(monkeypatch, {"initcheck": FOUND}, library="nvjet_sm90")
    assert "line 7" in warning.message


def test_a_check_that_cannot_finish_neither_passes_nor_blames_the_entry(monkeypatch):
    broken = {"racecheck": ToolReport(complaint="It crashed.")}
    with pytest.raises(UnsupportedError, match=r"racecheck could not finish\. It crashed"):
        sanitized(monkeypatch, broken)
    with pytest.raises(Rejection, match="Wrong"):
        sanitized(monkeypatch, broken, WRONG)
