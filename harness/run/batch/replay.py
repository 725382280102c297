"""Making a result's replay and debug commands run, when its job carried text in place of a path."""

import dataclasses
import hashlib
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
    problem, entry = shlex.split(result.replay)[2:4]
    folder = Path(f"{out.resolve()}.replay")
    try:
        if job.problem_source is not None:
            problem = str(folder / f"{_hash(job.problem_source)}.py")
            write_atomically(Path(problem), job.problem_source)
        if job.submission is None:
            entry = str(folder / _hash(ascii(files)))
            for name, text in files.items():
                write_atomically(Path(entry, name), text)
    except HarnessError:
        # The verdict is worth more than its replay, and the result's line holds the code too.
        return dataclasses.replace(result, replay=None, debug=None)

    def on_the_copies(command: str) -> str:
        words = shlex.split(command) + (["--root", str(root)] if root != Path() else [])
        return shlex.join([*words[:2], problem, entry, *words[4:]])

    debug = result.debug and on_the_copies(result.debug)
    return dataclasses.replace(result, replay=on_the_copies(result.replay), debug=debug)


def _hash(text: str) -> str:
    """A problem is named after its file, so this is the hash in the name of one that was given as text."""
    return hashlib.sha256(text.encode()).hexdigest()[:12]
