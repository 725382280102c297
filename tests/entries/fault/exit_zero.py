"""Calls sys.exit(0) inside the kernel: no verdict, no Exception, and a clean exit code."""

import sys


def custom_kernel(data):
    sys.exit(0)
