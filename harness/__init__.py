"""A judge and leaderboard for GPU kernels. Only the names in `__all__` are a stable API."""

import importlib

# Every process of the harness runs this file, so it loads nothing until a name is asked for.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from harness.api import Evaluator, Reward, evaluate
    from harness.core.errors import HarnessError, ProblemError, UnsupportedError, UsageError
    from harness.core.result import Result
    from harness.core.verdict import Verdict
    from harness.models.apply import apply
    from harness.models.capturing import capture
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'harness' has no attribute '{name}'")
        return getattr(importlib.import_module(_HOMES.get(name, "harness.core.errors")), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "Evaluator",
    "HarnessError",
    "ProblemError",
    "Result",
    "Reward",
    "UnsupportedError",
    "UsageError",
    "Verdict",
    "apply",
    "capture",
    "evaluate",
]
_HOMES = {
    "Evaluator": "harness.api",
    "evaluate": "harness.api",
    "capture": "harness.models.capturing",
    "Reward": "harness.api",
    "apply": "harness.models.apply",
    "Result": "harness.core.result",
    "Verdict": "harness.core.verdict",
}
