"""A contest with made-up times, and the command line run in this process."""

import dataclasses
import itertools
import json
from html.parser import HTMLParser

from click.testing import CliRunner
from support import write_problem

from harness.cli.main import kh
from harness.contest.board.index import read_leaderboard
from harness.contest.store.workspace import Store
from harness.core.entry import Entry
from harness.core.result import TIMING_METHODS, CaseResult, Environment, Result, Timing
from harness.core.verdict import Verdict
from harness.formats.catalog import find_problem


class Contest:
    def __init__(self, root):
        self.root, self.store, self._seconds = root, Store(root), itertools.count()
        write_problem(root / "problems" / "double")

    def add(self, author, score_us, name="k", *, source=None, problem="double", device="GPU A", **fields):
        """Stores and records an entry. With no score, it is a wrong answer."""
        found = find_problem(problem, self.root)
        source = source or f"# {author!a} {name!a}\n"
        submission = Entry.from_files(
            source if isinstance(source, dict) else {"submission.py": source}, "entry.py"
        )
        filing = {key: fields.pop(key) for key in ("submitted_at", "origin", "variant") if key in fields}
        result = Result(
            problem=found.name,
            submission=submission.path,
            verdict=Verdict.WRONG_ANSWER,
            message="Made up.",
            language="triton",
            source_sha256=submission.sha256,
            problem_sha256=found.sha256,
            created_at=f"2020-01-01T00:00:{next(self._seconds):02}.000Z",
            environment=Environment(device, "cuda"),
            timing_method=TIMING_METHODS["cuda"],
        )
        if score_us is not None:
            cases = [
                CaseResult("benchmark", label, {}, True, 3, Timing((us,) * 3, us, (us, us), floor_us=us / 2))
                for label, us in (("N=1", score_us / 2), ("N=2", score_us * 2))
            ]
            result = dataclasses.replace(
                result,
                verdict=Verdict.ACCEPTED,
                score_us=score_us,
                interval_us=(score_us, score_us),
                kernel_us=score_us - 1,
                baseline_us=40.0,
                floor_us=5.0,
                cases=tuple(cases),
            )
        self.store.replace_source(found.name, author, name, submission)
        return self.store.save_record(
            dataclasses.replace(result, **fields), author, name, submission, **filing
        )

    def settings(self, text):
        (self.root / "competition.toml").write_text(f"schema = 1\n{text}\n")

    def rows(self):
        (board,) = read_leaderboard(self.root).boards
        return board.rows

    def places(self):
        return [(row.author, row.rank or row.status) for row in self.rows()]

    def run(self, *arguments):
        """The command's status is `return_value`, and a HarnessError is raised."""
        words = [*map(str, arguments), "--root", str(self.root)]
        return CliRunner().invoke(kh, words, standalone_mode=False, catch_exceptions=False)

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "--json").stdout)


class Html(HTMLParser):
    """A page's tags, attributes, links and text."""

    def __init__(self, markup):
        super().__init__()
        self.tags, self.attributes, self.links, self.text = set(), set(), set(), ""
        self.markup = markup
        self.feed(markup)
        self.words = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {key for key, _ in attributes}
        self.links |= {value for key, value in attributes if key in ("href", "src")}
        self.text += " " * (tag in ("td", "th", "p", "div", "li", "dd", "b"))

    def handle_data(self, data):
        self.text += data

    def between(self, start, end):
        return Html(self.markup.split(start, 1)[1].split(end, 1)[0])
