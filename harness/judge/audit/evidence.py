"""What really ran: it decides the entry's language, and whether a banned library did the work."""

import collections
import re
from collections.abc import Iterable

from harness.judge.audit.trace import Window
from harness.judge.rejection import violation
from harness.runtime.timer_protocol import SPIN
from harness.schema.messages import Trace
from harness.schema.operators import family
from harness.schema.problem import Language, Rules
from harness.schema.result import Finding
from harness.schema.text import printable

_LIBRARY_KERNEL = re.compile(
    r"^Mem(cpy|set)|^memcpy\d+_post|\bat::|at_cuda_detail::|cudnn|cublas|cusolver|cusparse|cufft|magma|^nvjet_|xmma_"
    r"|^(ampere|turing|volta)_|cutlass::Kernel2?<cutlass_\d+|pytorch_flash::|^fmha_|splitKreduce|gemv\w*_kernel|gemmk1"
    r"|geqr|sytrd|syev|potrf|getrf|larf|trsm|stedc|^(RNN|LSTM|GRU)_|elemWiseRNN"
)
_INDUCTOR_KERNEL = re.compile(r"triton_(poi|red|per|tem|for|spl|unk)_")
# Below this share of the GPU time, an entry's own kernels are decoration on a PyTorch entry.
_LEAST_OWN_SHARE = 0.1
_MOST_WARNINGS = 20


class Evidence:
    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._triton_kernels: set[str] = set()
        self._kernel_us: collections.defaultdict[str, float] = collections.defaultdict(float)
        self._warnings: dict[tuple[str, str], None] = {}
        self._seen = False

    def add(self, trace: Trace, windows: Iterable[Window]) -> None:
        self._seen = True
        self._triton_kernels.update(trace.triton_kernels)
        self._warnings.update(dict.fromkeys(trace.warnings[:_MOST_WARNINGS]))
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
    def ran_triton(self) -> bool:
        return bool(self._triton_kernels)

    @property
    def warnings(self) -> list[Finding]:
        return [
            Finding(printable(rule)[:40], "warning", printable(text, 500)) for rule, text in self._warnings
        ]

    @property
    def language(self) -> Language | None:
        if not self._seen:
            return None
        # The interpreter gives no times, so there each kernel counts the same.
        weights = self._kernel_us or dict.fromkeys(self._triton_kernels, 1.0)
        totals: collections.defaultdict[Language, float] = collections.defaultdict(float)
        for name, weight in weights.items():
            totals[self._language_of(name)] += weight
        library = totals.pop("torch", 0.0)
        own = sum(totals.values())
        if not totals or own < _LEAST_OWN_SHARE * (own + library):
            return "torch"
        return max(sorted(totals), key=lambda language: totals[language])

    def _language_of(self, kernel: str) -> Language:
        if _INDUCTOR_KERNEL.match(kernel):
            return "torch"
        if kernel in self._triton_kernels:
            return "helion" if kernel.startswith("_helion_") else "triton"
        return "torch" if _LIBRARY_KERNEL.search(kernel) else "cuda"
