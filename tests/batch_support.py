"""Real jobs, and watching the processes that run them."""

import contextlib
import json
import time

import psutil
from support import DOUBLE_ENTRY, write_problem

WRONG_ENTRY = "def custom_kernel(data):\n    return data[0] + 1\n"


def slow_entry(seconds):
    return f"import time\ntime.sleep({seconds})\n{DOUBLE_ENTRY}"


def write_jobs(folder, entries):
    """`entries` maps each id to its source."""
    if not (folder / "problems").exists():
        write_problem(folder / "problems" / "double")
    for name, source in entries.items():
        (folder / f"{name}.py").write_text(source)
    jobs = [{"id": name, "problem": "double", "submission": f"{name}.py"} for name in entries]
    (folder / "jobs.jsonl").write_text("".join(json.dumps(job) + "\n" for job in jobs))


def verdicts_in(path):
    """Sorted pairs, so that a doubled result shows."""
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return sorted((line["id"], line["verdict"]) for line in map(json.loads, lines))


def wait_until(condition, timeout_s=180):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


def living(processes):
    found = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found
