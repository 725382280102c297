"""A workspace's records as boards: one for each problem, variant and observed device."""

import collections
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.board.ranking import ranked
from harness.board.rows import Row, entry_rows, first_submissions
from harness.board.runs import Run, read_runs, source_hashes, variant_of
from harness.formats.tolerance import split_tolerance
from harness.schema.problem import AS_WRITTEN, Problem, Variant
from harness.schema.text import did_you_mean
from harness.store.competition import FILE, Competition, read_competition
from harness.store.names import look_alikes, path_part
from harness.store.origins import Origins
from harness.store.strays import stray_warnings
from harness.store.workspace import Store


@dataclass(frozen=True)
class Board:
    problem: str
    device: str
    variant: Variant
    origin: str | None
    current: Problem | None
    """The problem as it is today, if it can be loaded."""
    rows: tuple[Row, ...]
    runs: Sequence[Run]

    @property
    def setting(self) -> str:
        return setting_label(self.device, self.variant)

    @property
    def title(self) -> str:
        return f"{self.problem}{f' from {self.origin}' if self.origin else ''} on {self.setting}"


@dataclass(frozen=True)
class Leaderboard:
    competition: Competition
    boards: tuple[Board, ...]
    warnings: tuple[str, ...]


def setting_label(device: str, variant: Variant) -> str:
    chosen = [
        f"{key}={str(value).lower()}"
        for key, value in vars(variant).items()
        if value != vars(AS_WRITTEN)[key]
    ]
    return f"{device} ({', '.join(chosen)})" if chosen else device


def read_leaderboard(root: Path, only: str | None = None) -> Leaderboard:
    store, origins, competition = Store(root), Origins(root), read_competition(root)
    boards: list[Board] = []
    known = {*origins.by_name, *store.problem_names()}
    warnings = [
        f"{FILE} lists '{name}', which is not a problem here.{did_you_mean(name, known)}"
        for name in competition.problems or ()
        if name not in known
    ]
    warnings += stray_warnings(root, path_part(only or ""))
    for name in store.problem_names():
        if only not in (None, name, split_tolerance(name)[0]):
            continue
        runs, skipped = read_runs(store, name)
        warnings += skipped
        sources, submitted = source_hashes(store, name), first_submissions(runs)
        for problem, variant, group in _by_board(name, runs, origins, warnings):
            rows = entry_rows(group, problem.sha256 if problem else None, sources, submitted, competition)
            origin = origins.origin_to_record(problem) if problem else group[0].origin
            boards.append(Board(name, group[0].device, variant, origin, problem, ranked(rows), group))
    twins = look_alikes(row.author for board in boards for row in board.rows)
    warnings += [
        f"The author {name!a} looks like {plainer!a}, but is another." for name, plainer in twins.items()
    ]
    boards.sort(key=lambda it: (it.problem, it.origin or "", it.device.startswith("CPU"), it.setting))
    return Leaderboard(competition, tuple(boards), tuple(dict.fromkeys(warnings)))


def _by_board(
    name: str, runs: Sequence[Run], origins: Origins, warnings: list[str]
) -> list[tuple[Problem | None, Variant, list[Run]]]:
    """Groups runs by problem hash: namesakes get separate boards, and a moved problem keeps its board."""
    posed = dict.fromkeys((run.origin, run.variant_json) for run in runs)
    posed |= dict.fromkeys((None, variant) for _, variant in posed)
    found = {key: origins.find(name, key[0], variant_of(key[1])) for key in posed}
    by_hash = {(it.sha256, key[1]): it for key, it in found.items() if isinstance(it, Problem)}
    groups: dict[tuple[str | None, str, str], list[Run]] = collections.defaultdict(list)
    for run in runs:
        at_origin = found[run.origin, run.variant_json]
        if isinstance(at_origin, Problem):
            identity: str | None = at_origin.sha256
        elif (run.problem_sha256, run.variant_json) in by_hash:
            identity = run.problem_sha256
        else:
            identity = run.origin
            warnings.append(f"{at_origin} Its records are stale.")
        groups[identity, run.variant_json, run.device].append(run)
    return [
        (by_hash.get((identity or "", variant)), variant_of(variant), group)
        for (identity, variant, _), group in groups.items()
    ]
