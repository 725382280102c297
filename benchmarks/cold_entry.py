"""How long `eval.py` takes on our Helion entry with empty caches, here and in other clones. Needs a GPU.

python -m benchmarks.cold_entry [CLONE ...]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.running import REPO, run_eval, timings
from benchmarks.start_up import HELION_ENTRY, PROBLEM


def main() -> None:
    # So that no clone pays for reading the libraries from the disk.
    subprocess.run([sys.executable, "-c", "import helion"], check=True)
    for clone in (REPO, *(Path(argument).resolve() for argument in sys.argv[1:])):
        with tempfile.TemporaryDirectory() as cache:
            run = run_eval(PROBLEM, [HELION_ENTRY], "--device", "cuda", cache=cache, clone=clone)
        print(f"{clone}: {len(timings(run.results[0]))} shapes timed, in {run.wall_s:.1f} s")


if __name__ == "__main__":
    main()
