"""The shapes that a tuning run has finished, kept so that an interrupt loses one shape at most."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

from harness.host.atomic_file import write_atomically
from harness.host.cache import cache_root
from harness.schema.codec import decode, encode
from harness.schema.comparison import Ratio

_VERSION = 1


@dataclass(frozen=True)
class Outcome:
    label: str
    note: str
    config: dict[str, Any] | None = None
    """Only if it was measurably faster."""
    configs_tried: int = 0
    measured: Ratio | None = None
    failed: bool = False


class Journal:
    def __init__(self, *identity: str | None) -> None:
        """Another source, problem or GPU has another journal."""
        digest = hashlib.sha256(repr((_VERSION, *identity)).encode()).hexdigest()
        self._path = cache_root() / "tuning" / f"{digest[:32]}.json"
        try:
            outcomes = [decode(Outcome, item) for item in json.loads(self._path.read_bytes())]
        except (OSError, ValueError, TypeError):
            outcomes = []
        self.outcomes = {outcome.label: outcome for outcome in outcomes if not outcome.failed}

    def add(self, outcome: Outcome) -> None:
        self.outcomes[outcome.label] = outcome
        write_atomically(self._path, json.dumps(encode(list(self.outcomes.values()))))

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)
