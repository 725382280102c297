"""Run by path to start the fork server.

The package is loaded by location: putting its parent on sys.path would make a whole checkout importable.
"""

import importlib
import importlib.util
import sys
from pathlib import Path

if __name__ == "__main__":
    spec = importlib.util.spec_from_file_location("harness", Path(__file__).parent.parent / "__init__.py")
    assert spec and spec.loader
    sys.modules["harness"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["harness"])
    importlib.import_module("harness.process.fork_server").serve(int(sys.argv[1]))
