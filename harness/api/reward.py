"""A reward function for a trainer, in TRL's and verl's conventions (docs/agents.md)."""

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self, Unpack

from harness.api.groups import GroupJudge, Sample
from harness.api.options import Keywords, read_options
from harness.api.session import Session, StrPath
from harness.schema.errors import UsageError
from harness.schema.result import Result

_MOST_SPEEDUP = 10.0
_log = logging.getLogger("harness")


def default_score(result: Result) -> float:
    """0 for a wrong entry. A right one gets 1 plus its speed-up, which counts up to 10."""
    if not result.accepted:
        return 0.0
    # Where zeros pass the problem's check, speed would reward doing no work.
    return 1.0 if result.trivial_answers else 1.0 + min(result.speedup or 0.0, _MOST_SPEEDUP)


class Reward:
    """Scores a model's completions. Threads may share one, and it can be pickled or forked."""

    def __init__(
        self,
        problem: StrPath | None = None,
        *,
        problem_source: str | None = None,
        score: Callable[[Result], float] = default_score,
        device: str = "auto",
        root: StrPath = ".",
        server: str | None = None,
        token: str | None = None,
        **options: Unpack[Keywords],
    ) -> None:
        """The problem of every completion, if they all have the same. The rest is as for `Evaluator`.

        `score` is asked only about verdicts that the entry earned. `require_kernel` is on by default.
        """
        # Older releases of TRL name a reward by this.
        self.__name__ = "kernel_reward"
        self._problem, self._problem_source, self._score = problem, problem_source, score
        self._options, self._variant = read_options({"require_kernel": True, **options})
        self._place = (device, os.path.abspath(root), server, token)
        self._judge = self._new_judge()
        if problem is not None or problem_source is not None:
            self._judge.session.problem(problem, problem_source, self._variant)

    def __call__(self, completions: Iterable[Any] | None = None, **columns: Any) -> Any:
        """As TRL calls it: a list of scores, with None where the fault is not the entry's.

        Each completion's problem is in the column `problem`, or as text in `problem_source` or `code`.
        """
        if completions is None and columns.keys() & {"solution_str", "solution_strs"}:
            return self.compute_score(**columns)
        return [self.score(result) for result in self.judge(completions, **columns)]

    def compute_score(
        self,
        data_source: Any = None,
        solution_str: Any = None,
        ground_truth: Any = None,
        extra_info: Any = None,
        *,
        solution_strs: Sequence[Any] | None = None,
        ground_truths: Sequence[Any] | None = None,
        **unused: Any,
    ) -> Any:
        """As verl calls it, for one completion or a batch. A ground truth is a problem's name or text."""
        if solution_strs is None:
            return self.compute_score(solution_strs=[solution_str], ground_truths=[ground_truth])[0]
        truths = [None] * len(solution_strs) if ground_truths is None else ground_truths
        results = self.judge(
            solution_strs,
            problem=[None if _is_code(truth) else truth for truth in truths],
            problem_source=[truth if _is_code(truth) else None for truth in truths],
        )
        # verl has no way to leave a completion out, and wants the same keys for each.
        return [
            {
                "score": score or 0.0,
                "scored": score is not None,
                "acc": it.accepted,
                "verdict": it.verdict.value,
            }
            for it, score in zip(results, map(self.score, results), strict=True)
        ]

    def judge(self, completions: Iterable[Any] | None, **columns: Any) -> list[Result]:
        """The results behind the scores, for their feedback. It takes what a call takes."""
        if completions is None or isinstance(completions, str | bytes):
            raise UsageError("completions must be a list, with one reply or chat for each.")
        replies = list(completions)
        if self._problem is not None or self._problem_source is not None:
            samples = [Sample(reply, self._problem, self._problem_source) for reply in replies]
        else:
            samples = _samples(replies, columns)
        if self._judge.session.is_inherited:
            self._judge = self._new_judge()
        return self._judge.results(samples)

    def score(self, result: Result) -> float | None:
        if result.verdict.exit_status == 3:
            _log.warning("No score on %s: %s: %s", result.problem, result.verdict, result.message)
            return None
        return float(self._score(result))

    def close(self) -> None:
        self._judge.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_judge"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._judge = self._new_judge()

    def _new_judge(self) -> GroupJudge:
        return GroupJudge(Session(*self._place), self._options, self._variant)


def _is_code(ground_truth: object) -> bool:
    return isinstance(ground_truth, str) and "\n" in ground_truth


def _samples(replies: list[Any], columns: dict[str, Any]) -> list[Sample]:
    # `code` is the column of KernelBench's own data set.
    text_column = "code" if columns.keys().isdisjoint({"problem", "problem_source"}) else "problem_source"
    if text_column == "code" and "code" not in columns:
        raise UsageError(
            "The completions have no problem. Give one to Reward, or give the data set a column: "
            "`problem` with names or paths, or `problem_source` with the text of KernelBench files."
        )
    names, texts = (_column(columns, name, len(replies)) for name in ("problem", text_column))
    return [
        Sample(reply, name, None) if text is None else Sample(reply, None, text)
        for reply, name, text in zip(replies, names, texts, strict=True)
    ]


def _column(columns: dict[str, Any], name: str, length: int) -> list[Any]:
    values = columns.get(name)
    if isinstance(values, str) or not isinstance(values, Iterable):
        return [values] * length
    if len(values := list(values)) != length:
        raise UsageError(f"There are {length} completions, but {len(values)} values of {name}.")
    return values
