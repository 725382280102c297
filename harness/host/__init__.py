"""Facts about this machine, found without torch: its devices, its CUDA toolkit, its caches."""
