"""The user's side of an evaluation: lint it, hand it to a judge, and stamp the result."""
