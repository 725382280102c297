"""`--sanitize`. The reports in sanitizer_reports/ are compute-sanitizer's own, on the entries here."""

from pathlib import Path

import pytest
from model_support import model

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
        "Race condition (between a write and a read",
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
