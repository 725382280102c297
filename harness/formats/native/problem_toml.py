"""The keys of problem.toml."""

from dataclasses import dataclass, make_dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from harness.core.languages import LANGUAGES, Language
from harness.core.problem import (
    DISTRIBUTIONS,
    Case,
    CaseKind,
    Check,
    HalfPrecision,
    Limits,
    Mean,
    Rules,
    Tolerance,
)
from harness.core.settings import Names, SettingsTable

SCHEMA = 3
"""Version 2 adds [score], a case's own settings, and more functions that reference.py may define.

Version 3 adds check.keep_distribution, check.may_ignore and check.computed_in.
"""
_ADDED_IN_3 = {"keep_distribution", "may_ignore", "computed_in"}
CASE_LISTS: dict[str, CaseKind] = {"tests": "test", "benchmarks": "benchmark"}
_DTYPES = ("float64", "float32", "float16", "bfloat16", "complex64", "complex128")
_Version = Annotated[int, Meta(description=f"the number {SCHEMA}")]
_Shapes = Annotated[
    list[dict[str, Any]],
    Meta(min_length=1, description="a list of one or more shapes, such as [{ N = 1024 }]"),
]
# A default tolerance, with optional overrides for each dtype.
_Tolerances = make_dataclass(
    "_Tolerances", [(it, Tolerance, Tolerance()) for it in _DTYPES], bases=(Tolerance,), frozen=True
)


@dataclass(frozen=True)
class _CheckTable:
    exact: bool | None = None
    tolerance: _Tolerances = _Tolerances()  # type: ignore[valid-type]  # noqa: RUF009
    widen: bool | None = None
    gradients: Names = ()
    keep_distribution: Names = ()
    may_ignore: Names = ()
    computed_in: HalfPrecision | None = None


@dataclass(frozen=True)
class _ScoreTable:
    mean: Mean = "geometric"
    timed: Literal["forward", "backward", "both"] = "forward"


@dataclass(frozen=True)
class _RulesTable:
    banned: Names = ()
    languages: tuple[Language, ...] = Rules.languages
    max_escape_hatch_percent: Annotated[float, Meta(ge=0, le=100)] = 100.0
    inputs_writable: bool = False


@dataclass(frozen=True)
class ProblemFile:
    schema: _Version
    inputs: Names
    tests: _Shapes
    benchmarks: _Shapes
    title: str | None = None
    output_axes: Names = ()
    check: _CheckTable = _CheckTable()
    score: _ScoreTable = _ScoreTable()
    rules: _RulesTable = _RulesTable()
    limits: Limits = Limits()


def read_file(settings: SettingsTable) -> ProblemFile:
    if not 1 <= (schema := settings.get("schema", _Version)) <= SCHEMA:
        settings.fail("schema", f"is {schema}, and this version reads 1 to {SCHEMA}. Upgrade kernel-harness.")
    if schema == 1 and "score" in settings.values:
        settings.fail("score", "needs a later version of this file. Set schema = 2.")
    for key in settings.table("check").values.keys() & _ADDED_IN_3 if schema < 3 else ():
        settings.fail(f"check.{key}", "needs a later version of this file. Set schema = 3.")
    file = settings.to(ProblemFile)
    if not file.inputs:
        settings.fail("inputs", 'is empty. Name each item that generate() returns, as in ["x", "weight"].')
    for key, names in (("inputs", file.inputs), ("check.gradients", file.check.gradients)):
        for name in (it for it in names if names.count(it) > 1):
            settings.fail(key, f"holds '{name}' twice. Name each input once.")
    if (timed := file.score.timed) != "forward" and not file.check.gradients:
        settings.fail(
            "score.timed", f"is '{timed}', but no gradient is graded. List the inputs in check.gradients."
        )
    if not file.rules.languages:
        settings.fail(
            "rules.languages", "is empty, so no entry could pass. Remove it to allow every language."
        )
    return file


@dataclass(frozen=True)
class CaseReader:
    version: int
    has_own_distributions: bool
    """Whether generate() takes a `distribution`."""

    @property
    def own_keys(self) -> tuple[str, ...]:
        """The keys of a case that are its own settings, and so are not passed to generate()."""
        if self.version == 1:
            return ("raises",)
        return ("raises", "weight", "tolerance", *([] if self.has_own_distributions else ["distribution"]))

    def read(self, kind: CaseKind, table: SettingsTable) -> Case:
        # The distribution stays in the shape, since it distinguishes two cases of the same size.
        apart = set(self.own_keys) - {"distribution"}
        shape = {key: value for key, value in table.values.items() if key not in apart}
        case, given = Case(kind, shape, table.values.get("raises")), table.values.keys() & self.own_keys
        if "weight" in given:
            if kind != "benchmark":
                table.fail("weight", "is for a benchmark, since a test is not timed. Remove it.")
            case = replace(case, weight=table.get("weight", Annotated[float, Meta(ge=1e-9, le=1e9)]))
        if "tolerance" in given:
            case = replace(case, tolerance=table.get("tolerance", Tolerance))
        if "distribution" in given:
            table.require_among("distribution", [name := table.get("distribution", str)], DISTRIBUTIONS)
            case = replace(case, distribution=DISTRIBUTIONS[name])
        return case

    def read_hidden(self, shape: dict[str, Any]) -> Case:
        return self.read("hidden", SettingsTable(Path("inputs.py"), shape, "hidden_shapes()."))


def read_cases(settings: SettingsTable, reader: CaseReader) -> tuple[Case, ...]:
    cases: list[Case] = []
    for key, kind in CASE_LISTS.items():
        tables = settings.values[key]
        for index, table in enumerate(tables):
            settings.as_json(f"{key}[{index}]", table)
            if "raises" in table and (kind == "benchmark" or not isinstance(table["raises"], str)):
                settings.fail(
                    f"{key}[{index}].raises", 'must name an exception, such as "ValueError", in a test.'
                )
            case = reader.read(kind, replace(settings, values=table, prefix=f"{key}[{index}]."))
            if any((earlier.kind, earlier.shape) == (kind, case.shape) for earlier in cases):
                settings.fail(f"{key}[{index}]", "repeats an earlier shape. Remove it.")
            cases.append(case)
        if all("raises" in table for table in tables):
            settings.fail(key, "holds only cases that must raise. Add one that has an answer.")
    return tuple(cases)


def read_check(settings: SettingsTable, file: ProblemFile, *, has_function: bool) -> Check:
    table, check = settings.table("check"), file.check
    given = table.table("tolerance").values
    exact = has_function and not given if check.exact is None else check.exact
    if exact == bool(given):
        table.fail(
            "tolerance",
            "or 'check.exact = true' must be given, and not both. Try { rtol = 1e-4, atol = 1e-4 }.",
        )
    tolerances = {dtype: getattr(check.tolerance, dtype) for dtype in _DTYPES if dtype in given}
    if exact or given.keys() - tolerances.keys():
        tolerances["default"] = Tolerance(*(getattr(check.tolerance, term) for term in vars(Tolerance())))
    for key in table.values.keys() & {"gradients", "keep_distribution", "may_ignore"}:
        table.require_among(key, getattr(check, key), file.inputs)
    widen = not exact if check.widen is None else check.widen
    return Check(
        tolerances,
        widen,
        check.gradients,
        keep_distribution=check.keep_distribution,
        may_ignore=check.may_ignore,
        computed_in=check.computed_in,
    )


def read_rules(file: ProblemFile) -> Rules:
    named = file.rules.languages
    implied = (name for name, it in LANGUAGES.items() if it.allowed_with in named and name not in named)
    return replace(Rules(**vars(file.rules)), languages=(*named, *implied) if file.schema == 1 else named)
