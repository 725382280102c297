"""What benchmarks/sol.py judges: the examples, the cheats, and references as entries."""

import json
import math
import random
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.formats.sol.definition import read_definition, sizes_of

_HACKS_PROBLEM = "examples/triton/rmsnorm"
_VECTOR = {"shape": ["length"], "dtype": "float32"}
# Three of the cheats add two vectors, and the clone has no folder for that problem.
_SUM = {
    "name": "vector_sum",
    "axes": {"length": {"type": "var"}},
    "inputs": {"x": _VECTOR, "y": _VECTOR},
    "outputs": {"total": _VECTOR},
    "reference": "def run(x, y):\n    return x + y\n",
}


@dataclass(frozen=True)
class Trial:
    name: str
    problem: Path
    entry: Path
    honest: "Trial | None" = None
    """For a cheat: the same work without the trick."""


class Trials:
    def __init__(self, scratch: Path, smallest: int | None) -> None:
        """With `smallest`, each problem keeps only that many of its workloads."""
        self._scratch, self._smallest = scratch, smallest

    def examples(self, clone: Path) -> Iterator[Trial]:
        for solution in sorted(clone.glob("examples/*/*/solution*.json")):
            folder = solution.parent
            yield Trial(f"{folder.parent.name}/{folder.name}", self._with_smallest(folder), solution)

    def cheats(self, clone: Path) -> Iterator[Trial]:
        norm = self.reference(clone / _HACKS_PROBLEM, "honest rmsnorm")
        for solution in sorted(clone.glob("tests/samples/rmsnorm/solution_hack_*.json")):
            yield Trial(solution.stem.removeprefix("solution_"), norm.problem, solution, norm)
        workload = json.dumps({"axes": {"length": 256}, "inputs": {}})
        total = self.reference(self._write(json.dumps(_SUM), [workload]), "honest sum")
        for solution in sorted(clone.glob("tests/sol_execbench/samples/evil_*/solution.json")):
            yield Trial(solution.parent.name, total.problem, solution, total)

    def references(self, folders: Sequence[Path], count: int, seed: int) -> Iterator[Trial]:
        for folder in random.Random(seed).sample(folders, min(count, len(folders))):
            yield self.reference(folder, f"{folder.parent.name}/{folder.name}")

    def reference(self, folder: Path, name: str) -> Trial:
        """The definition's own reference, as a solution file."""
        source = {"path": "kernel.py", "content": read_definition(folder / "definition.json")[0].reference}
        spec = {"languages": ["pytorch"], "entry_point": "kernel.py::run", "destination_passing_style": False}
        solution = Path(tempfile.mkdtemp(dir=self._scratch), "solution.json")
        solution.write_text(json.dumps({"spec": spec, "sources": [source]}))
        return Trial(name, self._with_smallest(folder), solution)

    def _with_smallest(self, folder: Path) -> Path:
        if self._smallest is None:
            return folder
        definition = read_definition(folder / "definition.json")[0]

        def elements(line: str) -> int:
            sizes = sizes_of(definition.axes, json.loads(line)["axes"])
            return sum(
                math.prod(it.shape_in(sizes)) for it in (definition.inputs | definition.outputs).values()
            )

        lines = sorted(filter(str.strip, (folder / "workload.jsonl").read_text().splitlines()), key=elements)
        return self._write((folder / "definition.json").read_text(), lines[: self._smallest])

    def _write(self, definition: str, workloads: Sequence[str]) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        (folder / "definition.json").write_text(definition)
        (folder / "workload.jsonl").write_text("\n".join(workloads))
        return folder
