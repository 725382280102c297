"""The messages of a search for one shape's Helion config."""

from dataclasses import dataclass
from typing import Any

from harness.schema.problem import Case
from harness.schema.tasks import Job


@dataclass(frozen=True)
class SearchRequest:
    job: Job
    case: Case
    budget_s: float


@dataclass(frozen=True)
class Search:
    """From the judge: tune the Helion kernel of the latest call."""

    budget_s: float
    key: tuple[Any, ...]


@dataclass(frozen=True)
class Found:
    config: dict[str, Any] | None
    """None if the search found nothing but the config in use."""
    configs_tried: int
