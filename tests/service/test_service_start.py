"""What `kh serve` and `kh token` refuse, and the service on PostgreSQL and on Dask."""

import concurrent.futures
import contextlib
import glob
import json
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

import psycopg
import pytest
from batch_support import slow_entry, wait_until
from board_support import Contest
from service_support import Server, contest_root, records_in, running_service, set_rules
from support import DOUBLE_ENTRY, REPO, kh

from harness.contest.store.contest import read_contest
from harness.core.errors import UsageError
from harness.service.backup import back_up, restore


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ("freeze = 2031-01-01T00:00:00Z\ndeadline = 2030-01-01T00:00:00Z", "'deadline' is before 'freeze'"),
        ("start = 2030-01-01T00:00:00", "no time zone"),
        ("weights = { double = -1 }", "'weights.double' is -1"),
        ("[service]\nsignup = 'open'", "Did you mean 'sign_up'"),
        ("[service]\nsign_up = 'anyone'", "'service.sign_up' is 'anyone'"),
        ("[service]\nteam_size = 0", "'service.team_size' is 0"),
        ("[service]\nurl = 'https://example.org/contest'", "with no path"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, settings, complaint):
    set_rules(tmp_path, settings)
    with pytest.raises(UsageError, match=complaint):
        read_contest(tmp_path)


def test_it_does_not_start_without_the_whole_sandbox(tmp_path):
    refused = kh(
        "serve", "--port", "0", cwd=tmp_path, env=os.environ | {"KH_SANDBOX": "landlock"}, timeout=120
    )
    assert refused.returncode == 3 and "--allow-partial-sandbox" in refused.stderr


def test_boards_are_drawn_ahead_of_the_first_reader_even_before_the_start(tmp_path):
    Contest(tmp_path).add("early bird", 10.0)
    set_rules(tmp_path, 'problems = ["double"]', start=1)
    program = """
import pathlib
from harness.service.settings import configure
configure(pathlib.Path())
from harness.service.contest import boards
from harness.service.pages.rendering import draw_ahead
boards().watch(lambda contest: None, draw_ahead)
(board,) = boards().snapshot().leaderboard.boards
print(*board.drawings.values())
"""
    drawn = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert drawn.stderr == "" and 'href="/authors/early%20bird"' in drawn.stdout


def test_a_token_can_be_made_before_the_first_start_and_one_server_has_the_workspace(tmp_path):
    root = contest_root(tmp_path, '[service]\nurl = "https://contest.example.org"')
    token = json.loads(kh("token", "Zoë <b>", "--organiser", "--json", cwd=root).stdout)["token"]
    with running_service(root) as server:
        me = server.call("GET", "/api/v1/me", token).json
        assert (me["name"], me["team"], me["organiser"]) == ("Zoë <b>", "Zoë <b>", True)
        second = kh("serve", "--port", "0", cwd=root, timeout=120)
        assert second.returncode == 2 and "Another kh serve" in second.stderr

        proxied = {
            "Host": "contest.example.org",
            "X-Forwarded-Proto": "https",
            "X-Forwarded-For": "192.0.2.7",
        }
        page = server.call("GET", "/admin/login/", headers=proxied)
        assert "Secure" in page.headers["Set-Cookie"] and "Strict-Transport-Security" in page.headers
    with contextlib.closing(sqlite3.connect(root / ".kh/service/db.sqlite3")) as database, database:
        database.execute(
            "insert into django_migrations (app, name, applied) values ('service', '9999', '2099-01-01')"
        )
    newer = kh("token", "ann", cwd=root)
    assert newer.returncode == 3 and "A later kernel-harness" in newer.stderr


def test_a_backup_of_a_running_server_restores_its_accounts_its_board_and_its_queue(tmp_path):
    root, archive = contest_root(tmp_path), tmp_path / "backup.tgz"
    with running_service(root) as server:
        token = server.token("ann")
        server.judged(token, name="done")
        board = server.board()
        server.pause()
        waiting = server.send(token, f"{DOUBLE_ENTRY}# waiting\n")
        with pytest.raises(UsageError, match="outside the workspace"):
            back_up(root, root / "backup.tgz")
        assert kh("backup", archive, cwd=root).returncode == 0 and archive.stat().st_mode & 0o777 == 0o600

    with pytest.raises(UsageError, match="overwrites nothing"):
        restore(archive, root, None)
    (tmp_path / "cut.tgz").write_bytes(archive.read_bytes()[:-4])
    with pytest.raises(UsageError, match="is damaged"):
        restore(tmp_path / "cut.tgz", tmp_path / "copy", None)
    assert kh("restore", archive, "copy", cwd=tmp_path).returncode == 0
    copy = Server(tmp_path / "copy")
    copy.pause(False)
    with running_service(copy.root) as server:
        assert server.finished(token, waiting)["result"]["verdict"] == "accepted"
        (row,) = (it for it in server.board() if it["name"] == "done")
        assert row["score_us"] == board[0]["score_us"]

    (root / ".kh/service/db.sqlite3").rename(root / ".kh/service/backup.sqlite3")
    lost = kh("serve", "--port", "0", cwd=root, timeout=120)
    assert lost.returncode == 2 and "db.sqlite3 is missing" in lost.stderr


class Postgres:
    def __init__(self, programs, folder):
        # It refuses to run as root.
        self._as = {"user": "nobody", "cwd": folder} if os.geteuid() == 0 else {}
        if self._as:
            shutil.chown(folder, "nobody")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"postgresql://kh@127.0.0.1:{self.port}/postgres"
        self._programs, self._data = programs, f"{folder}/data"
        self._run(
            "initdb", "--username", "kh", "--auth", "trust", "--encoding", "UTF8", "--no-locale", "--no-sync"
        )

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories='' -c fsync=off"
        self._run("pg_ctl", "start", "--options", options, "--log", f"{self._data}/log")

    def crash(self, check=True):
        self._run("pg_ctl", "stop", "--mode", "immediate", check=check)

    def _run(self, program, *words, check=True):
        command = [self._programs / program, "--pgdata", self._data, *words]
        subprocess.run(command, check=check, stdout=subprocess.DEVNULL, **self._as)


@pytest.fixture
def postgres():
    initdb = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    if initdb is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs PostgreSQL")
    # pytest's own folders are closed to other users.
    with tempfile.TemporaryDirectory() as folder:
        database = Postgres(Path(initdb).parent, folder)
        try:
            yield database
        finally:
            database.crash(check=False)


def test_on_postgresql_a_crash_of_the_database_or_of_the_server_loses_nothing(tmp_path, postgres):
    root = contest_root(tmp_path)
    down = kh("token", "ann", "--database", postgres.url, cwd=root)
    assert down.returncode == 3 and "Cannot use the database" in down.stderr and "refused" in down.stderr
    postgres.start()
    with running_service(root, "--database", postgres.url) as server:
        # It finds the database that the server uses.
        token = kh("token", "ann", "--organiser", cwd=root).stdout.strip()
        assert not (root / ".kh/service/db.sqlite3").exists()
        noisy = server.judged(
            token, f"print('\\0')\n{DOUBLE_ENTRY}", kind="evaluate", options={"mode": "test"}
        )
        assert noisy["result"]["verdict"] == "accepted"

        slow = server.send(token, slow_entry(1))
        wait_until(lambda: server.call("GET", f"/api/v1/jobs/{slow.json['id']}", token).json["progress"])
        postgres.crash()
        postgres.start()
        wait_until(lambda: server.call("GET", "/api/v1/me", token).status == 200)
        with concurrent.futures.ThreadPoolExecutor(6) as threads:
            sent = list(
                threads.map(
                    lambda n: server.send(token, f"{DOUBLE_ENTRY}# {n % 2}\n", key=str(n % 2)), range(6)
                )
            )
        server.kill()
        server.start()
        assert {server.finished(token, it)["result"]["verdict"] for it in (slow, *sent)} == {"accepted"}
        assert len(records_in(root)) == len(server.board()) == 3
        assert server.call("GET", "/admin/service/job/?q=ann", token).status == 200
        back_up(root, tmp_path / "backup.tgz")

    in_use = kh("restore", "backup.tgz", "copy", cwd=tmp_path)
    assert in_use.returncode == 3 and "already exists" in in_use.stderr and not (tmp_path / "copy").exists()
    with psycopg.connect(postgres.url, autocommit=True) as database:
        database.execute("create database empty")
    empty = postgres.url.removesuffix("postgres") + "empty"
    assert kh("restore", "backup.tgz", "copy", "--database", empty, cwd=tmp_path).returncode == 0
    assert (tmp_path / "copy/.kh/service/database-url").read_text() == empty
    with psycopg.connect(empty) as database:
        assert database.execute("select count(*) from service_job").fetchone() == (4,)


def test_on_dask_jobs_leave_a_worker_that_breaks_or_dies(tmp_path):
    """In a network namespace that has only loopback."""
    inside = ["unshare", "-Urn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    paths = {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin", "PYTHONPATH": f"{REPO}:{REPO / 'tests'}"}
    if not shutil.which("unshare") or subprocess.run([*inside, "true"], env=os.environ | paths).returncode:
        pytest.skip("needs an unprivileged network namespace and ip")
    scenario = [sys.executable, Path(__file__).with_name("on_a_cluster.py"), tmp_path]
    finished = subprocess.run([*inside, *scenario], env=os.environ | paths, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
