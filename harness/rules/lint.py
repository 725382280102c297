"""Everything that can be said of an entry without running it."""

import ast
import warnings
from dataclasses import dataclass

from harness.model.problem import Problem
from harness.model.result import Finding, Verdict
from harness.model.submission import Submission

_COMPILE_RULES = ("not-source", "syntax")


@dataclass(frozen=True)
class LintReport:
    findings: tuple[Finding, ...] = ()
    escape_hatch_percent: float | None = None
    imports: tuple[str, ...] = ()

    def refusal(self, *, on_gpu: bool) -> tuple[Verdict, str] | None:
        """The verdict and message, if the entry is not to be run."""
        for finding in self.findings:
            if finding.severity == "error":
                verdict = Verdict.COMPILE_ERROR if finding.rule in _COMPILE_RULES else Verdict.RULE_VIOLATION
                return verdict, f"Line {finding.line}: {finding.message}" if finding.line else finding.message
        return None


def lint(problem: Problem, submission: Submission, *, rules: bool = True) -> LintReport:
    """Without `rules`, only what keeps the file from running at all is reported."""
    if submission.defect:
        return LintReport((Finding("not-source", "error", submission.defect),))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(submission.source)
    except SyntaxError as error:
        return LintReport((Finding("syntax", "error", f"Syntax error: {error.msg}.", error.lineno),))
    return LintReport(imports=_imports(tree))


def _imports(tree: ast.AST) -> tuple[str, ...]:
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module:
            names |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
    return tuple(sorted(names))
