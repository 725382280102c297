"""Finding out whether a problem would have let a wrong answer through."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from harness.judge.checking.answer_key import AnswerKey
from harness.judge.checking.checker import output_of
from harness.judge.checking.elements import WithWrites
from harness.judge.context import Context
from harness.runtime.torch_internals import tree_map
from harness.schema.problem import Case
from harness.schema.result import Finding

WEAK_PROBLEM = "weak-problem"
_SEED, _OTHER_SEED = 1, 2
_WrongAnswer = Callable[[Context, AnswerKey, Case], Any]


def weakness_warnings(
    context: Context, key: AnswerKey, tests: Sequence[Case], timed: Sequence[Case]
) -> dict[str, Finding]:
    """By the wrong answer that passes. One test that refuses it is enough, so this mostly costs one case."""
    groups = {"every test case": [case for case in tests if not case.raises]}
    groups |= {f"the timed case {case.label}": [case] for case in timed[-1:]}
    findings = {}
    for name, (what, wrong_answer) in _WRONG_ANSWERS.items():
        for where, cases in groups.items():
            if cases and all(_passes(context, key, case, wrong_answer) for case in cases):
                message = f"This problem cannot tell right from wrong: {what} passes {where}."
                remedy = (
                    "Do not rely on this verdict. The problem needs other inputs, or a tighter tolerance."
                )
                findings[name] = Finding(WEAK_PROBLEM, "warning", message, remedy=remedy)
                break
    return findings


def has_trivial_answer(context: Context, key: AnswerKey, case: Case) -> bool:
    return any(_passes(context, key, case, wrong_answer) for _, wrong_answer in _WRONG_ANSWERS.values())


def _passes(context: Context, key: AnswerKey, case: Case, wrong_answer: _WrongAnswer) -> bool:
    memo_key = ("passes", case.label, wrong_answer)
    if memo_key not in context.memo:
        with context.lock.shared():
            output, question = wrong_answer(context, key, case), key.question(case, _SEED)
            if isinstance(question.outline.template, WithWrites):
                output = key.answer(question)._replace(output=output)
            context.memo[memo_key] = key.accepts(question, output)
    return bool(context.memo[memo_key])


def _zeros(context: Context, key: AnswerKey, case: Case) -> Any:
    def zeros(leaf: Any) -> Any:
        # zeros_like on a meta tensor would import sympy, which takes a second.
        is_tensor = isinstance(leaf, torch.Tensor)
        return torch.zeros(leaf.shape, dtype=leaf.dtype, device=context.device) if is_tensor else leaf

    with context.problem_code(f"answering {case.label}"):
        return tree_map(zeros, output_of(key.outline(case).template))


def _another_output(context: Context, key: AnswerKey, case: Case) -> Any:
    return output_of(key.answer(key.question(case, _OTHER_SEED)))


_WRONG_ANSWERS: dict[str, tuple[str, _WrongAnswer]] = {
    "zeros": ("an output of zeros", _zeros),
    "other-inputs": ("the output for other inputs", _another_output),
}
