"""Prove that a problem's check accepts right answers and refuses wrong ones."""

from dataclasses import replace

from harness.core.problem import Case, Tolerance
from harness.core.tasks import Progress, Reply, Verify
from harness.core.verification import Headroom, Proof, Shortcut, VerifyReport
from harness.judge.checking.oracle import Oracle
from harness.judge.checking.tensor_stats import tensor_leaves
from harness.judge.context import Context
from harness.judge.verification.dependence_proof import DependenceProof
from harness.judge.verification.fault_proof import FAULTS, FaultProof
from harness.judge.verification.precision import HeadroomMeter, ShortcutMeter
from harness.judge.verification.reference_proof import BaselineProof, ReferenceProof
from harness.judge.verification.tie_proof import TieProof, tie_proofs
from harness.judge.verification.trial import Observer, Trial

_FORWARD_ONLY = (DependenceProof, TieProof, ShortcutMeter)
_SMALLEST_TILE = 8
_NOTHING_RAGGED = (
    f"No test has a ragged size: every axis longer than {_SMALLEST_TILE} is a multiple of that, so an entry "
    "that forgets to mask its last tile may pass. Add a size such as 67."
)


def run(context: Context, task: Verify) -> Reply:
    context.start_device()
    problem = task.problem
    oracle = Oracle(context, context.bind(problem), tries_reference=False)
    cases, any_ragged = _cases(oracle), False
    observers: list[Observer] = [ReferenceProof(), BaselineProof(), DependenceProof(oracle.binding)]
    observers += [HeadroomMeter(), *map(FaultProof, FAULTS), *tie_proofs(problem.statement), ShortcutMeter()]
    for done, case in enumerate(cases):
        context.report(Progress(f"verifying {case.label}", done, len(cases)))
        with context.lock.shared():
            # This also confirms that the reference raises where the case says so.
            oracle.spec(case)
            if case.raises:
                continue
            trial = Trial(oracle, replace(case, direction="forward"))
            for observer in observers:
                observer.observe(trial)
            any_ragged = any_ragged or (case.kind != "benchmark" and _is_ragged(trial))
            if case.direction == "backward" or (problem.gradient_inputs and case.kind != "benchmark"):
                trial = Trial(oracle, replace(case, direction="backward"))
                for observer in observers:
                    if not isinstance(observer, _FORWARD_ONLY):
                        observer.observe(trial)
    found = [it for observer in observers for it in observer.conclude()]
    found += [] if any_ragged else [_NOTHING_RAGGED]
    covered = {case.label for case in cases}
    report = VerifyReport(
        problem=problem.name,
        device="cuda" if context.on_gpu else "cpu",
        cases=len(cases),
        benchmarks_covered=all(case.label in covered for case in problem.cases_of("benchmark")),
        proofs=tuple(it for it in found if isinstance(it, Proof)),
        headroom=tuple(it for it in found if isinstance(it, Headroom)),
        shortcuts=tuple(it for it in found if isinstance(it, Shortcut)),
        warnings=tuple(it for it in found if isinstance(it, str)),
    )
    return Reply(report)


def _cases(oracle: Oracle) -> list[Case]:
    problem, context = oracle.problem, oracle.context
    with context.problem_code("drawing hidden cases"):
        cases = problem.cases_of("test") + oracle.binding.hidden_cases(0)
    if context.on_gpu or not cases:
        cases += problem.cases_of("benchmark")
    distinct: dict[tuple[str, Tolerance | None], Case] = {}
    for case in cases:
        distinct.setdefault((case.label, case.tolerance), case)
    return list(distinct.values())


def _is_ragged(trial: Trial) -> bool:
    tensors = tensor_leaves((trial.sample().data, trial.right_answer()))
    sizes = [size for tensor in tensors for size in tensor.shape if size > 1]
    # A short axis, such as a batch of 2, is seldom tiled. It counts only if there is no longer axis.
    return any(size % _SMALLEST_TILE for size in [size for size in sizes if size > _SMALLEST_TILE] or sizes)
