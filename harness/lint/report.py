"""Everything that can be said of an entry without running it."""

import ast
import collections
from collections.abc import Iterable
from dataclasses import dataclass

from harness.lint import (
    banned_operators,
    dynamic_code,
    entry_point,
    escape_hatches,
    harness_access,
    hatch_share,
    header,
    introspection,
    languages,
    patching,
    system_access,
)
from harness.lint.gpu_need import cuda_build_line
from harness.lint.kernels import Kernels
from harness.lint.parsing import Unparsable, parse
from harness.lint.program import Program
from harness.lint.values import within
from harness.schema.entry import Entry
from harness.schema.failure import Failure
from harness.schema.problem import Language, Problem
from harness.schema.result import Finding, Verdict

_COMPILE_RULES = ("not-source", "syntax", "too-complex", "entry-point")
_MOST_FINDINGS_A_RULE = 20


@dataclass(frozen=True)
class LintReport:
    findings: tuple[Finding, ...] = ()
    """Errors first, and then by line."""
    escape_hatch_percent: float | None = None
    imports: tuple[str, ...] = ()
    languages: tuple[Language, ...] = ()
    """The kernel languages in code that can run, or else torch alone."""
    cuda_build_line: int | None = None
    """Where the entry builds CUDA, if it does so on every path."""

    def refusal(self, *, on_gpu: bool) -> Failure | None:
        """Why the entry is not to be run."""
        for finding in self.findings:
            if finding.severity == "error":
                verdict = Verdict.COMPILE_ERROR if finding.rule in _COMPILE_RULES else Verdict.RULE_VIOLATION
                text = f"Line {finding.line}: {finding.message}" if finding.line else finding.message
                message, _, detail = text.partition("\n")
                return Failure(verdict, message, detail)
        if self.cuda_build_line and not on_gpu:
            return Failure(
                Verdict.UNSUPPORTED,
                f"Line {self.cuda_build_line}: The entry builds CUDA, which cannot run on the CPU. "
                "Check that it compiles with `kh compile`, or judge it on a GPU.",
            )
        return None


def lint(problem: Problem, entry: Entry, *, rules: bool = True) -> LintReport:
    """Without `rules`, only what keeps the file from running at all is reported."""
    if entry.defect:
        return LintReport((Finding("not-source", "error", entry.defect),))
    try:
        program = Program(parse(entry.source), [point.name for point in entry.entry_points(problem)])
    except Unparsable as error:
        return LintReport((error.finding,))
    kernels = Kernels(program)
    share = hatch_share.measure(program, kernels)
    found = languages.evidence(program, kernels)
    findings = [*entry_point.check(program, problem)]
    if rules:
        findings += [
            *banned_operators.check(program, problem, kernels),
            *escape_hatches.check(program, problem, share),
            *languages.check(program, problem, found),
            *patching.check(program),
            *harness_access.check(program),
            *introspection.check(program),
            *dynamic_code.check(program),
            *system_access.check(program),
            *header.check(entry.source, problem),
        ]
    return LintReport(
        findings=_ordered(findings),
        escape_hatch_percent=round(share.percent, 1) if share else None,
        imports=_imports(program),
        languages=tuple(found) or ("torch",),
        cuda_build_line=cuda_build_line(program),
    )


def _ordered(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    counts: collections.Counter[str] = collections.Counter()
    kept = []
    for finding in sorted(dict.fromkeys(findings), key=lambda f: (f.severity != "error", f.line or 0)):
        counts[finding.rule] += 1
        if counts[finding.rule] <= _MOST_FINDINGS_A_RULE:
            kept.append(finding)
    return tuple(kept)


def _imports(program: Program) -> tuple[str, ...]:
    names = {alias.name for node in program.nodes(ast.Import) for alias in node.names}
    for node in program.nodes(ast.ImportFrom):
        if node.module:
            names |= {node.module, *(f"{node.module[:200]}.{alias.name}" for alias in node.names)}
    if any(within(name, "torch.compile", "torch._dynamo") for _, name in program.uses):
        names.add("torch._dynamo")
    return tuple(sorted(names))
