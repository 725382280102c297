"""Run by test_patched_libraries.py, with TRITON_INTERPRET=1."""

import sys
from unittest import mock

import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.language.extra.cuda import libdevice as cuda_libdevice

from harness.patches.interpreter import lockstep, progress
from harness.patches.interpreter.bounds import OutOfBounds
from harness.patches.interpreter.launches import install
from harness.patches.patching import InterpreterLimit, release

launches, warnings = [], []
install(launches.append, lambda rule, message: warnings.append(message))
torch.manual_seed(0)
TRITON = release("triton")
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


def check_a_constexpr_on_the_left_of_a_tensor_gives_a_tensor():
    three = tl.constexpr(3)
    same(apply(lambda a, b, s: (three - a).to(tl.float32)), 3 - X)
    same(apply(lambda a, b, s: (three * a > three + b).to(tl.float32)), 3 * X > 3 + Y)
    same(apply(lambda a, b, s: (three < 4 * a).to(tl.float32)), 4 * X > 3)
    same(apply(lambda a, b, s: (three << (a > 0).to(tl.int32)).to(tl.float32)), 3 << (X > 0).int())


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


def check_float8_rounds_and_saturates():
    x = torch.cat([torch.tensor([1e9, -torch.inf, torch.nan, 17.0, 19.0, 2**-10]), torch.randn(N - 6)])
    same(apply(lambda a, b, s: a.to(tl.float8e4nv), x)[:6], torch.tensor([448, -448, torch.nan, 16, 20, 0]))
    same(apply(lambda a, b, s: a.to(tl.float8e5), x)[2:], x.to(torch.float8_e5m2)[2:].float())


def check_float8_dot():
    x, y = X.to(torch.float8_e4m3fn), Y.to(torch.float8_e5m2)
    expected = (x.float().view(16, 16) @ y.float().view(16, 16)).flatten()
    torch.testing.assert_close(apply(dot(None), x, y), expected)


def check_limits_are_named_and_are_no_exceptions():
    assert not issubclass(InterpreterLimit, Exception)
    x, small = X.float(), X.to(torch.float8_e5m2)
    before = len(launches)
    for feature, f, operand in [
        ("float8", lambda a, b, s: a + b, small),
        ("float8", lambda a, b, s: tl.sum(a), small),
        ("libdevice.j0", lambda a, b, s: libdevice.j0(a), x),
        ("assembly", lambda a, b, s: tl.inline_asm_elementwise("", "=r,r", [a], tl.float32, True, 1), x),
    ]:
        with pytest.raises(InterpreterLimit, match=feature):
            apply(f, operand, operand)
    with pytest.raises(InterpreterLimit, match="cooperative"):
        scatter_add[(2,)](X.clone(), launch_cooperative_grid=True)
    assert len(launches) == before


@triton.jit
def on_tiles(x, out, runs: tl.constexpr, f: tl.constexpr):
    runs.append(1)
    program = tl.program_id(0) * tl.num_programs(1) + tl.program_id(1)
    tile = program * 256 + tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    # This store must be undone if the programs part later, or it would be made twice.
    tl.store(out + tile, tl.load(out + tile) + 1)
    tl.store(out + tile, tl.load(out + tile) + f(tl.load(x + tile), program, x))


def runs_in_lockstep(f, dtype=torch.float32):
    """How often the kernel's body was run for 12 programs, having given the values of one at a time."""
    x, outputs, runs = torch.randn(12 * 256).to(dtype), torch.zeros(2, 12 * 256), []
    with mock.patch.object(lockstep, "LARGEST_GROUP", 1):
        on_tiles[(3, 4)](x, outputs[0], [], f)
    on_tiles[(3, 4)](x, outputs[1], runs, f)
    torch.testing.assert_close(outputs[1], outputs[0], rtol=1e-6, atol=1e-5)
    return len(runs)


@triton.jit
def larger_and_sum(a, b, c, d):
    return tl.where(a > c, a, c), b + d


@triton.jit
def through_a_block_pointer(a, p, x):
    block = tl.make_block_ptr(x, (190, 15), (16, 1), (p * 16, 0), (16, 16), (1, 0))
    return tl.load(tl.advance(block, (p % 3, 0)), boundary_check=(0, 1), padding_option="zero")


@triton.jit
def from_own_start(a, p, x):
    for i in range(p * 5, p * 5 + 6, 2):
        a += tl.load(x + i) * i.to(tl.float32)
    return a


def check_programs_in_lockstep_give_the_values_of_one_at_a_time():
    for f in (
        lambda a, p, x: a * p + tl.load(x + p) + tl.load(x) + tl.where(p % 2 == 0, a, 0.5),
        lambda a, p, x: tl.dot(a, a.T) + tl.trans(a) + tl.dot(a, tl.full((16, 16), 2, a.dtype)),
        lambda a, p, x: tl.sum(a, 0)[None, :] + tl.max(a, 1, keep_dims=True) + tl.min(a) + tl.sum(a, -1),
        lambda a, p, x: tl.argmax(a, 1)[:, None] + tl.sum(tl.sum(a, 0), 0) + tl.sum(tl.arange(0, 4)),
        lambda a, p, x: tl.cumsum(a, 0) + tl.cumsum(a, 1, reverse=True) + tl.associative_scan(a, 1, add),
        lambda a, p, x: tl.reduce((a, a), 1, larger_and_sum, keep_dims=True)[0] + tl.reduce(a, None, add),
        lambda a, p, x: tl.join(tl.split(a.reshape(16, 8, 2))[1], tl.zeros((16, 8), a.dtype)).reshape(16, 16),
        lambda a, p, x: (
            tl.gather(a, tl.zeros((16, 16), tl.int32) + p, 1) + libdevice.pow(a.to(tl.float32), 2)
        ),
        lambda a, p, x: tl.rand(7, p * 16 + tl.arange(0, 16))[None, :] + tl.softmax(a.to(tl.float32), 0),
        lambda a, p, x: tl.make_tensor_descriptor(x, [190, 16], [16, 1], [16, 16]).load([p * 17, 0]),
        *([through_a_block_pointer] if TRITON < (3, 9) else []),
        from_own_start,
    ):
        assert runs_in_lockstep(f) == 1
        assert runs_in_lockstep(f, torch.bfloat16) == 1


@triton.jit
def for_own_turns(a, p, x):
    for _ in tl.range(p % 3):
        a *= 2
    return a


@triton.jit
def larger_by_a_branch(a, b):
    if a > b:
        return a
    return b


def check_programs_that_part_are_undone_and_regrouped():
    assert runs_in_lockstep(lambda a, p, x: a if p < 5 else -a) == 1 + 2
    assert runs_in_lockstep(for_own_turns) == 1 + 3
    assert runs_in_lockstep(lambda a, p, x: a + tl.atomic_add(x + p, 0.0)) == 1 + 12
    assert runs_in_lockstep(lambda a, p, x: tl.reduce(a, 0, larger_by_a_branch) - tl.max(a, 0)) == 1 + 12


def check_own_combine_functions():
    x = X.float()
    same(apply(lambda a, b, s: tl.reduce(a, 0, larger_by_a_branch), x), x.max())
    same(apply(lambda a, b, s: tl.associative_scan((a, a), 0, larger_and_sum)[0], x), x.cummax(0).values)


@triton.jit
def halves(out):
    for i in range(-3, 1):
        tl.store(out + i + 3, i // 2)


def check_a_loop_variable_divides_towards_zero():
    halves[(1,)](out := torch.empty(4))
    same(out, torch.tensor([-1, -1, 0, 0]))


@triton.jit
def copy(source, target, from_offset, to_offset):
    i = tl.program_id(0) * 4 + tl.arange(0, 4)
    tl.store(target + to_offset + i, tl.load(source + from_offset + i))


@triton.jit
def through_table(table, out):
    tl.store(out, tl.load(tl.load(table).to(tl.pointer_type(tl.float32))))


@triton.jit
def from_either(first, second, out):
    i = tl.arange(0, 2)
    tl.store(out + i, tl.load(tl.where(i == 0, first, second)))


def check_addresses_are_held_against_the_tensors():
    source, target = torch.arange(8.0), torch.zeros(8)
    for offset, element, side in ((1, "8", "past"), (-1, "-1", "before"), (1 << 30, "1,073,741,824", "past")):
        words = f"copy stores to element {element} of target, which has 8. That is {side}"
        with pytest.raises(OutOfBounds, match=words):
            copy[(2,)](source, target, 0, offset)
    with pytest.raises(OutOfBounds, match="element 7 of target"):
        copy[(2,)](source > 0, torch.zeros(7, dtype=torch.bool), 0, 0)
    with pytest.raises(OutOfBounds, match="element 1 of out"):
        scatter_add[(1,)](torch.zeros(1))
    to_target = (target.data_ptr() - source.data_ptr()) // 4
    with pytest.raises(OutOfBounds, match="of target"):
        copy[(2,)](source, target, 0, -to_target)
    through_table[(1,)](torch.tensor([source[5:].data_ptr()]), target)
    assert target[0] == 5
    from_either[(1,)](source[3:], torch.ones(1), target)
    same(target[:2], torch.tensor([3, 1]))


def check_a_load_may_read_only_the_padding_to_512_bytes():
    source, target = torch.arange(8.0), torch.zeros(8)
    copy[(2,)](source, target, 1, 0)
    same(target, torch.tensor([1, 2, 3, 4, 5, 6, 7, torch.nan]))
    copy[(2,)](source.int(), target, 120, 0)
    same(target, torch.tensor(-1))
    copy[(2,)](source[2:], target, -2, 0)
    same(target, source)
    for tensor, offset, words in (
        (source, 121, "128 of source, which has 8. That is past"),
        (torch.zeros(128), 121, "128 of source, which has 128. That is past"),
        (source[2:], -3, "-3 of source, which has 6. That is before"),
    ):
        with pytest.raises(OutOfBounds, match=f"copy loads element {words}"):
            copy[(2,)](tensor, target, offset, 0)
    assert not warnings


@triton.jit
def shared_work(x, out, scratch, count, f: tl.constexpr):
    f(tl.program_id(0), tl.load(x + tl.program_id(0)), out, scratch, count)


def outputs_of(f):
    """From four programs, which hold the values 1 to 4, both in lockstep and one at a time."""
    for group in (4, 1):
        out, scratch, count = torch.zeros(4), torch.full((4,), 9.0), torch.zeros(4, dtype=torch.int32)
        warnings.clear()
        with mock.patch.object(lockstep, "LARGEST_GROUP", group):
            shared_work[(4,)](torch.arange(1.0, 5), out, scratch, count, f)
        yield out


@triton.jit
def cleared_by_the_first(p, v, out, scratch, count):
    if p == 0:
        tl.store(out, 0.0)
    tl.atomic_add(out, v)


@triton.jit
def read_by_the_highest(p, v, out, scratch, count):
    tl.atomic_add(count, 1)
    tl.atomic_max(scratch, v)
    if p == 3:
        tl.store(out, tl.load(scratch))


@triton.jit
def with_no_grid_barrier(p, v, out, scratch, count):
    tl.store(scratch + p, v)
    tl.debug_barrier()
    tl.store(out + p, tl.load(scratch + (p + 1) % 4))


@triton.jit
def shifted_in_place(p, v, out, scratch, count):
    tl.store(out + p, tl.load(out + p + 1, p < 3, 0.0) + v)


@triton.jit
def counted_too_early(p, v, out, scratch, count):
    arrived = tl.atomic_add(count, 1)
    tl.store(scratch + p, v)
    if arrived == 3:
        tl.store(out, tl.sum(tl.load(scratch + tl.arange(0, 4))))


@triton.jit
def summed_by_the_last(p, v, out, scratch, count, sem: tl.constexpr = "acq_rel"):
    tl.store(scratch + p, v)
    if tl.atomic_add(count, 1, sem=sem) == 3:
        tl.store(out, tl.sum(tl.load(scratch + tl.arange(0, 4))))
        tl.store(count, 0)


@triton.jit
def under_a_lock(p, v, out, scratch, count):
    while tl.atomic_cas(count, 0, 1) == 1:
        pass
    tl.store(out, tl.load(out) + v)
    tl.atomic_xchg(count, 0)


def check_what_a_race_decides_is_poison():
    for f in (
        lambda p, v, out, *_: tl.store(out, v),
        lambda p, v, out, *_: tl.store(out, tl.load(out) + v),
        lambda p, v, out, *_: tl.store(out, tl.load(out) + 1),
        lambda p, v, out, *_: tl.store(out + p // 2, tl.maximum(tl.load(out + p // 2), v)),
        lambda p, v, out, scratch, count: under_a_lock(p, v, out, scratch, count + p),
        lambda *arguments: summed_by_the_last(*arguments, "relaxed"),
        *([lambda *arguments: passed_on_by_atomics(*arguments, "relaxed")] if TRITON >= (3, 9) else []),
        *(
            cleared_by_the_first,
            read_by_the_highest,
            with_no_grid_barrier,
            shifted_in_place,
            counted_too_early,
        ),
    ):
        for out in outputs_of(f):
            assert out[0].isnan(), f
            assert len(warnings) == 1 and "which another program" in warnings.pop()


@triton.jit
def each_after_the_one_before(p, v, out, scratch, count):
    if p % 2:
        v += 0
    while tl.load(count, volatile=True) != p:
        pass
    tl.store(out, tl.load(out) + v)
    tl.store(count, p + 1)


@triton.jit
def each_watching_past_the_cache(p, v, out, scratch, count):
    while tl.load(count, cache_modifier=".cv") != p:
        pass
    tl.store(out, tl.load(out) + v)
    tl.store(count, p + 1)


@triton.jit
def passed_on_by_atomics(p, v, out, scratch, count, sem: tl.constexpr = "release"):
    while tl.atomic_load(count, sem="acquire") != p:
        pass
    tl.store(out, tl.load(out) + v)
    tl.atomic_store(count, p + 1, sem=sem)


@triton.jit
def loaded_by_all_for_the_last(p, v, out, scratch, count):
    tl.atomic_add(scratch, v, sem="relaxed")
    is_last = tl.atomic_add(count, 1) == 3
    tl.store(out, tl.load(scratch) - 9, mask=is_last)


@triton.jit
def stored_alike_by_all(p, v, out, scratch, count):
    tl.store(scratch, 10.0)
    tl.store(out, tl.load(scratch))


@triton.jit
def with_a_race_that_decides_nothing(p, v, out, scratch, count):
    tl.store(scratch, v)
    i = tl.arange(0, 4)
    tl.store(out + p, tl.sum(tl.where(i == p, tl.load(out + i), 0.0)) + 10 * v)


def check_programs_that_work_together_get_their_answer():
    for f in (
        lambda p, v, out, *_: tl.atomic_add(out, v),
        *(summed_by_the_last, under_a_lock, each_after_the_one_before, stored_alike_by_all),
        each_watching_past_the_cache,
        *([passed_on_by_atomics] if TRITON >= (3, 9) else []),
    ):
        for out in outputs_of(f):
            assert (out[0], warnings) == (10, []), f
    for f in (loaded_by_all_for_the_last, with_a_race_that_decides_nothing):
        assert [out[0] for out in outputs_of(f)] == [10, 10], f
    warnings.clear()


@triton.jit
def at_a_grid_barrier(p, v, out, scratch, count):
    tl.atomic_add(count, 1)
    while tl.atomic_add(count, 0) < 4:
        pass


def check_waiting_for_a_later_program_is_declined():
    with pytest.raises(InterpreterLimit, match="waits for a later one"):
        next(outputs_of(at_a_grid_barrier))


@triton.jit
def into_one_place(x, out):
    tl.store(out, tl.load(x + tl.program_id(0)))


@triton.jit
def scatter(x, places, out):
    tl.store(out + tl.load(places + tl.program_id(0)), tl.load(x + tl.program_id(0)))


def check_a_race_that_depends_on_the_values_shows_in_a_later_launch():
    x, out = torch.ones(2), torch.zeros(2)
    into_one_place[(2,)](x, out)
    scatter[(2,)](x, torch.tensor([0, 1]), out)
    same(out, x)
    x[1] = 2
    into_one_place[(2,)](x, out)
    scatter[(2,)](x, torch.tensor([1, 1]), out)
    assert out.isnan().all()
    warnings.clear()


@triton.jit
def count_down(x):
    while tl.load(x) > 0:
        tl.store(x, tl.load(x) - 1)


def check_progress_is_told_except_from_an_open_ended_loop():
    told = []
    progress.report_to(told.append)
    with mock.patch.object(progress, "_INTERVAL_S", 0):
        halves[(1,)](torch.empty(4))
        assert [it.programs_done for it in told] == [0, 0, 0, 0, 0, 1]
        told.clear()
        count_down[(1,)](torch.tensor([9]))
        assert [it.programs_done for it in told] == [0, 1]
        told.clear()
        while len(launches) % 4 != 3 or launches[-1] != "halves":
            halves[(1,)](torch.empty(4))
        assert not told


def check_a_launch_is_refused_as_on_a_gpu():
    for grid, words in (
        (lambda meta: (tl.cdiv(4, 4),), "outside"),
        ((1, 65536), "larger"),
        ((1.0,), "float"),
    ):
        with pytest.raises((RuntimeError, TypeError), match=words):
            halves[grid](torch.empty(4))


def check_helion_is_not_imported():
    assert "helion" not in sys.modules
