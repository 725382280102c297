"""Files: damaged records, the cache, names, and writers that meet or are killed."""

import dataclasses
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from board_support import Contest
from markdown_it import MarkdownIt
from support import REPO

from harness.contest.board import runs, summaries
from harness.contest.board.index import read_leaderboard
from harness.contest.store.names import checked_name
from harness.contest.store.record import Record
from harness.core import result
from harness.core.entry import Entry
from harness.core.errors import UsageError

NAN = float("nan")


@pytest.fixture
def contest(tmp_path):
    return Contest(tmp_path)


@pytest.mark.parametrize(
    ("key", "value", "reason"),
    [
        ("schema", 2, "format version is 2"),
        ("score_us", NAN, "not a positive time"),
        ("score_us", -1, "not a positive time"),
        ("score_us", 1.0, "outside its interval"),
        ("score_us", None, "holds no time"),
        ("interval_us", None, "holds no time"),
        ("score_us", "fast", "Expected `float | null`, got `str` - at `$.score_us`"),
        ("floor_us", float("inf"), "floor_us"),
        ("escape_hatch_percent", NAN, "percentage"),
        ("cases", [], "holds no time"),
        ("cases.0.timing.samples_us", [], "samples"),
        ("cases.0.timing.samples_us", [5.0, NAN], "samples"),
        ("cases.0.timing.samples_us", [50.0], "outside its samples"),
        ("cases.0.timing", None, "geometric mean"),
        ("source", "other", "does not match"),
        ("source", "\ud800", "surrogates"),
        ("author", "\x1b[2J", "control character"),
        ("created_at", "yesterday", "created_at"),
        ("submitted_at", "0001-01-01T00:00+10:00", "submitted_at"),
        ("environment.device", "", "no device"),
        ("problem", "other", "another problem"),
        (None, b'{"schema": 1, "pro', "not JSON"),
        (None, b"\xff\x00\xfe", "not JSON"),
        pytest.param(None, b"[" * 100_000, "not JSON", id="nested"),
        (None, b"[]", "no format version"),
    ],
)
def test_a_damaged_record_is_named_skipped_and_kept(contest, key, value, reason):
    contest.add("sound", 20.0)
    path = contest.add("damaged", 10.0)
    if key:
        holder = fields = json.loads(path.read_text())
        *parents, last = key.split(".")
        for parent in parents:
            holder = holder[int(parent) if parent.isdigit() else parent]
        holder[last] = value
        value = json.dumps(fields).encode()
    path.write_bytes(value)
    (warning,) = read_leaderboard(contest.root).warnings
    assert str(path) in warning and reason in warning.replace(str(path), "")
    assert contest.places() == [("sound", 1)]
    assert path.read_bytes() == value


def test_a_record_of_the_harnesss_own_failure_does_not_unrank_an_entry(contest):
    contest.add("a", 10.0)
    contest.add("a", None, verdict=result.Verdict.HARNESS_ERROR)
    (warning,) = read_leaderboard(contest.root).warnings
    assert "says nothing of the entry" in warning
    assert contest.places() == [("a", 1)]


def test_an_entry_that_was_added_by_hand_is_replaced_only_by_another_source(contest):
    by_hand = contest.root / "submissions" / "double" / "team a" / "k.py"
    by_hand.parent.mkdir(parents=True)
    by_hand.write_bytes(b"old\r\n")
    contest.add("team a", 10.0, source="old\n")
    assert by_hand.read_bytes() == b"old\r\n" and not list(contest.root.glob(".kh/replaced"))
    contest.add("team a", 10.0, source="new\n")
    assert list(contest.root.glob("submissions/*/*/*")) == [by_hand] and by_hand.read_text() == "new\n"
    assert [path.read_bytes() for path in contest.root.glob(".kh/replaced/*/*/*")] == [b"old\r\n"]
    assert (contest.root / ".kh" / ".gitignore").read_text() == "*\n"


def test_the_cache_spares_decoding_and_never_hides_a_change(contest, monkeypatch):
    monkeypatch.setattr(summaries, "SETTLED_NS", 0)
    monkeypatch.setenv("KH_CACHE_DIR", str(contest.root / "cache"))
    path, decoded, read_record = contest.add("a", 10.0), [], runs.read_record
    monkeypatch.setattr(runs, "read_record", lambda path: decoded.append(path) or read_record(path))
    assert contest.rows() == contest.rows() and len(decoded) == 1
    for cache in (contest.root / "cache" / "boards").iterdir():
        cache.write_bytes(cache.read_bytes().replace(b"10.0", b"11.0"))
    assert contest.rows()[0].score_us == 10
    before = path.stat()
    path.write_text(path.read_text().replace('"triton"', '"helion"'))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert contest.rows()[0].language == "helion"
    monkeypatch.setenv("KH_CACHE_DIR", str(path / "cannot be made"))
    assert contest.places() == [("a", 1)]


def test_the_table_loads_nothing_heavy(contest):
    contest.add("a", 10.0)
    command = [sys.executable, "-X", "importtime", "-m", "harness", "leaderboard", "--root", contest.root]
    finished = subprocess.run(command, cwd=REPO, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in finished.stderr.splitlines()}
    assert "10.00" in finished.stdout and "click" in loaded
    assert not loaded & {"torch", "numpy", "jinja2", "filelock"}


@pytest.mark.parametrize(
    "name", ["李雷", "[red]x", "a|b`c`*d* _e_", "<img src=x>", "![a](b) &amp; $x$", "-rf", ".git", "%2e%2e"]
)
def test_names_stay_text(contest, name):
    contest.add(checked_name(name, "author"), 10.0, name)
    (entry,) = contest.store.entries("double")
    assert (entry.author, entry.name) == (name, name)
    assert entry.path.resolve().parent.parent == contest.root / "submissions" / "double"
    assert contest.run("leaderboard", "double").stdout.count(name) == 2
    tokens = MarkdownIt().enable("table").parse(contest.run("leaderboard", "double", "--markdown").stdout)
    cells = [[(it.type, it.content) for it in token.children] for token in tokens if token.children]
    assert cells.count([("text", name)]) == 2


def test_markdown_mentions_and_links_nobody(contest):
    contest.add("@all #1 www.example.org", 10.0)
    shown = contest.run("leaderboard", "--markdown").stdout
    assert "example" in shown and not any(live in shown for live in ("@all", "#1", "www.example"))


@pytest.mark.parametrize("name", ["..", "../x", "/etc", "a\\b", " ", "a\nb", "x" * 65])
def test_names_that_are_refused(name):
    with pytest.raises(UsageError):
        checked_name(name, "author")


@pytest.mark.parametrize(("author", "name"), [("ADA", "other"), ("Ada", "FAST")])
def test_names_that_differ_only_by_case_are_refused(contest, author, name):
    contest.add("Ada", 10.0, "fast")
    with pytest.raises(UsageError, match="only by case"):
        contest.store.replace_source("double", author, name, Entry.from_text("new\n", "x.py"))


def test_writers_that_meet_lose_no_source(contest):
    def save(number):
        contest.store.replace_source("double", "a", "k", Entry.from_text(f"# {number}\n", "k.py"))

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(save, range(16)))
    files = [*contest.root.glob(".kh/replaced/double/a/*.py"), contest.store.source_path("double", "a", "k")]
    assert sorted(path.read_text() for path in files) == sorted(f"# {number}\n" for number in range(16))


def test_a_kill_while_writing_damages_nothing(contest):
    contest.add("a", 10.0)
    script = (
        "import os, pathlib, sys; from harness.contest.store.workspace import Store; "
        "from harness.core.entry import Entry; "
        "replace = os.replace; "
        "os.replace = lambda a, b: os.kill(os.getpid(), 9) if b.name == 'k.py' else replace(a, b); "
        "Store(pathlib.Path(sys.argv[1])).replace_source('double', 'a', 'k', Entry.from_text('new', 'k.py'))"
    )
    assert (
        subprocess.run([sys.executable, "-c", script, contest.root], cwd=REPO).returncode == -signal.SIGKILL
    )
    contest.add("b", 20.0)
    assert contest.places() == [("a", 1), ("b", 2)]
    assert len(contest.store.entries("double")) == 2


def test_the_manual_has_every_field():
    manual = (REPO / "docs" / "records.md").read_text()
    kinds = [Record, *(kind for kind in vars(result).values() if dataclasses.is_dataclass(kind))]
    kinds = set(kinds) - {result.Observation, result.CallChoice}
    fields = {field.name for kind in kinds for field in dataclasses.fields(kind)}
    assert {name for name in fields if f"`{name}`" not in manual} == set()
