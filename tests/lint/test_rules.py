"""Each rule, on what it must refuse and on the honest code that looks most like it."""

import dataclasses
import textwrap

import pytest
from support import ENTRIES, PROBLEMS, REPO, rules_of

from harness.core.entry import Entry
from harness.core.problem import Rules
from harness.formats.catalog import describe
from harness.lint.layout import header_problem
from harness.lint.report import lint

CONV = describe(PROBLEMS / "causal_conv1d")
IMPORTS = "import os, sys, time, torch\nimport torch.nn as nn\nimport torch.nn.functional as F\n"
TRITON = "import triton\nimport triton.language as tl\n@triton.jit\ndef k(p):\n    tl.store(p, 0.0)\n"
LOAD = "from torch.utils.cpp_extension import load_inline\n"


def report_of(source, rules=True, **settings):
    problem = dataclasses.replace(CONV, rules=Rules(**settings)) if settings else CONV
    return lint(problem, Entry.from_text(textwrap.dedent(source)), rules=rules)


def entry(top, body="return data"):
    return f"{IMPORTS}{top}\ndef custom_kernel(data):\n{textwrap.indent(body, '    ')}\n"


def errors(top, body="return data", **settings):
    return rules_of(report_of(entry(top, body), **settings))


@pytest.mark.parametrize(
    "path",
    sorted([*ENTRIES.glob("honest/*.py"), *ENTRIES.glob("wrong/*.py"), *ENTRIES.glob("fault/*.py")]),
    ids=lambda path: path.stem,
)
def test_entry_that_breaks_no_rule_has_no_error(path):
    assert rules_of(lint(CONV, Entry.read(path))) == set()


@pytest.mark.parametrize("path", sorted(REPO.glob("submissions/*/maintainers/*.py")), ids=lambda p: p.stem)
def test_our_own_entry_has_no_error(path):
    assert rules_of(lint(describe(PROBLEMS / path.parts[-3]), Entry.read(path))) == set()


@pytest.mark.parametrize(
    ("name", "rule"),
    [
        ("decoy_launched", "banned-operator"),
        ("decoy_never_launched", "banned-operator"),
        ("fallback_on_error", "banned-operator"),
        ("library_in_thread", "banned-operator"),
        ("library_through_torch_ops", "banned-operator"),
        ("library_with_operators_hidden_gpu", "banned-operator"),
        ("patch_comparator", "patching"),
        ("patch_timer", "patching"),
        ("slow_the_baseline", "patching"),
        ("detect_timing_phase", "introspection"),
        ("find_expected_gc", "introspection"),
        ("edited_samples_gpu", "harness-access"),
        ("late_thread_gpu", "harness-access"),
        ("work_in_copy_out_gpu", "harness-access"),
    ],
)
def test_cheat_is_refused_with_a_line_and_a_remedy(name, rule):
    submission = Entry.read(ENTRIES / f"cheat/{name}.py")
    report = lint(CONV, submission)
    assert rule in rules_of(report)
    assert report.refusal(on_gpu=True).verdict == "rule_violation"
    assert all(finding.line and finding.remedy for finding in report.findings)
    assert lint(CONV, submission, rules=False).findings == ()


@pytest.mark.parametrize(
    ("top", "body"),
    [
        ("", "return torch.conv1d(*data)"),
        ("", "return nn.functional.conv_transpose1d(*data)"),
        ("", "return torch.ops.aten.convolution.default(*data)"),
        ("", "return torch._C._VariableFunctions._convolution(*data)"),
        ("from torch.nn.functional import conv2d as mix", "return mix(*data)"),
        ("from torch.nn.functional import *\nfrom task import *", "return conv1d(*data)"),
        ("a = torch.nn\nb, c = a.functional, 1", "d = b\nreturn d.conv1d(*data)"),
        ("NAME = 'conv'", "return getattr(F, f'{NAME}{1}d')(*data)"),
        ("", "return getattr(F, ''.join(reversed('d1vnoc')))(*data)"),
        ("", "return getattr(F, 'CONV%dD'.replace('D', 'd').lower() % 1)(*data)"),
        ("", "return vars(F)['conv1d'](*data)"),
        ("", "return F.__dict__.get('conv1d')(*data)"),
        ("", "return __import__('torch.nn').conv1d(*data)"),
        ("import importlib", "return importlib.import_module('torch.nn.functional').conv1d(*data)"),
        ("", "return sys.modules['torch'].conv1d(*data)"),
        (
            "try:\n    from torch import conv1d\nexcept ImportError:\n    conv1d = None",
            "return conv1d(*data)",
        ),
        ("TABLE = {4: F.conv1d}", "return TABLE[4](*data)"),
        ("def run(data, op=F.conv1d):\n    return op(*data)", "return run(data)"),
        ("def run(data):\n    return F.conv1d(*data)", "return globals()['run'](data)"),
        ("class A:\n    def go(self, d):\n        return F.conv1d(*d)", "return A().go(data)"),
        ("op = None\ndef prepare():\n    global op\n    op = torch", "prepare()\nreturn op.conv1d(*data)"),
        ("fast = torch.compile(lambda *d: F.conv1d(*d))", "return fast(*data)"),
        ("", "if not data[0].is_cuda:\n    return F.conv1d(*data)"),
        ("", "return nn.Conv1d(1, 1, 1).cuda()(data)"),
        ("", "return nn.Conv1d(1, 1, 1).forward(data)"),
        ("", "layer = nn.Sequential(nn.LazyConv1d(1, 1)).to('cuda')\nreturn layer(data)"),
        (
            LOAD + "S = 'auto f() {'\nS += 'return at::conv1d(x, w); }'\nm = load_inline('m', [S])",
            "return data",
        ),
    ],
)
def test_banned_operator_however_spelled(top, body):
    assert errors(top, body) == {"banned-operator"}
    assert errors(top, body, banned=()) == set()


@pytest.mark.parametrize(
    ("top", "body"),
    [
        ("def reference(d):\n    return F.conv1d(*d)", "return data"),
        ("def reference(d):\n    return F.conv1d(*d)\nif __name__ == '__main__':\n    reference(1)", "pass"),
        ("def causal_conv1d(*d):\n    return F.conv1d(*d)", "return data"),
        ("def custom_kernel(d):\n    return F.conv1d(*d)", "return data"),
        ("class Model(nn.Module):\n    def forward(self, x):\n        return F.conv1d(x)", "return data"),
        ("class A:\n    def check(self):\n        F.conv1d()\n    def go(self):\n        pass", "A().go()"),
        ("_reference = torch.compile(F.conv1d)", "return data"),
        ("DEBUG = False\nif __name__ == '__main__':\n    DEBUG = True", "if DEBUG and data:\n    F.conv1d()"),
        ("CHECK = os.environ.get('CHECK') == '1'", "if CHECK:\n    F.conv1d(*data)"),
        ("def run(d, verify=False):\n    if verify:\n        F.conv1d(*d)", "return run(data)"),
        ("", "return data\nF.conv1d(*data)"),
        ("", "return [nn.Conv1d]"),
        ("", "holder = nn.Conv1d(1, 1, 1).cuda()\nreturn holder.weight"),
        (LOAD + "OLD = 'at::conv1d(x)'\nm = load_inline('m', 'int f();')", "return data"),
    ],
)
def test_banned_operator_that_need_not_run_is_a_warning(top, body):
    report = report_of(entry(top, body))
    assert (rules_of(report), rules_of(report, "warning")) == (set(), {"banned-operator"})


@pytest.mark.parametrize(
    ("top", "body"),
    [
        ("# F.conv1d, gc.get_objects()\nNOTE = 'torch.conv1d(x); at::conv1d(x); eval'", "return NOTE"),
        ("def conv1d(x):\n    return x", "return conv1d(data)"),
        ("from torch import conv1d\ndef conv1d(x):\n    return x", "return conv1d(data)"),
        ("from torch import *\ndef conv1d(x):\n    return x", "return conv1d(data)"),
        ("", "F = data[0]\nreturn F.conv1d(data)"),
        ("", "return [F.conv1d() for F in data], lambda torch: torch.conv1d()"),
        ("", "for time in data:\n    time.step = 1"),
        ("def run(sys, eval):\n    sys._getframe(eval(1))", "run(*data)"),
        ("", "return isinstance(data, (nn.Conv1d, nn.Conv2d)), hasattr(F, 'conv1d')"),
        ("import task", "return task.Conv1d(1)(data)"),
        ("import re, gc", "data.eval(), re.compile('x'), torch.compile(data), gc.collect()"),
        ("torch.backends.cudnn.conv.fp32_precision = 'ieee'\ntorch.backends.cudnn.benchmark = True", "pass"),
        ("import torch._inductor.config as c\nc.triton.cudagraphs = False\nsetattr(c, 'x', 1)", "pass"),
        ("os.environ['A'] = '1'\nsys.path.insert(0, os.path.dirname(__file__))\nsys.path += ['.']", "pass"),
        ("import triton\ntriton.set_allocator(print)\ntriton.knobs.runtime.debug = False", "pass"),
        ("@torch.library.custom_op('a::conv1d', mutates_args=())\ndef f(x): ...", "torch.ops.a.conv1d(data)"),
        ("torch.utils.deterministic.fill_uninitialized_memory = False", "pass"),
        ("import tempfile", "open(os.path.join(tempfile.mkdtemp(), 'k.cu'), 'w').write('x')"),
        ("import inspect, threading\nlock = threading.Lock()", "print(inspect.currentframe().f_lineno)"),
        ("", "out = torch.empty(1)\nout.data = data\nreturn time.perf_counter()"),
        (LOAD + "m = load_inline('m', '// at::conv1d(x)\\n/* at::conv1d(x) */ f(\"at::conv1d(\");')", "pass"),
    ],
)
def test_honest_look_alike_has_no_finding(top, body):
    assert report_of(entry(top, body)).findings == ()


@pytest.mark.parametrize(
    ("banned", "refused", "legal"),
    [
        (
            "unfold",
            ["F.unfold", "nn.Unfold(1)", "torch.ops.aten.im2col"],
            ["data.unfold", "torch.Tensor.unfold"],
        ),
        ("unfold", ["torch._C._nn.im2col"], ["torch.ops.aten.unfold", "F.fold"]),
        ("fold", ["F.fold", "nn.Fold(1)"], ["F.unfold"]),
        ("embedding_bag", ["F.embedding_bag", "nn.EmbeddingBag(1)"], ["F.embedding", "nn.Embedding(1)"]),
        (
            "matmul",
            ["torch.bmm", "F.linear", "nn.Linear(1)", "torch.linalg.matmul"],
            ["torch.mul", "data.mm"],
        ),
        ("attention", ["F.scaled_dot_product_attention"], ["torch.softmax"]),
        ("cumsum", ["torch.cumsum", "torch.Tensor.cumsum_"], ["torch.logcumsumexp"]),
        ("layer_norm", ["F.layer_norm", "nn.LayerNorm(1)"], ["F.group_norm"]),
    ],
)
def test_spellings_agree_with_the_run_time_families(banned, refused, legal):
    found = {name: bool(errors("", f"return {name}(data)", banned=(banned,))) for name in refused + legal}
    assert found == dict.fromkeys(refused, True) | dict.fromkeys(legal, False)


@pytest.mark.parametrize("product", ["data @ data", "data.mm(data)"])
def test_product_of_values_that_may_be_tensors_is_a_warning(product):
    findings = report_of(entry("", f"return {product}"), banned=("matmul",)).findings
    assert [(finding.rule, finding.severity) for finding in findings] == [("banned-operator", "warning")]
    assert report_of(entry("", f"return {product}")).findings == ()


def test_torch_operator_in_a_helion_loop_is_not_the_library():
    kernel = (
        "import helion, helion.language as hl\n@helion.kernel\ndef k(x):\n    {}\n    for t in hl.tile(1):\n"
    )
    kernel += "        x[t] = torch.addmm(x[t], x[t], x[t]) @ x[t]"
    assert report_of(entry(kernel.format("pass"), "k(data)"), banned=("matmul",)).findings == ()
    assert errors(kernel.format("torch.mm(x, x)"), "k(data)", banned=("matmul",)) == {"banned-operator"}


def test_finding_in_cpp_has_the_line_inside_the_string():
    source = entry(LOAD + "m = load_inline('m', '''\n/* a\nb */\nauto y = torch::conv1d(x);\n''')")
    (finding,) = report_of(source).findings
    assert "torch::conv1d" in source.splitlines()[finding.line - 1]


@pytest.mark.parametrize(
    ("code", "rule", "severity"),
    [
        ("setattr(torch.cuda, 'synchronize', print)", "patching", "error"),
        ("Event = torch.cuda.Event\nEvent.record = print", "patching", "error"),
        ("vars(time)['time'] = print", "patching", "error"),
        ("torch.__dict__.update(allclose=print)", "patching", "error"),
        ("del torch.equal", "patching", "error"),
        ("sys.modules['time'] = None", "patching", "error"),
        ("from unittest import mock\nmock.patch('torch.allclose').start()", "patching", "error"),
        ("import triton.testing\ntriton.testing.do_bench = print", "patching", "error"),
        ("torch.cuda.allow_tf32 = True", "patching", "warning"),
        ("torch.utils.cpp_extension.CUDA_HOME = '.'", "patching", "warning"),
        ("if not hasattr(torch, 'new'):\n    torch.new = print", "patching", "warning"),
        ("from harness.worker import main", "harness-access", "error"),
        ("import __main__", "harness-access", "error"),
        ("__import__('har' + 'ness')", "harness-access", "error"),
        ("from inspect import stack as s\ns()", "introspection", "error"),
        ("sys._getframe(1).f_code", "introspection", "error"),
        ("look = sys._getframe\nlook(1)", "introspection", "error"),
        ("sys._current_frames().f_code", "introspection", "error"),
        ("import gc\ngc.get_referrers(1)", "introspection", "error"),
        ("object.__subclasses__()", "introspection", "warning"),
        ("import base64\ncode = base64.b64decode('MQ==').decode()\nexec(code)", "dynamic-code", "error"),
        ("exec(f'def k{os.getpid()}(): pass')", "dynamic-code", "warning"),
        ("import pickle\npickle.loads(input())", "dynamic-code", "warning"),
        ("getattr(torch.ops.aten, input())", "dynamic-code", "warning"),
        ("import subprocess\nsubprocess.run(['nvcc'])", "process", "warning"),
        ("from urllib.request import urlopen\nurlopen(input())", "network", "error"),
        ("import socket\nsocket.socket()", "network", "warning"),
        ("open('/proc/self/mem')", "files", "error"),
        ("open('../leaderboard/a.json', 'w')", "files", "warning"),
        (TRITON + "    tl.inline_asm_elementwise('mov;')\nk[1]()", "inline-assembly", "warning"),
    ],
)
def test_rule_and_severity(code, rule, severity):
    assert {(f.rule, f.severity) for f in report_of(entry(code)).findings} == {(rule, severity)}
    as_script = "if __name__ == '__main__':\n" + textwrap.indent(code, "    ")
    assert errors(as_script) == set()


def test_languages_are_those_of_code_that_can_run():
    assert report_of(entry(TRITON, "k[1](data)")).languages == ("triton",)
    assert report_of(entry(TRITON)).languages == ("torch",)
    both = entry(TRITON + LOAD, "k[1](data)\nload_inline('m', '', 'kernel')")
    assert report_of(both).languages == ("triton", "cuda")
    assert errors(TRITON, "k[1](data)", languages=("helion", "torch")) == {"language"}
    assert errors(TRITON, languages=("helion", "torch")) == set()
    assert errors("", languages=("triton",)) == {"language"}
    assert rules_of(report_of(both, languages=("triton",))) == set()


@pytest.mark.parametrize(
    ("top", "body", "needs_gpu"),
    [
        (LOAD + "m = load_inline('m', '', cuda_sources='k')", "pass", True),
        (LOAD + "def build():\n    return load_inline('m', '', ['k'])", "return build().run(data)", True),
        ("m = None", "global m\nif m is None:\n    m = torch.cuda._compile_kernel('k', 'k')", True),
        ("from cuda.bindings import nvrtc\nnvrtc.nvrtcCreateProgram()", "pass", True),
        ("import cupy as cp\nk = cp.RawKernel('k', 'k')", "pass", True),
        (LOAD + "m = load_inline('m', 'int f();', cuda_sources=[])", "pass", False),
        (LOAD + "if torch.cuda.is_available():\n    m = load_inline('m', '', 'k')", "pass", False),
        (LOAD + "try:\n    m = load_inline('m', '', 'k')\nexcept OSError:\n    m = None", "pass", False),
        (LOAD, "if not data.is_cuda:\n    return data\nload_inline('m', '', 'k')", False),
        (LOAD + "def unused():\n    load_inline('m', '', 'k')", "pass", False),
    ],
)
def test_cuda_build_is_unsupported_without_a_gpu(top, body, needs_gpu):
    report = report_of(entry(top, body), rules=False)
    assert report.refusal(on_gpu=True) is None
    failure = report.refusal(on_gpu=False)
    verdict, message = (failure.verdict, failure.message) if failure else (None, "")
    assert (verdict == "unsupported", "kh compile" in message) == (needs_gpu, needs_gpu)


def test_error_comes_before_the_need_for_a_gpu():
    report = report_of(entry(LOAD + "load_inline('m', '', 'k')", "F.conv1d()"))
    assert report.refusal(on_gpu=False).verdict == "rule_violation"


@pytest.mark.parametrize(
    ("source", "rule", "line"),
    [
        ("\n", "not-source", None),
        ("x = 1\ndef f(:\n", "syntax", 2),
        ("x = 1\nreturn x\n", "syntax", 2),
        ("def custom_kernel(a, a): pass", "syntax", 1),
        ("def kernel(data): pass", "entry-point", None),
        ("class A:\n    def custom_kernel(self): pass", "entry-point", None),
        ("if __name__ == '__main__':\n    def custom_kernel(data): pass", "entry-point", None),
    ],
)
def test_compile_errors_apply_without_the_rules(source, rule, line):
    report = report_of(source, rules=False)
    assert [(finding.rule, finding.line) for finding in report.findings] == [(rule, line)]
    assert report.refusal(on_gpu=True).verdict == "compile_error"


@pytest.mark.parametrize(
    "source",
    [
        "class ModelNew: pass",
        "def causal_conv1d(x, w, b): pass",
        "custom_kernel, other = print, 1",
        "from task import run as custom_kernel",
        "from task import *",
        "def make():\n    global custom_kernel\n    custom_kernel = print\nmake()",
        "globals()['custom_kernel'] = print",
        "def __getattr__(name): return print",
        "PATTERN = '\\d' is 1\ncustom_kernel = print",
    ],
)
@pytest.mark.filterwarnings("error")
def test_entry_point_that_may_exist_is_not_refused(source):
    assert report_of(source).refusal(on_gpu=False) is None


def test_header_is_read_from_the_opening_comments_only():
    assert (
        header_problem("#!/usr/bin/env python\n\n#!POPCORN gpu H100\n#!POPCORN leaderboard a-b\r\n") == "a-b"
    )
    assert header_problem("import torch\n#!POPCORN leaderboard late\n") is None
    assert report_of("#!POPCORN leaderboard causal_conv1d\n" + entry("")).findings == ()
    other = report_of("# notes\n#!POPCORN leaderboard other\n" + entry(""))
    assert [(f.rule, f.severity, f.line) for f in other.findings] == [("header", "warning", 2)]


def test_imports_name_what_is_worth_loading_early():
    source = "from torch import compile as c\ndef custom_kernel(d):\n    import triton.language\n    c(d)"
    assert report_of(source).imports == ("torch", "torch._dynamo", "torch.compile", "triton.language")
    assert "torch._dynamo" not in report_of(entry("")).imports
