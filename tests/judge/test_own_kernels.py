"""Where an entry's kernels came from, and whether its answer needs them."""

import ctypes
import subprocess

import pytest
from model_support import model
from support import rules_of, write_problem

from harness.runtime.tracer import Launches
from harness.worker.own_kernels import OwnKernels

TRITON = """
import torch, triton, triton.language as tl

@triton.jit
def triton_poi_fused_mul_0(x, y, n):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(y + at, 2 * tl.load(x + at, at < n), at < n)

def own(x):
    y = torch.empty_like(x)
    triton_poi_fused_mul_0[(triton.cdiv(len(x), 1024),)](x, y, len(x))
    return y
"""
CUDA = """
import torch
from torch.utils.cpp_extension import load_inline
SOURCE = '''
#define KERNEL(name) __global__ void name##_kernel(const float* x, float* y, int n)
KERNEL(gemv) { int i = blockIdx.x * 256 + threadIdx.x; if (i < n) y[i] = 2 * x[i]; }
torch::Tensor own(torch::Tensor x) {
    auto y = torch::empty_like(x);
    gemv_kernel<<<(x.numel() + 255) / 256, 256>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.numel());
    return y;
}'''
own = load_inline("own", "torch::Tensor own(torch::Tensor x);", SOURCE, functions=["own"]).own
"""
BODIES = {
    "return own(x)": None,
    "return own(x + 1) - 2": None,
    "return x * 2": "launched no kernel",
    "own(x); return x * 2": "right without the entry's own kernels",
    "return own(x) if len(x) == 7 else x * 2": "right without the entry's own kernels",
}


def check_bodies(judge, tmp_path, device, kernels, language):
    folder = write_problem(tmp_path / "double")
    for body, refusal in BODIES.items():
        result = judge(f"{kernels}\ndef double(x):\n    {body}\n", folder, device, require_kernel=True)
        assert rules_of(result) == ({"require-kernel"} if refusal else set()), (body, result.message)
        assert (refusal or "Right on all") in result.message
        if body == "return own(x)":
            assert (result.language, result.own_kernel_percent) == (
                language,
                100 if device == "cuda" else None,
            )


def test_the_answer_must_come_from_a_triton_kernel(judge, tmp_path, device):
    check_bodies(judge, tmp_path, device, TRITON, "triton")


@pytest.mark.gpu
def test_the_answer_must_come_from_a_cuda_kernel(judge, tmp_path):
    check_bodies(judge, tmp_path, "cuda", CUDA, "cuda")


@pytest.mark.gpu
def test_a_librarys_kernels_are_torch_whatever_their_names(judge, model_problem):
    init, output = (
        "self.conv = nn.ConvTranspose2d(3, 5, 3)",
        "torch.linalg.inv(self.conv(x)[0, 0] + 9 * torch.eye(10).cuda())",
    )
    result = judge(model(output, init), model_problem(output, init, "torch.rand(2, 3, 8, 8)"), "cuda")
    assert (result.verdict, result.language, result.own_kernel_percent) == ("accepted", "torch", 0), (
        result.message
    )


def test_a_kernel_belongs_to_whoever_launched_it():
    source = "def add(x): ...\ndef _helion_pasted(x): ...\nimport triton\n'__global__ void scale(float*)'"
    library = [
        "void implicit_convolve_sgemm<float>(int)",
        "void scal_kernel<float>(float*)",
        "nvjet_sm100_tst",
    ]
    others = [
        "scale",
        "void at::native::scale<4>(int)",
        "cupy_made_this",
        "triton_poi_fused_add_0",
        "Memset (Device)",
    ]
    launches = Launches(by_torch=set(library), by_graph={others[1]})
    found = OwnKernels({"submission.py": source}, ()).among(
        [*library, *others], ["add", "_helion_mul", "_helion_pasted", "liger"], launches
    )
    assert found == {
        **{"add": "triton", "_helion_mul": "helion", "_helion_pasted": "triton"},
        **{"scale": "cuda", "cupy_made_this": "cuda"},
    }


def test_a_triton_entry_that_fails_before_its_launch_is_still_triton(judge, tmp_path):
    result = judge(f"{TRITON}\ndef double(x):\n    return own(x[0])\n", write_problem(tmp_path / "double"))
    assert (result.verdict, result.language) == ("runtime_error", "triton")


def test_a_library_is_still_searched_after_its_file_is_deleted(tmp_path):
    source, library = tmp_path / "made.c", tmp_path / "made.so"
    source.write_text('const unsigned fatbin = 0xBA55ED50; const char name[] = "pasted_kernel";')
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library], check=True)
    ctypes.CDLL(str(library))
    library.unlink()
    found = OwnKernels({"submission.py": ""}, [tmp_path]).among(["pasted_kernel", "sgemm"], [], Launches())
    assert found == {"pasted_kernel": "cuda"}
