"""The files of a new contest workspace."""

import contextlib
import importlib.metadata
import json
from pathlib import Path

from harness.core.tables import escaped
from harness.core.text import one_line, printable
from harness.starters import render

_PACKAGE = Path(__file__).resolve().parent.parent
# A bare package name would install whatever a registry has under that name. This address fails instead.
_UNKNOWN_URL = "git+https://example.invalid/put-the-harness-repository-here"
_CONSTRAINTS = (
    "# Pin library versions here, such as triton==3.7.1, to hold them still for the whole contest.\n"
)


def installed_from() -> str | None:
    """The URL that this harness was installed from, unless it is a path that other machines cannot reach."""
    with contextlib.suppress(importlib.metadata.PackageNotFoundError, ValueError, KeyError):
        origin = json.loads(
            importlib.metadata.distribution("kernel-harness").read_text("direct_url.json") or ""
        )
        if not origin["url"].startswith("file:"):
            vcs = origin.get("vcs_info")
            return f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}" if vcs else str(origin["url"])
    return None


def workspace_files(name: str, harness_url: str | None) -> dict[str, str]:
    """The text of each file, keyed by its path relative to the workspace."""
    name = one_line(name)
    values = {
        "markdown_name": escaped(name),
        "quoted_name": _toml_string(name),
        "quoted_requirement": _toml_string(f"kernel-harness @ {harness_url or _UNKNOWN_URL}"),
    }
    templated = ("competition.toml", "README.md", "pyproject.toml")
    files = {path: render(f"workspace/{path}", **values) for path in templated}
    files["constraints.txt"] = _CONSTRAINTS
    files[".gitignore"] = "__pycache__/\n*.egg-info/\n.venv/\n/build/\n/site/\n"
    files |= {f"{folder}/.gitkeep": "" for folder in ("problems", "submissions", "leaderboard")}
    workflows = sorted(_workflow_folder().glob("*.yml"))
    return files | {f".github/workflows/{path.name}": path.read_text("utf-8") for path in workflows}


def _toml_string(text: str) -> str:
    return json.dumps(printable(text), ensure_ascii=False)


def _workflow_folder() -> Path:
    in_wheel = _PACKAGE / "bundled_workflows"
    return in_wheel if in_wheel.is_dir() else _PACKAGE.parent / ".github" / "workflows"
