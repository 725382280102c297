"""A worker that can also run Helion's autotuner, with the same timer as judging uses."""

import logging
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import helion
from helion.autotuner import LFBOTreeSearch
from helion.autotuner.base_search import BaseSearch
from helion.autotuner.effort_profile import get_effort_profile

from harness.core.messages import Found, Search
from harness.patches import helion_policy
from harness.patches.patching import after_import, replace
from harness.runtime.timer_protocol import BLOCKER_CAP_US
from harness.sandbox.channel import Parcel
from harness.sandbox.requests import Startup
from harness.worker import main

# Taken before helion_policy replaces it: the entry still cannot autotune, but we can.
_run_search = BaseSearch.autotune
_SAMPLES, _CONFIRMING_SAMPLES = 9, 31
_SAMPLING_BUDGET_S = 0.05
# Below this, one search path gets further than two, and a random start only wastes time.
_SHORT_BUDGET_S = 60.0


class TuningWorker(main.Worker):
    def __init__(self) -> None:
        super().__init__()
        self.handlers[Search] = self._search
        self._calls: dict[Any, tuple[Any, ...]] = {}
        self._tried = 0

    def patch_libraries(self, *, strict_configs: bool) -> None:
        after_import("helion", lambda: helion_policy.note_calls(self._calls))
        super().patch_libraries(strict_configs=strict_configs)

    def _search(self, parcel: Parcel[Search]) -> Found:
        kernel = self._kernel_to_tune(parcel.message.key)
        arguments = self._calls[kernel]
        bound = kernel.bind(arguments)
        in_use = bound.config_spec.normalized_config(bound._config)
        self._configure(bound, in_use, parcel.message.budget_s)
        options = LFBOTreeSearch.get_kwargs_from_profile(
            get_effort_profile(bound.settings.autotune_effort), bound.settings
        )
        if parcel.message.budget_s < _SHORT_BUDGET_S:
            options |= {"copies": 1, "max_generations": 100}
        search = LFBOTreeSearch(bound, arguments, **options)
        try:
            best = _run_search(search, skip_cache=True)
        except helion.exc.NoConfigFound:
            return Found(None, self._tried)
        shortest = best.minimize(bound.config_spec)
        # Helion fills in an absent key, but not always with the default config's value.
        if bound.to_triton_code(shortest) != bound.to_triton_code(best):
            shortest = best
        same = bound.to_triton_code(best) == bound.to_triton_code(in_use)
        return Found(None if same else dict(shortest.config), self._tried)

    def _kernel_to_tune(self, key: tuple[Any, ...]) -> Any:
        # The table may be in any file of a folder.
        tables = (getattr(it, "__dict__", {}).get("SHAPE_CONFIGS") for it in list(sys.modules.values()))
        listed = next((table.get(key) for table in tables if table), None)
        kernels = [kernel for kernel in self._calls if listed in kernel.configs] or list(self._calls)
        if len(kernels) != 1:
            raise ValueError(
                f"cannot tell which of {len(kernels)} Helion kernels to tune: give {key} a row in "
                "SHAPE_CONFIGS, with a config that just one of them takes"
            )
        return kernels[0]

    def _configure(self, bound: Any, seed: Any, budget_s: float) -> None:
        def time_one(function: Callable[[], Any], **options: Any) -> float:
            self._tried += 1
            return self._time_ms(function, _SAMPLES)

        def time_several(functions: Sequence[Callable[[], Any]], **options: Any) -> list[float]:
            return [self._time_ms(function, _CONFIRMING_SAMPLES) for function in functions]

        settings: dict[str, Any] = {
            "autotune_effort": "quick" if budget_s < _SHORT_BUDGET_S else "full",
            "autotune_budget_seconds": int(budget_s),
            "autotune_compile_timeout": int(max(5, min(60, budget_s / 4))),
            "autotune_seed_configs": [seed],
            "autotune_benchmark_fn": time_several,
            # A second process would spend seconds on importing torch, and could not use our timer.
            "autotune_benchmark_subprocess": False,
            "autotune_ignore_errors": True,
            "autotune_progress_bar": False,
            "autotune_log_level": logging.WARNING,
        }
        if not self.on_gpu:
            settings["autotune_precompile"] = None
        replace(bound.settings, **settings)
        replace(bound.config_spec.backend, get_do_bench=lambda: time_one)

    def _time_ms(self, function: Callable[[], Any], most_samples: int) -> float:
        samples_us: list[float] = []
        deadline = time.monotonic() + _SAMPLING_BUDGET_S
        while not samples_us or (len(samples_us) < most_samples and time.monotonic() < deadline):
            samples_us.append(self._sample_us(function))
        return statistics.median(samples_us) / 1000

    def _sample_us(self, function: Callable[[], Any]) -> float:
        if self.timer:
            self.timer.run(function, BLOCKER_CAP_US)
            return self.timer.read().event_us
        # Only the tests search in the interpreter.
        started = time.perf_counter()
        function()
        return (time.perf_counter() - started) * 1e6


def serve(startup: Startup) -> None:
    main.serve(startup, TuningWorker)
