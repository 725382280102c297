"""Running all the static checks on an entry, and gathering what they find."""

import ast
import collections
import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass

from harness.core.entry import Entry
from harness.core.languages import Language
from harness.core.problem import Problem
from harness.core.text import printable
from harness.core.verdict import Failure, Finding, Verdict
from harness.lint import banned_operators, escape_hatches, languages, layout, plain_cuda, tampering
from harness.lint.cpp_sources import sure_cuda_build
from harness.lint.kernels import Kernels
from harness.lint.parsing import Unparsable
from harness.lint.program import Program
from harness.lint.values import within

_COMPILE_RULES = ("not-source", "syntax", "too-complex", "entry-point", "module-name")
_MOST_FINDINGS_PER_RULE = 20
_LONGEST_QUOTE = 200


@dataclass(frozen=True)
class LintReport:
    findings: tuple[Finding, ...] = ()
    """Errors first, and then by file and line."""
    escape_hatch_percent: float | None = None
    imports: tuple[str, ...] = ()
    languages: tuple[Language, ...] = ()
    """The kernel languages in code that can run, or else torch alone."""
    needs_gpu: str | None = None
    """If the entry builds CUDA on every path, a sentence that says where."""
    line_at_fault: str = ""
    """The text of the first error's line, for an author such as a language model that has no editor."""

    def refusal(self, *, on_gpu: bool) -> Failure | None:
        """Why the entry must not be run, or None if it may."""
        for finding in self.findings:
            if finding.severity == "error":
                verdict = Verdict.COMPILE_ERROR if finding.rule in _COMPILE_RULES else Verdict.RULE_VIOLATION
                message, _, detail = (_place(finding.file, finding.line) + finding.message).partition("\n")
                return Failure(verdict, message, detail or self.line_at_fault)
        if self.needs_gpu and not on_gpu:
            return Failure(
                Verdict.UNSUPPORTED,
                f"{self.needs_gpu} Check that it compiles with `kh compile`, or judge it on a GPU.",
            )
        return None


def lint(problem: Problem, entry: Entry, *, rules: bool = True) -> LintReport:
    """Without `rules`, only what keeps the entry from running at all is reported."""
    report = _lint(problem, entry, rules=rules)
    for first in report.findings[:1]:
        # A `language` error is about the whole entry, so quoting one line would mislead.
        if first.severity == "error" and first.line and first.rule != "language":
            lines = entry.files[first.file or entry.main_file].split("\n")[first.line - 1 : first.line]
            return dataclasses.replace(
                report, line_at_fault=printable("".join(lines).strip()[:_LONGEST_QUOTE])
            )
    return report


def _lint(problem: Problem, entry: Entry, *, rules: bool) -> LintReport:
    if entry.defect:
        return LintReport((Finding("not-source", "error", entry.defect),))
    if entry.is_plain_cuda:
        return _lint_plain_cuda(problem, entry, rules=rules)
    try:
        program = Program.of(entry, problem)
    except Unparsable as error:
        return LintReport(_ordered([error.finding], entry))
    kernels = Kernels(program)
    share = escape_hatches.measure(program, kernels)
    found = languages.evidence(program, kernels)
    findings = [*layout.check_module_names(program), *layout.check_entry_point(program, problem, entry)]
    if rules:
        findings += [
            *banned_operators.check(program, problem, kernels),
            *escape_hatches.check(program, problem, share),
            *languages.check(program, problem, found),
            *tampering.check(program),
            *layout.check_header(entry, problem),
        ]
    build = sure_cuda_build(program)
    place = build and _place(program.file_of(build) if entry.is_folder else None, build.lineno)
    return LintReport(
        findings=_ordered(findings, entry),
        escape_hatch_percent=round(share.percent, 1) if share else None,
        imports=_imports(program),
        languages=tuple(found) or ("torch",),
        needs_gpu=f"{place}The entry builds CUDA, which cannot run on the CPU." if build else None,
    )


def _lint_plain_cuda(problem: Problem, entry: Entry, *, rules: bool) -> LintReport:
    findings = [*plain_cuda.check_entry_point(entry, problem)]
    if rules:
        findings += [*plain_cuda.check_rules(entry, problem), *layout.check_header(entry, problem)]
    return LintReport(
        findings=_ordered(findings, entry),
        imports=("torch.utils.cpp_extension",),
        languages=("cuda",),
        needs_gpu="The entry is CUDA, which cannot run on the CPU.",
    )


def _place(file: str | None, line: int | None) -> str:
    if file:
        return f"{file}, line {line}: " if line else f"{file}: "
    return f"Line {line}: " if line else ""


def _ordered(findings: Iterable[Finding], entry: Entry) -> tuple[Finding, ...]:
    """A single-file entry is renamed inside the harness, so its findings give no file name."""
    if not entry.is_folder:
        findings = (dataclasses.replace(finding, file=None) for finding in findings)
    counts: collections.Counter[str] = collections.Counter()
    kept = []
    for finding in sorted(
        dict.fromkeys(findings), key=lambda f: (f.severity != "error", f.file or "", f.line or 0)
    ):
        counts[finding.rule] += 1
        if counts[finding.rule] <= _MOST_FINDINGS_PER_RULE:
            kept.append(finding)
    return tuple(kept)


def _imports(program: Program) -> tuple[str, ...]:
    names = {alias.name for node in program.nodes(ast.Import) for alias in node.names}
    for node in program.nodes(ast.ImportFrom):
        if node.module and not node.level:
            names |= {node.module, *(f"{node.module[:200]}.{alias.name}" for alias in node.names)}
    if any(within(name, "torch.compile", "torch._dynamo") for _, name in program.uses):
        names.add("torch._dynamo")
    return tuple(sorted(names))
