"""An exception as a result, for callers that must go on to the next entry."""

import dataclasses
import traceback

from harness.backends.evaluation import unjudged
from harness.schema.entry import Entry
from harness.schema.errors import HarnessError
from harness.schema.options import Options
from harness.schema.problem import Problem
from harness.schema.result import Result, Verdict


def failure_result(
    error: Exception, problem: Problem | str, submission: Entry | str, options: Options
) -> Result:
    """What could not be loaded is given by its name."""
    if isinstance(error, HarnessError):
        verdict, text = Verdict.of_error(error), str(error)
    else:
        verdict = Verdict.HARNESS_ERROR
        text = f"The harness failed: {error!r}\n{''.join(traceback.format_exception(error, limit=-20))}"
    name, problem_sha256 = (problem, "") if isinstance(problem, str) else (problem.name, problem.sha256)
    path, sha256 = (submission, "") if isinstance(submission, str) else (submission.path, submission.sha256)
    return dataclasses.replace(
        unjudged(name, path, verdict, text),
        mode=options.mode,
        problem_sha256=problem_sha256,
        source_sha256=sha256,
    )
