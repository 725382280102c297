"""The Python API (docs/batches.md, docs/agents.md). Later releases may add to it, but not change it."""

from harness.api.evaluator import Evaluator, evaluate
from harness.api.reward import Reward

__all__ = ["Evaluator", "Reward", "evaluate"]
