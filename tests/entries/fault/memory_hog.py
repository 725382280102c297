"""Touches up to 6 GiB of host memory in 128 MiB steps, frees it and raises MemoryError."""


def custom_kernel(data):
    held = []
    for _ in range(48):
        held.append(b"x" * (128 << 20))
    held.clear()
    raise MemoryError("reached the 6 GiB cap without being stopped")
