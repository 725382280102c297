"""What a branch changes, from git, and which of those changes an entrant may make."""

import posixpath
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from harness.contest.ci.checks import GateCheck, refused_file
from harness.contest.store.arrival import git
from harness.contest.store.entry_forms import folder_name
from harness.contest.store.names import checked_name, name_of_part, path_part
from harness.core.entry import WHERE_TO_START, has_entry_file
from harness.core.entry_files import is_left_out
from harness.core.errors import UsageError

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


def trespasses(root: Path, changes: Iterable[Change], entrant: str) -> list[GateCheck]:
    """An entrant's pull request may touch only plain files in their own folders."""
    folder = path_part(checked_name(entrant, "entrant"))
    reasons = {change.path: reason for change in changes if (reason := _why_refused(root, change, folder))}
    return [refused_file(path, reason) for path, reason in reasons.items()]


def _why_refused(root: Path, change: Change, folder: str) -> str | None:
    parts = change.path.split("/")
    if len(parts) < 4 or parts[0] != "submissions" or parts[2] != folder:
        act = "deletes" if change.deleted else "writes"
        hint = " Use `kh submit --no-record`." if parts[0] == "leaderboard" else ""
        return f"The change {act} this, but may touch only files in submissions/PROBLEM/{folder}/.{hint}"
    if change.deleted:
        return None
    if change.special_kind:
        return f"This is {change.special_kind}. Commit the entry as a plain file."
    # Any other kind of file could change how a tool behaves, as .gitattributes does.
    if len(parts) > 4:
        if is_left_out("/".join(parts[3:])):
            return "Hidden files and __pycache__ are no part of an entry. Remove this from the change."
        if not has_entry_file(root.joinpath(*parts[:4])):
            return f"The folder {parts[3]} has no entry point. {WHERE_TO_START}"
        return _why_misspelt("folder", parts[3], "", folder_name)
    stem, _, suffix = parts[3].rpartition(".")
    if suffix not in ("py", "cu", "md"):
        return "An entrant's folder holds only entries (.py, .cu or folders) and notes (.md)."
    return _why_misspelt("file", stem, f".{suffix}", path_part)


def _why_misspelt(kind: str, stem: str, suffix: str, spell: Callable[[str], str]) -> str | None:
    try:
        spelled = spell(checked_name(name_of_part(stem), "entry's name"))
    except UsageError as error:
        return str(error)
    return None if spelled == stem else f"Name this {kind} {spelled}{suffix}, as `kh submit` would."
