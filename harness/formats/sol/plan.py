"""All that a judge needs to run a definition's workloads. It travels as one of the problem's files."""

from dataclasses import dataclass

from harness.core.problem import MatchRule
from harness.formats.sol.data_files import StoredTensor
from harness.formats.sol.definition import Definition
from harness.formats.sol.workloads import ToleranceSpec, Workload

PLAN_FILE = "workloads.json"
REFERENCE_MODULE = "reference"
_SOL_SHARE, _FLASHINFER_MOE_SHARE = 0.99, 0.95


@dataclass(frozen=True)
class PlannedCase:
    workload: Workload
    rule: MatchRule
    stored: dict[str, StoredTensor]
    """The inputs that come from data files."""


@dataclass(frozen=True)
class Plan:
    definition: Definition
    cases: dict[str, PlannedCase]
    """By label."""
    draws_by_name: bool


def sol_rule(given: ToleranceSpec) -> MatchRule:
    shares = (given.required_matched_ratio, given.required_match_ratio, _SOL_SHARE)
    is_overlooked = given.required_matched_ratio is None and given.required_match_ratio is not None
    return MatchRule(
        next(share for share in shares if share is not None),
        given.max_error_cap,
        given.allow_negative_inf,
        share_at_source=_SOL_SHARE if is_overlooked else None,
    )


def flashinfer_rule(definition: Definition) -> MatchRule:
    is_moe = definition.op_type == "moe" or "moe_fp8_block_scale" in definition.name
    return MatchRule(_FLASHINFER_MOE_SHARE if is_moe else 1.0, adds_tolerances=False)
