"""The GPU audits on traces and clock readings made up for the purpose, so that CI runs them too."""

import dataclasses
import math

import pytest

from harness.core.messages import Activity, Trace
from harness.core.problem import Rules
from harness.core.result import KernelTime, Launch
from harness.core.score import median_interval
from harness.judge.audit.clocks import Sample, audit_against_floor, audit_clocks
from harness.judge.audit.evidence import Evidence
from harness.judge.audit.trace import Window, cut_into_windows
from harness.judge.rejection import Rejection

MAIN, SIDE = 7, 13
# (name, stream, start us, end us)
ONE_CALL = [
    ("Memset (Device)", MAIN, 0, 1),
    ("kh_evict", MAIN, 2, 50),
    ("kh_blocker", MAIN, 51, 100),
    ("kh_fence", MAIN, 120, 121),
    ("Memcpy DtoD", MAIN, 122, 130),
]
HONEST, SPIN = Sample(22.3, 20.0, 26.0, 900.0), Sample(302.3, 300.0, 306.0, 1200.0)


def windows_with(*work):
    events = [*ONE_CALL, *work]
    names = tuple({name for name, *_ in events})
    activities = [
        Activity(names.index(name), stream, start * 1000, end * 1000) for name, stream, start, end in events
    ]
    return cut_into_windows(Trace(names, tuple(activities), ()), [(1, 1)])


def broken_rule(function, *arguments, **options):
    with pytest.raises(Rejection) as caught:
        function(*arguments, **options)
    return caught.value.finding.rule


def test_span_covers_work_on_every_stream():
    (window,) = windows_with(("first", MAIN, 102, 106), ("second", SIDE, 104, 117))
    assert window.first_launches == (Launch("first", MAIN, 0, 4), Launch("second", SIDE, 2, 13))
    assert (window.span_us, window.uses_side_stream) == (15.0, True)


def test_totals_count_the_launches_that_are_not_kept():
    (window,) = windows_with(*[("own", MAIN, 102, 104)] * 10_001)
    assert window.kernels == (KernelTime("own", 10_001, 20_002.0),)
    assert len(window.first_launches) == 10_000


@pytest.mark.parametrize(
    ("work", "rule"),
    [
        (("own", SIDE, 60, 70), "untimed-work"),
        (("own", SIDE, 95, 110), "untimed-work"),
        (("own", SIDE, 110, 125), "untimed-work"),
        (("own", MAIN, 1, 2), "untimed-work"),
        (("own", MAIN, 131, 140), "untimed-work"),
        (("Memcpy DtoD", MAIN, 131, 140), "untimed-work"),
        (("Memset (Device)", MAIN, 131, 140), "untimed-work"),
        (("kh_fence", MAIN, 140, 141), "tampering"),
        (("own", MAIN, 110, 105), "tampering"),
        (("own", MAIN, 110, 2**63), "tampering"),
    ],
)
def test_work_outside_the_window_is_refused(work, rule):
    assert broken_rule(windows_with, work) == rule


@pytest.mark.parametrize("name_index", [-1, 1])
def test_work_without_a_name_is_refused(name_index):
    trace = Trace(("own",), (Activity(name_index, MAIN, 0, 1),), ())
    assert broken_rule(cut_into_windows, trace, []) == "tampering"


def test_a_call_may_launch_nothing_and_a_trace_may_hold_no_call():
    assert windows_with() == [Window((), (), 0.0, False)]
    assert cut_into_windows(Trace((), (), ()), []) == []


def test_the_workers_copy_of_a_strided_output_is_not_the_entrys_work():
    names = ("kh_evict", "kh_blocker", "kh_fence", "void at::native::direct_copy_kernel_cuda")
    trace = Trace(names, tuple(Activity(index, MAIN, 10 * index, 10 * index + 5) for index in range(4)), ())
    assert cut_into_windows(trace, [(0, 1)])[0].kernels == ()
    assert broken_rule(cut_into_windows, trace, [(0, 0)]) == "untimed-work"


def test_honest_clocks_pass():
    slowed = dataclasses.replace(HONEST, event_us=500.0, stamped_us=504.0)
    assert audit_clocks([HONEST, HONEST, slowed], SPIN, 300, blocked=True, label="") is None


@pytest.mark.parametrize(
    ("edit", "rule"),
    [
        ({"event_us": 0.0}, "implausible-time"),
        ({"event_us": math.nan}, "implausible-time"),
        ({"event_us": 18.5}, "implausible-time"),
        ({"event_us": 12.3, "span_us": 10.0}, "implausible-time"),
        ({"wall_us": 10.0}, "implausible-time"),
        ({"event_us": 2.4, "span_us": 2.0, "stamped_us": 6.0, "uses_side_stream": True}, "untimed-work"),
    ],
)
def test_clocks_that_disagree_are_refused(edit, rule):
    samples = [dataclasses.replace(HONEST, **edit)] * 3
    assert broken_rule(audit_clocks, samples, SPIN, 300, blocked=True, label="") == rule


def test_a_spin_that_reads_short_is_refused():
    assert broken_rule(audit_clocks, [HONEST], SPIN, 400, blocked=True, label="") == "implausible-time"


def test_a_time_far_under_the_floor_is_refused():
    audit_against_floor(9.0, 10.0, "")
    assert broken_rule(audit_against_floor, 3.0, 10.0, "") == "implausible-time"


@pytest.mark.parametrize(
    ("work", "language"),
    [
        ({"void at::native::CatArrayBatchedCopy": 30, "_helion_conv": 20}, "helion"),
        ({"void at::native::elementwise_kernel": 90, "own_triton": 1}, "torch"),
        ({"triton_poi_fused_add_0": 5}, "torch"),
        ({"Memset (Device)": 0}, "torch"),
        ({"conv1d_kernel(float const*)": 5, "Memset (Device)": 1}, "cuda"),
    ],
)
def test_language_follows_the_gpu_time(work, language):
    own = {"_helion_conv": "helion", "own_triton": "triton", "conv1d_kernel(float const*)": "cuda"}
    trace = Trace(
        tuple(work), (), (), ("_helion_conv", "own_triton", "triton_poi_fused_add_0"), own_kernels=own
    )
    evidence = Evidence(Rules(banned=("convolution",)))
    assert evidence.language is None
    evidence.refuse_banned(trace)
    evidence.add(trace, [Window(tuple(KernelTime(name, 1, us) for name, us in work.items()), (), 1.0, False)])
    assert evidence.language == language


def test_a_library_kernel_is_banned_by_its_name():
    trace = Trace(("sm90_xmma_fprop_implicit_gemm_bf16",), (), ())
    assert broken_rule(Evidence(Rules(banned=("convolution",))).refuse_banned, trace) == "banned-operator"


def test_median_interval_takes_the_order_statistics_of_the_binomial_table():
    assert median_interval(range(1, 101)) == (40, 61)
    assert median_interval([3, 1, 2]) == (1, 3)


def test_warnings_are_capped_over_all_traces():
    evidence = Evidence(Rules())
    for round_ in range(9):
        evidence.add(Trace((), (), (), warnings=tuple(("rule", f"{round_} {n}") for n in range(15))), [])
    assert [finding.message for finding in evidence.warnings][14:] == ["0 14", *(f"1 {n}" for n in range(5))]
