"""The Markdown table of entries and peers."""

import math
import re
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from benchmarks.peers_runner import PeerTimes
from harness.core.result import Result
from harness.core.text import one_line, printable

_HEADINGS = ("Problem", "Entry or *peer*", "Score", "Trace, by shape", "Over our best", "At least")
_LEGEND = (
    "Microseconds, cold L2. A ratio is the row's trace time over that of the problem's first entry, so "
    "above 1 that entry is faster. The first ratio is the geometric mean over the shapes, and the second "
    "is the least."
)


@dataclass(frozen=True)
class Judged:
    name: str
    result: Result
    is_peer: bool = False

    @property
    def spans_us(self) -> tuple[float, ...]:
        timings = [case.timing for case in self.result.cases if case.timing]
        on_gpu = self.result.environment.device_type == "cuda"
        return tuple((it.kernel_us or 0.0) if on_gpu else it.median_us for it in timings)

    @property
    def floor(self) -> PeerTimes:
        timings = [case.timing for case in self.result.cases if case.timing]
        floors_us = tuple(it.floor_kernel_us or 0.0 for it in timings)
        return PeerTimes("floor", floors_us if all(floors_us) else ())


@dataclass(frozen=True)
class Section:
    problem: str
    entries: Sequence[Judged]
    peers: Sequence[PeerTimes]

    @property
    def complete(self) -> bool:
        return all(it.result.accepted for it in self.entries) and not any(it.failure for it in self.peers)


def markdown(sections: Sequence[Section]) -> str:
    rows = [_HEADINGS, ("---", "---", "--:", "---", "--:", "--:")]
    lines = ["| " + " | ".join(row) + " |" for row in (*rows, *(row for it in sections for row in _rows(it)))]
    return "\n".join([*lines, "", " ".join([*_machine(sections), _LEGEND])])


def _machine(sections: Sequence[Section]) -> list[str]:
    found = [it.result.environment for section in sections for it in section.entries]
    devices = sorted({it.device for it in found if it.device})
    versions = {f"{name} {number}": None for it in found for name, number in it.versions.items()}
    return [printable(", ".join([*devices, *versions])) + "."] if devices else []


def _rows(section: Section) -> Iterator[tuple[str, ...]]:
    entries = sorted(section.entries, key=lambda it: (it.is_peer, it.result.score_us or math.inf))
    problem, best = _escaped(section.problem), entries[0] if entries else None
    best_us = best.spans_us if best else ()
    for entry in entries:
        result, name = entry.result, f"*{_escaped(entry.name)}*" if entry.is_peer else _escaped(entry.name)
        if result.score_us is None:
            yield problem, name, "", "not timed" if result.accepted else result.verdict.value, "", ""
        else:
            ratios = _ratios(() if entry is best else entry.spans_us, best_us)
            yield problem, name, f"{result.score_us:.2f}", _times(entry.spans_us), *ratios
        problem = ""
    for peer in (*section.peers, *([best.floor] if best and best.floor.spans_us else [])):
        times = _times(peer.spans_us) or peer.absence or "failed"
        yield problem, f"*{_escaped(peer.name)}*", "", times, *_ratios(peer.spans_us, best_us)
        problem = ""


def _ratios(spans_us: Sequence[float], best_us: Sequence[float]) -> tuple[str, str]:
    """A shape that either has no time for is left out."""
    ratios = [theirs / ours for theirs, ours in zip(spans_us, best_us, strict=False) if theirs and ours]
    return (f"{statistics.geometric_mean(ratios):.2f}", f"{min(ratios):.2f}") if ratios else ("", "")


def _times(spans_us: Sequence[float]) -> str:
    return ", ".join(f"{span:.{2 if span < 100 else 1}f}" if span else "-" for span in spans_us)


def _escaped(name: str) -> str:
    # An underscore inside a word is no markup.
    return re.sub(r"[\\`*|<>\[\]&~]|\b_|_\b", r"\\\g<0>", one_line(name))
