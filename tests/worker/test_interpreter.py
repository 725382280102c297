"""The mended interpreter against PyTorch. It patches Triton for good, so the checks run in a child."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from support import PYTHON_WITHOUT_GC

CHECKS = Path(__file__).with_name("interpreter_checks.py")
NAMES = [
    line[len("def ") : line.index("(")]
    for line in CHECKS.read_text().splitlines()
    if line.startswith("def check_")
]


@pytest.fixture(scope="module")
def failures():
    environment = {**os.environ, "TRITON_INTERPRET": "1", "PYTHONPATH": str(CHECKS.parents[2])}
    child = subprocess.run([*PYTHON_WITHOUT_GC, CHECKS], env=environment, capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    return json.loads(child.stdout.splitlines()[-1])


@pytest.mark.parametrize("name", NAMES)
def test_interpreter(failures, name):
    assert failures[name] is None, failures[name]
