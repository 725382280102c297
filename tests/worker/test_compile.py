import json
import textwrap

import pytest
import torch
from support import DOUBLE_ENTRY, DOUBLE_SETTINGS, PROBLEMS, kh, write_problem
from test_cuda_build import CUDA_ENTRY, LINE_OF_STORE, NVRTC_ENTRY, for_one_architecture

from harness.core.compilation import CODE_CHARS
from harness.core.entry import Entry
from harness.core.options import Options
from harness.core.tasks import Compile
from harness.formats.catalog import describe
from harness.host.cache import cache_root
from harness.host.toolkit import find_cuda_home
from harness.runtime import shapes_only

needs_nvcc = pytest.mark.skipif(find_cuda_home() is None, reason="needs nvcc")

TRITON = """\
import torch, triton, triton.language as tl

@triton.jit
def twice(x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, 2 * tl.load(x + i, i < n), i < n)

def launch(x, block=128, **options):
    assert x.is_cuda and x.device.type == "cuda"
    y = torch.empty(x.shape, device=x.device)
    twice[(triton.cdiv(len(x), block),)](x, y, len(x), block, **options)
    return y
"""
PRODUCT = """\
import torch, triton, triton.language as tl

@triton.jit(do_not_specialize=["n"])
def product(x, n, K: tl.constexpr):
    total = tl.zeros((64, 64), tl.float32)
    rows, inner = tl.arange(0, 64), tl.arange(0, K)
    for step in range(n):
        a = tl.load(x + step * 64 * K + rows[:, None] * K + inner[None, :])
        b = tl.load(x + step * 128 * K + inner[:, None] * 64 + rows[None, :])
        total = tl.dot(a, b, total)
    tl.store(x + rows[:, None] * 64 + rows[None, :], total.to(tl.float16))
"""
HELION = """\
import torch, helion, helion.language as hl

def make(**keys):
    @helion.kernel(config=helion.Config(block_sizes=[64], **keys), static_shapes=True)
    def twice(x):
        y = torch.empty_like(x)
        for tile in hl.tile(x.size(0)):
            y[tile] = 2 * x[tile]
        return y
    return twice

def custom_kernel(data):
    if len(data[0]) == 64:
        return make(pid_type="persistent_blocked")(data[0])
    return make(range_warp_specializes=[False])(data[0])
"""


@pytest.fixture(scope="module")
def double(tmp_path_factory):
    return write_problem(tmp_path_factory.mktemp("problems") / "double")


@pytest.fixture(scope="module")
def compiled(backends, double):
    def run(*parts, problem=double, arch="sm_90", emit=False, **options):
        submission = Entry.from_text("".join(map(textwrap.dedent, parts)))
        return backends("cpu").run(Compile(describe(problem), submission, Options(**options), arch, emit))

    return run


def test_a_float8_problem_is_unsupported_on_an_older_card_whatever_the_entry(compiled):
    report = compiled(TRITON, "custom_kernel = launch", problem=PROBLEMS / "fp8_matmul", arch="sm_80")
    assert report.failure == "unsupported" and "uses float8" in report.message


def test_each_shape_gets_its_kernels_figures_and_the_entry_sees_a_gpu(compiled):
    report = compiled(
        TRITON,
        """
        def custom_kernel(data):
            assert torch.cuda.is_available() and torch.cuda.get_device_capability() == (9, 0)
            assert torch.cuda.get_device_properties(data[0].device).multi_processor_count == 132
            with torch.cuda.device(data[0].device):
                x = data[0].cuda().to(0) + torch.ones(1, device=0)
                return launch(x, num_warps=8 if len(data[0]) > 100 else 1)
        """,
    )
    assert (report.verdict, report.exit_status) == ("compiled", 0), report.message
    threads = {label: kernel.threads for kernel in report.kernels for label in kernel.cases}
    assert threads == {"N=7": 32, "N=64": 32, "N=4096": 256}
    assert all(it.name == "twice" and 4 < it.registers < 40 and not it.spill_bytes for it in report.kernels)


def test_an_error_on_a_benchmark_shape_alone_is_found_with_its_line(compiled):
    report = compiled(
        TRITON, "def custom_kernel(data): return launch(data[0], 100 if len(data[0]) > 99 else 128)"
    )
    assert (report.verdict, report.exit_status) == ("compile_error", 1)
    assert [case.passed for case in report.cases] == [True, True, False]
    assert "power of 2" in report.message and report.findings[0].line == 5


def test_shared_memory_is_held_against_the_target_and_spills_show(compiled):
    def entry(options):
        return PRODUCT, f"def custom_kernel(data): product[(1,)](data[0].half(), 9, 128, {options})"

    too_much = compiled(*entry("num_stages=8"))
    assert too_much.verdict == "compile_error" and "Hardware limit: 232448" in too_much.message
    starved = compiled(*entry("num_stages=4, maxnreg=24"), arch="sm_80")
    assert starved.verdict == "compile_error" and "ptxas fatal" in starved.message
    (kernel,) = compiled(*entry("num_stages=4, maxnreg=64"), arch="sm_80").kernels
    assert kernel.shared_bytes == 3 * 2 * 64 * 128 * 2 and kernel.spill_bytes > 0


def test_the_autotuner_passes_over_a_config_that_cannot_launch(compiled):
    report = compiled(
        TRITON,
        """
        configs = [triton.Config({"BLOCK": 64}, num_warps=n) for n in (64, 2)]
        tuned = triton.autotune(configs, key=[], cache_results=True)(twice)
        def custom_kernel(data):
            tuned[(1,)](data[0], data[0], 7)
        """,
    )
    assert [kernel.threads for kernel in report.kernels] == [64] and not report.failure, report.message
    assert list(cache_root().rglob("twice.cubin"))
    assert not list(cache_root().rglob("twice.autotune.json")), "a GPU would take these times for real ones"


def test_the_backward_pass_is_compiled_and_cases_that_must_raise_are_fine(compiled, tmp_path):
    settings = (
        DOUBLE_SETTINGS.replace("{ N = 7 }", '{ N = 0, raises = "ValueError" }') + 'gradients = ["x"]\n'
    )
    report = compiled(
        TRITON,
        """
        class Twice(torch.autograd.Function):
            forward = staticmethod(lambda context, x: launch(x))
            backward = staticmethod(lambda context, gradient: launch(gradient, num_warps=2))
        def custom_kernel(data):
            if not len(data[0]):
                raise ValueError
            return data[0].argmax(), data[0].detach(), Twice.apply(data[0])
        """,
        problem=write_problem(tmp_path / "graded", settings),
    )
    assert not report.findings
    assert {kernel.threads: kernel.cases for kernel in report.kernels}[64] == ("N=64",)


def test_every_refused_helion_config_is_reported_or_else_dropped(compiled):
    strict = compiled(HELION, strict_configs=True)
    assert [case.passed for case in strict.cases] == [False, True, False]
    assert ["range_warp_specializes" in finding.message for finding in strict.findings] == [True, True]
    lenient = compiled(HELION)
    assert not lenient.failure and [it.rule for it in lenient.findings] == ["config-keys-dropped"]
    assert compiled(HELION, strict_configs=True, arch="sm_100").findings == ()


def test_an_error_that_a_skipped_kernel_could_explain_is_no_verdict(compiled):
    excused = compiled(TRITON, "def custom_kernel(data): launch(data[0]); raise ValueError('count')")
    assert not excused.failure and [it.rule for it in excused.findings] == ["stopped-early"]
    assert (
        compiled(TRITON, "def custom_kernel(data): launch(data[0]); return typo").verdict == "runtime_error"
    )
    assert compiled("def custom_kernel(data): raise ValueError('count')").verdict == "runtime_error"


def test_inputs_larger_than_the_memory_limit_cost_nothing(compiled, tmp_path):
    problem = write_problem(tmp_path / "huge", DOUBLE_SETTINGS.replace("4096", str(2**29)))
    entry = "def custom_kernel(data): return launch(torch.sin(data[0] * 2).add_(1))"
    report = compiled(TRITON, entry, problem=problem, memory_gb=1.5)
    assert not report.failure and not report.findings, report.message


def test_inputs_keep_their_layout_and_integers_their_values():
    with shapes_only.ShapesOnly():
        pool = (torch.randn(1024, 3, 512) * 2)[:, 1].t()
        lengths = torch.arange(300_000, dtype=torch.int32).flip(0)
    got, got_lengths, rest = shapes_only.unpack(shapes_only.pack((pool, lengths, [None, 3])))
    assert (got.shape, got.stride(), got.storage_offset()) == ((512, 1024), (1, 1536), 512)
    assert got_lengths[:2].tolist() == [299_999, 299_998] and rest == [None, 3]


@needs_nvcc
@pytest.mark.parametrize(
    ("source", "threads"), [(CUDA_ENTRY, None), (NVRTC_ENTRY, 256)], ids=["inline", "nvrtc"]
)
def test_cuda_compiles_and_its_errors_carry_the_entrys_line(compiled, source, threads):
    staged = "__shared__ float s[256]; s[threadIdx.x] = x[0]; __syncthreads(); y[i] = s[n];"
    report = compiled(source.replace("if (i < n) y[i] = 2 * x[i];", staged), emit=True)
    assert not report.findings, report.message
    assert [(it.name, it.shared_bytes, it.threads) for it in report.kernels] == [("twice", 1024, threads)]
    assert "bar.sync" in report.kernels[0].code.ptx and "BAR.SYNC" in report.kernels[0].code.sass

    broken = compiled(source.replace("2 * x[i]", "2 * z[i]"))
    assert broken.verdict == "compile_error" and broken.findings[0].line == LINE_OF_STORE
    assert 'error: identifier "z" is undefined' in broken.message


@needs_nvcc
def test_what_ptxas_or_the_loader_would_refuse_is_an_error(compiled):
    huge = compiled(
        CUDA_ENTRY.replace("if (i < n)", "__shared__ volatile float s[99999]; s[i] = 1; if (s[n])")
    )
    assert huge.verdict == "compile_error" and "too much shared data" in huge.message
    mismatch = compiled(CUDA_ENTRY.replace('"twice", ""', '"twice", "int f(long); int g() { return f(1); }"'))
    assert mismatch.verdict == "compile_error" and "undefined symbol: f(long)" in mismatch.message


@needs_nvcc
def test_only_the_target_is_built_unless_the_entry_chooses(compiled):
    assert not compiled(for_one_architecture(800), arch="sm_80").findings
    chosen = for_one_architecture(800).replace(
        "no_implicit", 'extra_cuda_cflags=["-arch=sm_80"], no_implicit'
    )
    assert [finding.rule for finding in compiled(chosen).findings] == ["other-architecture"]


@needs_nvcc
def test_nvrtc_launches_are_held_against_the_shared_memory_limit(compiled):
    report = compiled(NVRTC_ENTRY.replace("args=", "shared_mem=228 * 1024, args="))
    assert report.verdict == "compile_error" and "shared memory" in report.message


@pytest.mark.parametrize("source", [CUDA_ENTRY, NVRTC_ENTRY], ids=["inline", "nvrtc"])
def test_without_nvcc_cuda_is_unsupported_with_the_remedy(double, tmp_path, monkeypatch, source):
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    (tmp_path / "entry.py").write_text(source)
    done = kh("compile", double, "entry.py", "--json", cwd=tmp_path)
    report = json.loads(done.stdout)
    assert (done.returncode, report["verdict"], report["arch"]) == (3, "unsupported", "sm_90")
    assert "Install the CUDA toolkit" in report["message"]


def test_an_entry_without_kernels_is_not_called_accepted(compiled):
    report = compiled(DOUBLE_ENTRY)
    assert (report.verdict, report.kernels) == ("compiled", ()) and "Nothing was run" in report.message


def test_a_lambda_among_the_inputs_reaches_the_compiling_worker():
    function, tensor = shapes_only.unpack(shapes_only.pack((lambda x: 2 * x, torch.ones(3))))
    assert function(tensor).tolist() == [2, 2, 2]


@needs_nvcc
def test_each_kernel_of_a_source_is_emitted_without_the_others(compiled):
    other = "__global__ void twice_over(float* y) { atomicAdd(y, 1); }\nextern"
    report = compiled(CUDA_ENTRY.replace("extern", other), emit=True)
    has_atomic = {it.name: ("atom." in it.code.ptx, "RED" in it.code.sass) for it in report.kernels}
    assert has_atomic == {"twice": (False, False), "twice_over": (True, True)}


def test_helions_generated_triton_is_emitted_for_each_shape(compiled):
    report = compiled(HELION, emit=True)
    assert [it.cases for it in report.kernels] == [("N=7",), ("N=64",), ("N=4096",)]
    code = report.kernels[0].code
    assert "@triton.jit" in code.triton and ".entry _helion_twice" in code.ptx and "STG" in code.sass
    assert str(cache_root()) not in code.ptx + code.sass


def test_a_worker_that_sends_too_much_code_is_cut_short(compiled):
    report = compiled(
        f"""
        import sys
        from harness.core.compilation import Code, Kernel
        half = Code("x" * {CODE_CHARS // 2}, "")
        flood = lambda _: [Kernel(str(it), 1, 0, 0, code=half) for it in range(3)]
        sys.modules["harness.worker.compiling.main"].within_code_limit = flood
        custom_kernel = lambda data: data[0]
        """,
        emit=True,
    )
    assert [bool(it.code) for it in report.kernels] == [True, True, False]
