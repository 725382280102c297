import importlib.util
import json
import secrets
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from support import DOUBLE_ENTRY, DOUBLE_INPUTS, REPO, kh, write_problem

from harness.cli.export import command
from harness.cli.place import Place
from harness.core.entry import Entry
from harness.core.entry_files import write_files
from harness.core.errors import UnsupportedError, UsageError
from harness.core.options import Options
from harness.core.problem import Case
from harness.core.result import CaseResult, Result
from harness.core.tasks import Evaluate, ignore_progress
from harness.core.verdict import Verdict
from harness.formats.catalog import describe
from harness.host.devices import resolve_device
from harness.models.export import export
from harness.models.package import package_files
from harness.models.streams import default_stream_uses
from harness.models.wrapper import Operator

SETTINGS = """
schema = 3
inputs = ["x", "weight", "shift"]
tests = [{ N = 6, H = 5 }]
benchmarks = [{ N = 64, H = 16 }]
check = { tolerance = { rtol = 1e-5, rms = 1e-5 }, gradients = ["x"] }
"""
INPUTS = """
import torch

def generate(rng, N, H):
    return torch.randn(N, H, generator=rng), torch.randn(H, generator=rng), 3
"""
# A cached tensor would outlive the fake mode that made it.
REFERENCE = """
import functools, torch
from task import FACTOR

factor = functools.cache(lambda dtype: torch.tensor(FACTOR, dtype=dtype))

def reference(x, weight, shift):
    return factor(x.dtype) * x * weight + shift, x
"""
# Its gradient is ten times too large, which shows whose backward pass ran.
ENTRY = {
    "submission.py": "def custom_kernel(data):\n    import ops.scale\n    return ops.scale.run(*data)\n",
    "ops/scale.py": """
from task import FACTOR

def run(x, weight, shift):
    return FACTOR * (10 * x - 9 * x.detach()) * weight + shift, x
""",
}
ON_DEFAULT_STREAM = '''
from torch.utils.cpp_extension import load_inline

SOURCE = """
__global__ void doubled(const float* x, float* y, int n) {
    int i = blockIdx.x * 256 + threadIdx.x;
    if (i < n) y[i] = 2 * x[i];
}
torch::Tensor twice(torch::Tensor x) {
    auto y = torch::empty_like(x);
    doubled<<<(x.numel() + 255) / 256, 256>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.numel());
    return y;
}
"""
module = load_inline("twice", "torch::Tensor twice(torch::Tensor x);", SOURCE, functions=["twice"])

def custom_kernel(data):
    return module.twice(data[0])
'''
WITHOUT_HARNESS = """
import sys
sys.modules["harness"] = None
import torch
from kh_llama_norm import kernel
x, weight = torch.randn(2, 64, 128), torch.randn(128)
torch.testing.assert_close(kernel(x, weight), torch.rms_norm(x, [128], weight, 1e-6))
print(kernel.hits)
"""


def operator_of(folder, problem, entry, hidden=(), device="cpu"):
    write_files(folder, package_files(problem, entry, resolve_device(device), hidden)[0])
    return Operator(folder, f"kh_{secrets.token_hex(6)}")


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scale")
    problem = describe(write_problem(folder / "scale", SETTINGS, INPUTS, REFERENCE))
    return operator_of(folder, problem, Entry.from_files(ENTRY), [Case("hidden", {"N": 22, "H": 16})])


@pytest.fixture
def exported(backends, tmp_path):
    def run(source, device="cpu", **problem):
        task = Evaluate(
            describe(write_problem(tmp_path / "double", **problem)), Entry.from_text(source), Options()
        )
        return dict(export(backends(device), resolve_device(device), task, tmp_path / "out", ignore_progress))

    return run


def test_a_llama_goes_round_the_loop_into_a_package_that_needs_no_harness(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.chdir(tmp_path)
    spec = importlib.util.spec_from_file_location("llama_loop", REPO / "examples" / "llama_loop.py")
    spec.loader.exec_module(example := importlib.util.module_from_spec(spec))

    def warm_kh(command):
        if command.startswith("verify"):
            # Compiling the baseline would take as long as all the rest.
            with open("problems/llama_norm/reference.py", "a") as file:
                file.write("\nbaseline = reference\n")
        done = kh(*command.split(), "--device", "cpu", cwd=".")
        assert done.returncode == 0, done.stdout + done.stderr
        print(done.stdout)

    monkeypatch.setattr(example, "kh", warm_kh)
    example.main(tmp_path / "work")
    printed = capsys.readouterr().out
    assert "5 hits, 5 fallbacks" in printed and "under torch.compile: Right" in printed

    package, target = tmp_path / "work" / "package", tmp_path / "installed"
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *offline, "--target", target, package], check=True
    )
    assert subprocess.check_output([sys.executable, "-c", WITHOUT_HARNESS], cwd=target, text=True) == "1\n"
    assert not list(package.rglob("inputs.py"))

    from kernels import get_local_kernel

    loaded = get_local_kernel(package, backend="cpu").kernel
    loaded(torch.randn(2, 64, 128), torch.randn(128))
    assert loaded.hits == 1 and get_local_kernel(package, backend="cpu").kernel.op


@pytest.mark.parametrize(
    ("x", "weight", "shift", "is_covered"),
    [
        (torch.ones(6, 5), torch.ones(5), 3, True),
        (torch.ones(40, 16), torch.ones(16), 3, True),
        (torch.ones(41, 16), torch.ones(16), 3, False),  # Every judged N was even.
        (torch.ones(66, 16), torch.ones(16), 3, False),
        (torch.ones(4, 16), torch.ones(16), 3, False),
        (torch.ones(40, 8), torch.ones(8), 3, False),  # No hidden case varied H.
        (torch.ones(40, 16), torch.ones(1), 3, False),
        (torch.ones(40, 16), torch.ones(16), 4, False),
        (torch.ones(40, 16), torch.ones(16), 3.0, False),
        (torch.ones(40, 16).double(), torch.ones(16), 3, False),
        (torch.ones(16, 40).t(), torch.ones(16), 3, False),
        (torch.ones(40, 32)[:, :16], torch.ones(16), 3, False),
        (torch.ones(16).expand(40, 16), torch.ones(16), 3, False),
        (torch.ones(40, 16), torch.ones(17)[1:], 3, False),
        (torch.ones(40, 16), torch.ones(16, requires_grad=True), 3, False),
        (torch.ones(40, 16, device="meta"), torch.ones(16, device="meta"), 3, False),
    ],
)
def test_only_a_call_like_those_judged_reaches_the_entry(kernel, x, weight, shift, is_covered):
    hits, fallbacks = kernel.hits, kernel.fallbacks
    torch.testing.assert_close(kernel(x, weight, shift), (2 * x * weight + shift, x))
    assert (kernel.hits - hits, kernel.fallbacks - fallbacks) == (is_covered, not is_covered)


def test_autocast_and_vmap_were_not_judged(kernel):
    hits, outputs = kernel.hits, torch.vmap(lambda x: kernel(x, torch.ones(5), 3)[0])(torch.ones(2, 6, 5))
    assert outputs.eq(5).all() and kernel.hits == hits
    with torch.autocast("cpu"):
        assert not kernel.covers(torch.ones(6, 5), torch.ones(5), 3)


def test_the_operator_passes_opcheck_and_compiles_with_the_right_backward_pass(kernel):
    x, weight = torch.randn(6, 5, requires_grad=True), torch.ones(5)
    assert set(torch.library.opcheck(kernel.op, (x, weight, 3)).values()) == {"SUCCESS"}
    for call in (kernel, torch.compile(lambda *data: kernel(*data), fullgraph=True, backend="aot_eager")):
        for is_ungraded_wanted, slope in ((False, 20), (True, 2)):
            output = call(x, weight.requires_grad_(is_ungraded_wanted), 3)[0]
            torch.testing.assert_close(torch.autograd.grad(output.sum(), x)[0], torch.full_like(x, slope))
    assert "task" not in sys.modules and "ops" not in sys.modules


def test_a_problem_that_times_the_backward_pass_falls_back_to_gradients(tmp_path):
    settings = SETTINGS + 'score = { timed = "backward" }\n'
    problem = describe(
        write_problem(tmp_path / "p", settings, INPUTS, REFERENCE.replace("shift, x", "shift"))
    )
    kernel = operator_of(tmp_path, problem, Entry.from_text("def custom_kernel(data): return (-data[3],)"))
    for rows, slope in ((6, -1.0), (7, 2.0)):
        ones = torch.ones(rows, 5)
        torch.testing.assert_close(kernel.structured(kernel.op(ones, ones[0], 3, ones)), (slope * ones,))


def test_an_entry_that_works_only_in_the_judge_is_not_written(exported, judge, tmp_path):
    source = "def custom_kernel(data):\n    return data[0] * (2 if data[0].is_cuda else 3)\n"
    assert [it.verdict for it in exported(source).values()] == ["wrong_answer"]
    assert not (tmp_path / "out").exists()
    assert judge(source, tmp_path / "double").accepted


@pytest.mark.parametrize(
    ("source", "problem", "words"),
    [
        (
            DOUBLE_ENTRY,
            {"reference": "def reference(x): return x * float(x.max())"},
            "reads a tensor's values",
        ),
        (DOUBLE_ENTRY, {"reference": "def reference(x): return x.mul_(2)"}, "write to its inputs"),
        (DOUBLE_ENTRY, {"reference": "def reference(x): return x, 2"}, "only tensors"),
        (
            DOUBLE_ENTRY,
            {"inputs": DOUBLE_INPUTS.replace(",)", ".numpy(),)"), "reference": "reference = abs"},
            "ndarray",
        ),
        ("import triton\n@triton.jit\ndef k(x): pass\ndef custom_kernel(d): k[1,](d[0])", {}, "needs a GPU"),
    ],
)
def test_what_cannot_be_an_operator_here_says_why(exported, source, problem, words):
    with pytest.raises(UnsupportedError, match=words):
        exported(source, **problem)


def test_a_folder_with_files_is_never_replaced(exported, tmp_path):
    write_files(tmp_path / "out", {"mine.txt": "kept"})
    with pytest.raises(UsageError, match="exists already"):
        exported(DOUBLE_ENTRY)


def cuda_entry(line):
    return f'\nSOURCE = f"""\n// k<<<1, 1>>>();\n{line}\n"""\n{DOUBLE_ENTRY}'


@pytest.mark.parametrize(
    ("line", "is_found"),
    [
        ("k<<<blocks, {256}>>>(x);", True),
        ("k<float><<<dim3(a, b, c), min(n, 256), n * sizeof(float)>>>(x);", True),
        ("k<<<cdiv<int, 2>(n, 4), n >> 2, 0, nullptr>>>(x);", True),
        ("k<<<a, b, 0, (cudaStream_t)0>>>(x);", True),
        ("cudaMemset(x, 0, n);", True),
        ("cudaStream_t stream = 0;", True),
        ("cublasCreate(&handle);", True),
        ("k<<<dim3(a, b), 256, 0, at::cuda::getCurrentCUDAStream()>>>(x);", False),
        ("k<<<a < b ? a : b, n > 0 ? 32 : 64, 0, stream>>>(x);", False),
        ("cudaMemsetAsync(x, 0, n, stream);", False),
        ("cublasCreate(&handle); cublasSetStream(handle, stream);", False),
    ],
)
def test_the_default_stream_is_found_at_its_line(line, is_found):
    uses = default_stream_uses(Entry.from_text(cuda_entry(line)))
    assert [it.splitlines()[0] for it in uses] == [f"Line 4: {line}"] * is_found


@pytest.mark.parametrize(
    ("verdict", "has_run", "status", "words"),
    [
        (Verdict.UNSUPPORTED, False, 0, "skipped. It is unsupported."),
        (Verdict.UNSUPPORTED, True, 3, "not finished"),
        (Verdict.RUNTIME_ERROR, True, 1, "refused"),
    ],
)
def test_the_sanitizer_need_not_be_there_but_must_finish_and_find_nothing(
    tmp_path, monkeypatch, capsys, verdict, has_run, status, words
):
    def run(task, on_progress):
        outcome = verdict if task.options.sanitize else Verdict.ACCEPTED
        cases = (CaseResult("test", "N=7", {}, True, 2),) * has_run
        return Result(
            problem="double", submission="racy.py", verdict=outcome, message=f"It is {outcome}.", cases=cases
        )

    write_problem(tmp_path / "problems" / "double")
    Path(tmp_path, "racy.py").write_text(cuda_entry("k<<<1, 1>>>();"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Place, "open_backend", lambda self: SimpleNamespace(run=run))
    monkeypatch.setattr(
        "harness.cli.export.resolve_device", lambda _: SimpleNamespace(is_gpu=True, capability=(9, 0))
    )
    assert command.main(["double", "racy.py", "--out", "out"], standalone_mode=False) == status
    printed = capsys.readouterr()
    assert f"under the sanitizer: {words}" in printed.out
    assert "Line 4: k<<<1, 1>>>();" in printed.err
    judged = [json.loads(it.read_text())["default_stream"] for it in tmp_path.glob("out/*/*/judged.json")]
    assert judged == [True] * (not status)


@pytest.mark.gpu
@pytest.mark.parametrize("source", [DOUBLE_ENTRY, ON_DEFAULT_STREAM], ids=["torch", "cuda"])
def test_on_a_gpu_an_entry_is_judged_in_five_ways(exported, tmp_path, source):
    trials = exported(source, "cuda")
    assert len(trials) == 5 and (tmp_path / "out").exists(), trials


@pytest.mark.gpu
def test_on_a_gpu_the_default_stream_is_kept_in_order_and_out_of_graphs(tmp_path):
    entry = Entry.from_text(
        "import torch\nSOURCE = 'k<<<1, 1>>>();'\ndef custom_kernel(data):\n"
        "    with torch.cuda.stream(torch.cuda.default_stream()):\n"
        "        torch.cuda._sleep(10**7)\n"
        "        return 2 * data[0] * data[1] + data[2], data[0]\n"
    )
    problem = describe(
        write_problem(tmp_path / "scale", SETTINGS, INPUTS, "def reference(x, w, s): return x + s, x")
    )
    kernel, ones = operator_of(tmp_path, problem, entry, device="cuda"), torch.ones(5, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        # The first round loads the kernels, which makes the whole GPU wait.
        for value in (1, 2, 3):
            for call in (kernel, kernel.op):
                torch.cuda._sleep(10**8)
                x = torch.full((6, 5), float(value), device="cuda", requires_grad=True)
                y = call(x, ones, 3)[0]
                assert y.eq(2 * value + 3).all() and torch.autograd.grad(y, x, y)[0].eq(2 * y).all()
    with torch.no_grad(), torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = kernel(x, ones, 3)[0]
    graph.replay()
    assert y.eq(6).all() and (kernel.hits, kernel.fallbacks) == (6, 1)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("body", "way"),
    [
        ("with torch.cuda.stream(torch.cuda.default_stream()): return 2 * data[0]", "on a side stream"),
        ("data[0][0].item(); return 2 * data[0]", "in a CUDA graph"),
    ],
)
def test_on_a_gpu_what_the_source_does_not_show_is_found(exported, body, way):
    trials = exported(f"import torch\ndef custom_kernel(data):\n    {body}\n", "cuda")
    assert [name for name, it in trials.items() if it.verdict.exit_status == 1] == [way], trials
