"""--tolerance, and what records made under stricter rules do to a board."""

import json
import shlex

import pytest
from board_support import Contest
from support import DOUBLE_ENTRY, DOUBLE_REFERENCE, write_problem

import harness
from harness.cli import gate
from harness.contest.ci.plan import make_plan
from harness.core.errors import UsageError
from harness.core.options import Variant, flags
from harness.core.problem import Tolerance
from harness.core.result import Environment
from harness.core.verdict import Finding, Verdict
from harness.formats.catalog import find_problem
from harness.run import opening

ROUGH_ENTRY = "def custom_kernel(data):\n    return data[0] * 2.001\n"
MODEL = "class Model: ...\ndef get_inputs(): ...\ndef get_init_inputs(): ...\n"


@pytest.fixture
def contest(tmp_path, backends, monkeypatch):
    monkeypatch.setattr(opening, "open_backend", lambda *_: backends("cpu"))
    monkeypatch.setattr(backends("cpu"), "close", lambda: None)
    (tmp_path / "k.py").write_text(ROUGH_ENTRY)
    monkeypatch.chdir(tmp_path)
    return Contest(tmp_path)


def test_a_tolerance_has_a_board_of_its_own(contest):
    contest.add("exact", 10.0)
    recorded = contest.json("submit", "double", "k.py", "--author", "rough", "--tolerance", "1e-2")
    assert (recorded["verdict"], recorded["problem"]) == ("accepted", "double-tol-0.01")
    boards = contest.json("leaderboard", "double")["boards"]
    ranked = [
        (it["variant"]["tolerance"], [row["author"] for row in it["entries"] if row["rank"]]) for it in boards
    ]
    assert ranked == [(None, ["exact"]), (0.01, ["rough"])]
    (moved,) = contest.json("rejudge", "double-tol-0.01", "--all")["judged"]
    assert (moved["verdict"], moved["after"]["runs"]) == ("accepted", 2)

    plan = make_plan(contest.root, None)
    assert [problem.name for problem in plan.problems.values()] == ["double"]
    assert plan.entries["submissions/double-tol-0.01/rough/k.py"].sha256 == recorded["problem_sha256"]


def test_a_failure_replays_with_its_tolerance(contest):
    first = contest.json("eval", "double", "k.py", "--mode", "test", "--tolerance", "1.23456789e-6")
    assert first["verdict"] == "wrong_answer" and "rtol=1.23457e-06, atol=1.23457e-06" in first["message"]
    again = contest.json(*shlex.split(first["replay"])[1:])
    assert all(again[key] == first[key] for key in ("message", "problem", "problem_sha256"))


def test_an_entrys_function_is_still_named_after_the_problem(contest):
    (contest.root / "k.py").write_text("#!POPCORN leaderboard double\ndef double(x):\n    return x * 2.001\n")
    result = contest.json("eval", "double", "k.py", "--mode", "test", "--tolerance", "0.01")
    assert result["verdict"] == "accepted" and not any("header" in it["message"] for it in result["findings"])


def test_a_tolerance_combines_with_a_precision_and_is_found_by_name(contest):
    (path := contest.root / "problems" / "1_Scale.py").write_text(MODEL)
    found = find_problem(path, contest.root, Variant("fp16", tolerance=0.5))
    assert found.name == "kernelbench-1_Scale-fp16-tol-0.5"
    assert found.check.tolerances == {"default": Tolerance(0.5, 0.5)}
    assert find_problem(found.name, contest.root) == found
    assert find_problem(path, contest.root, Variant("fp16")).sha256 != found.sha256


def test_a_problem_may_be_named_like_a_variant(contest):
    write_problem(contest.root / "problems" / "double-tol-0.5")
    assert find_problem("double-tol-0.5", contest.root).variant.tolerance is None
    with pytest.raises(UsageError, match="no problem"):
        find_problem("double-tol-0.50", contest.root)


@pytest.mark.parametrize(
    ("code", "is_checker"),
    [
        ("def check(inputs, got, expected): ...", True),
        ("if True:\n    from task import FACTOR as check", True),
        ("def helper():\n    check = 1\nALL = [check for check in ()]", False),
    ],
)
def test_a_tolerance_cannot_apply_to_a_problems_own_checker(contest, code, is_checker):
    write_problem(contest.root / "problems" / "own", reference=DOUBLE_REFERENCE + code)
    if is_checker:
        with pytest.raises(UsageError, match=r"cannot apply to own: its own check\(\)"):
            contest.run("show", "own", "--tolerance", "0.1")
    else:
        assert "rtol=0.1, atol=0.1" in contest.run("show", "own", "--tolerance", "0.1").stdout


@pytest.mark.parametrize("tolerance", [-1, float("nan"), float("inf"), "0.1", True])
def test_a_bad_tolerance_is_wrong_usage(contest, tolerance):
    with pytest.raises(UsageError, match="tolerance"):
        harness.evaluate("double", source=DOUBLE_ENTRY, device="cpu", tolerance=tolerance)


def test_a_record_cannot_claim_a_tolerance_on_the_plain_board(contest):
    path = contest.add("a", 10.0)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"variant": {"tolerance": 9}}))
    assert contest.places() == [("a", "stale")]


def judged_with(**settings):
    return {"environment": Environment("GPU A", "cuda", settings=settings)}


@pytest.mark.parametrize(
    ("rule", "failure"),
    [
        ("robust", {"failed_draws": ("negative inputs",)}),
        (
            "require_kernel",
            {"verdict": Verdict.RULE_VIOLATION, "findings": (Finding("require-kernel", "error", ""),)},
        ),
    ],
)
def test_only_runs_that_agree_with_the_contests_rules_count(contest, rule, failure):
    contest.add("lax", 10.0, **judged_with(**{rule: False}))
    for author, score_us in (("strict", 20.0), ("caught", 30.0)):
        contest.add(author, score_us, **judged_with(**{rule: True}))
    contest.add("caught", None, **failure, **judged_with(**{rule: True}))
    contest.settings(f"rules.{rule} = false")
    assert contest.places() == [("lax", 1), ("strict", 2), ("caught", 3)]
    contest.settings(f"rules.{rule} = true")
    assert contest.places() == [("strict", 1), ("lax", "stale"), ("caught", "failed")]
    assert contest.rows()[1].reason == "the rules have changed"


def test_a_default_rule_binds_earlier_records_only_from_version_2(contest):
    contest.add("a", 10.0, **judged_with(robust=False))
    contest.settings("")
    assert contest.places() == [("a", 1)]
    (contest.root / "competition.toml").write_text("schema = 2")
    assert contest.places() == [("a", "stale")]


def test_a_cheat_is_not_excused_because_a_rule_was_on_that_the_contest_lacks(contest):
    contest.add("a", 10.0)
    contest.add("a", None, verdict=Verdict.RULE_VIOLATION, **judged_with(require_kernel=True))
    assert contest.places() == [("a", "failed")]


@pytest.mark.parametrize(
    ("passed_with", "failed_draws"),
    [({"robust": False}, ()), ({}, ("negative inputs",))],
    ids=["on the problem's own inputs", "after a pass that waived nothing"],
)
def test_any_other_wrong_answer_counts(contest, passed_with, failed_draws):
    strict = Environment("GPU A", "cuda", settings={"robust": True, "require_kernel": True})
    contest.add("a", 10.0, environment=Environment("GPU A", "cuda", settings=passed_with))
    contest.add("a", None, environment=strict, failed_draws=failed_draws)
    assert contest.places() == [("a", "failed")]


def test_the_gate_passes_the_rules_on(contest, monkeypatch):
    given = []

    def run(self, changes, entrant):
        given.append(self.options)
        yield from ()

    monkeypatch.setattr(gate.Gate, "run", run)
    contest.run("gate", "--device", "cpu", "--no-robust", "--require-kernel", "--plain-build")
    assert flags(given[0]) == ["--no-robust", "--require-kernel", "--plain-build"]
    contest.settings("[rules]\nrobust = false\nrequire_kernel = true")
    contest.run("gate", "--device", "cpu")
    assert flags(given[1]) == ["--no-robust", "--require-kernel"]
