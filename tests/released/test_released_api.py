"""The Python API of release 0.1.0."""

import copy
import dataclasses
import inspect
import json
import pickle
import typing

import pytest
from released_support import WORKSPACE, assert_keeps_keys, printed

import harness

NAMES = {
    "Evaluator",
    "HarnessError",
    "ProblemError",
    "Result",
    "UnsupportedError",
    "UsageError",
    "Verdict",
    "evaluate",
}
EXIT_STATUSES = {
    "accepted": 0,
    "wrong_answer": 1,
    "rule_violation": 1,
    "compile_error": 1,
    "runtime_error": 1,
    "timeout": 1,
    "memory_limit": 1,
    "unsupported": 3,
    "problem_error": 3,
    "harness_error": 3,
}
OPTION_DEFAULTS = {
    "mode": "benchmark",
    "seed": None,
    "timeout_s": None,
    "memory_gb": None,
    "strict_configs": False,
    "static_checks": True,
    "require_sandbox": False,
    "precision": None,
    "tf32": None,
    "baseline": "eager",
}
REQUIRED_FIELDS = {"problem": "double", "submission": "add.py", "verdict": "accepted", "message": "Right."}
RESULT_DEFAULTS = {
    "schema": 1,
    "detail": "",
    "replay": None,
    "language": None,
    "score_us": None,
    "interval_us": None,
    "kernel_us": None,
    "baseline_us": None,
    "floor_us": None,
    "escape_hatch_percent": None,
    "findings": (),
    "mode": "benchmark",
    "seed": None,
    "source_sha256": "",
    "problem_sha256": "",
    "timing_method": 1,
    "duration_s": 0.0,
    "cases": (),
    "log": "",
}
ENVIRONMENT_DEFAULTS = {
    "device": "",
    "device_type": None,
    "interpreted": False,
    "versions": {},
    "hardware": {},
    "settings": {},
    "protections_off": (),
    "other_gpu_processes": 0,
}
MISNAMED = WORKSPACE / "entries" / "misnamed.py"
HALVE = WORKSPACE / "outside" / "level1" / "1_Halve.py"


@pytest.fixture(scope="module")
def evaluator():
    with harness.Evaluator(device="cpu", root=WORKSPACE) as made:
        yield made


@pytest.fixture(scope="module")
def accepted(evaluator):
    return evaluator.evaluate("double", source=(WORKSPACE / "entries" / "add.py").read_text("utf-8"))


def made_up(**fields):
    return harness.Result(**REQUIRED_FIELDS | {"verdict": harness.Verdict.ACCEPTED} | fields)


def test_names():
    assert set(harness.__all__) >= NAMES
    assert set(dir(harness)) >= NAMES
    assert {getattr(harness, name).__name__ for name in NAMES} == NAMES


def test_errors():
    kinds = (harness.UsageError, harness.ProblemError, harness.UnsupportedError)
    assert issubclass(harness.HarnessError, Exception)
    for kind in kinds:
        assert issubclass(kind, harness.HarnessError)
        assert [other for other in kinds if issubclass(kind, other)] == [kind]


@pytest.mark.parametrize(("value", "exit_status"), EXIT_STATUSES.items())
def test_verdicts(value, exit_status):
    verdict = harness.Verdict[value.upper()]
    assert verdict is harness.Verdict(value)
    assert (verdict, verdict.value, str(verdict), verdict.exit_status) == (value, value, value, exit_status)


def test_the_verdict_of_an_error():
    errors = (harness.ProblemError(), harness.UnsupportedError(), harness.HarnessError())
    assert list(map(harness.Verdict.of_error, errors)) == ["problem_error", "unsupported", "harness_error"]


@pytest.mark.parametrize(
    ("function", "positional", "defaults"),
    [
        (harness.Evaluator, [], {"device": "auto", "root": "."}),
        (harness.Evaluator.close, ["self"], {}),
        (harness.Evaluator.evaluate, ["self", "problem", "submission"], {"submission": None, "source": None}),
        (
            harness.evaluate,
            ["problem", "submission"],
            {"submission": None, "source": None, "device": "auto", "root": "."},
        ),
    ],
    ids=["Evaluator", "Evaluator.close", "Evaluator.evaluate", "evaluate"],
)
def test_signatures(function, positional, defaults):
    signature = inspect.signature(function)
    parameters = signature.parameters
    assert [it.name for it in parameters.values() if it.kind is it.POSITIONAL_OR_KEYWORD] == positional
    assert {name: parameters[name].default for name in defaults} == defaults
    # This raises if a new parameter is required.
    signature.bind(**{name: None for name in positional if name not in defaults})


def test_a_closed_evaluator_is_a_usage_error():
    with harness.Evaluator(device="cpu", root=WORKSPACE) as left:
        closed = harness.Evaluator(device="cpu", root=WORKSPACE)
        closed.close()
    for evaluator in (left, closed):
        with pytest.raises(harness.UsageError):
            evaluator.evaluate("double", MISNAMED)


def test_every_option_is_taken_by_both_calls(evaluator):
    chosen = {"mode": "leaderboard", "seed": 5, "timeout_s": 9, "memory_gb": 2.5, "strict_configs": True}
    chosen |= {"require_sandbox": True, "precision": "fp16", "tf32": True, "baseline": "compile"}
    for options, problem in (
        (OPTION_DEFAULTS, "kernelbench-level1-1_Halve"),
        (chosen, "kernelbench-level1-1_Halve-fp16-tf32"),
    ):
        for result in (
            evaluator.evaluate(HALVE, MISNAMED, **options),
            harness.evaluate(HALVE, MISNAMED, device="cpu", **options),
        ):
            assert (result.verdict, result.problem, result.mode) == (
                "compile_error",
                problem,
                options["mode"],
            )
    with pytest.raises(harness.UsageError):
        evaluator.evaluate("double", MISNAMED, no_such_option=1)


def test_options_left_out(evaluator, accepted):
    assert (accepted.mode, accepted.environment.settings["baseline"]) == ("benchmark", "eager")
    assert evaluator.evaluate(HALVE, MISNAMED).problem == "kernelbench-level1-1_Halve"
    seeds = {evaluator.evaluate("double", WORKSPACE / "entries" / "wrong.py").seed for _ in range(2)}
    assert len(seeds) == 2
    source = "import harness\n\ndef custom_kernel(data):\n    return None\n"
    assert evaluator.evaluate("double", source=source).verdict == "rule_violation"


def test_result_defaults():
    result = made_up()
    assert {name: getattr(result, name) for name in RESULT_DEFAULTS} == RESULT_DEFAULTS
    assert {name: getattr(result.environment, name) for name in ENVIRONMENT_DEFAULTS} == ENVIRONMENT_DEFAULTS
    assert result.created_at.endswith("Z")
    with pytest.raises(TypeError):
        harness.Result(*REQUIRED_FIELDS.values())


def test_result_properties():
    assert (made_up().accepted, made_up().speedup) == (True, None)
    assert made_up(score_us=2.0, baseline_us=5.0).speedup == 2.5
    assert made_up(verdict=harness.Verdict.TIMEOUT).accepted is False
    with pytest.raises(ValueError, match="score"):
        made_up(verdict=harness.Verdict.TIMEOUT, score_us=2.0)


def test_a_result_is_a_frozen_dataclass_all_the_way_down(evaluator, accepted):
    refused = evaluator.evaluate("double", MISNAMED)
    timing = accepted.cases[-1].timing
    for value in (accepted, refused, accepted.environment, accepted.cases[-1], timing, refused.findings[0]):
        assert dataclasses.is_dataclass(value)
        assert (
            dataclasses.replace(value) == copy.deepcopy(value) == pickle.loads(pickle.dumps(value)) == value
        )
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(value, dataclasses.fields(value)[0].name, None)
    sequences = (accepted.cases, accepted.interval_us, refused.findings, accepted.environment.protections_off)
    assert set(map(type, (*sequences, timing.samples_us, timing.interval_us, timing.kernels))) == {tuple}
    assert accepted.verdict is harness.Verdict.ACCEPTED
    assert dataclasses.replace(accepted, message="Other.") != accepted
    assert harness.Result(**vars(accepted)) == accepted


def test_a_results_attributes_are_its_json(evaluator, accepted):
    results = [accepted, evaluator.evaluate("double", source=MISNAMED.read_text())]
    as_json = [json.loads(result.to_json()) for result in results]
    assert as_json == json.loads(json.dumps(list(map(dataclasses.asdict, results))))
    assert_keeps_keys(as_json, printed("results"))


def test_the_fields_that_only_a_gpu_fills():
    def inside(kind, name):
        """The dataclass in a field of the type `tuple[X, ...]` or `X | None`."""
        return typing.get_args(typing.get_type_hints(kind)[name])[0]

    timing = inside(inside(harness.Result, "cases"), "timing")
    profile = inside(timing, "profile")
    for kind, names in (
        (inside(timing, "kernels"), {"name", "launches", "time_us"}),
        (profile, {"launches", "copy_gb_per_s", "matmul_tflops"}),
        (inside(profile, "launches"), {"name", "stream", "start_us", "time_us"}),
    ):
        assert {field.name for field in dataclasses.fields(kind)} >= names
