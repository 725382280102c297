"""A problem's runs and sources as they were at an earlier time."""

from collections.abc import Mapping, Sequence

from harness.board.runs import Run

Sources = Mapping[tuple[str, str], str]


def handed_in_by(moment: str, runs: Sequence[Run], sources: Sources) -> tuple[list[Run], Sources]:
    """Goes by when an entry arrived, so one that was still in the queue counts.

    A source that was replaced later is put back. Otherwise its row would turn stale, and give that away.
    """
    earlier = [run for run in runs if run.submitted_at <= moment]
    replaced = {(run.author, run.name) for run in runs if run.submitted_at > moment}
    then = {key: sha256 for key, sha256 in sources.items() if key not in replaced}
    for run in sorted(earlier, key=lambda run: run.submitted_at):
        if (key := (run.author, run.name)) in replaced and key in sources:
            then[key] = run.source_sha256
    return earlier, then
