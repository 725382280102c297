"""Paths, a tiny problem, and a way to run the command line."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import warm_servers

REPO = Path(__file__).resolve().parent.parent
PROBLEMS = REPO / "problems"
ENTRIES = REPO / "tests" / "entries"
_FROM_REPO = f"import sys; sys.path.insert(0, {str(REPO)!r})"
KH = [sys.executable, "-P", "-c", f"{_FROM_REPO}; import harness.__main__"]
_BORROWING = f"{_FROM_REPO}; import runpy; runpy.run_path({warm_servers.__file__!r}, run_name='__main__')"
_COMMANDS_THAT_JUDGE = {"batch", "compile", "eval", "export", "gate", "rejudge", "submit", "verify"}
# For a short script that imports torch, where collecting garbage takes a third of the time.
PYTHON_WITHOUT_GC = [
    sys.executable,
    "-c",
    "import gc, runpy, sys; gc.disable(); runpy.run_path(sys.argv[1], run_name='__main__'); gc.freeze()",
]

DOUBLE_SETTINGS = """\
schema = 1
inputs = ["x"]
tests = [{ N = 7 }, { N = 64 }]
benchmarks = [{ N = 4096 }]

[check]
tolerance = { rtol = 1e-5, atol = 1e-5 }
"""
DOUBLE_INPUTS = """\
import torch

def generate(rng, N):
    return (torch.randn(N, generator=rng, device=rng.device),)
"""
DOUBLE_REFERENCE = """\
def reference(x):
    return 2 * x

def bytes_moved(x):
    return 2 * x.nbytes
"""
DOUBLE_ENTRY = "def custom_kernel(data):\n    return data[0] + data[0]\n"


def write_problem(folder, settings=DOUBLE_SETTINGS, inputs=DOUBLE_INPUTS, reference=DOUBLE_REFERENCE):
    """By default, a problem whose answer is twice its input."""
    folder.mkdir(parents=True)
    files = {
        "problem.toml": settings,
        "inputs.py": inputs,
        "reference.py": reference,
        "task.py": "FACTOR = 2\n",
    }
    for name, text in files.items():
        (folder / name).write_text(textwrap.dedent(text))
    return folder


def kh(*arguments, cwd, **options):
    """A process of its own, on this test process's warm fork servers. `KH` starts its own servers."""
    command, words = KH, list(map(str, arguments))
    if _COMMANDS_THAT_JUDGE.intersection(words[:1]):
        offers = warm_servers.on_offer()
        command = [sys.executable, "-P", "-c", _BORROWING, json.dumps(offers)]
        options["pass_fds"] = [fd for _, fd in offers]
    return subprocess.run([*command, *words], cwd=cwd, capture_output=True, text=True, **options)


def json_lines(finished):
    return [json.loads(line) for line in finished.stdout.splitlines()]


def rules_of(result, severity="error"):
    return {finding.rule for finding in result.findings if finding.severity == severity}
