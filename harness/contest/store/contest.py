"""A snapshot of a workspace's contest settings, used by the pages, boards, queue and commands."""

import dataclasses
import os
from dataclasses import dataclass, field
from pathlib import Path

from harness.contest.store.competition import (
    FILE,
    Competition,
    Hosting,
    competition_in,
    hosting_in,
    read_settings,
)
from harness.contest.store.disqualified import read_disqualified
from harness.contest.store.problems import Problems
from harness.core.errors import UsageError


@dataclass(frozen=True)
class Contest:
    root: Path
    competition: Competition
    hosting: Hosting
    problems: Problems = field(compare=False)
    settings_keys: frozenset[str] = frozenset()
    """The keys that competition.toml sets."""
    mistakes: tuple[str, ...] = ()
    """The error in each broken settings file. That file's last valid contents stay in force."""
    sound_at: str | None = None
    """While there are mistakes: the last time at which there were none."""

    @property
    def faults(self) -> list[str]:
        """A message for the organiser about each broken file and its consequences."""
        settings = "The earlier settings still hold, and nothing more is made public until it is mended."
        problems = self.problems.broken.items()
        return [
            *(f"{mistake} {settings}" for mistake in self.mistakes),
            *(f"{error} The jobs for '{name}' wait until it is mended." for name, error in problems),
        ]

    def has_started(self, moment: str) -> bool:
        return self.competition.start is None or self._held(moment) >= self.competition.start

    def is_frozen(self, moment: str) -> bool:
        freeze = self.competition.freeze
        return freeze is not None and freeze <= moment and not self._has_ended(moment)

    def is_over(self, moment: str) -> bool:
        """Whether sources are public."""
        return self.competition.deadline is not None and self._has_ended(moment)

    def _has_ended(self, moment: str) -> bool:
        end = self.competition.unfreeze or self.competition.deadline
        return end is not None and self._held(moment) > end

    def _held(self, moment: str) -> str:
        """While the settings are broken, time stands still, since the edit may be meant to delay a reveal."""
        return min(moment, self.sound_at or moment)


def read_contest(root: Path, last: Contest | None = None, last_seen_at: str | None = None) -> Contest:
    """A mistake in a settings file raises UsageError, unless there is a `last` Contest to fall back on."""
    mistakes = []
    try:
        if last and last.settings_keys and not os.path.lexists(root / FILE):
            raise UsageError(f"{root / FILE} is missing.")
        settings = read_settings(root)
        competition, hosting, keys = (
            competition_in(settings),
            hosting_in(settings),
            frozenset(settings.values),
        )
    except UsageError as error:
        if last is None:
            raise
        competition, hosting, keys = last.competition, last.hosting, last.settings_keys
        mistakes.append(str(error))
    try:
        disqualified = read_disqualified(root)
    except UsageError as error:
        if last is None:
            raise
        disqualified = last.competition.disqualified
        mistakes.append(str(error))
    competition = dataclasses.replace(competition, disqualified=disqualified)
    problems = Problems(root, competition.problems, last.problems.offered if last else {})
    sound_at = (last.sound_at or last_seen_at) if last and mistakes else None
    return Contest(root, competition, hosting, problems, keys, tuple(mistakes), sound_at)
