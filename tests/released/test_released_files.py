"""Files that release 0.1.0 wrote, or could open, still open and keep their hashes."""

import codecs
import dataclasses
import json

import pytest
from released_support import FIXTURES, WORKSPACE, assert_keeps_values, copy_of_workspace, printed
from support import json_lines, kh

import harness
from harness.run.tuning.tuner import Journal

# It has no custom_kernel, so the static checks refuse it and no judge has to start.
SOURCE = "# café\nanswer = 42\n"
PLAIN = "a82f4bef6fb33aef5c3cb2c591954411f28bcf225ee4e7a88e4f7c94313df104"
WITH_CODING = "345dc8a43e013a4e9301b76ec75136db4f61d5146847637e84878cdbb9c8cf27"
SOURCES = {
    "UTF-8": (SOURCE.encode(), PLAIN),
    "BOM": (SOURCE.encode("utf-8-sig"), PLAIN),
    "CRLF": (SOURCE.replace("\n", "\r\n").encode(), PLAIN),
    "CR": (SOURCE.replace("\n", "\r").encode(), PLAIN),
    "UTF-16 LE": (codecs.BOM_UTF16_LE + SOURCE.replace("\n", "\r\n").encode("utf-16-le"), PLAIN),
    "UTF-16 BE": (codecs.BOM_UTF16_BE + SOURCE.encode("utf-16-be"), PLAIN),
    "two BOMs": (codecs.BOM_UTF8 + SOURCE.encode("utf-8-sig"), PLAIN),
    "no last newline": (
        SOURCE.rstrip().encode(),
        "336285f1b650af8f0864a929abe888f3d847d7bb353c7cf77804fd31d46b7440",
    ),
    "latin-1": (f"# coding: latin-1\n{SOURCE}".encode("latin-1"), WITH_CODING),
    "latin-1 on line 2": (
        f"#!/bin/python\n# -*- coding: latin-1 -*-\n{SOURCE}".encode("latin-1"),
        "5601074793fb7a14ad3842511571c938edfe099a96904ada8e395b859134b769",
    ),
    "unknown coding": (f"# coding: no-such-codec\n{SOURCE}".encode(), WITH_CODING),
    "BOM against the coding": (f"# coding: latin-1\n{SOURCE}".encode("utf-8-sig"), WITH_CODING),
    "UTF-16 against the coding": (f"# coding: latin-1\n{SOURCE}".encode("utf-16"), WITH_CODING),
}
WAYS_TO_SAVE = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "UTF-16 LE": lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
    "UTF-16 BE": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
}


@pytest.fixture(params=["as written", *WAYS_TO_SAVE])
def root(request, tmp_path):
    """The workspace, with every file that people edit saved in one of the ways that editors do."""
    root = copy_of_workspace(tmp_path)
    if save := WAYS_TO_SAVE.get(request.param):
        edited = [root / "competition.toml", root / "jobs.jsonl"]
        edited += [
            path for name in ("problems", "submissions", "entries") for path in (root / name).rglob("*")
        ]
        # The release does not recognise a KernelBench problem that is saved in the other ways.
        edited += (root / "outside").rglob("*.py") if request.param in ("BOM", "CRLF") else ()
        for path in edited:
            if path.is_file():
                path.write_bytes(save(path.read_text("utf-8")))
    return root


def test_every_record_is_on_the_board_and_fresh_unless_a_gpu_timed_it(root):
    finished = kh("leaderboard", "--all", "--shapes", "--json", cwd=root)
    assert (finished.returncode, finished.stderr) == (0, "")
    (released,) = printed("leaderboard")
    # A GPU's times are no longer comparable with that release's, so such an entry waits for a rejudge.
    (on_gpu,) = released["boards"][-1]["entries"]
    on_gpu |= {"rank": None, "stale": True, "status": "stale", "reason": "the timing method has changed"}
    released["standings"] = [it for it in released["standings"] if it["device"].startswith("CPU")]
    assert_keeps_values(json_lines(finished), [released])
    entries = [entry for board in json.loads(finished.stdout)["boards"] for entry in board["entries"]]
    assert [entry["stale"] for entry in entries] == [False] * 5 + [True]


def test_the_batch_resumes_and_judges_nothing(root):
    finished = kh("batch", "jobs.jsonl", "--out", "results.jsonl", "--device", "cpu", "--json", cwd=root)
    # A changed hash of an entry or a problem would bring a warning.
    assert (finished.returncode, finished.stderr) == (1, "")
    assert_keeps_values(json_lines(finished), printed("batch_resumed"))
    assert json.loads(finished.stdout)["resumed"] == 4
    assert (root / "results.jsonl").read_bytes() == (WORKSPACE / "results.jsonl").read_bytes()


@pytest.mark.parametrize(("raw", "sha256"), SOURCES.values(), ids=SOURCES)
def test_a_source_keeps_its_hash(raw, sha256, tmp_path):
    (tmp_path / "entry.py").write_bytes(raw)
    result = harness.evaluate("double", tmp_path / "entry.py", device="cpu", root=WORKSPACE)
    assert result.source_sha256 == sha256


@pytest.mark.parametrize(
    ("text", "sha256"),
    [
        ("\ufeff" + SOURCE.replace("\n", "\r\n"), PLAIN),
        (SOURCE.replace("\n", "\r"), PLAIN),
        (f"# coding: latin-1\n{SOURCE}", WITH_CODING),
    ],
    ids=["BOM and CRLF", "CR", "latin-1"],
)
def test_a_source_given_as_text_keeps_its_hash(text, sha256):
    assert harness.evaluate("double", source=text, device="cpu", root=WORKSPACE).source_sha256 == sha256


def test_the_tuning_journal_opens_whole(monkeypatch):
    monkeypatch.setenv("KH_CACHE_DIR", str(FIXTURES / "cache"))
    (path,) = (FIXTURES / "cache" / "tuning").iterdir()
    replaced, kept, failed = json.loads(path.read_bytes())
    outcomes = Journal("5" * 64, "9" * 64, "GPU-0").outcomes
    # A shape that failed is tried again.
    assert failed["failed"] and list(outcomes) == ["N=4096", "N=64"]
    read = json.loads(json.dumps(list(map(dataclasses.asdict, outcomes.values()))))
    assert_keeps_values(read, [replaced, kept])
