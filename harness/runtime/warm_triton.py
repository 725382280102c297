"""Imported by the fork server, to fill the caches that Triton would otherwise fill in every worker.

Hashing its own library for the cache key is the largest part. None of this touches the GPU.
"""

import contextlib
import os

from triton.backends.nvidia import compiler, driver
from triton.runtime import build, cache

cache.triton_key()
build.platform_key()
compiler.file_hash(os.path.join(os.path.dirname(compiler.__file__), "lib", "libdevice.10.bc"))
# Triton asserts that there is a driver.
with contextlib.suppress(AssertionError):
    driver.library_dirs()
