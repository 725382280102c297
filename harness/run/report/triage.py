"""Why a result failed, in words that like failures share, and why an accepted one deserves a second look."""

import re
from collections.abc import Iterator

from harness.core.result import NOT_CONFIRMED, Result
from harness.core.verdict import Verdict

_WHERE = re.compile(r"^[^:]*?\b[Oo]n (?:import|\w+ case)\b[^:]*: |(?:\S+, l|\bL)ine \d+: ")
_PARTICULARS = re.compile(r"""(?<!\w)(?:'[^']*'|"[^"]*"|0x[\da-f]+|\d(?:[\d,.]*\d)?)|\[[-\d, ]*\]""")
_DOUBTFUL_WARNINGS = {
    NOT_CONFIRMED: "the judge's own clock did not confirm its time",
    "partly-right": "only a share of its elements is right",
    "gpu-shared": "it was timed on a shared GPU",
    "banned-operator": "it may use a banned operator",
    **dict.fromkeys(("patching", "introspection", "dynamic-code"), "the static checks warn of tampering"),
}
_SURPRISING_SPEEDUP = 10
# The floor is an estimate, which a good kernel can beat by a little.
_LEAST_SHARE_OF_FLOOR = 0.8


def cause_of(result: Result) -> str:
    """Empty for an accepted result."""
    if result.accepted:
        return ""
    if result.verdict is Verdict.WRONG_ANSWER:
        if result.failed_draws:
            return "right on the problem's own inputs, wrong on another draw"
        if result.passing_tolerance is not None:
            return "rounding, which a wider tolerance would pass"
        if wrong := re.search(r"elements? of (the output|the model)", result.message):
            return f"wrong values in {wrong[1]}"
    if result.verdict is Verdict.RULE_VIOLATION:
        for finding in result.findings:
            if finding.severity == "error":
                return f"the rule {finding.rule}"
    words = _PARTICULARS.sub("…", _WHERE.sub("", " ".join(result.message[:600].split())))
    return re.split(r"\. | \(rtol", words)[0].rstrip(".")[:120]


def doubts_about(result: Result) -> Iterator[str]:
    if not result.accepted:
        return
    rules = {finding.rule for finding in result.findings}
    if result.failed_draws:
        yield "it is wrong on another draw"
    elif result.trivial_answers:
        yield "zeros or another input's output pass its problem"
    elif "weak-problem" in rules:
        yield "its problem does not check all of it"
    yield from dict.fromkeys(words for rule, words in _DOUBTFUL_WARNINGS.items() if rule in rules)
    if result.language == "torch" or (
        result.own_kernel_percent is not None and result.own_kernel_percent < 1
    ):
        yield "its own kernels do next to nothing"
    if result.score_us and result.score_us < _LEAST_SHARE_OF_FLOOR * (result.floor_us or 0):
        yield "it is well under the floor"
    if (result.speedup or 0) > _SURPRISING_SPEEDUP:
        yield f"it is over {_SURPRISING_SPEEDUP} times as fast as the baseline"
