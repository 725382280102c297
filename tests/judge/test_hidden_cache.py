from support import write_problem

REMEMBERS = """
import os, pathlib
note = pathlib.Path(os.environ["TRITON_CACHE_DIR"], "note")
print("remembered" if note.exists() else "blank")
note.parent.mkdir(parents=True, exist_ok=True)
note.touch()
def custom_kernel(data):
    return 2 * data[0]
"""


def test_a_stranger_keeps_nothing_from_a_run_with_hidden_cases(judge, tmp_path):
    problem, entry = write_problem(tmp_path / "p"), f"# {tmp_path}{REMEMBERS}"
    modes = ("leaderboard", "leaderboard", "test", "test")
    results = [judge(entry, problem, mode=it, require_sandbox=True, static_checks=False) for it in modes]
    assert [it.log.strip() for it in results] == ["blank", "blank", "blank", "remembered"], results[0].message
