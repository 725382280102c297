"""Running entries of several files, from the API to the gate."""

import json
import shutil

import pytest
from support import DOUBLE_ENTRY, kh, write_problem

from harness.contest.board.index import read_leaderboard
from harness.contest.ci.changes import Change
from harness.contest.ci.entrant import trespasses
from harness.contest.ci.gate import Gate
from harness.contest.ci.reports import annotations
from harness.contest.store.record import read_record
from harness.core.entry import Entry, EntryPoint
from harness.core.options import Options
from harness.core.tasks import Compile, Evaluate
from harness.formats.catalog import describe

TRITON = """\
import torch, triton, triton.language as tl
from ..settings import BLOCK

@triton.jit
def twice(x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, 2 * tl.load(x + i, i < n), i < n)

def launch(x):
    assert x.is_cuda
    y = torch.empty_like(x)
    twice[(triton.cdiv(len(x), BLOCK),)](x, y, len(x), BLOCK)
    return y
"""
PACKAGE = {
    "submission.py": "from ops.gpu import launch\n\ndef custom_kernel(data):\n    return launch(*data)\n",
    "ops/settings.py": "BLOCK = 32\n",
    "ops/gpu/__init__.py": "from .twice import launch\n",
    "ops/gpu/twice.py": TRITON,
}
PLAIN = {"submission.py": "from k import custom_kernel\n", "k.py": DOUBLE_ENTRY}


@pytest.fixture(scope="module")
def double(tmp_path_factory):
    return describe(write_problem(tmp_path_factory.mktemp("problems") / "double"))


@pytest.fixture
def judged(backends, double):
    def run(files, entry_point=None, device="cpu"):
        entry = Entry.from_files(files, "folder", entry_point)
        return backends(device).run(Evaluate(double, entry, Options(mode="test")))

    return run


def write_folder(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def test_a_package_runs_and_its_faults_name_their_file(judged, backends, double):
    result = judged(PACKAGE)
    assert (result.verdict, result.language) == ("accepted", "triton"), result.message
    stray = judged(PACKAGE | {"ops/gpu/twice.py": TRITON.replace("i < n), i < n", "i < n), None")})
    assert "ops/gpu/twice.py, line 7: twice" in stray.message
    broken = Entry.from_files(PACKAGE | {"ops/gpu/twice.py": TRITON.replace("2 * tl", "two * tl")})
    report = backends("cpu").run(Compile(double, broken, Options()))
    assert (report.verdict, report.findings[0].file, report.findings[0].line) == (
        "compile_error",
        "ops/gpu/twice.py",
        7,
    )


@pytest.mark.parametrize(
    "imports", ["from src.factor import TWO", "from .factor import TWO", "from ..top import TWO"]
)
def test_a_named_entry_point_may_lie_in_a_subfolder_and_be_handed_its_output(judged, imports):
    files = {
        "src/main.py": f"{imports}\ndef run(x, out):\n    out.copy_(TWO * x)\n",
        **dict.fromkeys(("src/factor.py", "top.py"), "TWO = 2"),
    }
    result = judged(files, EntryPoint("run", "destination", "src/main.py"))
    assert result.accepted, result.message


def test_an_output_that_is_returned_but_not_written_is_wrong(judged):
    result = judged(
        {"k.py": "def run(x, out):\n    return 2 * x\n"}, EntryPoint("run", "destination", "k.py")
    )
    assert result.verdict == "wrong_answer" and "nan" in result.message.lower() + result.detail.lower()


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_cpp_beside_the_python_is_built_ahead_and_a_changed_header_is_seen(judged):
    files = {
        "submission.py": "import ctypes, pathlib\nfrom torch.utils.cpp_extension import load\n"
        "path = load('k', [str(pathlib.Path(__file__).parent / 'csrc/k.cpp')], is_python_module=False)\n"
        "def custom_kernel(data):\n    return data[0] * ctypes.CDLL(path).value()\n",
        "csrc/k.cpp": '#include "value.h"\nextern "C" int value() { return VALUE; }\n',
        "csrc/value.h": "const int VALUE = 2;\n",
    }
    result = judged(files)
    assert result.accepted and "Building the extension" not in result.log, result.message
    assert judged(files | {"csrc/value.h": "const int VALUE = 3;\n"}).verdict == "wrong_answer"
    broken = judged(files | {"csrc/value.h": "\nconst int VALUE = two;\n"})
    assert broken.verdict == "compile_error" and "csrc/value.h, line 2" in broken.message


def test_a_folder_is_submitted_ranked_and_stale_once_any_file_changes(tmp_path):
    write_problem(tmp_path / "problems" / "double")
    folder = write_folder(tmp_path / "mine", PLAIN)
    (folder / "link.py").symlink_to("k.py")
    submit = ("submit", "double", "mine/", "--author", "ada", "--device", "cpu")
    refused = kh(*submit, cwd=tmp_path)
    assert refused.returncode == 2 and "'link.py' is a link" in refused.stderr
    assert not (tmp_path / "submissions").exists() and not (tmp_path / "leaderboard").exists()

    (folder / "link.py").unlink()
    assert kh(*submit, cwd=tmp_path).returncode == 0
    record = read_record(*tmp_path.glob("leaderboard/double/*/*.json"))
    assert (record.files, record.submission) == (PLAIN, "submissions/double/ada/mine")
    assert [(row.rank, row.stale) for row in read_leaderboard(tmp_path).boards[0].rows] == [(1, False)]

    (tmp_path / record.submission / "k.py").write_text(DOUBLE_ENTRY + "# Changed.\n")
    assert read_leaderboard(tmp_path).boards[0].rows[0].stale
    done = kh("rejudge", "--device", "cpu", "--json", cwd=tmp_path)
    assert done.returncode == 0 and "accepted" in json.dumps(json.loads(done.stdout))
    assert not read_leaderboard(tmp_path).boards[0].rows[0].stale


def test_the_gate_checks_a_folder_when_any_of_its_files_changes(tmp_path, backends):
    write_problem(tmp_path / "problems" / "double")
    own = tmp_path / "submissions/double/ada"
    write_folder(own / "good", PLAIN)
    write_folder(own / "untouched", PLAIN)
    write_folder(own / "patches", PLAIN | {"k.py": f"import time\ntime.time = int\n{DOUBLE_ENTRY}"})
    write_folder(own / "headless", {"k.py": DOUBLE_ENTRY, "more.py": ""})
    changes = [
        Change(f"submissions/double/ada/{name}/k.py", "100644") for name in ("good", "patches", "headless")
    ]
    gate = Gate(tmp_path, backends("cpu"), Options())
    checks = {check.path.rpartition("/")[2]: check for check in gate.run(changes)}
    assert {name: it.status == "passed" for name, it in checks.items()} == {
        "good": True,
        "patches": False,
        "headless": False,
    }
    assert "no entry point" in checks["headless"].message
    assert next(annotations(checks["patches"])).startswith(
        "::error file=submissions/double/ada/patches/k.py,line=2,"
    )

    hidden = Change("submissions/double/ada/good/.gitattributes", "100644")
    assert [it.path for it in trespasses(tmp_path, [*changes, hidden], "ada")] == [
        changes[2].path,
        hidden.path,
    ]


def test_in_a_batch_a_bad_folder_is_the_entrys_fault(tmp_path):
    write_problem(tmp_path / "problems" / "double")
    folders = {"good": PLAIN, "headless": {"k.py": DOUBLE_ENTRY}}
    jobs = [{"id": name, "problem": "double", "submission": name} for name in folders]
    write_folder(tmp_path, {"jobs.jsonl": "\n".join(map(json.dumps, jobs))})
    for name, files in folders.items():
        write_folder(tmp_path / name, files)
    kh("batch", "jobs.jsonl", "--out", "out.jsonl", "--mode", "test", "--device", "cpu", cwd=tmp_path)
    results = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert {it["id"]: it["verdict"] for it in results} == {"good": "accepted", "headless": "compile_error"}
