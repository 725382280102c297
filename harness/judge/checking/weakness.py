"""Finding out whether a problem would have let a wrong answer through."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from harness.judge.checking.answer_key import AnswerKey
from harness.judge.context import Context
from harness.runtime.torch_internals import tree_map
from harness.schema.problem import Case
from harness.schema.result import Finding

_SEED, _OTHER_SEED = 1, 2
_WrongAnswer = Callable[[Context, AnswerKey, Case], Any]


def weakness_warnings(
    context: Context, key: AnswerKey, tests: Sequence[Case], timed: Sequence[Case]
) -> Iterator[Finding]:
    """One test that refuses a wrong answer is enough, so most problems cost a single case."""
    groups = {"every test case": [case for case in tests if not case.raises]}
    groups |= {f"the timed case {case.label}": [case] for case in timed[-1:]}
    for what, wrong_answer in _WRONG_ANSWERS.items():
        for where, cases in groups.items():
            if cases and all(_passes(context, key, case, wrong_answer) for case in cases):
                message = f"This problem cannot tell right from wrong: {what} passes {where}."
                remedy = (
                    "Do not rely on this verdict. The problem needs other inputs, or a tighter tolerance."
                )
                yield Finding("weak-problem", "warning", message, remedy=remedy)
                break


def _passes(context: Context, key: AnswerKey, case: Case, wrong_answer: _WrongAnswer) -> bool:
    memo_key = ("passes", case.label, wrong_answer)
    if memo_key not in context.memo:
        with context.lock.shared():
            output = wrong_answer(context, key, case)
            context.memo[memo_key] = key.accepts(key.question(case, _SEED), output)
    return bool(context.memo[memo_key])


def _zeros(context: Context, key: AnswerKey, case: Case) -> Any:
    template = key.outline(case).template
    with context.problem_code(f"answering {case.label}"):
        return _for_tensors(lambda it: torch.zeros(it.shape, dtype=it.dtype, device=context.device), template)


def _another_output(context: Context, key: AnswerKey, case: Case) -> Any:
    data = key.question(case, _OTHER_SEED).data
    with context.problem_code(f"answering {case.label}"), torch.no_grad():
        return _for_tensors(lambda it: it.to(context.device), key.binding.reference(data))


def _for_tensors(function: Callable[[torch.Tensor], torch.Tensor], tree: Any) -> Any:
    return tree_map(lambda leaf: function(leaf) if isinstance(leaf, torch.Tensor) else leaf, tree)


_WRONG_ANSWERS: dict[str, _WrongAnswer] = {
    "an output of zeros": _zeros,
    "the output for other inputs": _another_output,
}
