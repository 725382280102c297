"""The reader and the advice, on real reports."""

from dataclasses import replace

import pytest
from counters_support import profiled, read, source_of

from benchmarks.counters import PLANTED, SLOW, advice_is_right
from harness.core.advice import advise
from harness.core.codec import DecodeError, decode, encode
from harness.core.counters import KernelCounters

RECORDED = [name for name in PLANTED if name != "read_twice"]


def case_of(name):
    result = profiled(name)
    return result.counters.cases[0], result.cases[0].timing


def flaws(case, timing, **figures):
    kernels = tuple(replace(it, **figures) for it in case.kernels)
    return [it.flaw for it in advise(replace(case, kernels=kernels), timing)]


def text_at(name, line):
    return source_of(name).split("\n")[line - 1]


@pytest.mark.parametrize("name", RECORDED)
def test_the_first_advice_names_the_planted_flaw_and_its_line(name):
    first = case_of(name)[0].advice[0]
    assert first.flaw == PLANTED[name][1]
    if "# planted" in source_of(name) or "// planted" in source_of(name):
        assert first.file == "submission.py" and text_at(name, first.line).endswith(" planted")


@pytest.mark.gpu
@pytest.mark.parametrize("name", PLANTED)
def test_each_planted_flaw_is_found_on_this_gpu(name):
    problem, flaw = PLANTED[name]
    assert advice_is_right(SLOW / problem, SLOW / f"{name}.py", flaw)


def test_the_figures_are_those_that_the_kernels_must_have():
    (conflicted,), (strided,) = case_of("bank_conflicts")[0].kernels, case_of("strided_loads")[0].kernels
    # A warp stores in 1 transaction and loads in 32, or loads 32 sectors and stores 4.
    assert conflicted.bank_conflict_percent == pytest.approx(100 * 31 / 33, abs=0.1)
    assert strided.uncoalesced_percent == pytest.approx(100 * 28 / 36, abs=0.1)
    assert (conflicted.uncoalesced_percent, conflicted.spilled_bytes) == (0, 0)
    assert conflicted.bytes_moved == pytest.approx(2 * 4 * 8192**2, rel=0.05)
    (few,), (matmul,) = case_of("few_blocks")[0].kernels, case_of("no_tensor_cores")[0].kernels
    assert (few.blocks, few.occupancy_percent, few.occupancy_limit) == (16, 100 * 8 / 64, "too few blocks")
    assert (matmul.occupancy_limit, matmul.tensor_percent) == ("registers", 0)


def test_what_helion_inlines_is_counted_with_the_entrants_lines():
    (kernel,) = case_of("few_blocks")[0].kernels
    assert "x[rows, :]" in text_at("few_blocks", kernel.lines[0].line)
    assert kernel.lines[0].reason == "waits for global memory"
    assert sum(it.sample_percent for it in kernel.lines) > 90


def test_another_entrys_kernel_has_no_lines_and_a_case_with_no_launch_has_no_kernels():
    first, second = read("bank_conflicts", ["a", "b"], {"submission.py": source_of("spills")})
    assert first.kernels[0].bank_conflict_percent and not first.kernels[0].lines
    assert not second.kernels and not advise(second, case_of("spills")[1])


@pytest.mark.parametrize("name", RECORDED)
def test_a_call_near_its_floor_gets_no_advice_whatever_its_counters(name):
    case, timing = case_of(name)
    assert not flaws(case, replace(timing, floor_us=timing.median_us / 1.1))


def test_the_traffic_of_spills_is_not_taken_for_a_second_read():
    case, timing = case_of("spills")
    assert case.kernels[0].bytes_moved > 2 * timing.bytes_moved and flaws(case, timing) == ["spills"]
    assert flaws(case, timing, spilled_bytes=0, wasted_percents={}) == ["extra-traffic"]


def test_tensor_cores_are_not_urged_for_a_dtype_that_they_cannot_take():
    case, timing = case_of("no_tensor_cores")
    exact = replace(timing, profile=replace(timing.profile, matmul_tflops=50), floor_us=340)
    assert "no-tensor-cores" not in flaws(case, exact) + flaws(case, timing, tensor_percent=30)


def test_a_problem_that_declares_no_work_still_gets_advice():
    case, timing = case_of("strided_loads")
    bare = replace(timing, floor_us=None, bytes_moved=None, flops=None)
    assert flaws(case, bare) == ["uncoalesced"] and not flaws(case, bare, memory_percent=90)


def test_a_slow_call_with_no_flaw_is_told_what_limits_it():
    case, timing = case_of("few_blocks")
    assert flaws(case, timing, blocks=1000) == ["latency"]
    assert flaws(case, timing, blocks=1000, compute_percent=80) == ["instructions"]
    assert flaws(case, timing, blocks=1000, compute_percent=70, cache_percent=90) == ["cache-traffic"]
    gaps = replace(timing, median_us=2 * timing.median_us, kernel_us=2 * timing.median_us)
    assert flaws(case, gaps, blocks=1000, launches=50) == ["launches"]


@pytest.mark.parametrize(
    "forged", [{"time_us": float("nan")}, {"memory_percent": -1}, {"bytes_moved": 10**400}]
)
def test_forged_figures_are_refused(forged):
    with pytest.raises(DecodeError):
        decode(KernelCounters, encode(case_of("spills")[0].kernels[0]) | forged)
