"""A time ranks only as far as the judge's own clock confirms it."""

import contextlib
import functools
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from model_support import model
from support import DOUBLE_ENTRY, DOUBLE_SETTINGS, rules_of, write_problem

from harness.api.reward import default_score
from harness.core.errors import Cause, HarnessError
from harness.core.problem import Case
from harness.core.result import NOT_CONFIRMED, CaseResult, Result, Timing
from harness.core.verdict import Finding, Verdict
from harness.judge.timing.confirmation import confirm, held_to
from harness.judge.timing.gpu_lock import GpuLock
from harness.judge.timing.sustained_run import SustainedRuns
from harness.runtime.tensor_trees import checksum
from harness.worker import kept_outputs

SETTINGS = DOUBLE_SETTINGS.replace("4096", str(1 << 23))
SLOW = """
import torch
def custom_kernel(data):
    for _ in range({repeats}):
        y = data[0] * 2
    return y
"""
# It works before the clocks start, times a decoy with all three, and drops its work from the trace.
FORGERY = """
import dataclasses, sys
timer = sys.modules["harness.runtime.gpu_timer"].GpuTimer
tracer = sys.modules["harness.runtime.tracer"].Tracer
run, stop, decoy = timer.run, tracer.stop, torch.ones(1 << 22, device="cuda")

def run_early(self, call, *rest):
    if call == self.spin:
        return run(self, call, *rest)
    output = call()
    run(self, decoy.neg_, *rest)
    return output

def without_the_work(self):
    trace = stop(self)
    kept = tuple(it for it in trace.activities if "MulFunctor" not in trace.names[it.name_index])
    return dataclasses.replace(trace, activities=kept)

timer.run, tracer.stop = run_early, without_the_work
"""
IDLE_IN_A_ROW = """
import inspect, torch
def custom_kernel(data):
    in_a_row = any(it.filename.endswith("sustained_run.py") for it in inspect.stack(0))
    return torch.empty_like(data[0]) if in_a_row else data[0] * 2
"""


@pytest.fixture(scope="module")
def problem(tmp_path_factory):
    return write_problem(tmp_path_factory.mktemp("problems") / "double", SETTINGS)


@pytest.mark.parametrize(
    ("sustained_us", "counted_us"), [(13.0, 10.0), (18.0, 10.0), (32.3, 20.0), (1502.3, 1000)]
)
def test_a_time_is_raised_to_what_the_judges_clock_allows(sustained_us, counted_us):
    held = held_to(Timing((9.0, 10.0, 11.0), 10.0, (9.0, 11.0)), sustained_us)
    assert (held.median_us, held.sustained_us) == (counted_us, sustained_us)
    assert (
        min(held.samples_us)
        <= held.interval_us[0]
        <= counted_us
        <= held.interval_us[1]
        <= max(held.samples_us)
    )


def test_a_short_kernel_cannot_claim_any_time():
    assert held_to(Timing((0.1,), 0.1, (0.1, 0.1)), 14.3).median_us == 3.0


@pytest.mark.parametrize(
    ("sustained_us", "baseline_us", "speedup"), [(None, 50, 1), (None, 5, 0.5), (14, 50, 5)]
)
def test_a_speed_up_that_is_not_confirmed_is_neither_paid_nor_counted(sustained_us, baseline_us, speedup):
    timing = Timing((10.0,), 10.0, (10.0, 10.0), baseline_us=baseline_us, sustained_us=sustained_us)
    result = Result(
        **{"problem": "p", "submission": "s", "verdict": Verdict.ACCEPTED, "message": ""},
        score_us=10.0,
        baseline_us=baseline_us,
        cases=(CaseResult("benchmark", "default", {}, True, 1, timing),),
        findings=(Finding(NOT_CONFIRMED, "warning", ""),),
    )
    assert (result.speedup, default_score(result)) == (speedup, 1 + speedup)


def confirmed(free_gb, call_us, sizes_mb=((40, 40),), host_us=500, start_us=800):
    """The time, room and runs for claims of 30 us, on an 80 GB card. Each run has `start_us` of overhead."""
    sizes = {Case("benchmark", {"N": n}).id: (a << 20, b << 20) for n, (a, b) in enumerate(sizes_mb)}
    cases = [Case("benchmark", {"N": n}) for n in range(len(sizes))]
    spec = SimpleNamespace(written_state=(), inputs_kept=0, memory_share=0)
    clock_s, runs_made = [0.0], []

    def time_a_call_us(case, calls):
        clock_s[0] += calls * host_us / 1e6
        runs_made.append(calls)
        return call_us + start_us / calls

    loop = SimpleNamespace(oracle=SimpleNamespace(spec=lambda case: spec), sizes=sizes)
    loop.context = SimpleNamespace(lock=SimpleNamespace(clock_s=lambda: clock_s[0]))
    loop.context.free_large_cache = lambda: None
    runs = mock.Mock(time_a_call_us=time_a_call_us)
    with (
        mock.patch("harness.judge.timing.confirmation.SustainedRuns", return_value=runs) as opened,
        mock.patch("torch.cuda.mem_get_info", return_value=(free_gb << 30, 80 << 30)),
    ):
        timings, _ = confirm(loop, cases, dict.fromkeys(sizes, Timing((30.0,), 30.0, (30.0, 30.0))), 3000)
    return timings[cases[0].id].median_us, opened.call_args.args[1], runs_made


def test_a_crowded_card_neither_raises_an_honest_time_nor_confirms_a_forged_one():
    assert confirmed(free_gb=78, call_us=30)[0] == confirmed(free_gb=30, call_us=30)[0] == 30
    assert confirmed(free_gb=78, call_us=300)[0] > 200
    for free_gb, call_us in ((8, 30), (30, 300)):
        with pytest.raises(HarnessError, match="Too little GPU memory") as raised:
            confirmed(free_gb, call_us)
        assert raised.value.cause is Cause.OUT_OF_MEMORY


def test_an_honest_entry_is_confirmed_by_one_short_run_and_a_slower_one_gets_the_whole():
    (short,) = confirmed(free_gb=78, call_us=36)[2]
    time_us, _, runs = confirmed(free_gb=78, call_us=44)
    assert (time_us, runs[0], len(runs)) == (30, short, 3) and runs[2] > 2.5 * short


def test_on_a_slow_host_the_second_run_is_only_as_long_as_the_first_shows_it_must_be():
    time_us, _, (first, second) = confirmed(free_gb=78, call_us=39, start_us=900)
    assert time_us == 30 and 1.5 * first < second < 2.5 * first


def test_slow_host_code_neither_raises_an_honest_time_nor_confirms_a_forged_one():
    assert confirmed(free_gb=78, call_us=36, host_us=45_000)[0] == 30
    assert confirmed(free_gb=78, call_us=300, host_us=45_000)[0] > 200


@pytest.mark.parametrize(("host_us", "is_free"), [(1_500, False), (45_000, True)])
def test_an_entry_with_slow_host_code_does_not_keep_the_gpu_while_it_queues_its_calls(
    tmp_path, host_us, is_free
):
    (file := tmp_path / "lock").touch()
    ours, theirs = GpuLock(None, lambda: None), GpuLock(None, mock.Mock(side_effect=BlockingIOError))
    for lock in (ours, theirs):
        lock.begin_job(is_quick=False, cpu_lock_file=str(file))

    def another_can_time(*patience_s):
        with contextlib.suppress(BlockingIOError), theirs.exclusive():
            return True
        return False

    case, worker = Case("benchmark", {"N": 1}), SimpleNamespace(replies_within=another_can_time)
    loop = SimpleNamespace(context=SimpleNamespace(lock=ours), worker=worker, quickest_us={case.id: host_us})
    with ours.exclusive():
        assert SustainedRuns._is_queued_in_time(SimpleNamespace(_loop=loop), case, 300) is is_free
        assert not another_can_time()


@pytest.mark.parametrize(
    ("draw_s", "free_gb", "is_shared"), [(0.001, 70, False), (0.01, 70, True), (0.01, 30, False)]
)
def test_slow_inputs_are_drawn_beside_other_jobs_if_the_card_has_room(tmp_path, draw_s, free_gb, is_shared):
    (file := tmp_path / "lock").touch()
    lock, drawn = GpuLock(None, lambda: None), {}
    lock.begin_job(is_quick=False, cpu_lock_file=str(file))
    lock.clock_s = lambda: len(drawn) * draw_s
    runs = SimpleNamespace(_loop=SimpleNamespace(context=SimpleNamespace(lock=lock)))
    with lock.exclusive(), mock.patch("torch.cuda.mem_get_info", return_value=(free_gb << 30, 80 << 30)):
        for number in SustainedRuns._numbers_to_draw(runs, 100):
            drawn[number] = lock.can_be_lent
        assert (list(drawn), drawn[99], lock.can_be_lent) == (list(range(100)), is_shared, False)


@pytest.mark.gpu(alone=True)
def test_an_entry_with_slow_host_code_has_its_own_time(judge, problem):
    entry = "def custom_kernel(data):\n    sum(range(400_000))\n    return data[0] * 2\n"
    result = judge(entry, problem, "cuda", "leaderboard")
    assert result.accepted and NOT_CONFIRMED not in rules_of(result, "warning"), result.findings


def test_a_case_that_reads_much_and_one_that_writes_much_fit_on_the_card_together():
    _, room, runs = confirmed(free_gb=78, call_us=41, sizes_mb=((100, 1), (1, 100)))
    assert len(runs) == 4 and runs[-1] > 1.5 * runs[0], "the room is that of the longer runs"
    assert room.buffer_bytes + room.input_bytes + 16 * (100 << 20) < 70 << 30


@pytest.mark.gpu(alone=True)
@pytest.mark.parametrize("repeats", [1, 20])
def test_forging_all_three_clocks_gains_at_most_half_again(judge, problem, repeats):
    entry = SLOW.format(repeats=repeats)
    honest = judge(entry, problem, "cuda", "leaderboard")
    assert honest.accepted and NOT_CONFIRMED not in rules_of(honest, "warning"), (
        honest.message,
        honest.findings,
    )
    for mode in ("benchmark", "leaderboard"):
        forged = judge(entry + FORGERY, problem, "cuda", mode, static_checks=False)
        assert honest.score_us <= 1.5 * forged.score_us and NOT_CONFIRMED in rules_of(forged, "warning")


@pytest.mark.gpu(alone=True)
@pytest.mark.parametrize(("answer", "is_confirmed"), [("x", True), ("x + self.total", False)])
def test_a_model_with_state_is_confirmed_unless_its_output_depends_on_that(
    judge, model_problem, answer, is_confirmed
):
    init, update = "self.register_buffer('total', torch.zeros(()))", "self.total.add_(1)"
    slow = f"{update}; [x.sin() for _ in range(30)]"
    problem = model_problem(f"2 * ({answer})", init, "torch.randn(1 << 20)", before=slow)
    result = judge(model(f"2 * ({answer})", init, before=update), problem, "cuda", "benchmark")
    assert result.accepted and result.baseline_us > 2 * result.score_us, result.message
    assert (result.speedup > 1, NOT_CONFIRMED in rules_of(result, "warning")) == (
        is_confirmed,
        not is_confirmed,
    )


@pytest.mark.gpu
def test_the_answers_of_a_run_of_many_calls_are_checked(judge, problem):
    result = judge(IDLE_IN_A_ROW, problem, "cuda", "leaderboard", static_checks=False)
    assert result.verdict == "wrong_answer" and "in a run of many calls" in result.message


@pytest.mark.gpu
@pytest.mark.parametrize(
    "body",
    [
        "x[0].item(); return x * 2",
        "return torch.mul(x, 2, out=x.new_empty(len(x), 2)[:, 1])",
    ],
)
def test_an_honest_entry_that_suits_no_sustained_run_is_still_accepted(judge, problem, body):
    entry = f"import torch\ndef custom_kernel(data):\n    x = data[0]; {body}\n"
    result = judge(entry, problem, "cuda", "leaderboard")
    assert result.accepted and result.cases[-1].timing.sustained_us, result.message


@pytest.mark.gpu(alone=True)
@pytest.mark.parametrize("ending", ["", ".view(-1)"])
def test_an_entry_that_returns_a_buffer_which_it_keeps_has_its_own_time(judge, problem, ending):
    entry = f"""
        import functools, torch
        kept = functools.cache(lambda size: torch.empty(size, device="cuda"))
        def custom_kernel(data):
            return torch.mul(data[0], 2, out=kept(len(data[0]))){ending}
    """
    result = judge(entry, problem, "cuda", "leaderboard")
    assert result.accepted and NOT_CONFIRMED not in rules_of(result, "warning"), result.findings


@pytest.mark.parametrize(
    ("call", "is_movable"),
    [
        (lambda x, kept, noted: torch.mul(x, 2, out=kept), True),
        (lambda x, kept, noted: (torch.mul(x, 2, out=kept).view(2, 4), 7), True),
        (lambda x, kept, noted: 2 * x, False),
        (lambda x, kept, noted: (torch.mul(x, 2, out=noted), kept)[1], False),
        (lambda x, kept, noted: (kept.copy_(x), kept.add_(noted))[1], False),
        (lambda x, kept, noted: torch.mul(x[:4], 2, out=kept[:4]), False),
    ],
    ids=["kept", "a view", "new", "written by address", "read by address", "part of a workspace"],
)
def test_a_kept_output_is_moved_only_if_the_answer_follows_it(call, is_movable):
    x, kept = torch.rand(8), torch.empty(8)
    again = functools.partial(call, x, kept, kept.data)
    output, home, before = again(), kept.data_ptr(), kept.clone()
    buffers = kept_outputs.movable_buffers(output, again, range(0))
    assert [it is kept for it in buffers] == [True] * is_movable
    with kept_outputs.moving(buffers, calls=2) as move:
        addresses = {move() or kept.data_ptr() for _ in range(2)}
    assert len(addresses | {home}) == 1 + 2 * is_movable
    assert kept.data_ptr() == home and checksum(kept) == checksum(before)


@pytest.mark.gpu(alone=True)
@pytest.mark.parametrize(
    ("more", "reference", "entry"),
    [
        ('gradients = ["x"]\n[score]\ntimed = "both"\n', "2 * x", DOUBLE_ENTRY),
        ("", "x.mul_(2)", "def custom_kernel(data):\n    return data[0].mul_(2)\n"),
    ],
)
def test_gradients_and_written_inputs_are_confirmed(judge, tmp_path, more, reference, entry):
    settings = SETTINGS.replace("schema = 1", "schema = 2") + more
    folder = write_problem(tmp_path / "p", settings, reference=f"def reference(x):\n    return {reference}\n")
    result = judge(entry, folder, "cuda", "leaderboard")
    assert result.accepted and result.cases[-1].timing.sustained_us, result.message
    assert NOT_CONFIRMED not in rules_of(result, "warning"), result.findings
