"""A judge and leaderboard for GPU kernels. Only the names in `__all__` are a stable API."""
