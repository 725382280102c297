"""What a branch changes, from git."""

import posixpath
from dataclasses import dataclass
from pathlib import Path

from harness.contest.store.arrival import git

_ABSENT, _FILE, _LINK, _SUBMODULE = "000000", "100644", "120000", "160000"


@dataclass(frozen=True, order=True)
class Change:
    path: str
    """Relative to the workspace. A path outside it starts with `../`."""
    mode: str
    """Git's file mode after the change."""

    @property
    def deleted(self) -> bool:
        return self.mode == _ABSENT

    @property
    def special_kind(self) -> str | None:
        return {_LINK: "a symbolic link", _SUBMODULE: "a submodule"}.get(self.mode)


def changes_since(root: Path, base: str) -> list[Change]:
    """All changes since the branch left `base`, committed or not. A rename is a deletion and an addition."""
    failure = f"--changed needs a git repository, and {root.resolve()} is not in one."
    top = Path(git(root, "rev-parse", "--show-toplevel", failure=failure).removesuffix("\n"))
    failure = f"git knows no commit '{base}'. Fetch it first."
    commit = git(top, "rev-parse", "--verify", "--end-of-options", f"{base}^{{commit}}", failure=failure)
    failure = f"'{base}' and HEAD share no history here. In a shallow clone, run `git fetch --unshallow`."
    fork = git(top, "merge-base", commit.strip(), "HEAD", failure=failure).strip()

    # HEAD is diffed as well as the working tree: an uncommitted edit could hide a change that will be merged.
    modes = [*_diff(top, fork, "HEAD"), *_diff(top, fork)]
    for path in git(top, "ls-files", "-z", "--others", "--exclude-standard").split("\0")[:-1]:
        modes.append((path, _LINK if (top / path).is_symlink() else _SUBMODULE if path[-1] == "/" else _FILE))
    workspace = root.resolve().relative_to(top.resolve()).as_posix()
    return sorted({Change(posixpath.relpath(f"/{path}", f"/{workspace}"), mode) for path, mode in modes})


def _diff(top: Path, *commits: str) -> list[tuple[str, str]]:
    # A .gitmodules in the change could otherwise hide a submodule.
    options = ("--raw", "-z", "--no-renames", "--no-relative", "--ignore-submodules=none")
    fields = git(top, "diff", *options, *commits, "--").split("\0")[:-1]
    return [(path, header.split()[1]) for header, path in zip(fields[::2], fields[1::2], strict=True)]
