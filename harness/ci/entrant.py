"""What an entrant's pull request may touch: plain files in their own folders."""

from collections.abc import Iterable

from harness.ci.changes import Change
from harness.ci.report import GateCheck, refused_file
from harness.schema.errors import UsageError
from harness.store.names import checked_name, name_of_part, path_part


def trespasses(changes: Iterable[Change], entrant: str) -> list[GateCheck]:
    folder = path_part(checked_name(entrant, "entrant"))
    reasons = {change.path: reason for change in changes if (reason := _why_refused(change, folder))}
    return [refused_file(path, reason) for path, reason in reasons.items()]


def _why_refused(change: Change, folder: str) -> str | None:
    parts = change.path.split("/")
    if len(parts) < 4 or parts[0] != "submissions" or parts[2] != folder:
        act = "deletes" if change.deleted else "writes"
        hint = " Use `kh submit --no-record`." if parts[0] == "leaderboard" else ""
        return f"The change {act} this, but may touch only files in submissions/PROBLEM/{folder}/.{hint}"
    if change.deleted:
        return None
    if change.special_kind:
        return f"This is {change.special_kind}. Commit the entry as a plain file."
    stem, _, suffix = parts[3].rpartition(".")
    # Any other kind of file could change how a tool behaves, as .gitattributes does.
    if len(parts) > 4 or suffix not in ("py", "md"):
        return "An entrant's folder holds only entries (.py) and notes (.md), and no folders."
    try:
        spelled = path_part(checked_name(name_of_part(stem), "entry's name"))
    except UsageError as error:
        return str(error)
    return None if spelled == stem else f"Name this file {spelled}.{suffix}, as `kh submit` would."
