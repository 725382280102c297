"""Imported by the fork server, to do once what Triton would otherwise do in every worker.

That is hashing its own library for the cache key, building its driver module with the C compiler, and
importing what its first launch imports. None of it starts CUDA.
"""

import importlib
import os
import threading

import triton
from triton.backends.nvidia import compiler, driver
from triton.runtime import build, cache

from harness.host.cache import cache_root


def _hash_libraries() -> None:
    cache.triton_key()
    compiler.file_hash(os.path.join(os.path.dirname(compiler.__file__), "lib", "libdevice.10.bc"))


def _build_driver() -> None:
    build.platform_key()
    # Every worker inherits the driver module, so it is built in a folder that no entry can write to.
    os.environ["TRITON_CACHE_DIR"] = str(cache_root() / "triton-driver")
    try:
        triton.runtime.driver.set_active(driver.CudaDriver())
    finally:
        del os.environ["TRITON_CACHE_DIR"]


importlib.import_module("triton.experimental.gluon.nvidia.hopper")
# They run beside the server's next imports, as the first entry waits for all. It joins them before it forks.
for _work in (_hash_libraries, _build_driver):
    threading.Thread(target=_work).start()
