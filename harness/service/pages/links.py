"""The addresses of the boards' pages on a server."""

import functools
import hashlib

from django.urls import reverse
from django.utils.http import urlencode

from harness.contest.board.boards import Board
from harness.contest.board.rows import Row
from harness.contest.site.site import Links
from harness.contest.store.names import slug


@functools.lru_cache(maxsize=1 << 14)
def url(route: str, *parts: str | int) -> str:
    """Cached, because Django is slow to build an address and a board has hundreds."""
    return str(reverse(route, args=parts))


def board_key(board: Board) -> str:
    return f"{slug(board.problem)}-{hashlib.sha256(ascii(board.title).encode()).hexdigest()[:8]}"


class ServerLinks(Links):
    """The addresses of the boards' pages on a server."""

    def home(self) -> str:
        return url("home")

    def problem(self, name: str) -> str:
        return url("problem", name)

    def author(self, name: str) -> str:
        return url("author", name)

    def entry(self, board: Board, row: Row) -> str:
        return url("entry", board_key(board), row.author, row.name)

    def download(self, board: Board, row: Row, file_name: str, text: str) -> str:
        return f"{url('download', board_key(board), row.author, row.name)}?{urlencode({'file': file_name})}"
