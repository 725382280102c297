"""How one evaluation is to be run."""

from dataclasses import dataclass
from typing import Literal

Mode = Literal["test", "benchmark", "leaderboard", "profile"]


@dataclass(frozen=True)
class Options:
    mode: Mode = "benchmark"
    seed: int | None = None
    timeout_s: float | None = None
    """For each phase. None takes the problem's."""
    memory_gb: float | None = None
    strict_configs: bool = False
    static_checks: bool = True
    require_sandbox: bool = False
