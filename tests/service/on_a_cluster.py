"""The steps of test_service_start's test on Dask, which runs them in a network of their own."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from batch_support import slow_entry, wait_until
from service_support import contest_root, records_in, running_service

ADDRESS, FIRST, SECOND = (f"tcp://127.0.0.1:{port}" for port in (8786, 9001, 9002))
ON_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def main(folder, stack):
    def dask(name, *words):
        (scratch := folder / name).mkdir()
        environment = os.environ | {"TMPDIR": str(scratch), "DASK_TEMPORARY_DIRECTORY": str(folder)}
        with (folder / f"{name}.log").open("w") as log:
            command = [sys.executable, "-m", "dask", *words, *ON_LOOPBACK]
            process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        stack.callback(process.kill)
        return process

    def worker(name, address):
        options = ["--resources", "GPU=1", "--nthreads", "1", "--no-nanny", "--worker-port", address[-4:]]
        return dask(name, "worker", ADDRESS, *options)

    dask("scheduler", "scheduler")
    worker("first", FIRST)
    second = worker("second", SECOND)
    wait_until(lambda: "Registered to" in (folder / "first.log").read_text())
    server = stack.enter_context(running_service(contest_root(folder), "--scheduler", ADDRESS, warm=False))
    token = server.token("ann")

    def await_machines(count):
        wait_until(lambda: server.call("GET", "/healthz").json.get("machines", 0) == count)

    def status(job):
        return server.call("GET", f"/api/v1/jobs/{job.json['id']}", token).json

    await_machines(2)
    server.pause(machine=SECOND)
    shutil.rmtree(folder / "first")
    job = server.send(token, slow_entry(2))
    wait_until(lambda: f"{FIRST} takes no jobs" in server.log)
    server.pause(machine=FIRST)
    server.pause(False, machine=SECOND)
    # A worker's steps come back through the scheduler.
    wait_until(lambda: (status(job)["progress"] or {}).get("text") == "loading")
    second.kill()
    (folder / "first").mkdir()
    server.pause(False, machine=FIRST)
    assert server.finished(token, job)["result"]["verdict"] == "accepted"
    with server.database() as database:
        assert database.execute("select machine, starts from service_job").fetchall() == [(FIRST, 3)]
    assert len(records_in(server.root)) == 1

    stuck = server.send(token, slow_entry(170))
    wait_until(lambda: (status(stuck)["progress"] or {}).get("text") == "loading")
    server.call("POST", f"/api/v1/jobs/{stuck.json['id']}/cancel", token)
    after = server.send(token).json["id"]
    assert server.call("GET", f"/api/v1/jobs/{after}?wait=25", token).json["state"] == "done"


if __name__ == "__main__":
    with contextlib.ExitStack() as stack:
        main(Path(sys.argv[1]), stack)
