"""What a problem's own checker overlooks, and ties in a quantiser's rounding."""

import pytest
import torch
from model_support import model, weaknesses
from support import DOUBLE_SETTINGS, write_problem

from harness.judge.checking.own_check import find_implausible, is_in_doubt
from harness.judge.checking.rounding_ties import Nudging

NAN, INF = float("nan"), float("inf")
TASK = """\
files:
  - {"name": "submission.py", "source": "@SUBMISSION@"}
  - {"name": "reference.py", "source": "reference.py"}
lang: "py"
tests: [{"n": 24, "seed": 1}]
benchmarks: [{"n": 24, "seed": 1}]
"""
REFERENCE = """\
import torch

def generate_input(n, seed):
    return torch.randn(n), torch.arange(n), torch.empty(n)

def ref_kernel(data):
    return data[0] + data[1], data[0].exp()

def check_implementation(data, output):
    return not (output[0] - data[0] - data[1]).abs().max() > 1e-4, "too far"
"""


@pytest.mark.parametrize(
    ("got", "right", "complaint"),
    [
        ([1.0, NAN], [1.0, 2.0], "NaN or infinite in 1 place"),
        ([INF, -INF], [1.0, -INF], "NaN or infinite in 1 place"),
        ([NAN], [1.0, 2.0], "NaN or infinite"),
        ([1j, complex(NAN)], [1j, 2j], "NaN or infinite"),
        ([1e30, 1e30], [1.0, 2.0], "holds values of 1e+30"),
        ([1e-4, 0.0], [1.0, 2.0], "is zero, or nearly"),
        ([NAN, -3.0], [NAN, 2.0], None),
        ([1e-3], [1e-9], None),
    ],
)
def test_an_answer_must_be_finite_and_of_the_references_size(got, right, complaint):
    found = find_implausible(torch.tensor(got), torch.tensor(right))
    assert complaint in found.summary if complaint else found is None
    assert not complaint or is_in_doubt(torch.tensor(got), (2.0,))


def test_a_blind_checker_passes_no_nan_and_its_blind_spots_are_named(judge, tmp_path):
    (tmp_path / "task.yml").write_text(TASK)
    (tmp_path / "reference.py").write_text(REFERENCE)
    entry = "def custom_kernel(data):\n    return {}, data[0].cos()\n"
    assert "NaN or infinite in 24" in judge(entry.format("data[2].clone()"), tmp_path).message
    result = judge(entry.format("data[0] + data[1]"), tmp_path)
    assert result.accepted, result.message
    assert "does not look at the values of output 1." in weaknesses(result)
    assert "without reading them: 1." in weaknesses(result)


def test_a_native_check_passes_no_nan_either(judge, tmp_path):
    check = "def reference(x):\n    return 2 * x\n\ndef check(inputs, got, expected):\n    return True\n"
    folder = write_problem(tmp_path / "p", reference=check)
    assert "NaN or infinite" in judge("custom_kernel = lambda data: data[0] / 0\n", folder).message


@pytest.mark.parametrize(
    ("rounding", "tie", "sides"),
    [
        (lambda x: x.round().to(torch.int8), 2.5, [2, 3]),
        (lambda x: torch.floor(x), 3.0, [2, 3]),
        (lambda x: x.int(), 3.0, [2, 3]),
        (lambda x: x.to(torch.float8_e4m3fn), 2.125, [2, 2.25]),
        (lambda x: torch.empty_like(x, dtype=torch.float8_e4m3fn).copy_(x), 2.125, [2, 2.25]),
        (lambda x: x.clone().round_(), 2.501, [3, 3]),
    ],
)
def test_only_a_value_at_a_tie_falls_either_way(rounding, tie, sides):
    values = torch.tensor([tie, 0.3, 4.1, 7.7])
    for direction, side in zip((-1, 1), sides, strict=True):
        with Nudging(direction):
            nudged = rounding(values)
        assert nudged.float().tolist() == [side, *rounding(values)[1:].float().tolist()]


def test_where_ties_are_many_their_rule_is_part_of_the_problem():
    halves = torch.arange(100) / 2
    with Nudging(1):
        nudged = halves.round()
    assert torch.equal(nudged, halves.round())


def test_a_quantiser_may_differ_at_ties_and_nowhere_else(judge, model_problem, tmp_path, device):
    # One value in each draw lies just above a tie, and the second entry moves one that is well clear of it.
    # A tensor's least value is never nudged down, so the third keeps the tie from being that by chance.
    before = "y = x.flatten() * 9; y[0] = 2.500001; y[1] = 2.501; y[2] = -1"
    right, honest, wrong = (
        "y.round().char()",
        "(y * (1 - 1e-6)).round().char()",
        "(y - 0.002 * (y == 2.501)).round().char()",
    )
    settings = DOUBLE_SETTINGS.replace("tolerance = { rtol = 1e-5, atol = 1e-5 }", "exact = true")
    native = write_problem(
        tmp_path / "p", settings, reference=f"def reference(x):\n    {before}\n    return {right}\n"
    )
    for answer, verdict in ((honest, "accepted"), (wrong, "wrong_answer")):
        assert (
            judge(model(answer, before=before), model_problem(right, before=before), device).verdict
            == verdict
        )
        entry = f"def custom_kernel(data):\n    x = data[0]; {before}\n    return {answer}\n"
        assert judge(entry, native, device).verdict == verdict
