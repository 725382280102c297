"""What an entry's traces showed. This decides its language, and whether it used a banned library call."""

import collections
from collections.abc import Iterable

from harness.core.languages import Language
from harness.core.messages import Trace
from harness.core.operators import family
from harness.core.problem import Rules
from harness.core.result import Build
from harness.core.text import printable
from harness.core.verdict import Finding
from harness.judge.audit.trace import Window
from harness.judge.rejection import violation
from harness.runtime.timer_protocol import BLOCKER, EVICT, FENCE, SPIN

# If an entry's own kernels take less than this share of the GPU time, its language is PyTorch.
_LEAST_OWN_SHARE = 0.1
_MOST_WARNINGS = 20
_MARKERS = (BLOCKER, EVICT, FENCE, SPIN)


class Evidence:
    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._kernel_us: collections.defaultdict[str, float] = collections.defaultdict(float)
        self._warnings: dict[tuple[str, str], None] = {}
        self._names: set[str] = set()
        self._seen = False
        self.ran_triton = False
        self.own_kernels: dict[str, Language] = {}
        self.build: Build | None = None

    def add(self, trace: Trace, windows: Iterable[Window]) -> None:
        """`windows` are those of the calls that show where the entry spends its time."""
        self._seen = True
        self.ran_triton |= bool(trace.triton_kernels)
        self._warnings = dict.fromkeys(list(self._warnings | dict.fromkeys(trace.warnings))[:_MOST_WARNINGS])
        self.own_kernels |= {name: it for name, it in trace.own_kernels.items() if name not in _MARKERS}
        self.build = trace.build
        self._names |= set(trace.names).difference(_MARKERS)
        for window in windows:
            for kernel in window.kernels:
                if kernel.name != SPIN:
                    self._kernel_us[kernel.name] += kernel.time_us

    def refuse_banned(self, trace: Trace) -> None:
        own_kernels = set(trace.triton_kernels)
        for banned in self._rules.banned:
            covered = family(banned)
            used = [f"aten::{name}" for name in trace.operators if covered.covers_operator(name)]
            used += [name for name in trace.names if name not in own_kernels and covered.covers_kernel(name)]
            if used:
                message = (
                    f"The entry ran {printable(min(used, key=len))[:120]}, and this problem bans {banned}."
                )
                raise violation(
                    "banned-operator", message, "Compute it yourself, with no fallback to the library."
                )

    def refuse_language(self) -> None:
        if (language := self.language) and language not in self._rules.languages:
            allowed = ", ".join(self._rules.languages)
            raise violation(
                "language", f"The work was done in {language}, and this problem allows only {allowed}."
            )

    @property
    def warnings(self) -> list[Finding]:
        return [
            Finding(printable(rule)[:40], "warning", printable(text, 500)) for rule, text in self._warnings
        ]

    @property
    def library_kernels(self) -> set[str]:
        return self._names - self.own_kernels.keys()

    @property
    def own_kernel_percent(self) -> float | None:
        total_us = sum(self._kernel_us.values())
        own_us = sum(time_us for name, time_us in self._kernel_us.items() if name in self.own_kernels)
        return round(100 * own_us / total_us, 3) if total_us else None

    @property
    def language(self) -> Language | None:
        if not self._seen:
            return None
        # The interpreter gives no times, so on the CPU all kernels weigh the same.
        weights = self._kernel_us or dict.fromkeys(self.own_kernels, 1.0)
        totals: collections.defaultdict[Language, float] = collections.defaultdict(float)
        for name, weight in weights.items():
            totals[self.own_kernels.get(name, "torch")] += weight
        library = totals.pop("torch", 0.0)
        own = sum(totals.values())
        if not totals or own < _LEAST_OWN_SHARE * (own + library):
            return "torch"
        return max(sorted(totals), key=lambda language: totals[language])
