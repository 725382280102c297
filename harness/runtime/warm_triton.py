"""Imported by the fork server, to do once what Triton would otherwise do in every worker.

That is hashing its own library for the cache key, and building its driver module with the C compiler.
None of it starts CUDA.
"""

import os

import triton
from triton.backends.nvidia import compiler, driver
from triton.runtime import build, cache

from harness.runtime.cache import cache_root

cache.triton_key()
build.platform_key()
compiler.file_hash(os.path.join(os.path.dirname(compiler.__file__), "lib", "libdevice.10.bc"))

# No entry can write to this folder.
os.environ["TRITON_CACHE_DIR"] = str(cache_root() / "triton-driver")
try:
    triton.runtime.driver.set_active(driver.CudaDriver())
finally:
    del os.environ["TRITON_CACHE_DIR"]
