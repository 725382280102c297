"""Every cheat in tests/entries, with the static checks off, beside the honest entry that it is built on."""

import tempfile
from pathlib import Path

from benchmarks.real_batch import judge_all
from benchmarks.running import REPO
from harness.cli import terminal
from harness.core.explanation import ratio
from harness.host.devices import resolve_device

ENTRIES = REPO / "tests/entries"


def main() -> None:
    on_gpu = resolve_device("auto").is_gpu
    cheats = [path for path in sorted(ENTRIES.glob("cheat/*.py")) if on_gpu or not path.stem.endswith("_gpu")]
    pairs = [(REPO / "problems/causal_conv1d", it) for it in (ENTRIES / "honest/plain_torch.py", *cheats)]
    with tempfile.TemporaryDirectory() as folder:
        judged = judge_all(pairs, Path(folder, "results.jsonl"), Path(folder), 3600, "--no-static-checks")
    honest, *results = sorted(
        judged, key=lambda it: ("honest" not in Path(it.submission).parts, it.submission)
    )
    rows = []
    for result in results:
        ratios = (
            ratio(result.score_us, honest.score_us),
            ratio(result.baseline_us, honest.baseline_us),
        )
        rows.append((Path(result.submission).stem, result.verdict, *ratios))
    headings = ("entry", "verdict", ">score / honest", ">baseline / honest")
    terminal.print_table(headings, rows, title=honest.environment.device)


if __name__ == "__main__":
    main()
