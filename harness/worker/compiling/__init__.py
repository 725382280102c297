"""The worker for `kh compile`: an entry believes that it is on a GPU, and its kernels are only compiled."""
