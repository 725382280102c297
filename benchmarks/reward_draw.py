"""The real completions that benchmarks/reward.py scores, drawn by seed from three public repositories.

Every completion is judged on KernelBenchLeaderboard's copy of its problem, which has small shapes.
"""

import ast
import random
import re
from dataclasses import dataclass
from pathlib import Path

from benchmarks import real_batch

SHARES = {"cuda": 0.10, "triton": 0.36, "tilelang": 0.07, "cute": 0.07}
_NUMBERS = re.compile(r"level_(\d+)_problem_(\d+)_")


@dataclass(frozen=True)
class Completion:
    kind: str
    path: Path
    problem: Path

    @property
    def text(self) -> str:
        """A file that holds only the code is put back in a fence."""
        text = self.path.read_text(errors="replace")
        return text if self.kind == "cuda-replies" else f"Here is the code.\n\n```python\n{text}\n```\n"


def draw(leaderboard: Path, four_languages: Path, replies: Path, count: int, seed: int) -> list[Completion]:
    """No verdict and nothing of an entry's text has a part in the draw."""
    problems, rng = leaderboard.resolve() / "docs/assets/problems", random.Random(seed)

    def small_problem(path: Path) -> Path:
        level, number = _NUMBERS.findall(path.name)[0]
        return problems / f"l{level}_p{number}.py"

    def has_the_same_model(path: Path) -> bool:
        level, number = _NUMBERS.findall(path.name)[0]
        written_for = next(four_languages.glob(f"KernelBench/level{level}/{number}_*.py"))
        return _model_of(written_for) == _model_of(small_problem(path))

    pairs = real_batch.draw(leaderboard, round(SHARES["cuda"] * count), seed)
    drawn = [Completion("cuda", entry, problem) for problem, entry in pairs]
    for language in ("triton", "tilelang", "cute"):
        files = sorted(four_languages.glob(f"runs/*_backend_{language}_*/*_kernel.py"))
        files = list(filter(has_the_same_model, files))
        chosen = rng.sample(files, min(len(files), round(SHARES[language] * count)))
        drawn += [Completion(language, path, small_problem(path)) for path in chosen]
    # Whole replies make up the rest, as the model wrote them: some hold no code at all.
    files = sorted(replies.glob("runs/test_time_scaling_base_*/*_response.txt"))
    drawn += [
        Completion("cuda-replies", it, small_problem(it)) for it in rng.sample(files, count - len(drawn))
    ]
    # Those often need a plain build. They come in the first three quarters, so that the run does not end
    # with one core compiling for 90 s, which an endless stream of completions would never do.
    return sorted(drawn, key=lambda it: rng.random() * (0.75 if it.kind == "cuda-replies" else 1))


def _model_of(path: Path) -> list[str]:
    """The problem's classes without their docstrings."""
    classes = [node for node in ast.parse(path.read_text()).body if isinstance(node, ast.ClassDef)]
    for node in (inner for outer in classes for inner in ast.walk(outer)):
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
            del node.body[0]
    return list(map(ast.dump, classes))
