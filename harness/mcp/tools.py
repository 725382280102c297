"""The tools. Each docstring is what a model reads about that tool."""

import dataclasses
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from mcp.types import CallToolResult, TextContent
from pydantic import Field

from harness.api.prompt import device_in_words, prompt_on
from harness.contest.browse import list_problems
from harness.contest.remote import server_problems, submit_to_server
from harness.contest.submit import submit
from harness.core.compilation import ARCHITECTURES, DEFAULT_ARCH
from harness.core.entry import Entry, entry_of_source
from harness.core.errors import UsageError
from harness.core.feedback import compile_feedback, lint_feedback, without_paths
from harness.core.languages import Language
from harness.core.options import Mode, Options, Variant
from harness.core.problem import Problem
from harness.core.result import Result
from harness.core.tasks import Compile, Evaluate, OnProgress, Survey
from harness.lint.report import lint
from harness.run.backend import Backend
from harness.run.reply import entry_in_reply
from harness.run.server.backend import ServerBackend

ProblemName = Annotated[str, Field(description="A name from `problems`.")]
Source = Annotated[
    str | dict[str, str],
    Field(description="The entry's whole text, with or without fences; or its files' texts, by name."),
]
WithCounters = Annotated[
    bool, Field(description="Also read the hardware counters, and say what to try first. It takes longer.")
]
Arch = Annotated[str, Field(description=f"One of {', '.join(ARCHITECTURES)}.")]


@dataclass(frozen=True)
class Tools:
    """The rules are set by whoever starts the server. A model cannot change them."""

    backend: Backend
    root: Path
    folders: tuple[Path, ...]
    """Folders of problems to offer in addition to the workspace's."""
    options: Options
    variant: Variant
    author: str | None

    def problems(self, tell: OnProgress) -> CallToolResult:
        """List the problems."""
        backend = self.backend
        own = server_problems(backend) if isinstance(backend, ServerBackend) else list_problems(self.root)
        others = (row for folder in self.folders for row in list_problems(self.root, folder).problems)
        found = [*own.problems, *(dataclasses.replace(row, name=row.path) for row in others)]
        rows = [{"name": it.name, "title": it.title, "unsupported": it.unsupported} for it in found]
        lines = (
            f"{it.name}: {it.title}" + (f" (cannot run here: it {it.unsupported})" if it.unsupported else "")
            for it in found
        )
        return _answer("\n".join(lines) or "There are no problems.", problems=rows)

    def prompt(
        self, tell: OnProgress, problem: ProblemName, language: Language | None = None
    ) -> CallToolResult:
        """Read a problem: its statement, reference, shapes, rules, and a starter in `language`."""
        return _answer(prompt_on(self.backend, self._problem(problem), language, self.options))

    def gpu(self, tell: OnProgress) -> CallToolResult:
        """The GPU that judges: its size, and its measured bandwidth and arithmetic."""
        return _answer(device_in_words(self.backend.run(Survey(measure_ceilings=True), tell)))

    def lint(self, tell: OnProgress, problem: ProblemName, source: Source) -> CallToolResult:
        """Check an entry's syntax and the rules at once, without running it."""
        report = lint(*self._problem_and_entry(problem, source))
        passed = all(finding.severity != "error" for finding in report.findings)
        return _answer(lint_feedback(report.findings), passed=passed)

    def compile(
        self, tell: OnProgress, problem: ProblemName, source: Source, arch: Arch = DEFAULT_ARCH
    ) -> CallToolResult:
        """Compile an entry for every shape, with no GPU. Gives each kernel's registers and shared memory."""
        if arch not in ARCHITECTURES:
            raise UsageError(f"arch must be one of {', '.join(ARCHITECTURES)}.")
        report = self.backend.run(
            Compile(*self._problem_and_entry(problem, source), self.options, arch), tell
        )
        return _answer(compile_feedback(report), verdict=report.verdict)

    def check(self, tell: OnProgress, problem: ProblemName, source: Source) -> CallToolResult:
        """Run an entry on the test shapes, and say where it is wrong. It is not timed."""
        return self._evaluate(tell, problem, source, "test")

    def benchmark(self, tell: OnProgress, problem: ProblemName, source: Source) -> CallToolResult:
        """Check an entry, and time it beside the baseline and the floor."""
        return self._evaluate(tell, problem, source, "benchmark")

    def profile(
        self, tell: OnProgress, problem: ProblemName, source: Source, counters: WithCounters = False
    ) -> CallToolResult:
        """Benchmark an entry, with each kernel's time and the GPU's ceilings. It needs a GPU."""
        return self._evaluate(tell, problem, source, "profile", counters)

    def submit(
        self, tell: OnProgress, problem: ProblemName, source: Source, name: str = "agent"
    ) -> CallToolResult:
        """Judge an entry with hidden cases, and put it on the leaderboard. It replaces one of that name."""
        task = (*self._problem_and_entry(problem, source), self.options, tell)
        if isinstance(self.backend, ServerBackend):
            done = submit_to_server(self.backend, *task, author=self.author, name=name)
        else:
            done = submit(self.backend, self.root, *task, author=self.author or "agent", name=name)
        return _verdict(done.result, *(it.text for it in done.notes), *filter(None, [done.error]))

    def _evaluate(
        self, tell: OnProgress, problem: str, source: Source, mode: Mode, counters: bool = False
    ) -> CallToolResult:
        options = dataclasses.replace(self.options, mode=mode, counters=counters)
        return _verdict(self.backend.run(Evaluate(*self._problem_and_entry(problem, source), options), tell))

    def _problem(self, name: str) -> Problem:
        """A problem's code is not sandboxed, so a model may not name a file that it could have written."""
        path = Path(name)
        offered = map(os.path.abspath, (self.root / "problems", *self.folders))
        is_offered = len(path.parts) == 1 or any(map(Path(os.path.abspath(path)).is_relative_to, offered))
        if not is_offered or ".." in path.parts or "\0" in name:
            raise UsageError("That is not among the problems on offer. Name one as `problems` does.")
        return self.backend.find_problem(name, self.root, self.variant)

    def _problem_and_entry(self, name: str, source: Source) -> tuple[Problem, Entry]:
        problem = self._problem(name)
        entry = entry_in_reply(source, problem) if isinstance(source, str) else entry_of_source(source)
        return problem, entry


def _verdict(result: Result, *notes: str) -> CallToolResult:
    return _answer(
        "\n".join([result.feedback(), *map(without_paths, notes)]),
        verdict=result.verdict.value,
        score_us=result.score_us,
        baseline_us=result.baseline_us,
        floor_us=result.floor_us,
        speedup=result.speedup,
    )


def _answer(text: str, **fields: Any) -> CallToolResult:
    """Some clients show the model only the structured content, so the text is repeated there."""
    return CallToolResult(
        content=[TextContent(type="text", text=text)],
        structured_content={**fields, "text": text} if fields else None,
    )
