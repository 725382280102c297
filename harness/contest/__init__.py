"""Running a contest by pull request: the gate."""
