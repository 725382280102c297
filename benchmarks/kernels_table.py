"""The Markdown table of entries and peers."""

import re
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from benchmarks.peers_runner import PeerTimes
from harness.schema.result import Result
from harness.schema.text import printable

_HEADINGS = ("Problem", "Entry or *peer*", "Score", "/ floor", "Trace, by shape", "Against each peer")
# Its two small shapes mostly measure the launch.
_ONLY_LARGEST = {"causal_conv1d": 3}
_LEGEND = (
    "Microseconds, cold L2. A ratio is the entry's trace time over the peer's, or the inverse where it says "
    "faster: the geometric mean over the shapes, then the worst shape in brackets."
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


@dataclass(frozen=True)
class Section:
    problem: str
    entries: Sequence[Judged]
    peers: Sequence[PeerTimes]

    @property
    def complete(self) -> bool:
        return all(it.result.accepted for it in self.entries) and not any(it.failure for it in self.peers)


def markdown(sections: Sequence[Section]) -> str:
    rows = [_HEADINGS, ("---", "---", "--:", "--:", "---", "---")]
    lines = ["| " + " | ".join(row) + " |" for row in (*rows, *(row for it in sections for row in _rows(it)))]
    largest = [f"For {name}, the {count} largest shapes." for name, count in _ONLY_LARGEST.items()]
    return "\n".join([*lines, "", " ".join([*_machine(sections), _LEGEND, *largest])])


def _machine(sections: Sequence[Section]) -> list[str]:
    found = [it.result.environment for section in sections for it in section.entries]
    devices = sorted({it.device for it in found if it.device})
    versions = {f"{name} {number}": None for it in found for name, number in it.versions.items()}
    return [printable(", ".join([*devices, *versions])) + "."] if devices else []


def _rows(section: Section) -> Iterator[tuple[str, ...]]:
    peers = [*section.peers, *(PeerTimes(it.name, it.spans_us) for it in section.entries if it.is_peer)]
    problem = _escaped(section.problem)
    for entry in sorted(section.entries, key=lambda it: (it.is_peer, it.result.score_us or float("inf"))):
        result, name = entry.result, f"*{_escaped(entry.name)}*" if entry.is_peer else _escaped(entry.name)
        if result.score_us is None:
            yield problem, name, "", "", "not timed" if result.accepted else result.verdict.value, ""
        else:
            over_floor = f"{result.score_us / result.floor_us:.3f}" if result.floor_us else ""
            ratios = [] if entry.is_peer else [_ratio(section.problem, entry.spans_us, it) for it in peers]
            figures = (f"{result.score_us:.2f}", over_floor, _times(entry.spans_us))
            yield problem, name, *figures, "; ".join(filter(None, ratios))
        problem = ""
    for peer in section.peers:
        yield problem, f"*{_escaped(peer.name)}*", "", "", _times(peer.spans_us) or "failed", ""
        problem = ""


def _ratio(problem: str, spans_us: Sequence[float], peer: PeerTimes) -> str | None:
    if len(spans_us) != len(peer.spans_us) or not all([*spans_us, *peer.spans_us]):
        return None
    pairs = sorted(zip(peer.spans_us, spans_us, strict=True))[-_ONLY_LARGEST.get(problem, len(spans_us)) :]
    ratios = [ours / theirs for theirs, ours in pairs]
    mean, worst = statistics.geometric_mean(ratios), max(ratios)
    if peer.as_speedup:
        return f"{_escaped(peer.name)} {1 / mean:.2f}x faster ({1 / worst:.2f})"
    return f"{_escaped(peer.name)} {mean:.3f} ({worst:.3f})"


def _times(spans_us: Sequence[float]) -> str:
    return ", ".join(f"{span:.2f}" if span < 100 else f"{span:.1f}" for span in spans_us)


def _escaped(name: str) -> str:
    # An underscore inside a word is no markup.
    return re.sub(r"[\\`*|<>\[\]&~]|\b_|_\b", r"\\\g<0>", " ".join(printable(name).split()))
