"""The Markdown table of entries and peers."""

import re
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from benchmarks.peers_runner import PeerTimes
from harness.core.result import Result
from harness.core.text import printable

_HEADINGS = ("Problem", "Entry or *peer*", "Score", "/ floor", "Trace, by shape", "Against each peer")
# causal_conv1d's two small shapes mostly measure the launch. fp8_matmul's two kinds have different bounds.
_SHAPE_SETS = {
    "causal_conv1d": {"the three largest shapes": slice(2, None)},
    "fp8_matmul": {"the large shapes": slice(2), "the thin ones": slice(2, None)},
}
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

    @property
    def floor(self) -> PeerTimes:
        """By the trace too, where the result's own ratio is by events."""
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
    rows = [_HEADINGS, ("---", "---", "--:", "--:", "---", "---")]
    lines = ["| " + " | ".join(row) + " |" for row in (*rows, *(row for it in sections for row in _rows(it)))]
    shown = [it.problem for it in sections if it.problem in _SHAPE_SETS]
    sets = [f"For {name}, {' and then '.join(_SHAPE_SETS[name])}." for name in shown]
    return "\n".join([*lines, "", " ".join([*_machine(sections), _LEGEND, *sets])])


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
            ratios = (
                []
                if entry.is_peer
                else [_ratio(section.problem, entry.spans_us, it) for it in (entry.floor, *peers)]
            )
            figures = (f"{result.score_us:.2f}", over_floor, _times(entry.spans_us))
            yield problem, name, *figures, "; ".join(filter(None, ratios))
        problem = ""
    for peer in section.peers:
        yield (
            problem,
            f"*{_escaped(peer.name)}*",
            "",
            "",
            _times(peer.spans_us) or peer.absence or "failed",
            "",
        )
        problem = ""


def _ratio(problem: str, spans_us: Sequence[float], peer: PeerTimes) -> str | None:
    if not spans_us or len(spans_us) != len(peer.spans_us) or not (all(spans_us) and any(peer.spans_us)):
        return None
    pairs = list(zip(spans_us, peer.spans_us, strict=True))
    sets = _SHAPE_SETS.get(problem, {"all": slice(None)}).values()
    ratios = [[ours / theirs for ours, theirs in pairs[it] if theirs] for it in sets]
    return f"{_escaped(peer.name)} " + ", ".join(_summary(it, peer.as_speedup) for it in ratios if it)


def _summary(ratios: Sequence[float], as_speedup: bool) -> str:
    mean, worst = statistics.geometric_mean(ratios), max(ratios)
    return f"{1 / mean:.2f}x faster ({1 / worst:.2f})" if as_speedup else f"{mean:.3f} ({worst:.3f})"


def _times(spans_us: Sequence[float]) -> str:
    return ", ".join(f"{span:.{2 if span < 100 else 1}f}" if span else "-" for span in spans_us)


def _escaped(name: str) -> str:
    # An underscore inside a word is no markup.
    return re.sub(r"[\\`*|<>\[\]&~]|\b_|_\b", r"\\\g<0>", " ".join(printable(name).split()))
