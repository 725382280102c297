"""The keys of problem.toml."""

import json
from typing import Any

from harness.formats.settings_table import SettingsTable
from harness.schema.problem import LANGUAGES, Case, CaseKind, Check, Limits, Rules, Tolerance

SCHEMA = 1
CASE_LISTS: dict[str, CaseKind] = {"tests": "test", "benchmarks": "benchmark"}
_TOLERANCE_TERMS = ("rtol", "atol", "rms")
_TOLERANCE_DTYPES = ("float64", "float32", "float16", "bfloat16", "complex64", "complex128")


def check_top_level(settings: SettingsTable) -> None:
    schema = settings.get("schema", (int,), f"the number {SCHEMA}")
    if schema != SCHEMA:
        settings.fail("schema", f"is {schema}, and this version reads {SCHEMA}. Upgrade kernel-harness.")
    settings.allow_only("schema", "title", "inputs", "output_axes", *CASE_LISTS, "check", "rules", "limits")


def read_inputs(settings: SettingsTable) -> tuple[str, ...]:
    if not (inputs := _distinct(settings, "inputs", settings.names("inputs"))):
        settings.fail("inputs", 'is empty. Name each item that generate() returns, as in ["x", "weight"].')
    return inputs


def _distinct(table: SettingsTable, key: str, names: tuple[str, ...]) -> tuple[str, ...]:
    for index, name in enumerate(names):
        if name in names[:index]:
            table.fail(key, f"holds '{name}' twice. Name each input once.")
    return names


def case_from_table(kind: CaseKind, table: dict[str, Any]) -> Case:
    return Case(kind, {key: value for key, value in table.items() if key != "raises"}, table.get("raises"))


def read_cases(settings: SettingsTable) -> tuple[Case, ...]:
    cases: list[Case] = []
    for key, kind in CASE_LISTS.items():
        wanted = "a list of one or more shapes, such as [{ N = 1024 }]"
        tables = settings.get(key, (list,), wanted)
        if not tables or not all(isinstance(table, dict) for table in tables):
            settings.fail(key, f"must be {wanted}.")
        for index, table in enumerate(tables):
            try:
                json.dumps(table, allow_nan=False)
            except (TypeError, ValueError):
                settings.fail(f"{key}[{index}]", "may hold only finite numbers, strings, booleans and lists.")
            if "raises" in table and (kind == "benchmark" or not isinstance(table["raises"], str)):
                settings.fail(
                    f"{key}[{index}].raises", 'must name an exception, such as "ValueError", in a test.'
                )
            case = case_from_table(kind, table)
            if any((earlier.kind, earlier.shape) == (kind, case.shape) for earlier in cases):
                settings.fail(f"{key}[{index}]", "repeats an earlier shape. Remove it.")
            cases.append(case)
        if all("raises" in table for table in tables):
            settings.fail(key, "holds only cases that must raise. Add one that has an answer.")
    return tuple(cases)


def read_check(settings: SettingsTable, inputs: tuple[str, ...], *, has_function: bool) -> Check:
    table = settings.table("check").allow_only("exact", "tolerance", "widen", "gradients")
    tolerance = table.table("tolerance").allow_only(*_TOLERANCE_TERMS, *_TOLERANCE_DTYPES)
    exact = table.flag("exact", has_function and not tolerance.values)
    if exact == bool(tolerance.values):
        table.fail(
            "tolerance",
            "or 'check.exact = true' must be given, and not both. Try { rtol = 1e-4, atol = 1e-4 }.",
        )
    tolerances = {
        dtype: _read_tolerance(tolerance.table(dtype).allow_only(*_TOLERANCE_TERMS))
        for dtype in _TOLERANCE_DTYPES
        if dtype in tolerance.values
    }
    if exact or tolerance.values.keys() & set(_TOLERANCE_TERMS):
        tolerances["default"] = _read_tolerance(tolerance)
    gradients = _distinct(table, "gradients", table.names("gradients", (), among=inputs))
    return Check(tolerances, table.flag("widen", not exact), gradients)


def _read_tolerance(table: SettingsTable) -> Tolerance:
    return Tolerance(*(table.number(term, 0.0) for term in _TOLERANCE_TERMS))


def read_rules(settings: SettingsTable) -> Rules:
    table = settings.table("rules").allow_only(
        "banned", "languages", "max_escape_hatch_percent", "inputs_writable"
    )
    languages = table.names("languages", LANGUAGES, among=LANGUAGES)
    if not languages:
        table.fail("languages", "is empty, so no entry could pass. Remove it to allow every language.")
    return Rules(
        banned=table.names("banned", ()),
        languages=languages,
        max_escape_hatch_percent=table.number("max_escape_hatch_percent", 100.0, high=100.0),
        inputs_writable=table.flag("inputs_writable", False),
    )


def read_limits(settings: SettingsTable) -> Limits:
    table = settings.table("limits").allow_only("timeout_s", "memory_gb")
    return Limits(
        timeout_s=table.number("timeout_s", Limits.timeout_s, low=0.1, high=1e6),
        memory_gb=table.number("memory_gb", Limits.memory_gb, low=0.1),
    )
