"""Off Linux, with no server. test_with_a_server.py has the rest of what a laptop does."""

import json

import pytest
from laptop import Laptop, installed_on
from support import DOUBLE_ENTRY, REPO, write_problem

from harness.cli.main import COMMANDS

HEAVY = {"torch", "triton", "helion"}


@pytest.fixture(scope="module")
def laptop(tmp_path_factory):
    made = Laptop(tmp_path_factory.mktemp("laptop"))
    write_problem(made.home / "problems" / "double")
    (made.home / "add.py").write_text(DOUBLE_ENTRY)
    return made


def test_only_linux_installs_the_compilers():
    assert installed_on("linux") >= HEAVY
    assert not HEAVY & (installed_on("darwin") | installed_on("win32"))


def test_the_laptop_really_lacks_them(laptop):
    code = (
        "import importlib.util as it, os; print(*map(it.find_spec, ['torch', 'triton']), hasattr(os, 'fork'))"
    )
    assert laptop.run("-c", code).stdout == "None None False\n"


def test_help_lists_every_command(laptop):
    listed = laptop.kh("--help").stdout.partition("Commands:")[2]
    assert [line.split()[0] for line in listed.strip().splitlines()] == list(COMMANDS)


def test_what_needs_no_judge_works(laptop):
    assert "double" in laptop.kh("list").stdout
    assert laptop.kh("new", "double", "--lang", "triton").returncode == 0
    assert laptop.kh("lint", "double", "double_triton.py").returncode == 0
    results = REPO / "tests/released/fixtures/workspace/results.jsonl"
    assert laptop.kh("report", results, "--html", "report").returncode == 0


def test_text_that_the_output_cannot_encode_is_escaped(laptop):
    (laptop.home / "problems/double/README.md").write_text("# Twice\n\nN ≤ 64")
    shown = laptop.kh("show", "double", env={"PYTHONIOENCODING": "cp1252"})
    assert shown.returncode == 0 and "N \\u2264 64" in shown.stdout


@pytest.mark.parametrize(
    "line", ["submit double add.py --author ann", "gpu", "batch jobs.jsonl --out out.jsonl"]
)
def test_judging_here_says_what_to_do(laptop, line):
    finished = laptop.kh(*line.split())
    assert finished.returncode == 3
    assert "needs Linux" in finished.stderr and "kh login URL" in finished.stderr


def test_a_missing_extra_is_named(laptop):
    finished = laptop.kh("mcp")
    assert finished.returncode == 3 and "pip install 'kernel-harness[mcp]'" in finished.stderr


def test_json_still_gets_a_result(laptop):
    finished = laptop.kh("eval", "double", "add.py", "--json")
    assert (finished.returncode, json.loads(finished.stdout)["verdict"]) == (3, "unsupported")


def test_linux_without_torch_says_what_to_do(laptop):
    code = """if True:
        import sys, harness
        from harness.host import local_judging
        local_judging.is_linux = lambda: True
        try:
            harness.Evaluator()
        except harness.UnsupportedError as error:
            print(error)"""
    assert "needs torch, which is not installed" in laptop.run("-c", code).stdout
