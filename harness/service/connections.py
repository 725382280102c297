"""Sharing the interpreter and the database's connections between hundreds of threads."""

import threading

from django.db import connection

_LONGEST_QUEUE_S = 2.0
_polling = threading.Lock()
_thread = threading.local()


def queue_behind_other_polls() -> None:
    """After a restart hundreds of polls come at once. Taken one at a time, they hold up no other request."""
    _thread.is_polling = _polling.acquire(timeout=_LONGEST_QUEUE_S)


def let_next_poll_in() -> None:
    if vars(_thread).pop("is_polling", False):
        _polling.release()


def lend_connection() -> None:
    """Call before a long wait. PostgreSQL's connections are scarce. SQLite's are kept: they open slowly."""
    let_next_poll_in()
    if connection.vendor == "postgresql":
        connection.close()
