"""Entries that were written for a GPU, judged on the CPU."""

import contextlib
import importlib.metadata
import socket
from types import SimpleNamespace

import pytest
from support import DOUBLE_ENTRY, DOUBLE_SETTINGS, rules_of, write_problem

from harness.core.messages import Done, Interpreting
from harness.host import compatibility
from harness.judge import waiting
from harness.judge.rejection import Rejection
from harness.sandbox.channel import Channel
from harness.worker.failures import missing_library

KERNEL = """\
import torch, triton, triton.language as tl
from triton.language.extra.libdevice import fast_expf

@triton.jit
def sigmoid(v):
    return tl.sigmoid(v) * 0 + fast_expf(v * 0) - 1 + (v * 0).sum()

{decorator}
@triton.jit
def twice(x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    v = tl.load(x + i, {load_mask})
    for turn in range(1):
        {statement}
    tl.store(y + i, 2 * v, {store_mask})

def custom_kernel(data):
    y = torch.empty_like(data[0])
    twice[(triton.cdiv(len(y), 16),)](data[0], y, len(y), {options})
    return y

def plain(v):
    return v
"""
PARTS = {
    "decorator": "",
    "load_mask": "i < n",
    "statement": "v += sigmoid(v * 0) * turn.to(tl.float32)",
    "store_mask": "i < n",
    "options": "BLOCK=16",
}
HELION = """\
import torch, helion, helion.language as hl

@helion.kernel(config=helion.Config(block_sizes=[16]))
def twice(x):
    assert x.is_cuda
    y = torch.empty(x.shape, device=x.device)
    for tile in hl.tile(x.size(0)):
        doubled = 2 * x[tile]
        {statement}
    return y

def custom_kernel(data):
    return twice(data[0])
"""


@pytest.fixture(scope="module")
def double(tmp_path_factory):
    return write_problem(tmp_path_factory.mktemp("problems") / "double")


@pytest.fixture
def changed(judge, double):
    return lambda **parts: judge(KERNEL.format(**PARTS | parts), double)


def test_the_usual_guards_pass_in_both_directions(judge, tmp_path):
    settings = DOUBLE_SETTINGS + 'gradients = ["x"]\n'
    entry = """
        import torch, triton
        assert torch.cuda.is_available() and torch.cuda.get_device_capability() >= (8, 0)
        TWO = torch.tensor(2.0, pin_memory=True).cuda() * torch.ones((), device="cuda:0")

        def doubled(x):
            assert x.is_cuda and x.device.type == "cuda" and x.device == TWO.device
            assert x.get_device() == x.device.index == torch.cuda.current_device()
            assert torch.cuda.get_device_properties(x.device).multi_processor_count > 1
            assert triton.runtime.driver.active.get_active_torch_device() == x.device
            side = torch.cuda.Stream(x.device)
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.device(x.device), torch.cuda.stream(side), torch.cuda.nvtx.range("twice"):
                with torch.device(x.device):
                    y = x.to("cuda") * TWO + torch.zeros(1) + torch.zeros(1, device=x.device.index)
            torch.cuda.synchronize()
            return y

        class Twice(torch.autograd.Function):
            forward = backward = staticmethod(lambda context, x: doubled(x))

        def custom_kernel(data):
            return Twice.apply(data[0])
    """
    result = judge(entry, write_problem(tmp_path / "graded", settings))
    assert result.verdict == "accepted", result.detail


def test_a_kernel_that_the_compiler_takes_is_accepted(changed):
    result = changed()
    assert (result.verdict, result.language, result.findings) == ("accepted", "triton", ()), result.detail


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({"statement": "break"}, "line 14: unsupported AST node type: Break"),
        ({"statement": "v = v.to(tl.float64)"}, "Loop-carried variable v"),
        ({"statement": "v = plain(v)"}, "Unsupported function referenced"),
        ({"options": "BLOCK=16, occupancy=2"}, "occupancy"),
    ],
)
def test_what_only_the_interpreter_would_run_is_a_compile_error(changed, parts, words):
    result = changed(**parts)
    assert result.verdict == "compile_error" and words in result.message, result.message


def test_each_config_that_compiles_must_be_right(changed):
    parts = {"options": "", "statement": "tl.static_assert(BLOCK > 2)"}
    tuned = "@triton.autotune([triton.Config(dict(BLOCK=size)) for size in {}], key=[])"
    assert changed(decorator=tuned.format((2, 16, 32)), **parts).verdict == "accepted"
    assert "power of 2" in changed(decorator=tuned.format((16, 17)), **parts).message
    pruned = (
        tuned.format((16, 4))[:-1] + ", prune_configs_by=dict(early_config_prune=lambda it, *a, **k: it[:1]))"
    )
    assert changed(decorator=pruned, **parts).verdict == "accepted"
    result = changed(decorator=tuned.format((16, 32, 64, 4, 128)), **parts)
    assert result.verdict == "wrong_answer" and "with twice's config {'BLOCK': 4}" in result.message


@pytest.mark.parametrize(
    ("option", "allocation", "verdict"),
    [
        ("", "zeros_like", "wrong_answer"),
        ("reset_to_zero=['y']", "zeros_like", "accepted"),
        ("reset_to_zero=['y']", "empty_like", "wrong_answer"),
    ],
)
def test_the_autotuners_trials_repeat_an_update(judge, double, option, allocation, verdict):
    tuned = f"@triton.autotune([triton.Config(dict(BLOCK=size)) for size in (16, 32)], key=[], {option})"
    entry = KERNEL.format(**PARTS | {"decorator": tuned, "options": "", "statement": "pass"})
    result = judge(entry.replace("tl.store", "tl.atomic_add").replace("empty_like", allocation), double)
    assert result.verdict == verdict, result.message


@pytest.mark.gpu
@pytest.mark.parametrize(("sizes", "verdict"), [((16, 32, 64), "accepted"), ((16, 4, 64), "wrong_answer")])
def test_a_gpu_checks_every_config_too(judge, double, sizes, verdict):
    tuned = f"@triton.autotune([triton.Config(dict(BLOCK=size)) for size in {sizes}], key=[])"
    entry = KERNEL.format(**PARTS | {"decorator": tuned, "options": "", "statement": "pass"})
    result = judge(entry, double, "cuda", "benchmark")
    assert result.verdict == verdict, result.message


def test_a_stray_access_is_an_error_and_padding_may_be_loaded(changed):
    result = changed(store_mask="i <= n")
    assert result.verdict == "runtime_error"
    assert "line 15: twice stores to element 7 of y, which has 7. That is past the end" in result.message
    result = changed(load_mask="None", statement="pass", options="BLOCK=256")
    assert result.verdict == "runtime_error" and "line 12: twice loads element 128 of x" in result.message
    result = changed(load_mask="i <= n", statement="pass")
    assert (result.verdict, result.findings) == ("accepted", ())


def test_a_race_is_a_wrong_answer_that_names_its_line(changed):
    result = changed(statement="tl.store(y, 2 * tl.load(x) + tl.program_id(0))")
    assert (result.verdict, rules_of(result, "warning")) == ("wrong_answer", {"race"})
    assert "line 14: twice stores to element 0 of y" in result.findings[0].message


@pytest.mark.parametrize(
    ("at_import", "in_call"), [("S = torch.empty(10**7)", ""), ("", "S = torch.empty(3)")]
)
def test_scratch_memory_is_poison(judge, double, at_import, in_call):
    entry = f"import torch\n{at_import}\ndef custom_kernel(data):\n    {in_call}\n"
    assert judge(f"{entry}    return 2 * data[0] + 0 * S[1]", double).verdict == "wrong_answer"


def test_the_entry_sees_a_gpu_wherever_its_code_runs(judge, double):
    entry = """
        import concurrent.futures, os, pathlib, sys, tempfile, torch
        from torch.utils._triton import has_triton

        TEXT = '''import torch\\ndef doubled(x):
            assert x.is_cuda and torch.cuda.is_available() and torch.accelerator.is_available()
            return 2 * x + torch.zeros(1, device="cuda")'''
        exec(TEXT, executed := {})
        os.chdir(tempfile.mkdtemp())
        pathlib.Path("written.py").write_text(TEXT)
        sys.path.insert(0, os.getcwd())
        from written import doubled

        SCHEMA = "(Tensor x) -> Tensor"
        library = torch.library.Library("mine", "FRAGMENT")
        library.define(f"plain{SCHEMA}")
        library.impl("plain", doubled, "CUDA")
        library.impl("plain", torch.neg, "CPU")
        custom = torch.library.custom_op("mine::custom", lambda x: -x, mutates_args=(), schema=SCHEMA)
        custom.register_kernel("cuda", doubled)
        pool = concurrent.futures.ThreadPoolExecutor(1)

        def custom_kernel(data):
            assert has_triton() and torch.version.cuda
            ways = [executed["doubled"], torch.ops.mine.plain, custom, torch.compile(doubled)]
            ways.append(lambda x: pool.submit(doubled, x).result())
            return sum(way(data[0]) for way in ways) / len(ways)
    """
    result = judge(entry, double, static_checks=False)
    assert result.verdict == "accepted", result.detail


def test_autocast_follows_cudas_rules(judge, double):
    entry = """
        import torch

        class Widened(torch.autograd.Function):
            @staticmethod
            @torch.amp.custom_fwd(device_type="cuda", cast_inputs=torch.float32)
            def forward(context, x):
                return x @ x

        def custom_kernel(data):
            eye = torch.eye(len(data[0]))
            with torch.autocast("cuda", enabled={}):
                low = eye.half()
                if torch.is_autocast_enabled():
                    assert (eye @ eye).dtype == low.sum(dtype=low.dtype).dtype == torch.float16
                    for result in (low.sum(), low.exp(), low.norm(), low[0].dot(eye[0]), Widened.apply(low)):
                        assert result.dtype == torch.float32
                return 2 * (eye @ data[0]).float()
    """
    assert judge(entry.format(True), double).verdict == "wrong_answer"
    assert judge(entry.format(False), double).verdict == "accepted"


def test_inductors_kernels_and_wrappers_run(judge, double):
    entry = """
        import torch
        from torch._C import _cuda_getCurrentRawStream as get_raw_stream
        from torch._inductor.async_compile import AsyncCompile

        double_in_place = AsyncCompile().triton("double_in_place", '''
        import triton, triton.language as tl
        from torch._inductor.runtime import triton_helpers, triton_heuristics
        from torch._inductor.runtime.hints import DeviceProperties
        triton_helpers.set_driver_to_gpu()

        @triton_heuristics.pointwise(
            size_hints={"x": 4096},
            filename=__file__,
            triton_meta={"signature": {}, "device": DeviceProperties("cuda", 0, 132, 90, warp_size=32)},
            inductor_meta={"grid_type": "Grid1D", "mutated_arg_names": ["y"]},
        )
        @triton.jit
        def double_in_place(y, xnumel, XBLOCK: tl.constexpr):
            i = tl.program_id(0) * XBLOCK + tl.arange(0, XBLOCK)
            tl.store(y + i, 2 * tl.load(y + i, i < xnumel), i < xnumel)
        ''')

        def custom_kernel(data):
            with torch.cuda._DeviceGuard(0):
                y = torch._C._dynamo.guards._empty_strided_cuda(tuple(data[0].shape), (1,), torch.float32)
                double_in_place.run(y.copy_(data[0]), len(y), stream=get_raw_stream(0))
            return y
    """
    result = judge(entry, double)
    assert (result.verdict, result.language) == ("accepted", "triton"), result.detail


@pytest.mark.parametrize(
    ("statement", "verdict", "words"),
    [
        (
            "hl.store(y, [tile.index + 1], doubled)",
            "runtime_error",
            "line 9: _helion_twice stores to element 7",
        ),
        ("y[tile] = hl.inline_triton('{0}[0]', (doubled,), doubled)", "compile_error", "line 9: "),
    ],
)
def test_a_fault_in_generated_code_is_put_at_the_entrys_line(judge, double, statement, verdict, words):
    result = judge(HELION.format(statement=statement), double, static_checks=False)
    assert result.verdict == verdict and words in result.message, result.message


def test_an_absent_library_is_not_the_entrys_fault(judge, double):
    result = judge(f"import deep_gemm.utils\n{DOUBLE_ENTRY}", double)
    assert result.verdict == "unsupported" and "package deep_gemm," in result.message
    forged = "class NeedsGpu(Exception):\n    pass\nraise NeedsGpu('no')\n"
    assert judge(forged + DOUBLE_ENTRY, double).verdict == "runtime_error"


def test_libraries_are_told_from_slips_helper_files_and_inventions(monkeypatch):
    libraries = ["cupy", "tilelang", "cutlass", "numba", "torchao", "flash_attn", "liger_kernel", "cuda"]
    others = ["tirton", "utils", "my_kernels", "triton.lang", "no_such_library", "torch"]
    monkeypatch.setattr("importlib.util.find_spec", {"torch": "installed"}.get)
    errors = (ModuleNotFoundError(name=name) for name in libraries + others)
    assert list(filter(None, map(missing_library, errors))) == libraries


@pytest.mark.parametrize(("version", "runs_on_gpu"), [("3.2.0", False), ("4.0.0", True)])
def test_a_triton_outside_the_range_is_unsupported(changed, judge, double, monkeypatch, version, runs_on_gpu):
    uncached = compatibility.why_triton_is_unsupported.__wrapped__
    monkeypatch.setattr(compatibility, "why_triton_is_unsupported", uncached)
    monkeypatch.setattr(importlib.metadata, "version", lambda name: version)
    result = changed()
    assert result.verdict == "unsupported" and version in result.message
    assert (uncached(on_gpu=True) is None) == runs_on_gpu
    assert judge(DOUBLE_ENTRY, double).verdict == "accepted"


def test_a_helion_that_cannot_be_imported_is_not_the_entrys_fault(judge, double, monkeypatch):
    versions = {"python": "3.12.3", "torch": "2.11.0", "helion": "1.5.2"}
    monkeypatch.setattr(compatibility, "installed_versions", lambda: versions)
    result = judge(HELION.format(statement="y[tile] = doubled"), double)
    assert result.verdict == "unsupported" and "helion==1.5.0" in result.message, result.message


def test_the_judge_shows_progress_but_does_not_wait_for_ever(monkeypatch):
    monkeypatch.setattr(waiting, "_REPORT_INTERVAL_S", 0)
    ours, theirs = map(Channel, socket.socketpair())
    shown = []

    def wait(*messages, timeout_s=5):
        for message in messages:
            theirs.send(message)
        return waiting.receive_with_progress(ours, [Done], timeout_s, "on N=7", shown.append)

    with contextlib.closing(ours), contextlib.closing(theirs):
        assert wait(Interpreting("twice", 3, 8), Done()) == Done()
        assert [(it.text, it.done, it.total) for it in shown] == [("interpreting twice on N=7", 3, 8)]
        with pytest.raises(TimeoutError):
            wait(Interpreting("twice", 4, 8), timeout_s=0.01)
        monkeypatch.setattr(waiting, "time", SimpleNamespace(monotonic=iter([0, 1e4]).__next__))
        with pytest.raises(Rejection) as raised:
            wait(Interpreting("twice", 5, 8))
        assert raised.value.verdict == "unsupported"
