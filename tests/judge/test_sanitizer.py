"""`--sanitize`. The reports in sanitizer_reports/ are the start of real ones, on the entries here."""

from pathlib import Path

import pytest
from model_support import model

from harness.core.errors import UnsupportedError
from harness.core.source_lines import Place
from harness.host import nvidia_tools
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
def test_each_check_names_the_entrants_line(judge, posed, check):
    statement, found = FLAWS[check]
    result = judge(entry(statement), posed("2 * x", "", "torch.randn(1024)"), "cuda", sanitize=True)
    assert result.verdict == "runtime_error", result.message
    assert f"{check} reports: {found}" in result.message and "submission.py, line 7" in result.message


@pytest.mark.gpu
def test_what_cublas_wrote_is_not_held_against_the_entry(judge, posed):
    problem = posed("2 * (x.half() @ x.half()).view(torch.float32)", "", "torch.rand(1024, 1024)")
    result = judge(entry("", "(x.half() @ x.half()).view(torch.float32)"), problem, "cuda", sanitize=True)
    assert result.accepted, result.message


@pytest.mark.parametrize("option", ["sanitize", "counters"])
def test_the_tools_need_a_gpu(judge, posed, option):
    result = judge(model("2 * x"), posed("2 * x", "", "torch.randn(8)"), mode="benchmark", **{option: True})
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
        nvidia_tools.require(name)


def test_counters_that_are_for_administrators_are_unsupported_with_the_remedy(tmp_path, monkeypatch):
    (tmp_path / "ncu").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(nvidia_tools, "_DRIVER_SETTINGS", settings := tmp_path / "params")
    settings.write_text("ModifyDeviceFiles: 1\nRmProfilingAdminOnly: 0\n")
    assert str(tmp_path) not in nvidia_tools.require("ncu").folders
    settings.write_text("ModifyDeviceFiles: 1\nRmProfilingAdminOnly: 1\n")
    with pytest.raises(UnsupportedError, match="NVreg_RestrictProfilingToAdminUsers=0"):
        nvidia_tools.require("ncu")
