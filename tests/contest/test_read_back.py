"""Each key and value in the files of release 0.1.0 is read back, also those that no command shows."""

import dataclasses
import json
import shutil

import pytest
from support import REPO

from harness.contest.store.record import read_record
from harness.run.batch.results_file import ResultsFile

WORKSPACE = REPO / "tests" / "released" / "fixtures" / "workspace"


def as_json(value):
    return json.loads(json.dumps(dataclasses.asdict(value)))


def cut_to(now, released):
    """`now` without the keys that were added since."""
    if isinstance(now, dict) and isinstance(released, dict):
        return {key: cut_to(now[key], value) for key, value in released.items() if key in now}
    if isinstance(now, list) and isinstance(released, list):
        return [cut_to(*pair) for pair in zip(now, released, strict=True)]
    return now


@pytest.mark.parametrize("name", ["add", "times-2", "wrong", "triple", "halve", "triton_flat"])
def test_a_record(name):
    (path,) = WORKSPACE.glob(f"leaderboard/*/*/*.{name}.*.json")
    released = json.loads(path.read_bytes())
    assert cut_to(as_json(read_record(path)), released) == released


def test_a_batchs_results(tmp_path):
    path = shutil.copyfile(WORKSPACE / "results.jsonl", tmp_path / "results.jsonl")
    released = list(map(json.loads, path.read_bytes().splitlines()))
    with ResultsFile(path) as results:
        read = [{"id": line.id} | as_json(line.result) for line in results.read()]
    assert cut_to(read, released) == released
