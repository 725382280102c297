"""A leaderboard record (docs/records.md): its fields, its file, and the checks that refuse a damaged one."""

import json
import math
import re
from dataclasses import dataclass, field
from pathlib import Path

from harness.contest.store.names import storable_name
from harness.core.codec import decode, encode
from harness.core.entry import MAIN_FILE, hash_of
from harness.core.errors import UsageError
from harness.core.options import AS_WRITTEN, Variant
from harness.core.result import SCHEMA, Result, Timing
from harness.core.score import Scoring
from harness.core.timestamps import read_timestamp

_NUMBER_LIST = re.compile(r"\[\n(?: +[-+.\de]+,?\n)+ +\]")
_SHORTEST_US, _LONGEST_US = 1e-6, 1e12
_HEAVIEST = 1e200
"""Beyond this, a weighted sum could overflow."""
_ROUNDING = 1e-3


@dataclass(frozen=True, kw_only=True)
class Record(Result):
    """A result, who sent it, and the source that was judged."""

    author: str
    name: str
    submitted_at: str | None = None
    """When the source was submitted, for comparing with the deadline. None means `created_at`."""
    origin: str | None = None
    """The problem's path, if its name is not enough to find it. Relative to the workspace if inside it."""
    variant: Variant = AS_WRITTEN
    trial: bool = False
    """An organiser sent it, so it is shown and not ranked."""
    source: str
    """A copy of the source, since a later entry of the same name replaces the entry's file."""
    source_name: str = MAIN_FILE
    """The name of the file that `source` came from, which holds the entry point."""
    other_files: dict[str, str] = field(default_factory=dict)

    @property
    def files(self) -> dict[str, str]:
        """Every file of the entry by name, with the entry point's first."""
        return {self.source_name: self.source} | self.other_files


def record_bytes(record: Record) -> bytes:
    """Indented for review, with each list of samples on one line."""
    fields = encode(record)
    head = {key: fields[key] for key in ("schema", "problem", "author", "name")}
    text = json.dumps(head | fields, indent=1, ensure_ascii=False, allow_nan=False)
    text = _NUMBER_LIST.sub(lambda found: "".join(found[0].split()), text) + "\n"
    # UTF-8 cannot hold a lone surrogate. backslashreplace writes it as \udXXX, which is valid JSON.
    return text.encode(errors="backslashreplace")


def read_record(path: str | Path) -> Record:
    """Raises OSError, or a ValueError that says what is wrong with it."""
    try:
        fields = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not JSON ({error})") from None
    schema = fields.get("schema") if isinstance(fields, dict) else None
    if type(schema) is not int:
        raise ValueError("it has no format version")
    if schema != SCHEMA:
        raise ValueError(f"its format version is {schema}, and this kernel-harness reads {SCHEMA}")
    record = decode(Record, fields)
    _check_identity(record)
    if record.accepted:
        _check_figures(record)
    elif record.verdict.exit_status != 1:
        raise ValueError(f"its verdict, {record.verdict}, says nothing of the entry")
    return record


def _check_identity(record: Record) -> None:
    try:
        storable_name(record.author, "author")
        storable_name(record.name, "entry's name")
    except UsageError as error:
        raise ValueError(str(error).rstrip(".")) from None
    if not record.environment.device.strip():
        raise ValueError("it names no device")
    if record.source_name in record.other_files or hash_of(record.files) != record.source_sha256:
        raise ValueError("its source does not match source_sha256")
    for key, value in (("created_at", record.created_at), ("submitted_at", record.submitted_at)):
        try:
            if value is not None:
                read_timestamp(value)
        except ValueError:
            raise ValueError(f"{key} is not a time with a zone") from None
    if not 0 <= (record.escape_hatch_percent or 0) <= 100:
        raise ValueError("escape_hatch_percent is not a percentage")


def _check_figures(record: Record) -> None:
    timings = [case.timing for case in record.cases if case.timing]
    if record.score_us is None or record.interval_us is None or not timings:
        raise ValueError("it is accepted, but holds no time")
    _check_times("its score", record.score_us, record.interval_us, record)
    for timing in timings:
        _check_times("a shape's time", timing.median_us, timing.interval_us, timing)
        samples = timing.samples_us
        if not (samples and math.isfinite(sum(samples)) and min(samples) > 0):
            raise ValueError("a shape's samples are missing, or are not all times")
        if not _between(min(samples), timing.median_us, max(samples)):
            raise ValueError("a shape's time lies outside its samples")
    scoring = Scoring(tuple(case.weight for case in record.cases if case.timing), record.mean)
    if not all(0 < weight < _HEAVIEST for weight in scoring.weights):
        raise ValueError("a shape's weight is not a positive number")
    derived = scoring.score(timing.median_us for timing in timings) or 0.0
    if not math.isclose(derived, record.score_us, rel_tol=_ROUNDING):
        raise ValueError(f"its score is not the {scoring.name} of its shapes' times")


def _check_times(what: str, time_us: float, interval: tuple[float, float], beside: Record | Timing) -> None:
    if not all(_SHORTEST_US < value < _LONGEST_US for value in (time_us, *interval)):
        raise ValueError(f"{what}, or its interval, is not a positive time")
    if not _between(interval[0], time_us, interval[1]):
        raise ValueError(f"{what} lies outside its interval")
    for key in ("kernel_us", "baseline_us", "floor_us"):
        # Zero is allowed: it is the time of a call that launched no kernel.
        if not 0 <= (getattr(beside, key) or 0) < _LONGEST_US:
            raise ValueError(f"{key} is not a time")


def _between(low: float, value: float, high: float) -> bool:
    return low * (1 - _ROUNDING) <= value <= high * (1 + _ROUNDING)
