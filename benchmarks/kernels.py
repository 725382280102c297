"""Judge every stored entry, time each problem's peers on the same GPU, and print one Markdown table."""

import contextlib
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import click

from benchmarks.kernels_table import Judged, Section, markdown
from benchmarks.peers_runner import PeerRunner, PeerTimes
from harness.cli import terminal
from harness.cli.options import device_option, root_option
from harness.contest.store.workspace import Store
from harness.core.entry import Entry
from harness.core.errors import HarnessError, UsageError
from harness.core.options import Options
from harness.core.problem import Problem
from harness.core.tasks import Evaluate
from harness.formats.catalog import find_problem, problem_paths
from harness.host.devices import Device, resolve_device
from harness.run.local import LocalBackend

# Threads let compilations overlap, and the GPU's lock keeps timings apart. A CPU has no such lock.
_ENTRIES_ON_GPU, _PEERS_ON_GPU = 9, 3
_DETAIL_CHARACTERS = 1500


@dataclass(frozen=True)
class Stored:
    name: str
    entry: Entry
    author: str | None = None
    """None for an outside entry, which is a peer and is never recorded."""


@dataclass(frozen=True)
class Contest:
    problem: Problem
    entries: Sequence[Stored]


def plan(store: Store, names: Sequence[str], outside: Sequence[str]) -> list[Contest]:
    """Reads every file first, so that a slip costs no GPU time."""
    chosen = names or [name for name in problem_paths(store.root) if store.entries(name)]
    problems = {it.name: it for it in (find_problem(name, store.root) for name in chosen)}
    if not problems:
        raise UsageError(f"There are no entries under '{store.root / 'submissions'}'.")
    entries = {
        name: [Stored(it.name, Entry.read(it.path), it.author) for it in store.entries(name)]
        for name in problems
    }
    for text in outside:
        name, _, file = text.partition("=")
        if name not in entries or not file:
            raise UsageError(f"--peer takes PROBLEM=FILE, not '{text}'. PROBLEM is {' or '.join(entries)}.")
        entries[name].append(Stored(Path(file).stem, Entry.read(file)))
    return [Contest(problem, entries[name]) for name, problem in problems.items()]


def judge(backend: LocalBackend, problem: Problem, stored: Stored, records: Store | None) -> Judged:
    result = backend.run(Evaluate(problem, stored.entry, Options(mode="leaderboard")))
    title = f"{problem.name} {stored.name}"
    terminal.say(f"{title}: {result.verdict} after {result.duration_s:.0f} s", console=terminal.err)
    if not result.accepted:
        terminal.warn(f"{title}: {result.message}\n{result.detail[-_DETAIL_CHARACTERS:]}".rstrip())
    for finding in result.findings:
        terminal.warn(f"{title}: {finding.message}")
    if records and stored.author and result.score_us is not None:
        try:
            records.save_record(result, stored.author, stored.name, stored.entry)
        except (HarnessError, OSError) as error:
            terminal.warn(f"{title} was not recorded: {error}")
    name = stored.name if stored.author in (None, "maintainers") else f"{stored.author}/{stored.name}"
    return Judged(name, result, is_peer=stored.author is None)


def time_peers(runner: PeerRunner, problem: Problem) -> list[PeerTimes]:
    peers = runner.time_peers(problem)
    for peer in peers:
        if peer.failure:
            terminal.warn(f"{problem.name} {peer.name}: {peer.failure[-_DETAIL_CHARACTERS:]}")
    return peers


def measure(
    contests: Sequence[Contest], device: Device, store: Store, folders: Sequence[Path], *, record: bool
) -> list[Section]:
    records = store if record else None
    with (
        contextlib.closing(PeerRunner(device, folders)) as runner,
        LocalBackend([device], store.root) as backend,
        _threads(device, _ENTRIES_ON_GPU) as judging,
    ):
        entries = [
            [judging.submit(judge, backend, it.problem, entry, records) for entry in it.entries]
            for it in contests
        ]
        with _threads(device, _PEERS_ON_GPU) if device.is_gpu else contextlib.nullcontext(judging) as timing:
            peers = [timing.submit(time_peers, runner, it.problem) for it in contests]
            return [
                Section(contest.problem.name, [it.result() for it in judged], theirs.result())
                for contest, judged, theirs in zip(contests, entries, peers, strict=True)
            ]


@contextlib.contextmanager
def _threads(device: Device, on_gpu: int) -> Iterator[ThreadPoolExecutor]:
    """Ctrl-C does not wait for those that are queued."""
    threads = ThreadPoolExecutor(on_gpu if device.is_gpu else 1)
    try:
        yield threads
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


@click.command(help=__doc__ + " PROBLEMS narrows the run. The exit status is 1 if any row failed.")
@click.argument("problems", nargs=-1)
@click.option("--peer", "outside", multiple=True, metavar="PROBLEM=FILE", help="Compare with this entry too.")
@click.option(
    "--peer-path",
    "folders",
    multiple=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Look here too for the peers' packages, as `pip install --target` leaves them.",
)
@click.option("--record", is_flag=True, help="Save each stored entry's result on the leaderboard.")
@device_option
@root_option
def main(
    problems: tuple[str, ...],
    outside: tuple[str, ...],
    folders: tuple[Path, ...],
    record: bool,
    device: str,
    root: Path,
) -> None:
    started, store = time.monotonic(), Store(root)
    try:
        sections = measure(
            plan(store, problems, outside), resolve_device(device), store, folders, record=record
        )
    except HarnessError as error:
        terminal.complain(str(error))
        sys.exit(2 if isinstance(error, UsageError) else 3)
    click.echo(markdown(sections))
    terminal.say(f"Measured in {time.monotonic() - started:.0f} s.", console=terminal.err)
    sys.exit(0 if all(section.complete for section in sections) else 1)


if __name__ == "__main__":
    main()
