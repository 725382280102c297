"""What an entrant's pull request may touch: plain files in their own folders."""

from collections.abc import Callable, Iterable
from pathlib import Path

from harness.contest.ci.changes import Change
from harness.contest.ci.checks import GateCheck, refused_file
from harness.contest.store.entry_forms import folder_name
from harness.contest.store.names import checked_name, name_of_part, path_part
from harness.core.entry import WHERE_TO_START, has_entry_file
from harness.core.entry_files import is_left_out
from harness.core.errors import UsageError


def trespasses(root: Path, changes: Iterable[Change], entrant: str) -> list[GateCheck]:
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
