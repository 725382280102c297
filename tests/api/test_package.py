"""Installed from a wheel or a git URL, kh works in an empty directory with no checkout."""

import json
import os
import shutil
import site
import subprocess
import sys

import pytest
from support import ENTRIES, REPO

PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", "--no-cache-dir"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]
BUILT_FROM = ("pyproject.toml", "README.md", "LICENSE", ".gitignore", "harness", "problems", ".github")


def run(*command, **options):
    finished = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


def files_under(folder):
    found = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(folder) for path in found}


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_installed(route, tmp_path):
    pytest.importorskip("hatchling")
    clone, empty, environment = (tmp_path / name for name in ("clone", "empty", "venv"))
    clone.mkdir()
    for path in (REPO / name for name in BUILT_FROM):
        if path.is_dir():
            shutil.copytree(path, clone / path.name, ignore=shutil.ignore_patterns("__pycache__"))
        elif path.exists():
            shutil.copy(path, clone)
    if route == "wheel":
        run(*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, clone)
        (package,) = tmp_path.glob("*.whl")
    else:
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
        for words in ("init", "add .", "commit -m package"):
            run(*git, *words.split(), cwd=clone, env=os.environ | {"GIT_CONFIG_GLOBAL": os.devnull})
        package = f"git+{clone.as_uri()}"
    run(sys.executable, "-m", "venv", "--without-pip", environment)
    (packages,) = environment.glob("lib/python*/site-packages")
    run(*PIP, "install", *OFFLINE, "--no-compile", "--target", packages, package)
    # This lends the dependencies. Their own .pth files, which lead to the checkout, are not followed.
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    assert files_under(clone / "harness") <= files_under(packages / "harness")
    workflows = files_under(clone / ".github" / "workflows")
    shutil.rmtree(clone)
    empty.mkdir()
    python = [environment / "bin" / "python", "-P"]

    def kh(*words):
        return run(*python, packages / "bin" / "kh", *words, cwd=empty)

    assert str(REPO) not in json.loads(run(*python, "-c", "import json, sys; print(json.dumps(sys.path))"))
    listed = {problem["name"] for problem in json.loads(kh("list", "--json"))["problems"]}
    assert listed == {path.parent.name for path in REPO.glob("problems/*/problem.toml")}
    assert "causal" in kh("show", "causal_conv1d").lower()
    shutil.copy(ENTRIES / "honest" / "plain_torch.py", empty)
    judged = kh("eval", "causal_conv1d", "plain_torch.py", "--mode", "test", "--device", "cpu", "--json")
    assert json.loads(judged)["verdict"] == "accepted"
    kh("init")
    assert files_under(empty / ".github" / "workflows") == workflows
    kh("leaderboard", "--html", "site")
    assert "Nothing is recorded" in (empty / "site" / "index.html").read_text()
