"""A reward function for a trainer, in TRL's and verl's conventions (docs/agents.md)."""

import dataclasses
import logging
import math
import os
import statistics
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

from harness.api.control import has_no_score, is_caused_by_entry
from harness.api.evaluator import Session, StrPath
from harness.api.groups import GroupJudge, Sample
from harness.core.errors import UnsupportedError, UsageError
from harness.core.options import read_options
from harness.core.result import Result
from harness.core.verdict import Verdict
from harness.host.devices import numbered_gpus

_MOST_SPEEDUP = 10.0
# The last is the column of KernelBench's own data set.
_PROBLEM_COLUMNS = ("problem_source", "problem", "code")
_log = logging.getLogger("harness")
_OTHERWISE = 'give server=URL to judge on a `kh serve`, or device="cpu" to check entries without timing them.'
# Check several times, since a judge that another reward is just starting can look like a foreign process.
_LOOKS = 3


def default_score(result: Result) -> float:
    """0 for a wrong entry. A right one gets 1 plus its speed-up, which counts up to 10."""
    if not result.accepted:
        return 0.0
    # Where zeros pass the problem's check, speed would reward doing no work.
    return 1.0 if result.trivial_answers else 1.0 + min(result.speedup or 0.0, _MOST_SPEEDUP)


class VerlScore(dict[str, Any]):
    """Works with all of verl's reward managers: `prime` reads `float(result[0])`, the others read keys."""

    def __missing__(self, key: object) -> Any:
        if key != 0:
            raise KeyError(key)
        return self["score"]

    def __float__(self) -> float:
        return float(self["score"])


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
        **options: Any,
    ) -> None:
        """Give a problem here if all completions share it. The other arguments are as for `Evaluator`.

        `score` is called only for verdicts that are the entry's doing. `require_kernel` is on by default, and
        the device `auto` is a GPU that no other program uses. A mistake in the set-up raises a HarnessError.
        """
        self._problem, self._problem_source, self._score = problem, problem_source, score
        self._options, self._variant = read_options({"require_kernel": True, **options})
        self._device, self._place = str(device), (os.path.abspath(root), server, token)
        self._open()
        if self._has_a_problem:
            self._judge.session.problem(problem, problem_source, self._variant)

    def __call__(self, completions: Iterable[Any] | None = None, **columns: Any) -> Any:
        """As TRL calls it: a list of scores, with None where the fault is not the entry's.

        Each completion's problem is in the column `problem`, or as text in `problem_source` or `code`.
        """
        if completions is None and columns.keys() & {"solution_str", "solution_strs"}:
            return self.compute_score(**columns)
        results = self.judge(completions, **columns)
        if log_metric := columns.get("log_metric"):
            counts = Counter(result.verdict for result in results)
            # TRL gathers each name from all of its processes, and hangs unless they log the same names.
            for verdict in Verdict:
                log_metric(f"verdicts/{verdict}", float(counts[verdict]))
        prompts = _column(columns, "prompts", len(results))
        groups = [(it.problem, repr(prompt)) for it, prompt in zip(results, prompts, strict=True)]
        return _with_gaps_filled([self.score(result) for result in results], groups)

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
            VerlScore(score=score or 0.0, scored=score is not None, acc=it.accepted, verdict=it.verdict.value)
            for it, score in zip(results, map(self.score, results), strict=True)
        ]

    def judge(self, completions: Iterable[Any] | None, **columns: Any) -> list[Result]:
        """The results behind the scores, for their feedback. It takes the same arguments as `__call__`."""
        if completions is None or isinstance(completions, str | bytes):
            raise UsageError("completions must be a list, with one reply or chat for each.")
        replies = list(completions)
        if self._has_a_problem:
            samples = [Sample(reply, self._problem, self._problem_source) for reply in replies]
        else:
            samples = _samples(replies, columns)
        return self._placed_judge().results(samples, is_only_problem=self._has_a_problem)

    def score(self, result: Result) -> float | None:
        if has_no_score(result):
            _log.warning("No score on %s: %s: %s", result.problem, result.verdict, result.message)
            return None
        if is_caused_by_entry(result):
            _log.warning("Scored as failed on %s: %s: %s", result.problem, result.verdict, result.message)
            result = dataclasses.replace(result, verdict=Verdict.COMPILE_ERROR)
        return float(self._score(result))

    def close(self) -> None:
        self._judge.session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_judge", "_placing")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open()

    @property
    def _has_a_problem(self) -> bool:
        return self._problem is not None or self._problem_source is not None

    def _open(self) -> None:
        _, server, _ = self._place
        self._needs_a_card, self._placing = self._device == "auto" and server is None, threading.Lock()
        if self._needs_a_card:
            _require_a_gpu()
        self._judge = self._judge_on("cuda" if self._needs_a_card else self._device)

    def _placed_judge(self) -> GroupJudge:
        """The GPU is chosen at the first call, because only by then has the trainer claimed its own GPUs."""
        if self._judge.session.is_inherited:
            self._open()
        with self._placing:
            if self._needs_a_card:
                self._judge.session.require_open()
                unplaced, self._judge = self._judge, self._judge_on(_free_gpu())
                self._needs_a_card = False
                unplaced.session.close()
        return self._judge

    def _judge_on(self, device: str) -> GroupJudge:
        return GroupJudge(Session(device, *self._place), self._options, self._variant)


def _with_gaps_filled(scores: list[float | None], groups: Sequence[object]) -> list[float | None]:
    """Replace each None by its group's mean, which gives that completion no advantage either way.

    TRL would count a None as 0, unless every reward function gave one. A group with no score stays None.
    """
    known = defaultdict(list)
    for group, score in zip(groups, scores, strict=True):
        if score is not None:
            known[group].append(score)
    means = {group: statistics.fmean(values) for group, values in known.items()}
    return [means.get(group) if score is None else score for group, score in zip(groups, scores, strict=True)]


def _is_code(ground_truth: object) -> bool:
    return isinstance(ground_truth, str) and "\n" in ground_truth


def _samples(replies: list[Any], columns: dict[str, Any]) -> list[Sample]:
    """Find each row's problem. Concatenated data sets have all the columns, left empty where unused."""
    rows = zip(replies, *(_column(columns, name, len(replies)) for name in _PROBLEM_COLUMNS), strict=True)
    samples = []
    for number, (reply, source, name, code) in enumerate(rows):
        if _is_given(source) or (_is_given(code) and not _is_given(name)):
            samples.append(Sample(reply, None, source if _is_given(source) else code))
        elif _is_given(name):
            samples.append(Sample(reply, name, None))
        else:
            raise UsageError(
                f"The completions have no problem in row {number}. Give one to Reward, or give the data set "
                "a column: `problem` with names or paths, or `problem_source` with a KernelBench file's text."
            )
    return samples


def _is_given(cell: object) -> bool:
    """An empty cell is None to `datasets`, NaN to pandas, and an empty text in a CSV file."""
    return not (cell is None or (isinstance(cell, float) and math.isnan(cell)) or cell == "")


def _column(columns: dict[str, Any], name: str, length: int) -> list[Any]:
    values = columns.get(name)
    if isinstance(values, str) or not isinstance(values, Iterable):
        return [values] * length
    if len(values := list(values)) != length:
        raise UsageError(f"There are {length} completions, but {len(values)} values of {name}.")
    return values


def _require_a_gpu() -> None:
    """To a reward, `auto` never means the CPU."""
    if not any(numbered_gpus()):
        setting = os.environ.get("CUDA_VISIBLE_DEVICES")
        hidden = "" if setting is None else f" (CUDA_VISIBLE_DEVICES is '{setting}')"
        raise UnsupportedError(f"The reward finds no GPU{hidden}. Make one visible, {_OTHERWISE}")


def _free_gpu() -> str:
    """The last GPU that nothing but judges is using. Trainers usually take GPUs from the first upwards."""
    # Imported here because it is needed only on Linux.
    from harness.judge.timing.gpu_neighbours import count_other_processes

    _require_a_gpu()
    for index, gpu in reversed(list(enumerate(numbered_gpus()))):
        if gpu and gpu.gpu_uuid and not all(count_other_processes(gpu.gpu_uuid) for _ in range(_LOOKS)):
            return f"cuda:{index}"
    raise UnsupportedError(
        "Every GPU that the reward can see is in use, perhaps by the trainer. Times taken there would be "
        f'wrong, and an entry could fill its memory. Give device="cuda:N" to share one anyway, {_OTHERWISE}'
    )
