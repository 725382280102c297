"""What the reference's own rounding excuses, and what is said of an answer that only rounding spoilt."""

import itertools
import math

import pytest
import torch
from model_support import model

from harness.core.options import Variant
from harness.core.problem import Check, Tolerance
from harness.judge.checking import rough_reference
from harness.judge.checking.elements import Expected, Mismatch, compare, is_well_within, wrong_elements
from harness.judge.checking.near_miss import with_rounding_hint
from harness.judge.checking.rough_reference import compare_with_rough

CHECK = Check({"default": Tolerance(1e-4, 1e-4)})


def passes(got, rough, accurate):
    return compare_with_rough(got.float(), rough.float(), lambda: accurate, CHECK, explain=True) is None


def normal(seed, count=100_000):
    return torch.randn(count, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


@pytest.mark.parametrize("count", [200, 20_000, 300_000])
@pytest.mark.parametrize("last_step", [torch.clone, torch.relu, torch.sigmoid])
def test_an_entry_as_accurate_as_the_reference_passes(monkeypatch, count, last_step):
    monkeypatch.setattr(rough_reference, "_SAMPLED_ELEMENTS", 30_000)
    true = normal(0, count) * 8
    rough, same, worse = (
        last_step(true + size * normal(seed, count)) for seed, size in enumerate((5e-3, 5e-3, 0.2), 1)
    )
    accurate = last_step(true)
    assert [passes(got, rough, accurate) for got in (accurate, same, worse)] == [True, True, False]


@pytest.mark.parametrize("relative_error", [1e-6, 1e-3])
def test_the_error_of_large_values_does_not_excuse_small_ones(relative_error):
    accurate = (normal(0) * 6).exp()
    rough = accurate * (1 + relative_error * normal(1))
    assert passes(accurate, rough, accurate)
    assert not passes(
        torch.where((accurate > 1) & (accurate < 100), accurate * 1.05, accurate), rough, accurate
    )


def test_one_stray_element_excuses_only_itself():
    accurate = normal(0)
    rough = accurate.clone()
    rough[7] += 0.3
    assert passes(accurate, rough, accurate)
    assert not passes(
        torch.where((accurate - accurate[7]).abs() < 0.01, accurate + 0.02, accurate), rough, accurate
    )


def test_a_more_accurate_argmax_passes(judge, model_problem, device):
    problem = model_problem("(x + 1e5).argmax(1)", inputs="torch.rand(64, WIDTH) / 50")
    assert judge(model("x.argmax(1)"), problem, device).accepted
    assert judge(model("x.argmin(1)"), problem, device).verdict == "wrong_answer"


def test_a_near_miss_names_the_rounding_and_a_tolerance_that_passes(judge, model_problem, device):
    arguments = ("x @ x.T", "pass", "torch.randn(64, 256)")
    entry = model("x.half().float() @ x.T.half().float()")
    result = judge(entry, model_problem(*arguments), device, seed=1)
    assert result.verdict == "wrong_answer"
    assert (
        f"TF32 or float16 rounding, and this call would pass with --tolerance {result.passing_tolerance:g}"
        in result.message
    )
    for factor, passing in ((1, True), (0.05, False)):
        looser = model_problem(*arguments, variant=Variant(tolerance=factor * result.passing_tolerance))
        assert judge(entry, looser, device, seed=1).accepted is passing


def test_a_bug_is_not_put_down_to_rounding():
    right = normal(0).float()
    spoilt = right.clone()
    spoilt[:3] += 0.05

    def hint(got):
        return with_rounding_hint(Mismatch("wrong"), got, right, adjustable=True)

    assert [hint(got).passing_tolerance for got in (spoilt, right * 1.1, right / 0, right[1:])] == [None] * 4
    assert "bfloat16" in hint(right.bfloat16().float()).summary


def test_a_subnormal_answer_may_be_flushed_to_zero():
    accurate = torch.tensor([7e-45, 0.0], dtype=torch.float64)
    assert passes(torch.zeros(2), accurate, accurate)
    assert not passes(torch.zeros(2), accurate * 1e12, accurate * 1e12)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.complex64])
def test_the_quick_comparison_accepts_nothing_that_the_full_one_refuses(dtype):
    tolerance, accepted = Tolerance(rtol=0.01, atol=0.01), 0
    values = [0.0, 0.005, 0.0101, 1.0, 1.015, 1.021, -1.0, 3e38, -3e38, math.inf, -math.inf, math.nan]
    for pair in itertools.product(values, repeat=2):
        got, expected = (torch.tensor([1.0, it]).to(dtype) for it in pair)
        if is_well_within(got, expected, tolerance):
            accepted += 1
            assert not any(mask.any() for mask in wrong_elements(got, expected, tolerance)), pair
    assert accepted > len(values)


@pytest.mark.parametrize("wrong", [0.0, math.inf])
def test_values_whose_rms_overflows_do_not_make_the_tolerance_infinite(wrong):
    expected = Expected(torch.full((8,), 1e30), torch.float32, Tolerance(rtol=1e-3, rms=1e-3))
    assert compare(torch.full((8,), wrong), expected, CHECK, explain=False)
