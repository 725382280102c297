"""Judge one entry: check its answers, time it, confirm the times, and try other inputs."""

import contextlib
import secrets
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from harness.core.counters import Counters
from harness.core.debugging import CallChoice
from harness.core.errors import HarnessError, UnsupportedError
from harness.core.languages import Language
from harness.core.messages import WEIGHTS_COPIED, ModelSetup
from harness.core.problem import Case
from harness.core.result import CaseResult, Observation, Timing
from harness.core.tasks import EntryTask, Evaluate, Progress, Reply
from harness.core.verdict import Finding, Verdict
from harness.formats.kernelbench.shrinking import shrunk
from harness.judge import gpu_tools
from harness.judge.audit.auditor import TraceAuditor
from harness.judge.audit.kernel_need import require_a_launch, require_needed
from harness.judge.call_loop import CallLoop, CallRecord
from harness.judge.checking.oracle import Oracle, derive_seed
from harness.judge.checking.weakness import WEAK_PROBLEM, blind_spot_warnings, weakness_warnings
from harness.judge.compile_ahead import compiling_ahead
from harness.judge.context import Context
from harness.judge.environment import environment_warnings, observe_environment
from harness.judge.guard_policy import GuardPolicy, LibraryOutOfBounds
from harness.judge.prebuild import prepare_kit_early
from harness.judge.rejection import OutOfBounds, Rejection, failure_of, violation
from harness.judge.robustness import FailedDraw, cases_to_draw_again, try_other_draws
from harness.judge.timing.baselines import compile_baseline, copy_gb_per_s, own_overhead_us, with_baselines
from harness.judge.timing.case_timing import CaseTiming, Effort, sample_interleaved
from harness.judge.timing.confirmation import confirm, not_confirmed, slowdown_meter, unconfirmed_win
from harness.judge.timing.gpu_neighbours import Neighbours, find_neighbours
from harness.judge.worker_process import preload_libraries
from harness.lint.report import lint
from harness.runtime.timer_protocol import BLOCKER_CAP_US

_QUICK, _ON_CPU = Effort(24, 0.3, enough_precision=0.005), Effort(20, 0.5)
_THOROUGH = Effort(200, 3.0, enough_precision=0.005, fewest_to_settle=32)
_EXTRA_TRIALS_S = 1.0
_ROUNDS_PER_REPORT = 4
_SHRUNK_REMEDY = (
    "An entry that relies on the full sizes can fail here, and one that passes can fail at those."
)


def run(context: Context, task: Evaluate) -> Reply:
    if task.options.uses_a_tool:
        gpu_tools.require_tools(task.options, on_gpu=context.on_gpu)
    if task.options.mode == "profile" and not context.on_gpu:
        raise UnsupportedError("A profile is a trace of a GPU, and none is in use. Try --mode benchmark.")
    warnings = []
    if task.problem.variant.shrink:
        context.report(Progress("shrinking the problem"))
        with context.problem_code("shrinking", task.problem.limits.timeout_s):
            small = shrunk(task.problem)
        task = replace(task, problem=small.problem)
        if small.change:
            message = f"Checked at a smaller size: {small.change}."
            warnings.append(Finding("smaller-size", "warning", message, remedy=_SHRUNK_REMEDY))
    reply = _judge(context, task, copy_weights=True)
    is_wrong = reply.failure and reply.failure.verdict is Verdict.WRONG_ANSWER
    if is_wrong and any(warning.rule == WEIGHTS_COPIED for warning in reply.value.warnings):
        # Copying the reference's weights breaks an entry that has folded a scale into ones of the same name.
        with_own_weights = _judge(context, task, copy_weights=False)
        reply = reply if with_own_weights.failure else with_own_weights
    return replace(reply, value=replace(reply.value, warnings=(*warnings, *reply.value.warnings)))


def _judge(context: Context, task: Evaluate, *, copy_weights: bool) -> Reply:
    try:
        return Evaluation(context, task, copy_weights).run()
    except LibraryOutOfBounds as error:
        return Evaluation(context, task, copy_weights, faulty_library_kernel=error.kernel).run()


class Evaluation:
    """One entry in one worker. `run` takes every step; a comparison uses only `load` and the call loop."""

    def __init__(
        self,
        context: Context,
        task: EntryTask[Any],
        copy_weights: bool = True,
        faulty_library_kernel: str | None = None,
    ) -> None:
        self._context, self._task, self._copy_weights = context, task, copy_weights
        self._problem, self._mode = task.problem, task.options.mode
        self._secret = secrets.randbits(63) if task.options.seed is None else task.options.seed
        prepare_kit_early(context.spawner, task)
        preload_libraries(context)
        context.start_device()
        self._oracle = Oracle(context, context.bind(task.problem, task.options.timeout_s))
        self.loop = CallLoop(self._oracle, task, self._secret)
        self.auditor = TraceAuditor(self.loop)
        self._worker, self._evidence = self.loop.worker, self.auditor.evidence
        self._guard = GuardPolicy(on_gpu=context.on_gpu, faulty_library_kernel=faulty_library_kernel)
        self._setup = ModelSetup()
        self._warnings: list[Finding] = []
        self._timings: dict[str, Timing] = {}
        self._typical_calls: dict[str, CallRecord] = {}
        self._trivial_answers: tuple[str, ...] = ()
        self._failed_draws: tuple[str, ...] = ()
        self._hidden: tuple[Case, ...] = ()
        self._started: list[Case] = []
        self._current: Case | None = None
        self._neighbours = Neighbours()
        self._must_confirm = False
        self._counters: Counters | None = None
        self._copy_gb_per_s = 0.0
        self._draw_rejection: Rejection | None = None
        """Raised last, so that an entry which is right on the usual inputs still has its times reported."""

    def run(self) -> Reply:
        with contextlib.closing(self), contextlib.ExitStack() as stack:
            try:
                # It imports torch while the entry is judged.
                profiled = self._task.options.counters and stack.enter_context(
                    gpu_tools.under("ncu", self.loop)
                )
                self.load()
                with self._then_sanitized():
                    self._check()
                    self._time_and_draw_again()
                self.close()
                if self._task.options.require_kernel:
                    self._require_kernel()
                self._time_baselines()
                if self._draw_rejection:
                    raise self._draw_rejection
                if profiled:
                    self._counters = gpu_tools.read_counters(
                        profiled, self._setup, self._cases_to_time, self._timings
                    )
            except (Rejection, HarnessError) as error:
                return Reply(self._observation(error), failure_of(error))
            return Reply(self._observation(None))

    def close(self) -> None:
        self.loop.close()
        self._context.free_large_cache()

    @property
    def _interpreted(self) -> bool:
        return not self._context.on_gpu and self._evidence.ran_triton

    @property
    def _cases_to_time(self) -> tuple[Case, ...]:
        return () if self._mode == "test" or self._interpreted else self._problem.cases_of("benchmark")

    def load(self) -> None:
        self._context.report(Progress("loading"))
        self._setup = self._context.model_setup(self._oracle.binding)
        if self._setup.recipe and not self._copy_weights:
            self._setup = replace(self._setup, recipe=replace(self._setup.recipe, weights={}))
        self._worker.start(self._setup, self._guard.guarding, meanwhile=self._prepare)

    def _prepare(self) -> None:
        self._oracle.spec(self._problem.cases[0])
        if self._context.on_gpu and self._mode != "test":
            # Both are subtracted from the entry's times, so they are measured before it could slow them.
            self.loop.judges_overhead_us = own_overhead_us(self._context)
            self._copy_gb_per_s = copy_gb_per_s(self._context)

    def _check(self) -> None:
        cases = self._problem.cases_of("test")
        if self._mode == "leaderboard":
            with self._context.problem_code("drawing hidden cases"):
                self._hidden = self._oracle.binding.hidden_cases(derive_seed(self._secret, "hidden"))
            cases += self._hidden
        timed = self._cases_to_time if self._context.on_gpu else ()
        ahead = compiling_ahead(self._context, self._task, self._oracle.binding, (*cases, *timed))
        try:
            with ahead as claim, self.auditor.tracing(), self._context.lock.shared():
                for case in self._each(cases, "checking"):
                    claim(case)
                    self._check_case(case)
                # The timed shapes are compiled now, so that the GPU is not held exclusively meanwhile.
                for case in self._each(timed, "compiling"):
                    claim(case)
                    if case.label not in [it.label for it in cases]:
                        for guarding in self._guard.both_sides():
                            self.loop.call(case, guarding=guarding)
        except OutOfBounds as error:
            raise self._guard.explained(error, self.loop, self._setup) from None
        # On the CPU, only the trace above tells whether the entry is interpreted, and so will not be timed.
        if not self._context.on_gpu and self._cases_to_time:
            with self.auditor.tracing():
                for case in self._each(self._cases_to_time, "compiling"):
                    self.loop.call(case)
        # A problem's own baseline may compile too, as a captured one does.
        if self._problem.variant.baseline == "compile" or self._oracle.binding.own_baseline():
            for done, case in enumerate(self._cases_to_time):
                self._context.report(Progress("compiling the reference", done, len(self._cases_to_time)))
                compile_baseline(self._oracle, case)

    def _time_and_draw_again(self) -> None:
        specs = [self._oracle.spec(case) for case in self._cases_to_time]
        # The reference's state does not advance during a sustained run, so all checked calls come before it.
        has_state = any(it.written_state or it.inputs_kept for it in specs)
        if self._cases_to_time:
            # One hold for both, because taking the lock again means waiting for others' calls to end.
            with self._context.lock.exclusive():
                self._time()
                if not has_state:
                    self._confirm_times()
            self._context.free_large_cache()
            self._look_for_neighbours()
        self._evidence.refuse_language()
        self._draw_again()
        try:
            if has_state:
                self._confirm_times()
        except Rejection:
            reason = "each call depends on the one before"
            self._warnings += [not_confirmed(case, reason) for case in self._cases_to_time]

    def _time(self) -> None:
        effort = _ON_CPU if not self._context.on_gpu else _THOROUGH if self._mode == "leaderboard" else _QUICK
        timings = [CaseTiming(self.loop, case) for case in self._cases_to_time]

        def before_sample(timing: CaseTiming, done: int) -> None:
            self._current = timing.case
            if timing is timings[0] and done % _ROUNDS_PER_REPORT == 0:
                self._context.report(Progress("timing", done, effort.most_samples))

        slowdown = slowdown_meter(self.loop, timings) if self._context.on_gpu else lambda: 1.0
        with self.auditor.tracing():
            sample_interleaved(timings, effort, before_sample, slowdown)
            self._current = None
        self._must_confirm = self._context.on_gpu and (self._mode == "leaderboard" or slowdown() < 1)
        self._timings = {timing.case.id: timing.finish() for timing in timings}
        self._typical_calls = {timing.case.id: timing.typical_call() for timing in timings}

    def _look_for_neighbours(self) -> None:
        self._neighbours = find_neighbours(self._context.hardware.gpu_uuid, self._worker.supervisor_pid)
        if self._neighbours.started_by_entry:
            message = "The entry started another process on the GPU, whose work is not timed."
            raise violation("untimed-work", message)

    def _confirm_times(self) -> None:
        if self._must_confirm and self._worker.alive:
            self._context.report(Progress("confirming the times"))
            with self._context.lock.exclusive():
                self._timings, warnings = confirm(
                    self.loop, self._cases_to_time, self._timings, self._copy_gb_per_s
                )
            self._warnings += warnings

    def _draw_again(self) -> None:
        try:
            with self._context.lock.shared(is_nearly_done=bool(self._timings)):
                self._look_for_weaknesses()
                timed = self._cases_to_time if self._context.on_gpu else ()
                if cases := cases_to_draw_again(self.loop, timed):
                    self._context.report(Progress("trying other draws"))
                    try_other_draws(self.loop, cases, self._guard.alternating())
        except FailedDraw as failed:
            self._note_failed_draw(failed)

    def _look_for_weaknesses(self) -> None:
        tests = [case for case in self._problem.cases_of("test") if not case.raises]
        timed = [replace(case, direction="forward") for case in self._cases_to_time]
        trivial = weakness_warnings(self._oracle, tests, timed)
        self._trivial_answers = tuple(trivial)
        self._warnings += [*trivial.values(), *blind_spot_warnings(self._oracle, tests)]

    def _note_failed_draw(self, failed: FailedDraw) -> None:
        rejection = self._guard.explained(failed.rejection, self.loop, self._setup)
        self._failed_draws = (failed.draw,)
        if self._task.options.robust:
            self._current = next(
                it for it in self._started if (it.kind, it.label) == (failed.case.kind, failed.case.label)
            )
            self._draw_rejection = Rejection(
                Verdict.WRONG_ANSWER, rejection.message, rejection.detail, cause=rejection.failure.cause
            )
        else:
            message = f"The problem's own values hide a fault of this entry. {rejection.message}"
            remedy = "Without --no-robust it is refused."
            self._warnings.append(Finding(WEAK_PROBLEM, "warning", message, remedy=remedy))

    @contextlib.contextmanager
    def _then_sanitized(self) -> Iterator[None]:
        """The sanitizer also follows a wrong answer or a crash, since it may name the line behind it."""
        failure = None
        try:
            yield
        except Rejection as rejection:
            if rejection.verdict not in (Verdict.WRONG_ANSWER, Verdict.RUNTIME_ERROR):
                raise
            failure = rejection
        if self._task.options.sanitize and (failure or self._evidence.own_kernels):
            self.close()
            self._warnings += gpu_tools.sanitize(self.loop, self._setup, self._evidence, failure)
        if failure:
            raise failure

    def _require_kernel(self) -> None:
        require_a_launch(self._evidence)
        # This takes a new worker, since the other draws may have broken the first.
        with contextlib.closing(Evaluation(self._context, self._task, self._copy_weights)) as probe:
            probe.load()
            require_needed(probe.loop, (*self._cases_to_time, *self._problem.cases_of("test")))

    def _time_baselines(self) -> None:
        """Call it after the entry's worker has ended, so that nothing of the entry can slow the baseline."""
        for done, case in enumerate(self._cases_to_time):
            self._context.report(Progress("timing the reference and the floor", done, len(self._timings)))
            timing, call = self._timings[case.id], self._typical_calls[case.id]
            self._timings[case.id] = with_baselines(self._oracle, case, timing, call)
        if self._context.on_gpu:
            self._warnings += unconfirmed_win(self.loop, self._cases_to_time, self._timings, self._warnings)

    def _observation(self, error: Exception | None) -> Observation:
        failed, keeps_times = error is not None, error in (None, self._draw_rejection)
        environment = replace(
            observe_environment(self._context.hardware),
            interpreted=self._interpreted,
            settings=self._oracle.binding.settings() | self._task.options.stricter_rules(),
            protections_off=self._worker.protections_off,
            other_gpu_processes=self._neighbours.other_processes,
        )
        cases = tuple(
            CaseResult(
                case.kind,
                case.label,
                case.shape,
                passed=not (failed and case == self._current),
                calls=self.loop.calls[case.kind, case.label],
                timing=self._timings.get(case.id) if keeps_times else None,
                weight=case.weight,
            )
            for case in self._started
        )
        warnings = (
            *self._evidence.warnings,
            *self.loop.partly_right.warnings,
            *self._guard.warnings,
            *self._warnings,
            *self._neighbours.warnings(),
            *environment_warnings(environment, cases),
        )
        return Observation(
            language=self._language(failed=failed),
            warnings=warnings,
            seed=self._secret,
            environment=environment,
            cases=cases,
            log=self._worker.stop(),
            own_kernel_percent=self._evidence.own_kernel_percent,
            failed_draws=self._failed_draws,
            trivial_answers=self._trivial_answers,
            passing_tolerance=self.loop.passing_tolerance if failed else None,
            build=self._evidence.build or self._worker.build_at_failure,
            failed_call=self._failed_call() if failed else None,
            counters=self._counters,
        )

    def _failed_call(self) -> CallChoice | None:
        """None if the failure came between cases. One on import shows on any call."""
        if not self.loop.latest_call:
            return CallChoice()
        cases = (*self._problem.cases, *self._hidden)
        return CallChoice.of(cases, self._current, *self.loop.latest_call) if self._current else None

    def _each(self, cases: tuple[Case, ...], doing: str) -> Iterator[Case]:
        """Reports progress, and notes the current case so that a failure is attributed to it."""
        for done, case in enumerate(cases):
            self._current = case
            if case not in self._started:
                self._started.append(case)
            self._context.report(Progress(f"{doing} {case.label}", done, len(cases)))
            yield case
        self._current = None

    def _language(self, *, failed: bool) -> Language | None:
        """An entry that fails before its first launch has no kernels to go by, so its source decides."""
        if failed and not self._evidence.own_kernels:
            return next(iter(lint(self._problem, self._task.entry, rules=False).languages), None)
        return self._evidence.language

    def _check_case(self, case: Case) -> None:
        # The first call compiles, and the second exposes anything kept from the first. A model's weights are
        # guarded only from the second call on, so checking their other side takes a third.
        fewest = 3 if self._guard.guarding and self._setup.recipe else 2
        guardings = self._guard.alternating()
        self.loop.call(case, guarding=next(guardings))
        deadline = self._context.lock.clock_s() + _EXTRA_TRIALS_S
        for done in range(1, max(fewest, self._problem.check.trials)):
            if done >= fewest and self._context.lock.clock_s() > deadline:
                break
            self.loop.call(case, blocker_cap_us=BLOCKER_CAP_US // 5, guarding=next(guardings))
        if self._problem.gradient_inputs and not case.raises:
            for guarding in self._guard.both_sides():
                self.loop.call(replace(case, direction="backward"), guarding=guarding)
