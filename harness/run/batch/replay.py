"""Making a result's replay command run, when its job carried text in place of a path."""

import dataclasses
import shlex
from pathlib import Path

from harness.core.errors import HarnessError
from harness.core.result import Result
from harness.host.atomic_file import write_atomically
from harness.run.batch.job import Job


def with_working_replay(job: Job, result: Result, files: dict[str, str], out: Path, root: Path) -> Result:
    """Saves the text in a folder beside `out`. Names are hashes, since an id may be any text."""
    if not result.replay:
        return result
    kh, command, problem, entry, *options = shlex.split(result.replay)
    folder = Path(f"{out.resolve()}.replay")
    try:
        if job.problem_source is not None:
            problem = str(folder / f"{result.problem_sha256[:12]}.py")
            write_atomically(Path(problem), job.problem_source)
        if job.submission is None:
            entry = str(folder / result.source_sha256[:16])
            for name, text in files.items():
                write_atomically(Path(entry, name), text)
    except HarnessError:
        # The verdict is worth more than its replay, and the result's line holds the code too.
        return dataclasses.replace(result, replay=None)
    options += ["--root", str(root)] if root != Path() else []
    return dataclasses.replace(result, replay=shlex.join([kh, command, problem, entry, *options]))
