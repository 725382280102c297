"""Run by test_interpreter.py, with TRITON_INTERPRET=1."""

import json
import sys
import traceback

import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.language.extra.cuda import libdevice as cuda_libdevice

from harness.worker.interpreter.launches import install
from harness.worker.interpreter.limit import InterpreterLimit

launches = []
install(launches.append)
torch.manual_seed(0)
N = 256
X, Y = torch.randn(2, N).bfloat16()


@triton.jit
def elementwise(x, y, out, scalar, f: tl.constexpr, n: tl.constexpr):
    i = tl.arange(0, n)
    a = tl.load(x + i, cache_modifier=".cg")
    b = tl.load(y + i, eviction_policy="evict_first")
    tl.store(out + i, f(a, b, scalar), cache_modifier=".cs")


def apply(f, x=X, y=Y, dtype=torch.float32, scalar=0.1):
    out = torch.empty(x.shape, dtype=dtype)
    elementwise[[1]](x, y, out, scalar, f, len(x), num_warps=2)
    return out


def same(got, expected):
    torch.testing.assert_close(got, expected.to(got.dtype).expand_as(got), rtol=0, atol=0, equal_nan=True)


def check_bfloat16_arithmetic():
    same(apply(lambda a, b, s: a + b), X + Y)
    same(apply(lambda a, b, s: a * b - a), X * Y - X)
    same(apply(lambda a, b, s: -tl.abs(a)), -X.abs())
    same(apply(lambda a, b, s: tl.maximum(a, b)), torch.maximum(X, Y))
    same(apply(lambda a, b, s: tl.fma(a, b, a)), (X.double() * Y + X).bfloat16())
    same(apply(lambda a, b, s: tl.clamp(a, -0.5, 0.5)), X.clamp(-0.5, 0.5))


def check_bfloat16_comparisons():
    same(apply(lambda a, b, s: tl.where((a < b) & (a > -1), a, b)), torch.where((X < Y) & (X > -1), X, Y))
    same(apply(lambda a, b, s: (a >= b).to(tl.bfloat16)), X >= Y)


def check_constants_are_weak_and_arguments_are_not():
    same(apply(lambda a, b, s: a * 0.1), X * torch.tensor(0.1).bfloat16())
    same(apply(lambda a, b, s: a * s), X.float() * 0.1)
    same(apply(lambda a, b, s: tl.where(s, a, b), scalar=False), Y)


def check_casts_round_to_nearest_even():
    edges = [1 + 2**-8, 1 + 3 * 2**-8, 2 - 2**-9, 3.4e38, 1e-40, -0.0, float("inf"), float("nan")]
    x = torch.cat([torch.tensor(edges), torch.randn(N - len(edges))])
    same(apply(lambda a, b, s: a.to(tl.bfloat16), x), x.bfloat16())
    whole = torch.arange(N, dtype=torch.int32) * 37 - 999
    same(apply(lambda a, b, s: a.to(tl.bfloat16), whole), whole.bfloat16())
    same(apply(lambda a, b, s: (a * 8).to(tl.int32)), (X * 8).int())
    beside_a_tie = torch.full((N,), 1 + 2**-8 + 2**-40, dtype=torch.float64)
    same(apply(lambda a, b, s: a.to(tl.bfloat16), beside_a_tie), torch.tensor(1 + 2**-7))


def check_cast_towards_zero():
    x = torch.randn(N)
    truncated = (x.view(torch.int32) & -65536).view(torch.float32)
    same(apply(lambda a, b, s: a.to(tl.bfloat16, fp_downcast_rounding="rtz"), x), truncated)


@triton.jit
def add(a, b):
    return a + b


def check_bfloat16_reductions_and_scans():
    x = torch.randint(-2, 3, (N,)).bfloat16()  # every partial sum is exact, in any order
    same(apply(lambda a, b, s: tl.sum(a), x), x.sum())
    same(apply(lambda a, b, s: tl.sum(tl.sum(a.reshape(16, 16), 1), 0, keep_dims=True), x), x.sum())
    same(apply(lambda a, b, s: tl.reduce(a, 0, add), x), x.sum())
    same(apply(lambda a, b, s: tl.cumsum(a, 0), x), x.cumsum(0))
    same(apply(lambda a, b, s: tl.associative_scan(a, 0, tl.standard._sum_combine), x), x.cumsum(0))
    same(apply(lambda a, b, s: tl.min(a)), X.min())
    same(apply(lambda a, b, s: tl.reduce(a, 0, tl.standard._elementwise_max)), X.max())
    same(apply(lambda a, b, s: tl.argmax(a, 0)), X.argmax())


def check_integer_sums_wrap():
    x = torch.full((N,), 2**30 + 1, dtype=torch.int32)
    same(apply(lambda a, b, s: tl.sum(a), x, dtype=torch.int32), torch.tensor(N))


def dot(precision):
    return lambda a, b, s: tl.dot(a.reshape(16, 16), b.reshape(16, 16), input_precision=precision).reshape(N)


def check_dot():
    expected = (X.float().view(16, 16) @ Y.float().view(16, 16)).flatten()
    torch.testing.assert_close(apply(dot(None)), expected)
    x, identity = torch.full((N,), 1 + 2**-12), torch.eye(16).flatten()
    same(apply(dot("ieee"), x, identity), x)
    same(apply(dot("tf32"), x, identity), torch.tensor(1.0))


@triton.jit
def scatter_add(out):
    i = tl.arange(0, 8)
    tl.atomic_add(out + i % 2, (i - 2.5).to(tl.bfloat16), mask=i < 7)


def check_bfloat16_atomic_add():
    out = torch.ones(2, dtype=torch.bfloat16)
    scatter_add[(2,)](out)
    same(out, torch.tensor([5.0, 4.0]))


def check_maximum_ignores_nan():
    same(apply(lambda a, b, s: tl.maximum(a, b), torch.full((N,), torch.nan), Y.float()), Y)


def check_libdevice():
    x = X.float()
    torch.testing.assert_close(apply(lambda a, b, s: libdevice.tanh(a), x), x.tanh())
    torch.testing.assert_close(apply(lambda a, b, s: cuda_libdevice.erf(a), x), x.erf())
    torch.testing.assert_close(apply(lambda a, b, s: libdevice.pow(a, 2), x), x * x)
    same(apply(lambda a, b, s: libdevice.isnan(tl.sqrt(a)), x), x < 0)
    same(apply(lambda a, b, s: libdevice.round(a), torch.full((N,), -2.5)), torch.tensor(-3.0))
    with pytest.raises(Exception, match="float32"):
        apply(lambda a, b, s: libdevice.tanh(a))


def check_float8_widens_exactly():
    x = X.to(torch.float8_e4m3fn)
    same(apply(lambda a, b, s: a.to(tl.bfloat16), x), x.float())


def check_limits_are_named_and_are_no_exceptions():
    assert not issubclass(InterpreterLimit, Exception)
    x, small = X.float(), X.to(torch.float8_e5m2)
    before = len(launches)
    for feature, f, operand in [
        ("rounding to float8", lambda a, b, s: a.to(tl.float8e4nv), x),
        ("float8", lambda a, b, s: a + b, small),
        ("float8", lambda a, b, s: tl.sum(a), small),
        ("float8 dot", dot(None), small),
        ("libdevice.j0", lambda a, b, s: libdevice.j0(a), x),
        ("assembly", lambda a, b, s: tl.inline_asm_elementwise("", "=r,r", [a], tl.float32, True, 1), x),
    ]:
        with pytest.raises(InterpreterLimit, match=feature):
            apply(f, operand, operand)
    with pytest.raises(InterpreterLimit, match="cooperative"):
        scatter_add[(2,)](X.clone(), launch_cooperative_grid=True)
    assert len(launches) == before


@triton.autotune([triton.Config({"value": 3}), triton.Config({"value": 5})], key=[])
@triton.jit
def tuned(out, value: tl.constexpr):
    tl.store(out, tl.load(out) + value)


def check_autotune_launches_the_first_config_once():
    launches.clear()
    out = torch.zeros(1)
    tuned[lambda meta: (1,)](out)
    assert (out.item(), launches) == (3, ["tuned"])


def check_helion_is_not_imported():
    assert "helion" not in sys.modules


if __name__ == "__main__":
    failures = {}
    for name, check in list(globals().items()):
        if name.startswith("check_"):
            try:
                check()
                failures[name] = None
            except BaseException:
                failures[name] = traceback.format_exc()
    print(json.dumps(failures))
