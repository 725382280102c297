"""What the templates know of a contest, whether they are written to files or served."""

import base64
import functools
import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from markupsafe import Markup

from harness.contest.board.boards import Board, Leaderboard
from harness.contest.board.history import Lead
from harness.contest.board.rows import Row
from harness.contest.board.standings import Standing, Standings, overall_standings
from harness.contest.store.competition import Competition
from harness.contest.store.names import slug
from harness.core.problem import Problem


class Links:
    """The addresses of the static site's pages. A server has its own."""

    def home(self) -> str:
        return "index.html"

    def problem(self, name: str) -> str:
        return _file_name("problem", name, name)

    def author(self, name: str) -> str:
        return _file_name("author", name, name)

    def entry(self, board: Board, row: Row) -> str:
        return _file_name("entry", f"{row.author} {row.name}", board.title, row.author, row.name)

    def download(self, board: Board, row: Row, file_name: str, text: str) -> str:
        """A data: URL, so that the folder holds only pages, which can later be recognised as ours."""
        return f"data:application/octet-stream;base64,{base64.b64encode(text.encode()).decode()}"


@dataclass(frozen=True)
class Site:
    leaderboard: Leaderboard
    offered: Mapping[str, Problem]
    links: Links
    overview_drawings: dict[object, str] = field(default_factory=dict, compare=False, repr=False)

    @property
    def competition(self) -> Competition:
        return self.leaderboard.competition

    @functools.cached_property
    def boards(self) -> dict[str, list[Board]]:
        """Each problem's boards, the main one first. A problem that nobody has entered has none."""
        found: dict[str, list[Board]] = {name: [] for name in self.offered}
        for board in self.leaderboard.boards:
            found.setdefault(board.problem, []).append(board)
        return found

    @functools.cached_property
    def standings(self) -> list[Standings]:
        return overall_standings(self.leaderboard)

    @functools.cached_property
    def authors(self) -> set[str]:
        return {author for board in self.leaderboard.boards for author in board.by_author}

    def drawn_once(self, board: Board | None, own_author: str | None, caller: Callable[[], Markup]) -> Markup:
        """Cache a board's HTML (with None, the overview's), then highlight the reader's own rows."""
        drawings, key = board.drawings if board else self.overview_drawings, type(self.links)
        if key not in drawings:
            drawings[key] = caller()
        row = Markup('<tr data-author="{}"').format(own_author or "")
        return Markup(drawings[key]).replace(row, row + " data-own")

    def problem(self, name: str) -> Problem | None:
        loaded = (board.current for board in self.boards[name] if board.current)
        return self.offered.get(name) or next(loaded, None)

    def placings(self, author: str) -> list[tuple[Standings, Standing]]:
        return [(table, it) for table in self.standings for it in table.authors if it.author == author]

    def latest_leads(self, count: int) -> list[tuple[Board, Lead]]:
        main = (boards[0] for boards in self.boards.values() if boards)
        leads = [(board, lead) for board in main for lead in board.history.new_bests[-count:]]
        return sorted(leads, key=lambda it: it[1].since, reverse=True)[:count]


def _file_name(kind: str, readable: str, *identity: str) -> str:
    """The hash separates names that would collide as slugs, or on a case-insensitive file system."""
    return f"{kind}-{slug(readable)}-{hashlib.sha256(ascii(identity).encode()).hexdigest()[:12]}.html"
