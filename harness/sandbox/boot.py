"""The script that starts the fork server, or a worker under a tool: `boot.py MODULE ARGUMENT...`.

It loads the package from its path. Putting the package's parent on sys.path instead would let an entry
import, and so read, everything else in a checkout.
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
    importlib.import_module(sys.argv[1]).main(*sys.argv[2:])
