import json
import os
import subprocess
from xml.etree import ElementTree

import pytest
from support import DOUBLE_ENTRY, DOUBLE_REFERENCE, DOUBLE_SETTINGS, kh, write_problem
from test_cuda_build import CUDA_ENTRY

from harness.contest.ci.changes import changes_since
from harness.contest.ci.checks import GateCheck, entry_check
from harness.contest.ci.entrant import trespasses
from harness.contest.ci.plan import make_plan
from harness.contest.ci.reports import annotations, junit_xml
from harness.core.compilation import CompileReport, Kernel
from harness.core.errors import UsageError
from harness.core.result import CaseResult, Result
from harness.core.verdict import Finding, Verdict
from harness.host.toolkit import find_cuda_home

ADA, BOB = "submissions/double/ada/first.py", "submissions/double/bob/first.py"


def git(root, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    done = subprocess.run(
        ["git", *identity, *arguments], cwd=root, check=True, capture_output=True, text=True
    )
    return done.stdout.strip()


def write(root, path, text=DOUBLE_ENTRY):
    (root / path).parent.mkdir(parents=True, exist_ok=True)
    (root / path).write_text(text)


def commit(root):
    git(root, "add", "--all", "--force")
    git(root, "commit", "--quiet", "--message", "change")


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "contest"
    write_problem(root / "problems" / "double")
    write(root, ADA)
    write(root, BOB)
    git(root, "init", "--quiet", "--initial-branch", "main")
    commit(root)
    git(root, "switch", "--quiet", "--create", "change")
    return root


def refused(root, entrant="ada"):
    return {check.path for check in trespasses(root, changes_since(root, "main"), entrant)}


def test_the_gate_goes_red_for_a_wrong_entry_and_a_weak_problem(root, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    write(root, BOB, "def custom_kernel(data):\n    return data[0] * 3\n")
    write(root, "submissions/double/cy/cuda.py", CUDA_ENTRY)
    write(
        root,
        "submissions/double/di/loud.py",
        "def custom_kernel(data):\n    raise ValueError('a\\n::error::b')\n",
    )
    write_problem(root / "problems" / "weak", DOUBLE_SETTINGS.replace("atol = 1e-5", "atol = 100.0"))
    done = kh("gate", "--device", "cpu", "--junit", "out/gate.xml", cwd=root)
    assert done.returncode == 1, done.stdout + done.stderr

    cases = {case.get("name"): case for case in ElementTree.parse(root / "out/gate.xml").iter("testcase")}
    assert {name: case[-1].tag for name, case in cases.items()} == {
        "problems/double": "system-out",
        "problems/weak": "failure",
        ADA: "system-out",
        BOB: "failure",
        "submissions/double/cy/cuda.py": "skipped",
        "submissions/double/di/loud.py": "failure",
    }
    reach = cases["submissions/double/cy/cuda.py"].find("properties/property").get("value")
    assert reach == ("compiled" if find_cuda_home() else "neither")

    token = done.stdout.splitlines()[0].removeprefix("::stop-commands::")
    *commands, summary = done.stdout.split(f"\n::{token}::\n")[1].splitlines()
    assert any(line.startswith(f"::error file={BOB},title=kh gate%3A wrong_answer::") for line in commands)
    assert all(line.startswith(("::error file=", "::warning file=")) for line in commands)
    assert summary.startswith("3 failed.") and "1 run and correct" in summary


def test_an_entrants_own_new_entry_passes_and_nothing_else_is_checked(root, device):
    write(root, "submissions/double/ada/second.py")
    commit(root)
    done = kh("gate", "--changed", "main", "--entrant", "ada", "--device", device, "--json", cwd=root)
    report = json.loads(done.stdout)
    assert (done.returncode, report["passed"]) == (0, True), report
    assert [(it["path"], it["reach"]) for it in report["checks"]] == [
        ("submissions/double/ada/second.py", "run")
    ]


def test_an_edited_problem_is_refused_and_never_run(root, tmp_path):
    write(root, "problems/double/reference.py", f"open({str(tmp_path / 'ran')!r}, 'w')\n{DOUBLE_REFERENCE}")
    done = kh("gate", "--changed", "main", "--entrant", "ada", cwd=root)
    assert done.returncode == 1 and "problems/double/reference.py" in done.stdout
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "path",
    [
        BOB,
        "leaderboard/double/h100/ada.first.json",
        "harness/contest/entrant.py",
        ".github/workflows/gate.yml",
        "submissions/double/Ada/x.py",
        "submissions/double/%61da/x.py",
        "submissions/double/ada2/x.py",
        "Submissions/double/ada/x.py",
        "submissions/ada/x.py",
        "submissions/double/ada/.gitattributes",
        "submissions/double/ada/deeper/x.py",
        "submissions/double/ada/folder.py/x.py",
        "submissions/double/ada/hook.pth",
        "submissions/README.md",
        "submissions/double/ada/fir%73t.py",
        "submissions/double/ada/$(x) `y`.py",
        "submissions/double/ada/a\nb.py",
        os.fsdecode(b"submissions/double/ada/\xff.py"),
    ],
    ids=ascii,
)
def test_an_entrant_may_not_write(root, path):
    write(root, path, "changed = True\n")
    assert refused(root) == {path}
    commit(root)
    assert refused(root) == {path}


def test_an_entrant_may_add_edit_and_delete_their_own_in_any_script(root):
    (root / ADA).rename(root / "submissions/double/ada/日本.py")
    write(root, "submissions/double/ada/NOTES.md")
    commit(root)
    assert refused(root) == set()
    assert len(refused(root, "bob")) == 3


def test_an_entrant_may_delete_a_file_that_they_could_not_add(root):
    git(root, "switch", "--quiet", "main")
    write(root, "submissions/double/ada/data.bin")
    commit(root)
    (root / "submissions/double/ada/data.bin").unlink()
    assert [change.deleted for change in changes_since(root, "main")] == [True]
    assert refused(root) == set()


def test_taking_anothers_entry_by_renaming_is_a_deletion(root):
    git(root, "mv", BOB, "submissions/double/ada/mine.py")
    commit(root)
    assert refused(root) == {BOB}


def test_links_and_submodules_are_refused_though_the_working_tree_hides_them(root):
    (root / "submissions/double/ada/link.py").symlink_to("../bob/first.py")
    git(root, "add", "--all")
    module = f"160000,{git(root, 'rev-parse', 'HEAD')},submissions/double/ada/module.py"
    git(root, "update-index", "--add", "--cacheinfo", module)
    git(root, "commit", "--quiet", "--message", "change")
    git(root, "config", "diff.ignoreSubmodules", "all")
    (root / "submissions/double/ada/link.py").unlink()
    assert refused(root) == {"submissions/double/ada/link.py", "submissions/double/ada/module.py"}


def test_what_reached_the_base_meanwhile_is_not_the_entrants(root):
    git(root, "switch", "--quiet", "main")
    write(root, BOB, "later = True\n")
    commit(root)
    git(root, "switch", "--quiet", "change")
    assert changes_since(root, "main") == []


def test_a_workspace_inside_a_repository_sees_changes_outside_it(root):
    write(root, "inner/submissions/double/ada/x.py")
    write(root, "submissions/double/ada/y.py")
    assert refused(root / "inner") == {"../submissions/double/ada/y.py"}


@pytest.mark.parametrize("base", ["nowhere", "--output=written", ""])
def test_an_unknown_base_is_wrong_usage(root, base):
    with pytest.raises(UsageError, match="knows no commit"):
        changes_since(root, base)


@pytest.mark.parametrize(
    ("path", "problems", "entries"),
    [
        (ADA, [], [ADA]),
        ("problems/double/inputs.py", ["problems/double"], [ADA, BOB]),
        ("harness/judge/compare.py", ["problems/double"], [ADA, BOB]),
        ("docs/gate.md", [], []),
        ("leaderboard/double/h100/a.json", [], []),
    ],
)
def test_a_change_selects_what_it_can_affect(root, path, problems, entries):
    write(root, path, "def generate(rng, N): ...\n")
    plan = make_plan(root, changes_since(root, "main"))
    assert (list(plan.problems), list(plan.entries), plan.settled) == (problems, entries, [])


def test_a_change_to_one_problem_leaves_the_others_unchecked(root):
    git(root, "switch", "--quiet", "main")
    write_problem(root / "problems" / "broken", reference="def (")
    commit(root)
    write_problem(root / "problems" / "new")
    plan = make_plan(root, changes_since(root, "main"))
    assert (list(plan.problems), plan.entries, plan.settled) == (["problems/new"], {}, [])


def test_an_entry_finds_its_kernelbench_problem_and_variant(root):
    problem = "class Model: ...\ndef get_inputs(): ...\ndef get_init_inputs(): ...\n"
    for name in ("1_First", "2_Second"):
        write(root, f"problems/level1/{name}.py", problem)
    write(root, path := "submissions/kernelbench-level1-2_Second-bf16/ada/x.py")
    assert make_plan(root, None).entries[path].name == "kernelbench-level1-2_Second-bf16"


def test_a_linked_submissions_folder_is_not_followed(root):
    (root / "submissions").rename(root / "elsewhere")
    (root / "submissions").symlink_to("elsewhere")
    plan = make_plan(root, None)
    assert not plan.entries and [check.path for check in plan.settled] == ["submissions"]


def test_deleting_a_problem_fails_its_entries(root):
    git(root, "rm", "--quiet", "-r", "problems")
    assert {check.path for check in make_plan(root, changes_since(root, "main")).settled} == {ADA, BOB}


def test_a_note_is_no_entry_and_cannot_found_a_problems_folder(root):
    write(root, "submissions/double/ada/NOTES.md")
    write(root, "submissions/other/ada/NOTES.md")
    plan = make_plan(root, changes_since(root, "main"))
    assert not plan.entries and [it.path for it in plan.settled] == ["submissions/other/ada/NOTES.md"]


def test_links_twins_and_strays_fail_without_being_read(root):
    (root / "submissions/double/ada/link.py").symlink_to(root / BOB)
    (root / "submissions/double/eve").symlink_to("bob")
    write(root, "submissions/double/BOB/x.py")
    write(root, "submissions/double/stray.py")
    plan = make_plan(root, None)
    names = {check.path.removeprefix("submissions/double/") for check in plan.settled}
    assert names == {"ada/link.py", "eve", "BOB", "bob", "stray.py"}
    assert list(plan.entries) == [ADA]


def test_a_folders_name_cannot_make_an_entry_into_a_problem(root, monkeypatch):
    monkeypatch.chdir(root)
    write(root, ADA, "class Model: ...\ndef get_inputs(): ...\ndef get_init_inputs(): ...\n")
    path = f"submissions/{ADA.replace('/', '%2F')}/ada/x.py"
    write(root, path)
    (check,) = make_plan(root, None).settled
    assert check.path == path and "There is no problem" in check.message


@pytest.mark.parametrize(
    ("verdict", "failure", "status", "reach"),
    [
        (Verdict.ACCEPTED, Verdict.COMPILE_ERROR, "failed", "run"),
        (Verdict.ACCEPTED, Verdict.UNSUPPORTED, "passed", "run"),
        (Verdict.UNSUPPORTED, Verdict.COMPILE_ERROR, "failed", "neither"),
        (Verdict.UNSUPPORTED, Verdict.UNSUPPORTED, "not_run", "neither"),
        (Verdict.UNSUPPORTED, None, "not_run", "neither"),
        (Verdict.PROBLEM_ERROR, None, "error", "run"),
    ],
)
def test_what_was_not_run_never_passes(verdict, failure, status, reach):
    cases = (CaseResult("test", "N=7", {}, True, 2),)
    result = Result(problem="p", submission="s", verdict=verdict, message="m", cases=cases)
    build = CompileReport(problem="p", submission="s", arch="sm_90", failure=failure, message="m")
    check = entry_check("s", result, build)
    assert (check.status, check.reach) == (status, reach)
    assert ("Not compiled" in check.message) == (failure is Verdict.UNSUPPORTED)


def test_an_entry_that_only_compiled_is_not_run_and_without_a_build_is_neither():
    result = Result(problem="p", submission="s", verdict=Verdict.UNSUPPORTED, message="m")
    kernels = (Kernel("k", 32, 0, 0),)
    build = CompileReport(problem="p", submission="s", arch="sm_90", message="m", kernels=kernels)
    checks = [entry_check("s", result, it) for it in (build, None)]
    assert [(it.status, it.reach) for it in checks] == [("not_run", "compiled"), ("not_run", "neither")]


def test_hostile_text_stays_text_in_annotations_and_xml():
    text = "a,b:c%0A\n::error::<x>&\x00\x1b[31m\udcff\uffff"
    check = GateCheck("entry", text, "failed", text, text, findings=(Finding("r", "warning", "w", 3),))
    warning, error = annotations(check)
    assert (
        warning.startswith("::warning file=a%2Cb%3Ac%250A%0A%3A%3Aerror%3A%3A<x>&") and ",line=3," in warning
    )
    assert "\n" not in error and "::a,b:c%250A%0A::error::" in error
    failure = ElementTree.fromstring(junit_xml([check])).find("*/testcase/failure")
    assert failure.text == "a,b:c%0A\n::error::<x>&"
