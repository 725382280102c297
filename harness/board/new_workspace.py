"""The files of a new contest workspace."""

import json
from pathlib import Path

import jinja2

from harness.board.competition import FILE
from harness.board.markdown import escaped
from harness.model.text import printable

_HERE = Path(__file__).resolve().parent


def workspace_files(name: str) -> dict[str, str]:
    """By path from the workspace."""
    name = " ".join(printable(name).split())
    loader = jinja2.FileSystemLoader(_HERE / "workspace_templates")
    templates = jinja2.Environment(
        loader=loader, keep_trailing_newline=True, undefined=jinja2.StrictUndefined
    )
    values = {"quoted_name": json.dumps(name, ensure_ascii=False), "markdown_name": escaped(name)}
    files = {path: templates.get_template(f"{path}.in").render(values) for path in (FILE, "README.md")}
    files[".gitignore"] = "__pycache__/\n.venv/\n/site/\n"
    files |= {f"{folder}/.gitkeep": "" for folder in ("problems", "submissions", "leaderboard")}
    workflows = sorted(_workflow_folder().glob("*.yml"))
    return files | {f".github/workflows/{path.name}": path.read_text("utf-8") for path in workflows}


def _workflow_folder() -> Path:
    in_wheel = _HERE.parent / "bundled_workflows"
    return in_wheel if in_wheel.is_dir() else _HERE.parent.parent / ".github" / "workflows"
