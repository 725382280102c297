"""One entry on one problem, from a new worker to a result."""

import contextlib
import dataclasses
import secrets
import time

import torch

from harness.judge.audit.clocks import audit_against_floor
from harness.judge.audit.evidence import Evidence
from harness.judge.audit.surveillance import Surveillance
from harness.judge.call_loop import CallLoop
from harness.judge.checking.answer_key import AnswerKey, derive_seed
from harness.judge.checking.weakness import weakness_warnings
from harness.judge.context import Context
from harness.judge.environment import observe_environment
from harness.judge.rejection import Rejection, violation
from harness.judge.scoring import accepted_message, scored, standing_warnings
from harness.judge.timing.case_timing import CaseTiming, Effort, take_turns
from harness.judge.timing.gpu_neighbours import find_neighbours
from harness.judge.timing.yardsticks import measure_yardsticks
from harness.judge.worker_process import WORKER_MODULE, WorkerProcess, libraries_to_preload
from harness.runtime.timer_protocol import BLOCKER_CAP_US
from harness.schema.errors import HarnessError
from harness.schema.messages import WEIGHTS_COPIED
from harness.schema.problem import Case
from harness.schema.result import CaseResult, Finding, Result, Timing, Verdict
from harness.schema.tasks import Job, Progress

_QUICK, _THOROUGH, _ON_CPU = Effort(48, 1.0), Effort(200, 3.0), Effort(20, 0.5)
_EXTRA_TRIALS_S = 1.0
_ROUNDS_PER_REPORT = 4


class Evaluation:
    """The steps are separate so that two evaluations can be interleaved. Always `close` it."""

    def __init__(self, context: Context, job: Job, *, copy_weights: bool = True) -> None:
        self._context, self.job, self._copy_weights = context, job, copy_weights
        self.secret = secrets.randbits(63) if job.options.seed is None else job.options.seed
        context.spawner.preload(WORKER_MODULE, libraries_to_preload(job, context.on_gpu))
        context.start_device()
        self.key = AnswerKey(context, context.bind(job.problem, job.options.timeout_s))
        self.evidence = Evidence(job.problem.rules)
        self.worker = WorkerProcess(context, job)
        self.loop = CallLoop(context, self.key, self.worker, self.secret)
        self.surveillance = Surveillance(self.loop, self.evidence)
        self.timings: dict[str, Timing] = {}
        self._started: list[Case] = []
        self._current: Case | None = None
        self._other_processes = 0
        self._weaknesses: list[Finding] = []

    @property
    def interpreted(self) -> bool:
        return not self._context.on_gpu and self.evidence.ran_triton

    @property
    def cases_to_time(self) -> tuple[Case, ...]:
        untimed = self.job.options.mode == "test" or self.interpreted
        return () if untimed else self.job.problem.cases_of("benchmark")

    @property
    def effort(self) -> Effort:
        if not self._context.on_gpu:
            return _ON_CPU
        return _THOROUGH if self.job.options.mode == "leaderboard" else _QUICK

    def run(self) -> Result:
        try:
            self.load()
            self.check()
            if self.cases_to_time:
                with self._context.lock.exclusive():
                    self.time()
                    self.add_yardsticks()
            self.evidence.refuse_language()
            self.probe_problem()
        except (Rejection, HarnessError) as failure:
            return self._with_own_weights(self.result(failure))
        return self.result()

    def _with_own_weights(self, failed: Result) -> Result:
        """A second run, as copying spoils an entry that has folded a scale into weights of the same name."""
        copied = self._copy_weights and any(finding.rule == WEIGHTS_COPIED for finding in failed.findings)
        if not (copied and failed.verdict is Verdict.WRONG_ANSWER):
            return failed
        self.close()
        with contextlib.closing(Evaluation(self._context, self.job, copy_weights=False)) as second:
            result = second.run()
        return result if result.accepted else failed

    def load(self) -> None:
        self._context.report(Progress("loading"))
        with self._context.problem_code("building its model"):
            setup = self.key.binding.model_setup()
        if setup.recipe and not self._copy_weights:
            setup = dataclasses.replace(setup, recipe=dataclasses.replace(setup.recipe, weights={}))
        # Needed soon anyway, and the fork server may still be importing the worker's libraries.
        with self._context.lock.shared():
            self.key.outline(self.job.problem.cases[0])
        self.worker.wait_until_ready()
        if self._context.on_gpu:
            self.worker.start_device()
        self.worker.load(setup)

    def check(self) -> None:
        cases = self.job.problem.cases_of("test")
        if self.job.options.mode == "leaderboard":
            with self._context.problem_code("drawing hidden cases"):
                cases += self.key.binding.hidden_cases(derive_seed(self.secret, "hidden"))
        with self.surveillance.watching():
            for done, case in enumerate(cases):
                self._begin(case, "checking", done, len(cases))
                with self._context.lock.shared():
                    # The first call compiles. The second finds anything kept from the first.
                    self.loop.call(case)
                    deadline = time.monotonic() + _EXTRA_TRIALS_S
                    for _ in range(1, self.job.problem.check.trials):
                        self.loop.call(case, blocker_cap_us=BLOCKER_CAP_US // 5)
                        if time.monotonic() > deadline:
                            break
                    if self.key.gradient_inputs and not case.raises:
                        self.loop.call(case, gradients=True)
            # Compiling now keeps it out of the time for which the GPU is held alone.
            if self._context.on_gpu:
                self._call_each_benchmark_once()
            self._current = None
        if not self._context.on_gpu and self.cases_to_time:
            with self.surveillance.watching():
                self._call_each_benchmark_once()
                self._current = None
        if self.job.problem.variant.baseline == "compile":
            self._compile_baseline()

    def _compile_baseline(self) -> None:
        for done, case in enumerate(self.cases_to_time):
            self._context.report(Progress("compiling the reference", done, len(self.cases_to_time)))
            with self._context.lock.shared():
                data = self.key.question(case, 0).data
                with self._context.problem_code(f"compiling {case.label}"), torch.no_grad():
                    self.key.binding.baseline(data)()

    def _call_each_benchmark_once(self) -> None:
        for done, case in enumerate(self.cases_to_time):
            self._begin(case, "compiling", done, len(self.cases_to_time))
            with self._context.lock.shared():
                self.loop.call(case)

    def time(self) -> None:
        self.note_neighbours()
        timings = [CaseTiming(self.loop, case) for case in self.cases_to_time]
        with self.surveillance.watching():
            take_turns(timings, self.effort, self._begin_sample)
            self._current = None
        self.note_neighbours()
        for case, timing in zip(self.cases_to_time, timings, strict=True):
            self.timings[case.label] = timing.finish(self.surveillance.windows)

    def _begin_sample(self, timing: CaseTiming, done: int) -> None:
        self._current = timing.case
        if timing.case == self.cases_to_time[0] and done % _ROUNDS_PER_REPORT == 0:
            self._context.report(Progress("timing", done, self.effort.most_samples))

    def note_neighbours(self) -> None:
        neighbours = find_neighbours(self._context.hardware.gpu_uuid, self.worker.keeper_pid)
        if neighbours.started_by_entry:
            raise violation(
                "untimed-work", "The entry started another process on the GPU, whose work is not timed."
            )
        self._other_processes = max(self._other_processes, neighbours.strangers)

    def add_yardsticks(self) -> None:
        # With the entry gone, nothing of it can slow the reference.
        self.close()
        for done, case in enumerate(self.cases_to_time):
            self._context.report(
                Progress("timing the reference and the floor", done, len(self.cases_to_time))
            )
            yardsticks, work = measure_yardsticks(self._context, self.key, case), self.key.outline(case).work
            timing = self.timings[case.label] = dataclasses.replace(
                self.timings[case.label],
                baseline_us=round(yardsticks.baseline_us, 3),
                floor_us=round(yardsticks.floor.event_us, 3) if yardsticks.floor else None,
                floor_kernel_us=yardsticks.floor.kernel_us if yardsticks.floor else None,
                bytes_moved=work.bytes_moved if work else None,
                flops=work.flops if work else None,
            )
            audit_against_floor(timing.median_us, timing.floor_us, case.label)

    def probe_problem(self) -> None:
        """Ends the entry, to make room, and tries wrong answers of the judge's own."""
        self.close()
        tests = self.job.problem.cases_of("test")
        self._weaknesses = list(weakness_warnings(self._context, self.key, tests, self.cases_to_time))

    def close(self) -> None:
        self.worker.stop()
        self.loop.close()
        if self._context.on_gpu and torch.cuda.memory_reserved() > 4 << 30:
            torch.cuda.empty_cache()

    def result(self, failure: Rejection | HarnessError | None = None) -> Result:
        if isinstance(failure, HarnessError):
            message, _, detail = str(failure).partition("\n")
            failure = Rejection(Verdict.of_error(failure), message, detail)
        environment = dataclasses.replace(
            observe_environment(self._context.hardware),
            interpreted=self.interpreted,
            settings=self.key.binding.settings(),
            protections_off=self.worker.protections_off,
            other_gpu_processes=self._other_processes,
        )
        cases = tuple(self._case_result(case, failed=failure is not None) for case in self._started)
        broken_rule = [failure.finding] if failure and failure.finding else []
        result = Result(
            problem=self.job.problem.name,
            submission=self.job.submission.path,
            verdict=failure.verdict if failure else Verdict.ACCEPTED,
            message=failure.message if failure else accepted_message(cases, environment),
            detail=failure.detail if failure else "",
            language=self.evidence.language,
            findings=(
                *broken_rule,
                *self.evidence.warnings,
                *self._weaknesses,
                *standing_warnings(cases, environment),
            ),
            seed=self.secret,
            environment=environment,
            cases=cases,
            log=self.worker.stop(),
        )
        return scored(result)

    def _begin(self, case: Case, doing: str, done: int, total: int) -> None:
        self._current = case
        if case not in self._started:
            self._started.append(case)
        self._context.report(Progress(f"{doing} {case.label}", done, total))

    def _case_result(self, case: Case, *, failed: bool) -> CaseResult:
        timing = self.timings.get(case.label) if case.kind == "benchmark" and not failed else None
        calls = self.loop.calls[case.kind, case.label]
        return CaseResult(
            case.kind, case.label, case.shape, not (failed and case == self._current), calls, timing
        )
