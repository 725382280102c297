"""A real `kh serve` on a loopback port, in a process of its own."""

import contextlib
import datetime
import hashlib
import http.client
import json
import re
import secrets
import sqlite3
import subprocess
import sys
import time
import urllib.parse
from dataclasses import dataclass

import support
import warm_servers
from support import DOUBLE_ENTRY

from harness.host.atomic_file import write_atomically


@dataclass
class Answer:
    status: int
    headers: object
    text: str

    @property
    def json(self):
        return json.loads(self.text)


class Server:
    """It borrows this process's warm fork servers, unless `warm` is false. It runs `prelude` first."""

    def __init__(self, root, *options, warm=True, command=None, prelude="", **popen):
        self._prelude = prelude
        self.root, self.port, self.process = root, 0, None
        self._options, self._warm, self._command, self._popen = options, warm, command, popen
        self._log = root.parent / f"{root.name}.server.log"

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def log(self):
        return self._log.read_text()

    def start(self):
        """On the same port as before. Returns once it takes jobs."""
        command, popen = self._command or support.KH, dict(self._popen)
        if self._warm and not self._command:
            offers = warm_servers.on_offer()
            command = [
                sys.executable,
                "-P",
                "-c",
                f"{self._prelude}\n{support._BORROWING}",
                json.dumps(offers),
            ]
            popen["pass_fds"] = [fd for _, fd in offers]
        words = ["serve", "--root", self.root, "--port", self.port, "--device", "cpu", *self._options]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*command, *map(str, words)], cwd=self.root, stdout=log, stderr=log, **popen
            )
        self._until(lambda: "/admin/" in self.log)
        self.port = int(re.search(r"http://[\d.]+:(\d+)", self.log.replace("\n", ""))[1])
        self._until(lambda: self.call("GET", "/healthz").status == 200)
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        return self.process.wait(timeout=60)

    def token(self, name, organiser=False, trainer=False):
        """As `kh token` gives, but written straight into SQLite: starting Django again takes a second."""
        secret, moment = f"kh_{secrets.token_hex(24)}", "2020-01-01 00:00:00"
        with self.database() as database:
            database.execute(
                "insert or ignore into service_team (name, folded_name, join_code) values (?, ?, ?)",
                (name, name.casefold(), secrets.token_hex(10)),
            )
            database.execute(
                "insert or ignore into service_account"
                " (username, password, is_organiser, is_trainer, ban_reason, created_at, team_id)"
                " select ?, '!', ?, ?, '', ?, id from service_team where name = ?",
                (name, organiser, trainer, moment, name),
            )
            database.execute(
                "insert into service_token (label, sha256, signs_in, created_at, account_id)"
                " select '', ?, not is_trainer, ?, id from service_account where username = ?",
                (hashlib.sha256(secret.encode()).hexdigest(), moment, name),
            )
        return secret

    @contextlib.contextmanager
    def database(self):
        path = self.root / ".kh" / "service" / "db.sqlite3"
        with contextlib.closing(sqlite3.connect(path, timeout=60)) as database, database:
            yield database

    def pause(self, paused=True, machine="%"):
        """As an organiser can on the page of machines. The queue looks there before it starts a job."""
        with self.database() as database:
            database.execute("update service_machine set paused = ? where name like ?", (paused, machine))
        if paused:
            # It may have looked just now.
            time.sleep(0.2)

    def board(self, token=None):
        """The rows of every board."""
        boards = self.call("GET", "/api/v1/leaderboard?json=true&all=true", token).json["json"]["boards"]
        return [row for board in boards for row in board["entries"]]

    def act(self, token, page, action, ids, reason=""):
        """An action of an organiser's page."""
        fields = {"action": action, "_selected_action": ids, "reason": reason, "index": 0}
        assert self.post_form(f"/admin/service/{page}/", token, **fields).status == 302

    def call(self, method, path, token=None, body=None, headers=None):
        """A body that is not bytes is sent as JSON. No redirect is followed."""
        headers = ({"Authorization": f"Bearer {token}"} if token else {}) | (headers or {})
        if body is not None and not isinstance(body, bytes):
            body, headers = json.dumps(body).encode(), {"Content-Type": "application/json"} | headers
        with contextlib.closing(
            http.client.HTTPConnection("127.0.0.1", self.port, timeout=300)
        ) as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read().decode(errors="replace"))

    def post_form(self, path, token, **fields):
        body = urllib.parse.urlencode(fields, doseq=True).encode()
        return self.call("POST", path, token, body, {"Content-Type": "application/x-www-form-urlencoded"})

    def send(self, token, source=DOUBLE_ENTRY, kind="submit", problem="double", **fields):
        entry = {"path": "entry.py", "files": {"submission.py": source}}
        return self.call(
            "POST", "/api/v1/jobs", token, {"kind": kind, "problem": problem, "entry": entry} | fields
        )

    def finished(self, token, job):
        """`job` is an id, or the answer of `send`."""
        if isinstance(job, Answer):
            assert job.status in (200, 202), job.text
            job = job.json["id"]
        for _ in range(12):
            status = self.call("GET", f"/api/v1/jobs/{job}?wait=25", token).json
            if status["state"] in ("done", "cancelled"):
                return status
        raise AssertionError(f"{status}\n{self.log}")

    def judged(self, token, *arguments, **fields):
        return self.finished(token, self.send(token, *arguments, **fields))

    def _until(self, holds):
        give_up_at = time.monotonic() + 300
        while not holds():
            assert self.process.poll() is None and time.monotonic() < give_up_at, self.log
            time.sleep(0.03)


@contextlib.contextmanager
def running_service(root, *options, **settings):
    """`options` are more words for `kh serve`."""
    server = Server(root, *options, **settings)
    try:
        yield server.start()
    finally:
        if server.process:
            server.kill()


def contest_root(folder, settings="", **problem):
    """A workspace with the problem `double`."""
    root = folder / "contest"
    support.write_problem(root / "problems" / "double", **problem)
    set_rules(root, settings)
    return root


def set_rules(root, settings="", **hours_from_now):
    """Rewrites competition.toml. The keywords are its times."""
    now = datetime.datetime.now(datetime.UTC)
    times = (
        f"{key} = {(now + datetime.timedelta(hours=it)).isoformat()}\n" for key, it in hours_from_now.items()
    )
    write_atomically(root / "competition.toml", f"schema = 1\n{''.join(times)}{settings}\n")


def records_in(root):
    return sorted(root.glob("leaderboard/*/*/*.json"))
