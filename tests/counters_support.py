"""Results with counters, made from the real reports in `counters/reports`."""

import functools
import json
import lzma
import tempfile
from dataclasses import replace
from pathlib import Path

from support import REPO

from benchmarks.counters import PLANTED, SLOW
from harness.core.advice import advise
from harness.core.codec import decode, encode
from harness.core.counters import Counters
from harness.core.result import CaseResult, Result
from harness.core.verdict import Verdict
from harness.worker.ncu_reader import read_report

REPORTS = REPO / "tests/counters/reports"


def source_of(name):
    return (
        (SLOW if name in PLANTED else REPO / "submissions/causal_conv1d/maintainers") / f"{name}.py"
    ).read_text()


def read(name, labels, files):
    with tempfile.NamedTemporaryFile(suffix=".ncu-rep") as file:
        file.write(lzma.decompress((REPORTS / f"{name}.ncu-rep.xz").read_bytes()))
        file.flush()
        return read_report(Path(file.name), labels, files)


@functools.cache
def profiled(name):
    cases = decode(tuple[CaseResult, ...], json.loads((REPORTS / f"{name}.json").read_text()))
    counted = read(name, [it.label for it in cases], {"submission.py": source_of(name)})
    advised = tuple(
        replace(it, advice=advise(it, case.timing)) for it, case in zip(counted, cases, strict=True)
    )
    return Result(
        problem="slow",
        submission=f"{name}.py",
        verdict=Verdict.ACCEPTED,
        message="",
        mode="profile",
        score_us=cases[0].timing.median_us,
        cases=cases,
        # As they reach the judge.
        counters=decode(Counters, encode(Counters(advised, b"the report"))),
    )
