import dataclasses
import json

import pytest
from support import DOUBLE_ENTRY, kh, write_problem

from harness.contest.board.index import read_leaderboard
from harness.contest.ci.gate import Gate
from harness.contest.ci.slowdown import Records
from harness.contest.store.workspace import Store
from harness.core.entry import Entry
from harness.core.options import Options
from harness.core.result import CaseResult, Timing
from harness.core.tasks import Evaluate, Verify


@pytest.fixture
def recorded(judge, tmp_path):
    """A result, recorded at 5 us, whose entry has since been edited."""
    result = judge(DOUBLE_ENTRY, write_problem(tmp_path / "problems" / "double"), mode="leaderboard")
    timed = (CaseResult("benchmark", "", {}, True, 1, Timing((5.0,), 5.0, (4.5, 5.5))),)
    result = dataclasses.replace(result, score_us=5.0, interval_us=(4.5, 5.5), cases=timed)
    Store(tmp_path).save_record(result, "ada", "add", Entry.from_text(DOUBLE_ENTRY))
    Store(tmp_path).replace_source("double", "ada", "add", Entry.from_text(DOUBLE_ENTRY + "# Edited.\n"))
    return result


def test_the_flag_fails_an_entry_that_is_slower_than_its_record(recorded, tmp_path):
    slow = "import time\ndef custom_kernel(data):\n    time.sleep(0.001)\n    return 2 * data[0]\n"
    Store(tmp_path).replace_source("double", "ada", "add", Entry.from_text(slow))
    done = kh("gate", "--fail-slower", "--device", "cpu", "--json", cwd=tmp_path)
    assert (done.returncode, json.loads(done.stdout)["checks"][-1]["verdict"]) == (1, "slower")


def test_only_a_measurable_and_repeated_slowdown_fails(recorded, backends, tmp_path, monkeypatch):
    backend, boards = backends("cpu"), read_leaderboard(tmp_path).boards
    real_run, times = backend.run, []

    def run(task, *rest):
        if not isinstance(task, Evaluate):
            return real_run(task, *rest) if isinstance(task, Verify) else None
        time_us = times.pop(0) * recorded.score_us
        return dataclasses.replace(recorded, score_us=time_us, interval_us=(time_us, time_us))

    def check(*ratios, device=recorded.environment.device):
        times[:] = ratios
        *_, last = Gate(tmp_path, backend, Options(), Records(boards, device)).run()
        assert not times
        return last

    monkeypatch.setattr(backend, "run", run)
    assert [check(*it).status for it in ((0.5,), (1.05,), (9, 1))] == ["passed"] * 3
    assert check(1.5, 9, 1.5).status == "failed"
    assert "no record to compare with" in check(99, device="Another").message
