"""A project's own functions, held to the judge's rules."""

import pytest
import torch
import triton
import triton.language as tl

import harness
from harness.testing import assert_correct

CONFIGS = [triton.Config({"SIZE": 32}), triton.Config({"SIZE": 64})]


@triton.autotune(CONFIGS, key=["count"])
@triton.jit
def scale_kernel(source, target, count, factor, MASKED: tl.constexpr, SIZE: tl.constexpr):
    places = tl.program_id(0) * SIZE + tl.arange(0, SIZE)
    values = tl.load(source + places, places < count)
    tl.store(target + places, values * factor, (places < count) | (not MASKED))


def scale(x, factor, masked=True):
    output = torch.empty_like(x)
    scale_kernel[lambda meta: (triton.cdiv(x.numel(), meta["SIZE"]),)](x, output, x.numel(), factor, masked)
    return output


def reference(x, factor):
    return x * factor


def test_a_triton_kernel_passes_until_it_writes_out_of_bounds(device):
    inputs = torch.randn(100, device=device), 3.0
    assert assert_correct(scale, reference, inputs).language == "triton"
    with pytest.raises(AssertionError, match="runtime_error"):
        assert_correct(lambda x, factor: scale(x, factor, masked=False), reference, inputs)


def test_other_draws_find_what_the_example_does_not():
    with pytest.raises(AssertionError, match=r"(?s)wrong_answer.*large.*x: float32 \[8, 50\].*seed="):
        assert_correct(
            lambda x: x.exp() / x.exp().sum(1, True), lambda x: x.softmax(1), (torch.randn(8, 50),)
        )


def test_gradients_are_checked_where_the_example_requires_them():
    slope = 2

    class Triple(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return 3 * x

        @staticmethod
        def backward(ctx, gradient):
            return slope * gradient

    assert_correct(Triple.apply, lambda x: 3 * x, (torch.randn(9),))
    with pytest.raises(AssertionError, match="gradient of x"):
        assert_correct(Triple.apply, lambda x: 3 * x, (torch.randn(9, requires_grad=True),))


def test_indices_are_kept_and_the_tolerance_can_be_set():
    def undo(x, order):
        return torch.empty_like(x).index_copy_(0, order, x) * 1.001

    inputs = torch.randn(30), torch.randperm(30)
    assert_correct(undo, lambda x, order: x[order.argsort()], inputs, tolerance=0.01)
    with pytest.raises(AssertionError, match="wrong_answer"):
        assert_correct(undo, lambda x, order: x[order.argsort()], inputs)


def test_mistakes_in_the_call_are_not_the_kernels_failures():
    x = torch.randn(4)
    with pytest.raises(harness.UsageError, match="tuple of arguments"):
        assert_correct(torch.sin, torch.sin, x)
    with pytest.raises(harness.UsageError, match=r"kernel .* x holds a tensor"):
        assert_correct(lambda y: x + y, torch.sin, (x,))
    with pytest.raises(harness.UsageError, match="arguments do not fit"):
        assert_correct(torch.sin, reference, (x,))
    with pytest.raises(harness.UsageError, match="It is random"):
        assert_correct(torch.sin, torch.rand_like, (x,))
    with pytest.raises(harness.HarnessError, match=r"not judged.*disagrees with itself"):
        assert_correct(torch.sin, torch.rand_like, (x,), tolerance=1e-3)
    with pytest.raises(harness.UsageError, match="cannot tell right from wrong"):
        assert_correct(torch.sin, torch.cos, (x,), tolerance=100)
