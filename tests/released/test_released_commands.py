"""The commands, flags and exit statuses of release 0.1.0, and all else that its docs and workflows name."""

import os
import signal
import subprocess
import sys
import tomllib

import click
import pytest
from released_support import WORKSPACE, copy_of_workspace
from support import KH, REPO, json_lines, kh

from harness.cli.main import kh as group

REQUIRED = "required"
# Flags with their defaults. A switch has a bool, or a pair of names. All others take a value.
PLACE = {"--root": ".", "--json": False}
DEVICE = {"--device": "auto"}
CLUSTER = DEVICE | {"--scheduler": None}
LIMITS = {"--timeout": None, "--memory-gb": None, "--strict-configs": False}
JUDGING = LIMITS | {"--seed": None, "--static-checks/--no-static-checks": True, "--require-sandbox": False}
VARIANT = {"--precision": None, "--tf32/--no-tf32": None, "--baseline": "eager"}
TUNING = {"--budget": None, "--out": None}
FLAGS = {
    "list": PLACE,
    "show": PLACE | VARIANT,
    "gpu": DEVICE | {"--json": False},
    "new": {"--lang": None, "--out": None, "--problem": None, "--root": "."},
    "lint": PLACE,
    "compile": PLACE | LIMITS | VARIANT | {"--arch": "sm_90"},
    "eval": {"--mode": "benchmark", "--trace-dir": ".", "--allow-unsupported": False, "--autotune": False}
    | (PLACE | CLUSTER | JUDGING | VARIANT | TUNING),
    "tune": PLACE | DEVICE | JUDGING | TUNING | {"--shape": None},
    "submit": {"--author": REQUIRED, "--name": None, "--record/--no-record": True}
    | (PLACE | CLUSTER | JUDGING | VARIANT),
    "leaderboard": PLACE | {"--all": False, "--shapes": False, "--markdown": False, "--html": None},
    "rejudge": PLACE | CLUSTER | JUDGING | {"--all": False, "--received": None},
    "verify": PLACE | DEVICE | VARIANT,
    "gate": {"--changed": None, "--entrant": None, "--junit": None, "--timeout": None}
    | (PLACE | DEVICE | {"--require-sandbox": False}),
    "batch": {"--out": REQUIRED, "--mode": "benchmark", "--jobs": None, "-j": None, "--problems": None}
    | (PLACE | CLUSTER | JUDGING | VARIANT),
    "init": {"--name": None, "--harness": None, "--json": False},
    "completion": {},
}
CHOICES = {
    "--precision": {"fp32", "fp16", "bf16"},
    "--baseline": {"eager", "compile"},
    "--lang": {"helion", "triton", "cuda", "torch"},
    "--arch": {"sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"},
    "--mode": {"test", "benchmark", "leaderboard"},
}
# Each command with its fewest arguments and with its most, and values at the ends of their ranges.
COMMAND_LINES = """\
list
list .
show PROBLEM
gpu --device cuda:1
new --problem NAME
new PROBLEM --lang triton
lint PROBLEM FILE
compile PROBLEM FILE --timeout 0.5 --memory-gb 0.5
eval PROBLEM
eval PROBLEM ONE TWO THREE --mode profile --timeout 1e6 --memory-gb 1e6 --seed -1 --budget 0.5
tune PROBLEM FILE --shape 1 --shape 2
submit PROBLEM FILE --author NAME
leaderboard --html site
leaderboard PROBLEM
rejudge --device cuda --require-sandbox
rejudge PROBLEM --received 2030-06-30T12:00Z
verify PROBLEM
gate
gate --root change --changed HEAD^1 --device cpu --require-sandbox --junit gate.xml --entrant=NAME
batch JOBS --out RESULTS -j 1024
init
init DIR
completion bash
completion zsh
completion fish
""".splitlines()


def command(name):
    return group.get_command(click.Context(group), name)


def python(*arguments, cwd=REPO):
    return subprocess.run([sys.executable, *map(str, arguments)], cwd=cwd, capture_output=True, text=True)


@pytest.mark.parametrize("name", FLAGS)
def test_flags(name):
    assert name in group.list_commands(click.Context(group))
    options = {word: it for it in command(name).params if isinstance(it, click.Option) for word in it.opts}
    for flag, default in FLAGS[name].items():
        on, _, off = flag.partition("/")
        option = options[on]
        assert (REQUIRED if option.required else option.to_info_dict()["default"]) == default, flag
        assert option.is_flag == (bool(off) or isinstance(default, bool)), flag
        assert not off or off in option.secondary_opts
        assert option.multiple == (flag == "--shape"), flag
        assert flag not in CHOICES or CHOICES[flag] <= set(option.type.choices)


@pytest.mark.parametrize("line", COMMAND_LINES)
def test_command_lines_parse(line):
    name, *words = line.split()
    assert command(name).make_context(name, words).args == []


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("-h", 0),
        ("lint double entries/add.py", 0),
        ("lint double entries/misnamed.py", 1),
        ("compile double entries/misnamed.py", 1),
        ("submit double entries/misnamed.py --author team-a --device cpu", 1),
        ("", 2),
        ("no-such-command", 2),
        ("eval double no-such-file.py", 2),
        ("verify problems/broken", 3),
        ("eval double entries/add.py --device cuda", 3),
    ],
)
def test_exit_status(line, status, tmp_path):
    root = copy_of_workspace(tmp_path)
    (root / "problems" / "broken").mkdir()
    (root / "problems" / "broken" / "problem.toml").write_text("[")
    finished = kh(*line.split(), cwd=root, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert finished.returncode == status, finished.stderr
    assert "Traceback" not in finished.stderr


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_exit_status_after_a_signal(number, status, tmp_path):
    os.mkfifo(entry := tmp_path / "entry.py")
    # A test run in the background passes on an ignored SIGINT, unless it has a handler of its own.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen([*KH, "lint", "double", entry], cwd=WORKSPACE)
    signal.signal(signal.SIGINT, before)
    try:
        # Opening the pipe waits until the command has started to read it.
        with entry.open("w"):
            process.send_signal(number)
        assert process.wait(60) == status
    finally:
        process.kill()


def test_eval_py_and_gpu_modes_forms(tmp_path):
    root = copy_of_workspace(tmp_path)
    entry = root / "problems" / "course" / "triple_py" / "submission.py"
    entry.write_text("#!POPCORN leaderboard triple\n")
    forms = [(["test", entry.parent], "test"), (["both", entry.parent], "benchmark"), ([entry], "benchmark")]
    for words, mode in [*forms, (["benchmark", entry.parent], "benchmark")]:
        finished = python(REPO / "eval.py", *words, "--device", "cpu", "--json", cwd=root)
        (result,) = json_lines(finished)
        assert (finished.returncode, result["problem"], result["mode"]) == (1, "gpumode-triple", mode)


def test_the_package_and_its_extras():
    project = tomllib.loads((REPO / "pyproject.toml").read_text())["project"]
    assert project["name"] == "kernel-harness" and "kh" in project["scripts"]
    assert project["optional-dependencies"].keys() >= {"cluster", "dev"}
    assert os.access(REPO / ".ci" / "run", os.X_OK) and (REPO / "constraints.txt").is_file()


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("run", "-m harness leaderboard causal_conv1d"),
        ("test", "-m gpu"),
        ("lint", "-m ruff check"),
        ("gate", "-m harness gate"),
        ("bench", "-m benchmarks.kernels"),
    ],
)
def test_make_targets(target, words):
    make = ["make", "--dry-run", "setup", target, "PYTHON=chosen-python", "PYTEST_ARGS=-m gpu"]
    recipe = subprocess.run(make, cwd=REPO, capture_output=True, text=True, check=True).stdout
    assert any("chosen-python" in line and words in line for line in recipe.splitlines())
    assert "pip install" not in recipe


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("batch", ["--device"]),
        ("formats", ["--out"]),
        ("kernels", ["--record", "--peer"]),
        ("timer", ["[PEERS]..."]),
    ],
)
def test_benchmarks_with_arguments(name, words):
    finished = python("-m", f"benchmarks.{name}", "--help")
    assert finished.returncode == 0, finished.stderr
    assert set(words) <= set(finished.stdout.split())


@pytest.mark.parametrize("name", ["cheats", "leaderboard"])
def test_benchmarks_without_arguments(name):
    """These have no --help and run for minutes, so they are only imported."""
    finished = python("-c", f"import benchmarks.{name}")
    assert finished.returncode == 0, finished.stderr
    assert 'if __name__ == "__main__":' in (REPO / "benchmarks" / f"{name}.py").read_text()


def test_shell_completion():
    assert "_KH_COMPLETE" in kh("completion", "bash", cwd=WORKSPACE).stdout
    asked = {"_KH_COMPLETE": "bash_complete", "COMP_WORDS": "kh eval dou", "COMP_CWORD": "2"}
    assert kh(cwd=WORKSPACE, env=os.environ | asked).stdout == "plain,double\n"
