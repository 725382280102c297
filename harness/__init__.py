"""A judge and leaderboard for GPU kernels. The stable API is `__all__`, `capture` and `apply`."""

import importlib

# Every process of the harness runs this file, so it loads nothing until a name is asked for.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from harness.api import Evaluator, Reward, evaluate
    from harness.core.errors import HarnessError, ProblemError, UnsupportedError, UsageError
    from harness.core.result import Result
    from harness.core.verdict import Verdict
    from harness.models.apply import apply as apply
    from harness.models.capturing import capture as capture
else:

    def __getattr__(name: str) -> object:
        if name not in (*__all__, *_HOMES):
            raise AttributeError(f"module 'harness' has no attribute '{name}'")
        return getattr(importlib.import_module(_HOMES.get(name, "harness.core.errors")), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__, *_HOMES})


# `capture` and `apply` are left out, or `from harness import *` would need torch.
__all__ = [
    "Evaluator",
    "HarnessError",
    "ProblemError",
    "Result",
    "Reward",
    "UnsupportedError",
    "UsageError",
    "Verdict",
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
