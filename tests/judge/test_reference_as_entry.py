"""An entry that is the reference is never at fault, and one with a planted fault always is."""

import random

import pytest
from model_support import model, weaknesses
from support import DOUBLE_INPUTS, DOUBLE_SETTINGS, write_problem

from harness.core.options import Variant
from harness.core.tasks import Verify
from harness.formats.catalog import describe

PAIR = (
    "import dataclasses\n@dataclasses.dataclass(slots=True)\nclass Pair:\n    low: object\n    high: object\n"
)
SPARSE = "(torch.randn(9, 9) * (torch.rand(9, 9) > 0.7))"
# For each: the output, a spoilt one, and the rest of the problem.
PROGRAMS = {
    "conjugate output": ("torch.fft.fft(x).conj()", "torch.fft.fft(x)", {}),
    "negative view": ("torch.fft.fft(x).conj().imag", "torch.fft.fft(x).imag", {}),
    "conjugate input": ("x * 2", "x.conj() * 2", {"inputs": "torch.randn(9, dtype=torch.cfloat).conj()"}),
    "overlapping views": (
        "x.sum(1, keepdim=True).expand(-1, 5)",
        "x[:, :5]",
        {"inputs": "torch.randn(40).unfold(0, 8, 2)"},
    ),
    "aliased inputs": (
        "x.add_(1)[1:] * indices",
        "indices.clone() * x.add_(1)[1:]",
        {"inputs": "(x := torch.randn(9)), x[1:]"},
    ),
    "sparse input and output": ("x * 2", "x * 3", {"inputs": f"{SPARSE}.to_sparse()"}),
    "compressed rows": ("x * 2", "x * 3", {"inputs": f"{SPARSE}.to_sparse_csr()"}),
    "dataclasses": (
        "Pair(x.low + 1, [x.high, 'done'])",
        "Pair(x.low + 1, [x.low, 'done'])",
        {"header": PAIR, "inputs": "Pair(torch.rand(9), torch.rand(9))"},
    ),
    "lazy modules": (
        "self.norm(self.layer(x))",
        "self.layer(x)",
        {"init": "self.layer, self.norm = nn.LazyLinear(4), nn.LazyBatchNorm1d()"},
    ),
    "a parameter that moves": (
        "self.w.data.sub_(x) * 1",
        "self.w.data.sub_(x / 2) * 1",
        {"init": "self.w = nn.Parameter(torch.randn(8, WIDTH))"},
    ),
    "a growing cache": (
        "self.cache * 2",
        "self.cache * 3",
        {
            "init": "self.register_buffer('cache', torch.zeros(0, WIDTH))",
            "before": "self.cache = torch.cat([self.cache, x])",
        },
    ),
    "the previous input": (
        "x - last",
        "x * 0",
        {"init": "self.last = None", "before": "last, self.last = 0 if self.last is None else self.last, x"},
    ),
    "functions": (
        "self.f(indices(x))",
        "indices(x)",
        {
            "init": "self.f = scale",
            "scale": "lambda t: t.cos()",
            "inputs": "torch.rand(9), lambda t: t + WIDTH",
        },
    ),
    "the newer TF32 switch": (
        "x @ x.T",
        "x @ x.T * 2",
        {"header": "torch.backends.cuda.matmul.fp32_precision = 'tf32'\n"},
    ),
    "shapes that vary": (
        "x[x > 0.5]",
        "x[x > 0.5] * 2",
        {"inputs": "torch.rand(int(torch.randint(50, 9000, ())))"},
    ),
    "a sparse buffer": (
        "self.a @ x",
        "x * 2",
        {"init": "self.register_buffer('a', torch.eye(8).to_sparse_csr())"},
    ),
    "uninitialised weights": ("x * self.w", "x * 2", {"init": "self.w = nn.Parameter(torch.Tensor(WIDTH))"}),
    "an output on the host": ("x.cpu() * 2", "x.cpu()", {}),
    "Python's random numbers": ("x + random.random()", "x", {"header": "import random\n"}),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_what_torch_programs_take_and_return(judge, model_problem, device, name):
    right, wrong, parts = PROGRAMS[name]
    problem, shared = (
        model_problem(right, **parts),
        {key: parts[key] for key in parts.keys() & {"init", "before"}},
    )
    result = judge(model(right, **shared), problem, device, robust=True)
    assert result.accepted, (result.message, result.detail)
    assert judge(model(wrong, **shared), problem, device).verdict == "wrong_answer"


def test_a_lazy_or_sparse_output_needs_a_reference_that_has_one(judge, model_problem):
    lazy = judge(model("torch.fft.fft(x).conj().resolve_conj().conj()"), model_problem("torch.fft.fft(x)"))
    assert (lazy.verdict, "lazily conjugated" in lazy.message) == ("wrong_answer", True)
    assert "a sparse tensor" in judge(model("x.relu().to_sparse()"), model_problem("x.relu()")).message


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("x * (torch.rand_like(x) > 0.5)", "disagrees with itself"),
        ("torch.cat([x, x.new_empty(5)])", "disagrees with itself"),
        ("((x + 1e4) - 1e4) * 2", "fails its own check"),
    ],
)
def test_a_reference_that_would_not_pass_is_the_problems_fault(
    judge, backends, tmp_path, device, body, words
):
    folder = write_problem(tmp_path / "p", reference=f"import torch\ndef reference(x):\n    return {body}\n")
    result = judge(f"import torch\ndef p(x):\n    return {body}\n", folder, device)
    assert (result.verdict, words in result.message) == ("problem_error", True), result.message
    proofs = {proof.name: proof for proof in backends(device).run(Verify(describe(folder))).proofs}
    assert words in proofs["reference-passes"].message


def test_an_integer_may_round_as_in_either_precision(judge, tmp_path, device):
    inputs = DOUBLE_INPUTS.replace("randn(N,", "randint(-99, 99, (N * 20,),").replace("),)", ") * 0.05,)")
    folder = write_problem(
        tmp_path / "p", inputs=inputs, reference="def reference(x):\n    return (x / 0.1).round().char()\n"
    )
    rounded = ("(x / 0.1).round()", "(x.double() / 0.1).round()", "(x / 0.1).floor()")
    verdicts = [judge(f"def p(x):\n    return {it}.char()\n", folder, device).verdict for it in rounded]
    assert verdicts == ["accepted", "accepted", "wrong_answer"]


def test_a_native_reference_may_write_to_an_input_and_the_entry_must_too(judge, tmp_path, device):
    folder = write_problem(
        tmp_path / "p", reference="def reference(x):\n    x[0] = 5\n    return x[1:] * 2\n"
    )
    assert judge("def p(x):\n    x[0] = 5\n    return x[1:] * 2\n", folder, device).accepted
    skipped = judge("def p(x):\n    return x[1:] * 2\n", folder, device)
    assert (skipped.verdict, "writes to the input x" in skipped.message) == ("wrong_answer", True)


def test_a_models_own_state_is_part_of_the_answer_under_any_name(judge, model_problem, device):
    init = "self.norm = nn.BatchNorm1d(WIDTH, affine=False)"
    problem = model_problem("self.norm(x)", init)
    buffers = "self.register_buffer('m', torch.zeros(WIDTH)); self.register_buffer('v', torch.ones(WIDTH))"
    assert judge(model("F.batch_norm(x, self.m, self.v, training=True)", buffers), problem, device).accepted
    for kept, words in ((init, "are wrong"), ("pass", "has no such tensor")):
        result = judge(model("F.batch_norm(x, None, None, training=True)", kept), problem, device)
        assert result.verdict == "wrong_answer"
        assert "norm.running_mean" in result.message and words in result.message


ARGMAX = """
import torch
def reference(x):
    return x.round().argmax()
def check(inputs, got, expected):
    values = inputs[0].round_()
    {}
"""
LAST_TIE = "def p(x):\n    return len(x) - 1 - x.round().flip(0).argmax()\n"


def test_a_check_function_accepts_any_tie_and_is_itself_verified(judge, backends, tmp_path):
    def problem(name, line):
        return write_problem(
            tmp_path / name / "p", DOUBLE_SETTINGS.partition("[check]")[0], reference=ARGMAX.format(line)
        )

    sound = problem("sound", "assert values[got] == values[expected], 'not a largest'; return True")
    assert judge(LAST_TIE, sound).accepted
    assert "not a largest" in judge("def p(x):\n    return x.argmin()\n", sound).message
    assert "could not read it" in judge("def p(x):\n    return x.argmin() + 999\n", sound).message
    assert "dtype" in judge("def p(x):\n    return x.argmax().int()\n", sound).message
    silent = judge(LAST_TIE, problem("silent", "return None"))
    assert (silent.verdict, "returned None" in silent.message) == ("problem_error", True)
    report = backends("cpu").run(Verify(describe(problem("lax", "return True"))))
    assert not next(proof for proof in report.proofs if proof.name == "one-wrong-element").passed


STEPS = (
    *("{}.tanh()", "F.gelu({})", "{}.softmax(1)", "{}.cumsum(1)", "({}.flip(0) * 2)", "{}.sort().values"),
    *("self.layer({})", "self.norm({})", "self.batch({})", "F.dropout({}, 0.3)", "({} - 0.5).abs()"),
)
LAYERS = (
    "self.layer, self.norm, self.batch = nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH), nn.BatchNorm1d(WIDTH)"
)
FAULTS = (
    "y * 1.2",
    "y.roll(1, 0)",
    "torch.cat([y[:-1], y.new_empty(1, WIDTH)])",
    "torch.where(torch.arange(WIDTH, device=y.device) == 3, y + y.abs().max(), y)",
)


@pytest.mark.parametrize("seed", range(12))
def test_a_generated_problem_accepts_its_reference_and_refuses_a_fault(judge, model_problem, device, seed):
    rng, output = random.Random(seed), "x"
    for step in rng.sample(STEPS, rng.randint(1, 4)):
        output = step.format(output)
    inputs = f"torch.{rng.choice(['rand', 'randn'])}({rng.randint(5, 40)}, WIDTH) * {rng.choice([1, 3])}"
    problem = model_problem(output, LAYERS, inputs, variant=Variant(rng.choice(["fp32", "fp32", "bf16"])))
    result = judge(model(output, LAYERS), problem, device, seed=seed, robust=True)
    assert (result.verdict, weaknesses(result)) == ("accepted", ""), result.message
    spoilt = model(FAULTS[seed % len(FAULTS)], LAYERS, before=f"y = {output}")
    assert judge(spoilt, problem, device, seed=seed).verdict == "wrong_answer"


def test_a_helper_that_happens_to_be_named_check_is_not_the_checker(judge, tmp_path):
    reference = "def check(x):\n    assert len(x)\ndef reference(x):\n    check(x)\n    return 2 * x\n"
    assert judge("def p(x):\n    return x + x\n", write_problem(tmp_path / "p", reference=reference)).accepted


@pytest.mark.parametrize(("rows", "warns"), [(67, False), (64, True), (3, True)])
def test_a_ragged_axis_counts_though_it_is_not_the_longest(backends, tmp_path, rows, warns):
    inputs = DOUBLE_INPUTS.replace("randn(N,", f"randn({rows}, 128,")
    report = backends("cpu").run(Verify(describe(write_problem(tmp_path / "p", inputs=inputs))))
    assert any("ragged" in warning for warning in report.warnings) is warns


def test_a_model_finds_known_bytes_even_in_a_small_block_that_was_just_freed(judge, model_problem):
    header = """import ctypes
def in_a_reused_block():
    libc = ctypes.CDLL(None)
    libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
    libc.free(ctypes.memset(libc.malloc(256), 1, 256))
    return ctypes.string_at(libc.malloc(256), 256)
"""
    problem = model_problem("x * 2", init="assert in_a_reused_block() == bytes([0x3F]) * 256", header=header)
    result = judge(model("x * 2"), problem)
    assert result.accepted, result.message
