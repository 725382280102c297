"""Bans and disqualifications."""

import threading
from collections.abc import Iterable

from django.db.models import QuerySet

from harness.service.contest import contest
from harness.service.models import Account, Job
from harness.service.queue import following
from harness.store.disqualified import Disqualification, read_disqualified, write_disqualified

Subject = tuple[str, str | None, str | None]
"""An author, a problem and a source's hash, as a Disqualification has them."""
_editing = threading.Lock()


def ban(accounts: QuerySet, reason: str) -> int:
    ids = list(accounts.values_list("pk", flat=True))
    Account.objects.filter(pk__in=ids).update(ban_reason=reason)
    following.cancel(Job.objects.filter(account__in=ids, reason=""))
    return len(ids)


def disqualify(new: Iterable[Disqualification]) -> None:
    """A new reason replaces the old."""
    with _editing:
        root = contest().root
        write_disqualified(root, {_subject(it): it for it in (*read_disqualified(root), *new)}.values())


def reinstate(subjects: Iterable[Subject]) -> None:
    with _editing:
        root, lifted = contest().root, set(subjects)
        write_disqualified(root, (it for it in read_disqualified(root) if _subject(it) not in lifted))


def _subject(it: Disqualification) -> Subject:
    return it.author, it.problem, it.source_sha256
