"""The first advice of `--counters` for six kernels with one planted flaw each, and for our tuned ones.

python -m benchmarks.counters

It needs a GPU and Nsight Compute. The exit status is 1 if a flaw is missed or invented.
"""

import sys
import time
from pathlib import Path

import harness
from benchmarks.running import REPO

SLOW = REPO / "tests/entries/slow"
PLANTED = {
    "strided_loads": ("transpose", "uncoalesced"),
    "bank_conflicts": ("transpose", "bank-conflicts"),
    "spills": ("scale_rows", "spills"),
    "few_blocks": ("scale_rows", "few-blocks"),
    "read_twice": ("scale_rows", "extra-traffic"),
    "no_tensor_cores": ("matmul", "no-tensor-cores"),
}
"""Each entry's problem and flaw."""


def advice_is_right(problem: Path, entry: Path, flaw: str | None) -> bool:
    started = time.monotonic()
    result = harness.evaluate(problem, entry, device="cuda", counters=True)
    cases = result.counters.cases if result.counters else ()
    print(f"{entry.name}: {len(cases)} shape(s) in {time.monotonic() - started:.1f} s", flush=True)
    if not cases:
        print(f"  {result.verdict}: {result.message}")
    for case in cases:
        said = (f"{it.flaw}, line {it.line or '-'}: {it.text}" for it in case.advice)
        print(f"  {case.label}: {next(said, 'no advice')}")
    return {case.advice[0].flaw if case.advice else None for case in cases} == {flaw}


def main() -> None:
    tuned = sorted((REPO / "submissions/causal_conv1d/maintainers").glob("*.py"))
    right = [
        *(advice_is_right(SLOW / it, SLOW / f"{name}.py", flaw) for name, (it, flaw) in PLANTED.items()),
        *(advice_is_right(REPO / "problems/causal_conv1d", entry, None) for entry in tuned),
    ]
    print(f"The advice is right for {sum(right)} of {len(right)} entries.")
    sys.exit(not all(right))


if __name__ == "__main__":
    main()
