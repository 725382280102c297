"""Imported by the fork server, to load Helion without scikit-learn, which takes half of its import time.

Helion wants it only for the forests of its autotuner, so it is imported when the first one is made.
"""

import functools
import importlib
import sys
import types
from typing import Any


def _forest(kind: str, **options: Any) -> Any:
    return getattr(importlib.import_module(_FORESTS.__name__), kind)(**options)


_FORESTS = types.ModuleType("sklearn.ensemble")
for _kind in ("RandomForestClassifier", "RandomForestRegressor"):
    setattr(_FORESTS, _kind, functools.partial(_forest, _kind))

if sys.modules.setdefault(_FORESTS.__name__, _FORESTS) is _FORESTS:
    try:
        importlib.import_module("helion")
    finally:
        del sys.modules[_FORESTS.__name__]
