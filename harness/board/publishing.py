"""What of a workspace may go into a static site."""

from typing import NamedTuple

from harness.board.boards import Leaderboard, is_chosen
from harness.board.live import LiveBoards
from harness.board.posed import posed_problems
from harness.schema.problem import Problem
from harness.schema.timestamps import now


class Published(NamedTuple):
    leaderboard: Leaderboard
    problems: dict[str, Problem]
    with_sources: bool


def published(leaderboard: Leaderboard) -> Published:
    """All of it, unless a server is holding its contest. Then only what the server shows to a stranger."""
    root, rules, moment = leaderboard.root, leaderboard.competition, now()
    if root is None:
        return Published(leaderboard, {}, True)
    problems = {
        name: it for name, it in posed_problems(root, rules).items() if is_chosen(name, leaderboard.chosen)
    }
    is_hosted = bool(rules.start or rules.freeze) or (root / ".kh" / "service").is_dir()
    if not is_hosted or (rules.is_late(moment) and not rules.is_frozen(moment)):
        return Published(leaderboard, problems, True)
    if not rules.has_started(moment):
        return Published(Leaderboard(rules, (), ()), {}, False)
    snapshot = LiveBoards(root).current(rules.freeze if rules.is_frozen(moment) else None)
    return Published(snapshot.leaderboard.only(leaderboard.chosen), problems, False)
