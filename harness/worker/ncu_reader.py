"""Reading a report of Nsight Compute with NVIDIA's own library."""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import ncu_report

from harness.core.counters import CaseCounters, CostlyLine, KernelCounters
from harness.core.gpu_tools import CASE_RANGE
from harness.core.source_lines import Place, entrants_line

_MOST_KERNELS, _MOST_LINES, _MOST_STALLS, _NAME_CHARS = 32, 4, 3, 400
_LEAST_PERCENT = 5
_SECTOR_BYTES, _SECTORS_PER_WAVEFRONT = 32, 4
_OF_PEAK = ".avg.pct_of_peak_sustained_elapsed"
_TIME = "gpu__time_duration.sum"
_GLOBAL, _LOCAL = "memory_l2_theoretical_sectors_global", "memory_l2_theoretical_sectors_local"
_SHARED = "memory_l1_wavefronts_shared"
_COUNTED_BY_LINE = {
    "uncoalesced": f"derived__{_GLOBAL}_excessive",
    "bank-conflicts": f"derived__{_SHARED}_excessive",
    "spills": _LOCAL,
    "instructions": "inst_executed",
}
_STALL = "smsp__pcsamp_warps_issue_stalled_"
# What a warp waits for, by NVIDIA's name of the stall. Any other stall keeps that name.
_WAITS_FOR = {
    "long_scoreboard": "global memory",
    "lg_throttle": "the load/store queue",
    "tex_throttle": "the texture and float64 queue",
    "drain": "the last stores",
    "short_scoreboard": "shared memory or a special function",
    "mio_throttle": "the shared memory queue",
    "math_pipe_throttle": "a busy arithmetic unit",
    "wait": "an earlier instruction",
    "not_selected": "the scheduler",
    "barrier": "a barrier",
    "membar": "a memory fence",
    "gmma": "the tensor cores",
    "warpgroup_arrive": "the warpgroup",
    "dispatch_stall": "the dispatcher",
    "no_instructions": "the instruction cache",
    "imc_miss": "constant memory",
    "branch_resolving": "a branch",
}
_OCCUPANCY_LIMITS = {
    "warps": "",
    "blocks": "small blocks",
    "registers": "registers",
    "shared_mem": "shared memory",
}


def read_report(path: Path, labels: Sequence[str], files: Mapping[str, str]) -> tuple[CaseCounters, ...]:
    """`labels` name the cases, in the order of their NVTX ranges. `files` are the entry's sources."""
    report = ncu_report.load_report(path)
    launches: dict[str, list[Any]] = defaultdict(list)
    for launch in (launch for stream in report for launch in stream):
        state = launch.nvtx_state()
        for domain in state.domains() if state else ():
            for name in state.domain_by_id(domain).start_end_ranges():
                launches[name].append(launch)
    return tuple(_case(label, launches[f"{CASE_RANGE}{it}"], files) for it, label in enumerate(labels))


def _case(label: str, launches: Sequence[Any], files: Mapping[str, str]) -> CaseCounters:
    by_name: dict[str, list[Any]] = defaultdict(list)
    for launch in sorted(launches, key=lambda it: -_value(it, _TIME)):
        by_name[launch.name(launch.NameBase_DEMANGLED)].append(launch)
    kernels = sorted(
        (_Kernel(alike, files).counters(name) for name, alike in by_name.items()), key=lambda it: -it.time_us
    )
    if not kernels:
        return CaseCounters(label, ())
    gpu = functools.partial(_value, launches[0])
    fma_per_cycle = gpu("sm__sass_thread_inst_executed_op_ffma_pred_on.sum.peak_sustained")
    return CaseCounters(
        label,
        tuple(kernels[:_MOST_KERNELS]),
        multiprocessors=int(gpu("device__attribute_multiprocessor_count")),
        l2_bytes=int(gpu("device__attribute_l2_cache_size")),
        fma_tflops=round(2 * fma_per_cycle * gpu("device__attribute_max_gpu_frequency_khz") / 1e9, 1),
    )


def _value(launch: Any, name: str) -> float:
    metric = launch.metric_by_name(name)
    value = metric.value() if metric else None
    return max(value, 0) if isinstance(value, int | float) and math.isfinite(value) else 0


def _by_address(launch: Any, name: str) -> list[tuple[int, int]]:
    """A count that the report has for each instruction."""
    if not ((metric := launch.metric_by_name(name)) and metric.has_correlation_ids()):
        return []
    addresses = metric.correlation_ids()
    return [(addresses.as_uint64(it), metric.as_uint64(it)) for it in range(metric.num_instances())]


def _places(launch: Any, place_of: Callable[[str, int], Place | None]) -> dict[int, Place | None]:
    """By address. The report does not say where library code was inlined, so that gets the line before."""
    places, place = {}, None
    for address, _ in sorted(_by_address(launch, "inst_executed")):
        source = launch.source_info(address)
        places[address] = place = (source and place_of(source.file_name(), source.line())) or place
    return places


def _percent(part: float, whole: float) -> float:
    return round(min(max(100 * part / whole, 0.0), 100.0), 1) if whole > 0 else 0.0


class _Kernel:
    """The launches of one kernel, with the longest first."""

    def __init__(self, launches: Sequence[Any], files: Mapping[str, str]) -> None:
        self._launches, self._longest = launches, launches[0]
        texts = {path: text for launch in launches for path, text in launch.source_files().items()}
        place_of = functools.cache(lambda path, line: entrants_line(files, path, texts.get(path, ""), line))
        self._places = [_places(launch, place_of) for launch in launches]

    def counters(self, name: str) -> KernelCounters:
        stalls = {
            metric.removeprefix(_STALL): self._by_line(metric)
            for metric in self._longest.metric_names()
            if metric.startswith(_STALL) and not metric.endswith("_not_issued")
        }
        samples = sum(stalls.values(), Counter[Place | None]())
        # A warp that was selected is not waiting.
        waits = {_WAITS_FOR.get(it, it.replace("_", " ")): stalls[it] for it in stalls if it != "selected"}

        def costly(place: Place) -> CostlyLine:
            waited = max(
                (it for it in waits if waits[it][place]), key=lambda it: waits[it][place], default=""
            )
            return CostlyLine(
                *place, _percent(samples[place], samples.total()), waited and f"waits for {waited}"
            )

        lines = [costly(place) for place, _ in samples.most_common() if place][:_MOST_LINES]
        shares = Counter({it: _percent(waits[it].total(), samples.total()) for it in waits})
        worst = {it: self._by_line(metric).most_common(1) for it, metric in _COUNTED_BY_LINE.items()}
        dram_bytes = self._sum("dram__bytes_read.sum") + self._sum("dram__bytes_write.sum")
        return KernelCounters(
            name=name[:_NAME_CHARS],
            launches=len(self._launches),
            time_us=round(self._sum(_TIME) / 1e3, 3),
            memory_percent=self._busy(f"gpu__dram_throughput{_OF_PEAK}"),
            compute_percent=self._busy(f"sm__throughput{_OF_PEAK}"),
            bytes_moved=int(dram_bytes) if self._has("dram__bytes_read.sum") else None,
            occupancy_percent=self._busy("sm__warps_active.avg.pct_of_peak_sustained_active"),
            occupancy_limit=self._occupancy_limit(),
            stall_percents={it: n for it, n in shares.most_common(_MOST_STALLS) if n >= _LEAST_PERCENT},
            uncoalesced_percent=self._excess_percent(_GLOBAL),
            bank_conflict_percent=self._excess_percent(_SHARED),
            spilled_bytes=int(self._sum(_LOCAL)) * _SECTOR_BYTES if self._has(_LOCAL) else None,
            lines=tuple(line for line in lines if line.sample_percent >= _LEAST_PERCENT),
            cache_percent=max(self._l1_percent(), self._busy(f"lts__throughput{_OF_PEAK}") or 0.0),
            tensor_percent=self._busy(f"sm__pipe_tensor_cycles_active{_OF_PEAK}"),
            fma_percent=self._busy(f"sm__pipe_fma_cycles_active{_OF_PEAK}"),
            blocks=int(_value(self._longest, "launch__grid_size")),
            registers=int(_value(self._longest, "launch__registers_per_thread")),
            wasted_percents=self._wasted_percents(),
            worst_lines={it: costly(place) for it, top in worst.items() for place, _ in top if place},
        )

    def _has(self, name: str) -> bool:
        return self._longest.metric_by_name(name) is not None

    def _sum(self, name: str) -> float:
        return sum(_value(launch, name) for launch in self._launches)

    def _busy(self, name: str) -> float | None:
        """A percentage, averaged over the launches' time."""
        weighted = sum(_value(launch, name) * _value(launch, _TIME) for launch in self._launches)
        return _percent(weighted / 100, self._sum(_TIME)) if self._has(name) else None

    def _excess(self, name: str) -> float:
        return self._sum(f"derived__{name}_excessive")

    def _excess_percent(self, name: str) -> float | None:
        return _percent(self._excess(name), self._sum(name)) if self._has(name) else None

    def _l1_percent(self) -> float:
        while_active = self._busy("l1tex__throughput.avg.pct_of_peak_sustained_active") or 0.0
        return _percent(
            while_active / 100 * self._sum("sm__cycles_active.avg"), self._sum("gpc__cycles_elapsed.max")
        )

    def _occupancy_limit(self) -> str:
        launch = functools.partial(_value, self._longest)
        if launch("launch__waves_per_multiprocessor") < 1:
            return "too few blocks"
        return _OCCUPANCY_LIMITS[
            min(_OCCUPANCY_LIMITS, key=lambda it: launch(f"launch__occupancy_limit_{it}"))
        ]

    def _wasted_percents(self) -> dict[str, float]:
        """Each flaw is charged its share of the work of L1, or of all behind L1, times how busy that was."""
        scattered, spilled = self._excess(_GLOBAL), self._sum(_LOCAL)
        l1_work = self._sum(_SHARED) * _SECTORS_PER_WAVEFRONT + self._sum(_GLOBAL) + spilled
        l2_work = self._sum("lts__t_sectors_srcunit_tex.sum")
        # Waste that hits in L1 never reaches L2.
        l2_surplus = l2_work - self._sum(f"{_GLOBAL}_ideal")
        reaching_l2 = _percent(l2_surplus, scattered + spilled) / 100
        behind_l1 = max(self._busy(f"{it}_throughput{_OF_PEAK}") or 0.0 for it in ("lts_", "gpu__dram"))

        def charged(in_l1: float, in_l2: float) -> float:
            shares = _percent(in_l1, l1_work) * self._l1_percent(), _percent(in_l2, l2_work) * behind_l1
            return round(max(shares) / 100, 1)

        return {
            "uncoalesced": charged(scattered, scattered * reaching_l2),
            "bank-conflicts": charged(self._excess(_SHARED) * _SECTORS_PER_WAVEFRONT, 0),
            "spills": charged(spilled, spilled * reaching_l2),
        }

    def _by_line(self, name: str) -> Counter[Place | None]:
        counts = Counter[Place | None]()
        for launch, places in zip(self._launches, self._places, strict=True):
            for address, count in _by_address(launch, name):
                counts[places.get(address)] += count
        return +counts
