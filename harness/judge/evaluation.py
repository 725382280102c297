"""The steps of judging one entry. tasks/evaluate.py runs them in order; tasks/compare.py runs two entries."""

import dataclasses
import secrets
import time
from collections.abc import Iterator
from typing import Any, Self

import torch

from harness.judge.audit.evidence import Evidence
from harness.judge.audit.surveillance import Surveillance
from harness.judge.call_loop import CallLoop, CallRecord
from harness.judge.checking.answer_key import AnswerKey, derive_seed
from harness.judge.checking.weakness import WEAK_PROBLEM, weakness_warnings
from harness.judge.compile_ahead import compiling_ahead
from harness.judge.context import Context
from harness.judge.environment import environment_warnings, observe_environment
from harness.judge.prebuild import start_on_the_kit
from harness.judge.rejection import Rejection, violation
from harness.judge.robustness import FailedDraw, try_other_draws
from harness.judge.timing.case_timing import CaseTiming, Effort, take_turns
from harness.judge.timing.confirmation import confirm
from harness.judge.timing.gpu_neighbours import find_neighbours
from harness.judge.timing.yardsticks import baseline_call, copy_gb_per_s, with_yardsticks
from harness.judge.worker_process import WorkerProcess, preload_libraries
from harness.lint.report import lint
from harness.runtime.timer_protocol import BLOCKER_CAP_US
from harness.schema.problem import Case, Language
from harness.schema.result import CaseResult, Finding, Observation, Timing, Verdict
from harness.schema.tasks import EntryTask, Progress

_QUICK, _THOROUGH, _ON_CPU = Effort(48, 1.0, enough_precision=0.005), Effort(200, 3.0), Effort(20, 0.5)
_EXTRA_TRIALS_S = 1.0
_ROUNDS_PER_REPORT = 4
_ENOUGH_ELEMENTS = 256


class Evaluation:
    def __init__(self, context: Context, task: EntryTask[Any]) -> None:
        self._context, self._problem, self._mode = context, task.problem, task.options.mode
        self._options = task.options
        self.secret = secrets.randbits(63) if task.options.seed is None else task.options.seed
        start_on_the_kit(context.spawner, task)
        preload_libraries(context)
        context.start_device()
        self.key = AnswerKey(context, context.bind(task.problem, task.options.timeout_s))
        self.evidence = Evidence(task.problem.rules)
        self.worker = WorkerProcess(context, task)
        self.loop = CallLoop(context, self.key, self.worker, self.secret)
        self.surveillance = Surveillance(self.loop, self.evidence)
        self.warnings: list[Finding] = []
        self._timings: dict[str, Timing] = {}
        self._typical_calls: dict[str, CallRecord] = {}
        self._trivial_answers: tuple[str, ...] = ()
        self._failed_draws: tuple[str, ...] = ()
        self._started: list[Case] = []
        self._current: Case | None = None
        self._other_processes = 0
        # On the CPU, the judge's clock is the only one.
        self._confirms_times = context.on_gpu and self._mode == "leaderboard"
        self._copy_gb_per_s = 0.0

    @property
    def interpreted(self) -> bool:
        return not self._context.on_gpu and self.evidence.ran_triton

    @property
    def cases_to_time(self) -> tuple[Case, ...]:
        return () if self._mode == "test" or self.interpreted else self._problem.cases_of("benchmark")

    def load(self, *, copy_weights: bool = True) -> None:
        self._context.report(Progress("loading"))
        with self._context.problem_code("building its model"):
            setup = self.key.binding.model_setup()
        if setup.recipe and not copy_weights:
            setup = dataclasses.replace(setup, recipe=dataclasses.replace(setup.recipe, weights={}))
        # This is needed soon anyway, and the fork server may still be importing the worker's libraries.
        with self._context.lock.shared():
            self.key.outline(self._problem.cases[0])
        if self._confirms_times:
            # Taken while the entry cannot yet slow it, as the judge's copies are discounted at this rate.
            self._copy_gb_per_s = copy_gb_per_s(self._context)
        self.worker.start(setup)

    def check(self) -> None:
        cases = self._problem.cases_of("test")
        if self._mode == "leaderboard":
            with self._context.problem_code("drawing hidden cases"):
                cases += self.key.binding.hidden_cases(derive_seed(self.secret, "hidden"))
        coming = (*cases, *self.cases_to_time) if self._context.on_gpu else cases
        ahead = compiling_ahead(self._context, self.worker.task, self.key.binding, coming)
        # The lock is taken once, since each time it means waiting for all who time.
        with ahead as hand_over, self.surveillance.watching(), self._context.lock.shared():
            for case in self._each(cases, "checking"):
                hand_over(case)
                self._check_case(case)
            # Compiling now keeps it out of the time for which the GPU is held alone.
            for case in self._each(self.cases_to_time if self._context.on_gpu else (), "compiling"):
                hand_over(case)
                self.loop.call(case)
        # On the CPU, only the trace above shows whether the entry was interpreted, and so is not timed.
        if not self._context.on_gpu and self.cases_to_time:
            with self.surveillance.watching():
                for case in self._each(self.cases_to_time, "compiling"):
                    self.loop.call(case)
        if self._problem.variant.baseline == "compile":
            self._compile_baseline()

    def time(self) -> None:
        effort = _ON_CPU if not self._context.on_gpu else _THOROUGH if self._mode == "leaderboard" else _QUICK
        timings = [CaseTiming(self.loop, case) for case in self.cases_to_time]

        def before_sample(timing: CaseTiming, done: int) -> None:
            self._current = timing.case
            if timing is timings[0] and done % _ROUNDS_PER_REPORT == 0:
                self._context.report(Progress("timing", done, effort.most_samples))

        # Starting and reading the trace is slow, and needs no lock.
        with self.surveillance.watching(), self._context.lock.exclusive():
            take_turns(timings, effort, before_sample)
            self._current = None
        self._note_neighbours()
        self._timings = {timing.case.id: timing.finish(self.surveillance.windows) for timing in timings}
        self._typical_calls = {timing.case.id: timing.typical_call() for timing in timings}

    def confirm_times(self) -> None:
        if self._confirms_times:
            self._context.report(Progress("confirming the times"))
            with self._context.lock.exclusive():
                self._timings, warnings = confirm(
                    self.loop, self.cases_to_time, self._timings, self._copy_gb_per_s
                )
            self.warnings += warnings

    def look_for_weaknesses(self) -> None:
        tests = [case for case in self._problem.cases_of("test") if not case.raises]
        timed = [dataclasses.replace(case, direction="forward") for case in self.cases_to_time]
        with self._context.lock.shared():
            trivial = weakness_warnings(self._context, self.key, tests, timed)
        self._trivial_answers = tuple(trivial)
        self.warnings += trivial.values()
        if self.key.binding.has_proved_inputs or not tests:
            return
        self._context.report(Progress("trying other draws"))
        self._current = case = min(tests, key=self._cost_as_a_sample)
        try:
            try_other_draws(Surveillance(self.loop, Evidence(self._problem.rules)), case)
        except FailedDraw as failed:
            self._failed_draws, message = (failed.draw,), failed.rejection.message
            if self._options.robust:
                raise Rejection(Verdict.WRONG_ANSWER, message, failed.rejection.detail) from None
            message = f"The problem's own values hide a fault of this entry. {message}"
            self.warnings.append(Finding(WEAK_PROBLEM, "warning", message, remedy="--robust refuses it."))
        self._current = None

    def time_yardsticks(self) -> None:
        """Call it with the entry ended, so that nothing of it can slow the reference."""
        for done, case in enumerate(self.cases_to_time):
            self._context.report(Progress("timing the reference and the floor", done, len(self._timings)))
            timing, call = self._timings[case.id], self._typical_calls[case.id]
            self._timings[case.id] = with_yardsticks(self._context, self.key, case, timing, call)

    def end_entry(self) -> None:
        self.worker.stop()
        self.loop.close()
        if self._context.on_gpu and torch.cuda.memory_reserved() > 4 << 30:
            torch.cuda.empty_cache()

    def observation(self, *, failed: bool) -> Observation:
        environment = dataclasses.replace(
            observe_environment(self._context.hardware),
            interpreted=self.interpreted,
            settings=self.key.binding.settings() | self._options.stricter_rules(),
            protections_off=self.worker.protections_off,
            other_gpu_processes=self._other_processes,
        )
        cases = tuple(
            CaseResult(
                case.kind,
                case.label,
                case.shape,
                passed=not (failed and case == self._current),
                calls=self.loop.calls[case.kind, case.label],
                timing=None if failed else self._timings.get(case.id),
                weight=case.weight,
            )
            for case in self._started
        )
        own = (*self.key.forgiven.warnings, *self.warnings)
        warnings = (*self.evidence.warnings, *own, *environment_warnings(environment, cases))
        return Observation(
            self._language(failed=failed),
            *(warnings, self.secret, environment, cases, self.worker.stop()),
            own_kernel_percent=self.evidence.own_kernel_percent,
            failed_draws=self._failed_draws,
            trivial_answers=self._trivial_answers,
            passing_tolerance=self.loop.passing_tolerance if failed else None,
            build=self.evidence.build or self.worker.build_at_failure,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.end_entry()

    def _each(self, cases: tuple[Case, ...], doing: str) -> Iterator[Case]:
        """Notes which case is under way, so that a failure is put down to it."""
        for done, case in enumerate(cases):
            self._current = case
            if case not in self._started:
                self._started.append(case)
            self._context.report(Progress(f"{doing} {case.label}", done, len(cases)))
            yield case
        self._current = None

    def _language(self, *, failed: bool) -> Language | None:
        """An entry that fails before its first launch has shown none, so its source must tell."""
        if failed and not self.evidence.own_kernels:
            return next(iter(lint(self._problem, self.worker.task.entry, rules=False).languages), None)
        return self.evidence.language

    def _cost_as_a_sample(self, case: Case) -> tuple[int, int]:
        """First the smallest case with enough values to show a fault; failing that, the largest."""
        elements = sum(shape.numel() for shape in self.key.outline(case).input_shapes)
        return (0, elements) if elements >= _ENOUGH_ELEMENTS else (1, -elements)

    def _check_case(self, case: Case) -> None:
        # The first call compiles. The second finds anything kept from the first.
        self.loop.call(case)
        deadline = time.monotonic() + _EXTRA_TRIALS_S
        for _ in range(1, self._problem.check.trials):
            self.loop.call(case, blocker_cap_us=BLOCKER_CAP_US // 5)
            if time.monotonic() > deadline:
                break
        if self._problem.gradient_inputs and not case.raises:
            self.loop.call(dataclasses.replace(case, direction="backward"))

    def _compile_baseline(self) -> None:
        for done, case in enumerate(self.cases_to_time):
            self._context.report(Progress("compiling the reference", done, len(self.cases_to_time)))
            with self._context.lock.shared():
                question = self.key.question(case, 0)
                with self._context.problem_code(f"compiling {case.label}"), torch.no_grad():
                    baseline_call(self.key.binding, question)()

    def _note_neighbours(self) -> None:
        neighbours = find_neighbours(self._context.hardware.gpu_uuid, self.worker.keeper_pid)
        if neighbours.started_by_entry:
            raise violation(
                "untimed-work", "The entry started another process on the GPU, whose work is not timed."
            )
        self._other_processes = neighbours.strangers
