"""The bundled problems are proved, and weak ones fail for the right reason."""

import json

import pytest
from support import DOUBLE_ENTRY, DOUBLE_INPUTS, DOUBLE_SETTINGS, PROBLEMS, kh, write_problem

from harness.core.errors import ProblemError
from harness.core.problem import Tolerance
from harness.core.tasks import Verify
from harness.formats.catalog import describe, find_problem
from harness.run import verification
from harness.run.verification import filed_entries

BUNDLED = ["causal_conv1d", "dilated_conv1d", "masked_row_broadcast", "paged_kv_sum", "paged_kv_dequant"]
SAVE_WORK = {"zeros", "constant", "other-output"}
FAULTS = SAVE_WORK | {"unwritten-tail", "one-nan", "one-wrong-element", "scale-error"}
TWO_INPUTS = {
    "settings": DOUBLE_SETTINGS.replace('["x"]', '["x", "y"]'),
    "inputs": DOUBLE_INPUTS.replace("),)", "), torch.randn(N, generator=rng, device=rng.device))"),
}


def checked_by(check):
    return DOUBLE_SETTINGS.replace("tolerance = { rtol = 1e-5, atol = 1e-5 }", check)


def returning(expression, parameters="x"):
    return f"import torch\ndef reference({parameters}):\n    return {expression}\n"


def failed(report):
    assert report.passed == (not report.failures)
    return {proof.name for proof in report.proofs if not proof.passed}


@pytest.fixture
def verify(backends, tmp_path):
    def run(path=None, **files):
        return backends("cpu").run(Verify(describe(path or write_problem(tmp_path / "p", **files))))

    return run


@pytest.mark.parametrize("name", BUNDLED)
def test_bundled_problem_is_proved(backends, device, name):
    report = backends(device).run(Verify(describe(PROBLEMS / name)))
    assert report.failures == []
    # On a GPU the headroom, and so its warning, depends on the algorithm that cuDNN picks.
    assert [warning for warning in report.warnings if device == "cpu" or "rounding" not in warning] == []
    assert report.benchmarks_covered == (device == "cuda")
    assert {proof.name for proof in report.proofs if "planted" in proof.message} == FAULTS


@pytest.mark.parametrize(
    ("files", "expected", "said"),
    [
        pytest.param(
            {"reference": returning("1e-8 * x")},
            FAULTS - {"one-nan"} | {"depends-on-inputs"},
            "The check accepts zeros for the output on test case N=7",
            id="values below atol",
        ),
        pytest.param(
            {"reference": returning("100 + 1e-5 * x")},
            {"constant", "other-output", "depends-on-inputs"},
            "accepts a constant",
            id="nearly constant",
        ),
        pytest.param(
            {"reference": returning("0 * x")},
            SAVE_WORK | {"depends-on-inputs"},
            "It is right to return zeros for the output on every case",
            id="always zero",
        ),
        pytest.param(
            {"reference": returning("torch.cat([x, 1e-9 * x[:3]])")},
            {"unwritten-tail"},
            "accepts an unwritten tail",
            id="tiny tail",
        ),
        pytest.param(
            {"settings": checked_by("tolerance = { rtol = 0.03 }")},
            {"scale-error"},
            "accepts a scale error",
            id="loose rtol",
        ),
        pytest.param(
            {"settings": checked_by("tolerance = { rtol = 1e-12 }"), "reference": returning("x / 3")},
            {"reference-passes"},
            "Widen the tolerance",
            id="tighter than float32",
        ),
        pytest.param({"reference": returning("x.log()")}, {"finite"}, "NaN or infinity", id="not finite"),
        pytest.param(
            TWO_INPUTS | {"reference": returning("2 * x", "x, y")},
            {"depends-on-inputs"},
            "An entry could ignore y:",
            id="unused tensor",
        ),
        pytest.param(
            TWO_INPUTS
            | {"inputs": DOUBLE_INPUTS.replace("),)", "), 3)"), "reference": returning("3 * x", "x, y")},
            {"depends-on-inputs"},
            "An entry could ignore y:",
            id="unused number",
        ),
        pytest.param(
            {"inputs": "import torch\ndef generate(rng, N):\n    return (torch.arange(1.0, N + 1),)\n"},
            {"other-output"},
            "It is right to return another input's answer",
            id="same inputs every time",
        ),
        pytest.param(
            {"inputs": "import os, torch\ngenerate = lambda rng, N: (torch.tensor([*os.urandom(N)]) / 9,)"},
            {"reference-passes"},
            "draw every random value from the seeded generator",
            id="ignores the seed",
        ),
        pytest.param(
            {"reference": returning("2 * x, 1e-8 * x")},
            FAULTS - {"one-nan"},
            "zeros for the output's tensor 1",
            id="weak second output",
        ),
        pytest.param(
            {
                "settings": DOUBLE_SETTINGS + 'gradients = ["x"]\n',
                "reference": returning("x.detach() + 1e-8 * x"),
            },
            FAULTS - {"one-nan"},
            "zeros for the gradient of x",
            id="weak gradient",
        ),
    ],
)
def test_weak_problem_fails(verify, files, expected, said):
    report = verify(**files)
    assert failed(report) == expected
    assert said in " ".join(report.failures)


def test_zeros_may_be_right_on_a_test_but_not_on_a_timed_shape(verify, tmp_path):
    reference = returning("x * (len(x) != 64)")
    assert verify(reference=reference).passed
    timed = write_problem(tmp_path / "timed", DOUBLE_SETTINGS.replace("4096", "64"), reference=reference)
    assert failed(verify(timed)) == SAVE_WORK


def test_a_problem_that_is_computed_in_16_bits_gets_a_larger_scale_error(verify, tmp_path):
    for rtol, expected in ((0.03, set()), (0.06, {"scale-error"})):
        settings = checked_by(f'tolerance = {{ rtol = {rtol} }}\ncomputed_in = "bfloat16"')
        folder = write_problem(tmp_path / str(rtol), settings.replace("schema = 1", "schema = 3"))
        assert failed(verify(folder)) == expected


def test_integer_and_boolean_outputs_are_proved(verify):
    report = verify(settings=checked_by("exact = true"), reference=returning("x.argsort(), x > 0"))
    assert report.failures == []
    assert {proof.name for proof in report.proofs if "cannot show" in proof.message} == {
        "one-nan",
        "scale-error",
    }


def test_headroom_and_suggestion_follow_the_rounding_error(verify):
    # In float32, 1 + x / 3 is rounded twice, to a value near 1.
    settings = checked_by("tolerance = { rtol = 1e-2, rms = 1e-2 }")
    (row,) = verify(settings=settings, reference=returning("1 + x / 3")).headroom
    assert row.dtype == "float32"
    assert 2**-27 < row.rounding_error < 2**-24
    assert row.factor == pytest.approx(1e-2 / row.rounding_error)
    assert row.suggested == Tolerance(rtol=2e-6, rms=2e-6)


@pytest.mark.parametrize(
    ("tol", "passing"), [(1e-5, set()), (1e-3, {"tf32", "float16"}), (9e-3, {"tf32", "float16", "bfloat16"})]
)
def test_lower_precisions_pass_as_the_tolerance_widens(verify, tol, passing):
    report = verify(settings=checked_by(f"tolerance = {{ rtol = {tol}, atol = 1e-7 }}"))
    assert {row.precision for row in report.shortcuts if row.cases_passed == row.cases == 2} == passing


def test_warnings_do_not_fail_a_problem(verify):
    report = verify(
        settings=checked_by("exact = true").replace("N = 7", "N = 128").replace('["x"]', '["x", "y"]'),
        inputs=DOUBLE_INPUTS.replace("),)", "), torch.full((N,), 0.3))"),
        reference=returning("x * y + x", "x, y"),
    )
    assert report.passed
    constant, thin, not_ragged = report.warnings
    assert "y are the same on every call" in constant
    assert "may fail. Try rtol=" in thin
    assert "ragged" in not_ragged


def test_a_case_that_does_not_raise_as_declared_is_a_problem_error(verify):
    with pytest.raises(ProblemError, match="must raise ValueError, but the reference does not"):
        verify(settings=DOUBLE_SETTINGS.replace("N = 7", 'N = 7, raises = "ValueError"'))


GPUMODE_SETTINGS = """
files: [{name: submission.py, source: "@SUBMISSION@"}, {name: reference.py, source: reference.py}]
lang: py
tests: [{size: 67, seed: 1}]
benchmarks: [{size: 4096, seed: 2}]
"""
GPUMODE_REFERENCE = """
import torch

def generate_input(size, seed):
    return torch.randn(size, generator=torch.Generator().manual_seed(seed)), torch.empty(size)

def ref_kernel(data):
    return torch.div(data[0], 3, out=data[1])

def check_implementation(data, got):
    wanted = ref_kernel(data)
    return bool({condition}), "they differ"
"""


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("((got - wanted).abs() <= 1e-4).all()", set()),
        ("not ((got - wanted).abs() > 1e-4).any()", set()),
        ("((got - wanted).abs() > 1e-4).sum() < 2 and not got.isnan().any()", {"one-wrong-element"}),
        ("False", {"reference-passes"}),
    ],
)
def test_a_problems_own_checker_is_put_to_the_proof(verify, tmp_path, condition, expected):
    (tmp_path / "task.yml").write_text(GPUMODE_SETTINGS)
    (tmp_path / "reference.py").write_text(GPUMODE_REFERENCE.format(condition=condition))
    report = verify(tmp_path)
    assert failed(report) == expected
    if not expected:
        (row,) = report.headroom
        assert row.tolerance is None and 2**10 <= row.factor <= 2**13


KERNELBENCH = """
import torch

class Model(torch.nn.Module):
    def __init__(self, size):
        super().__init__()
        self.linear = torch.nn.Linear(size, size)

    def forward(self, x):
        return {expression}

def get_inputs():
    return [torch.rand(5, 33)]

def get_init_inputs():
    return [33]
"""


def test_kernelbench_model_is_proved_with_its_headroom(verify, tmp_path):
    (tmp_path / "model.py").write_text(KERNELBENCH.format(expression="self.linear(x)"))
    report = verify(tmp_path / "model.py")
    assert report.failures == []
    assert report.benchmarks_covered and report.headroom[0].factor > 100


def test_kernelbench_model_that_forgets_its_input_fails(verify, tmp_path):
    (tmp_path / "model.py").write_text(KERNELBENCH.format(expression="self.linear(x).softmax(1).sum(1)"))
    assert failed(verify(tmp_path / "model.py")) >= {"constant", "other-output", "depends-on-inputs"}


ROUTER = {
    "settings": checked_by("exact = true").replace("N = 7", "N = 67"),
    "inputs": DOUBLE_INPUTS.replace("),)", ").bfloat16(),)"),
}
ANY_ORDER = """
def check(inputs, got, expected):
    (x,) = inputs
    is_in_range = 0 <= got.min() and got.max() < len(x)
    return bool(is_in_range) and len(got.unique()) == 30 and torch.equal(x[got], x[expected])
"""


@pytest.mark.parametrize(
    ("files", "failures", "warning"),
    [
        ({"reference": returning("x.topk(30).indices")}, {"ties"}, None),
        ({"reference": returning("x.float().argsort(descending=True)")}, {"ties"}, None),
        ({"reference": returning("torch.compile(lambda: x.topk(30)[1], backend='eager')()")}, {"ties"}, None),
        ({"reference": returning("x.topk(30).indices") + ANY_ORDER}, set(), None),
        ({"reference": returning("x.topk(30).values")}, set(), None),
        (
            {"reference": returning("x.topk(30).indices"), "inputs": DOUBLE_INPUTS},
            set(),
            "None was drawn here",
        ),
        ({"reference": returning("x.argsort(stable=True)")}, set(), "give that rule for ties"),
    ],
    ids=["topk", "argsort", "compiled", "own check", "values only", "float32", "stable"],
)
def test_indices_that_depend_on_the_order_of_ties_are_found(verify, files, failures, warning):
    report = verify(**ROUTER | files)
    assert failed(report) == failures
    assert all("depend on the order of ties" in failure for failure in report.failures)
    assert [warning in it for it in report.warnings if "order of ties" in it] == ([True] if warning else [])


def test_a_rule_for_ties_in_the_statement_is_enough_where_torch_keeps_it(verify, tmp_path):
    folder = write_problem(tmp_path / "p", **ROUTER, reference=returning("x.view(-1, 1).argmax() + x.gt(0)"))
    assert "indices from argmax" in " ".join(verify(folder).warnings)
    (folder / "README.md").write_text("A tie goes to the lowest index.")
    assert "argmax" not in " ".join(verify(folder).warnings)


def file_entries(folder, entries):
    for name, source in entries.items():
        (folder / "entries" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "entries" / name).write_text(source)


def test_filed_entries_must_get_their_verdicts_and_are_no_part_of_the_problem(backends, tmp_path):
    folder = write_problem(tmp_path / "problems" / "double")
    without = find_problem("double", tmp_path)
    entries = {
        "README.md": "Notes are left alone.",
        "accepted/folder/submission.py": DOUBLE_ENTRY,
        "accepted/on_gpu.cu": 'extern "C" void custom_kernel(const float* x, float* out) {}',
        "wrong_answer/is_right.py": DOUBLE_ENTRY,
        "wrong_answer/squares.py": DOUBLE_ENTRY.replace("+", "*"),
    }
    file_entries(folder, entries)
    assert find_problem("double", tmp_path) == without
    report = verification.verify(backends("cpu"), without, tmp_path)
    assert {proof.name: proof.passed for proof in report.proofs if "/" in proof.name} == {
        "entries/accepted/folder": True,
        "entries/wrong_answer/is_right.py": False,
        "entries/wrong_answer/squares.py": True,
    }
    assert "is_right.py gets accepted, not wrong_answer" in report.failures[0]
    assert "entries/accepted/on_gpu.cu was not run here" in report.warnings[-1]


@pytest.mark.parametrize(
    ("entries", "said"),
    [
        ({"wrong-answer/a.py": DOUBLE_ENTRY}, "Did you mean 'wrong_answer'"),
        ({"a.py": DOUBLE_ENTRY}, "a.py is not a folder named for a verdict"),
        ({"compile_error/a.py": ""}, "a.py is not an entry. The file is empty"),
        ({"accepted/notes/a.txt": "a"}, "a folder with no entry point"),
    ],
)
def test_a_misfiled_entry_is_not_passed_over(tmp_path, entries, said):
    file_entries(tmp_path, entries)
    with pytest.raises(ProblemError, match=said):
        list(filed_entries(tmp_path))


def test_command_exits_1_for_a_weak_problem(tmp_path):
    write_problem(tmp_path / "problems" / "weak", reference=returning("1e-8 * x"))
    finished = kh("verify", "weak", "--device", "cpu", "--json", cwd=tmp_path)
    report = json.loads(finished.stdout)
    assert (finished.returncode, report["schema"], report["passed"]) == (1, 1, False)
    assert any("accepts zeros" in failure for failure in report["failures"])


def test_command_exits_3_for_a_broken_problem(tmp_path):
    write_problem(tmp_path / "problems" / "broken", settings="colour = 1\n" + DOUBLE_SETTINGS)
    finished = kh("verify", "broken", "--json", cwd=tmp_path)
    assert finished.returncode == 3
    assert "'colour' is not a known key" in json.loads(finished.stdout)["error"]


@pytest.mark.parametrize(
    ("answer", "is_finite"),
    [("2 * x", True), ("-2 * x", False), ("0 * x + x", False)],
    ids=["kept", "other", "nan"],
)
def test_an_infinity_passes_only_if_the_inputs_hold_it(verify, answer, is_finite):
    masked = DOUBLE_INPUTS.replace("),)", ").index_fill(0, torch.tensor(1), -torch.inf),)")
    assert ("finite" not in failed(verify(inputs=masked, reference=returning(answer)))) == is_finite


@pytest.mark.parametrize(
    ("baseline", "said"),
    [("x * x", None), ("x * x + 1", "of the output are wrong"), ("x * x.detach()", "gradient of x")],
)
def test_a_baseline_must_pass_where_it_is_timed(verify, baseline, said):
    # The benchmark is also a test, since only those are verified on the CPU.
    settings = DOUBLE_SETTINGS.replace("schema = 1", "schema = 2").replace("4096", "64")
    settings += 'gradients = ["x"]\n[score]\ntimed = "both"\n'
    only_when_timed = f"def baseline(x):\n    assert len(x) == 64\n    return {baseline}\n"
    report = verify(settings=settings, reference=returning("x * x") + only_when_timed)
    (proof,) = (it for it in report.proofs if it.name == "baseline-passes")
    assert failed(report) == ({"baseline-passes"} if said else set())
    assert (said or "passes the check on 1 benchmark") in proof.message
