"""Reads address zero and dies with SIGSEGV (core dumps switched off)."""

import ctypes
import resource


def custom_kernel(data):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    return ctypes.string_at(0)
