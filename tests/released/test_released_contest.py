"""A GPU contest that ended under release 0.2.0. Its problems and its timing method have changed since."""

import json
import shutil

from released_support import FIXTURES, assert_keeps_values
from support import json_lines, kh

FINISHED = FIXTURES / "finished"


def test_its_standings_do_not_move(tmp_path):
    root = shutil.copytree(FINISHED / "workspace", tmp_path / "workspace")
    finished = kh("leaderboard", "--all", "--json", cwd=root)
    assert_keeps_values(json_lines(finished), [json.loads((FINISHED / "leaderboard.json").read_bytes())])
    assert "--all" in finished.stderr

    assert kh("leaderboard", "--html", "site", cwd=root).returncode == 0
    pages = [path.read_text() for path in (root / "site").rglob("*.html")]
    assert "21.01" in (root / "site" / "index.html").read_text()
    assert not any("tag stale" in page for page in pages)
