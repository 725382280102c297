"""On a GPU, an access outside a tensor is refused, and the message says where it was."""

import pytest
from model_support import model
from support import rules_of

pytestmark = pytest.mark.gpu

# `touch` reads or writes one float at any distance from a tensor's start, and changes no answer.
TOUCH = '''
SOURCE = """
extern "C" __global__ void touch(float* tensor, int at, int writes) {
    volatile float* place = tensor + at;
    if (writes) *place = 1.0f; else if (*place == 12345.678f) __trap();
}
"""
kernel = torch.cuda._compile_kernel(SOURCE, "touch")

def touch(tensor, at, writes=0):
    kernel(grid=(1, 1, 1), block=(1, 1, 1), args=[tensor, at, writes])
    return tensor
'''
WEIGHT = "self.w = nn.Parameter(torch.rand(100))"
KEPT = "KEPT = torch.zeros(300, device='cuda')\n"
# 100 floats take 400 bytes, which torch rounds up to 128 floats.
OUT_OF_BOUNDS = {
    "touch(x, 128)": "read past the end of the input x (400 bytes)",
    "touch(x, -1)": "read before the start of the input x",
    "touch(x, 100, 1)": "wrote past the end of the input x",
    "touch(self.w, 128)": "read past the end of the weight w",
    "touch(self.w, -1, 1)": "wrote before the start of the weight w",
    "touch(y, 100, 1)": "wrote past the end of the output",
    "touch(y, 5000, 1)": "wrote past the end of the output",
    "touch(x.new_zeros(256), 256)": "read past the end of a scratch tensor (1,024 bytes)",
    "touch(x.repeat(3).exp(), -7, 1)": "wrote before the start of a scratch tensor (1,200 bytes)",
    "touch(KEPT, 384)": "read past the end of a scratch tensor (1,200 bytes)",
    "[x + i for i in range(40)]; touch(y, 128)": "read past the end of the output",
    "touch(x, 1 << 25)": "made an illegal memory access",
}


@pytest.fixture
def scaling(model_problem):
    return model_problem("x * self.w", WEIGHT, "torch.randn(100)", arguments="x")


def entry(statement, header=KEPT):
    return TOUCH + header + model("y", WEIGHT, arguments="x", before=f"y = x * self.w; {statement}")


@pytest.mark.parametrize("statement", OUT_OF_BOUNDS)
def test_a_stray_access_names_its_kernel_tensor_and_side(judge, scaling, statement):
    result = judge(entry(statement), scaling, "cuda", static_checks=False)
    assert result.verdict == "runtime_error", result.message
    assert f"the kernel touch {OUT_OF_BOUNDS[statement]}" in result.message


def test_a_read_within_torchs_rounding_is_legal_and_alignment_is_torchs(judge, scaling):
    aligned = "assert not any(it.data_ptr() % 512 for it in (x, y, self.w))"
    result = judge(entry(f"touch(x, 127); {aligned}"), scaling, "cuda", "benchmark", static_checks=False)
    expected = {"gpu-shared"} if result.environment.other_gpu_processes else set()
    assert result.accepted and rules_of(result, "warning") == expected, (result.message, result.findings)
    assert not [it.name for it in result.cases[-1].timing.kernels if it.name.startswith("kh_")]


def test_scratch_that_was_never_written_is_poisoned(judge, scaling):
    never_cleared = "scratch = x.new_empty(777); y += scratch[:100]; scratch.zero_()"
    assert judge(entry(never_cleared), scaling, "cuda", static_checks=False).verdict == "wrong_answer"


@pytest.mark.parametrize("operator", ["longer(x, 4000).sum()", "longer(x.clone(), 101).zero_()"])
def test_an_entry_is_not_blamed_for_a_librarys_kernel(judge, scaling, operator):
    longer = """
import types
def longer(x, length):
    interface = {"shape": (length,), "typestr": "<f4", "data": (x.data_ptr(), False), "version": 2}
    return torch.as_tensor(types.SimpleNamespace(__cuda_array_interface__=interface, x=x), device="cuda")
"""
    result = judge(entry(operator, longer), scaling, "cuda", static_checks=False)
    assert result.accepted and "memory-not-guarded" in rules_of(result, "warning"), result.message


def test_an_entry_that_replays_a_graph_is_accepted(judge, model_problem):
    norm = "self.norm = nn.BatchNorm1d(WIDTH)"
    graphed = f"""
class ModelNew(nn.Module):
    def __init__(self, scale):
        super().__init__()
        {norm}
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        if self.calls == 1:
            return self.norm(x)
        if self.calls == 2:
            self.x, self.graph = x.clone(), torch.cuda.CUDAGraph()
            with torch.cuda.stream(torch.cuda.Stream()):
                self.graph.capture_begin()
                self.y = self.norm(self.x)
                self.graph.capture_end()
        self.x.copy_(x)
        self.graph.replay()
        return self.y.clone()
"""
    result = judge(graphed, model_problem("self.norm(x)", norm), "cuda", static_checks=False)
    assert "memory-not-guarded" in rules_of(result, "warning")
    assert result.accepted, (result.message, result.detail)


def test_memory_from_an_extensions_own_cuda_malloc_is_guarded(judge, scaling):
    extension = '''
from torch.utils.cpp_extension import load_inline
CUDA = """
__global__ void clear(float* sums) { sums[threadIdx.x] = 0; }
void run() { float* sums; cudaMalloc(&sums, 40); clear<<<1, 32>>>(sums); cudaFree(sums); }
"""
own = load_inline("own", "void run();", CUDA, functions=["run"])
'''
    result = judge(entry("own.run()", extension), scaling, "cuda", static_checks=False)
    assert "the kernel clear(float*) wrote past the end of a scratch tensor (40 bytes)" in result.message


def test_an_exception_passes_through_the_freeing_of_a_guarded_tensor(judge, scaling):
    result = judge(entry("print(x + 1, 1 / 0)"), scaling, "cuda", static_checks=False)
    assert "ZeroDivisionError" in result.message
