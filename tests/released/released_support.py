"""The files that release 0.1.0 wrote, and two ways to compare with them that allow new keys."""

import json
import shutil
from pathlib import Path

FIXTURES = Path(__file__).parent / "fixtures"
WORKSPACE = FIXTURES / "workspace"
# Sentences for people may be reworded.
_PROSE = {"message", "remedy", "error", "reason"}


def copy_of_workspace(folder):
    return shutil.copytree(WORKSPACE, folder / "workspace")


def printed(name):
    return json.loads((FIXTURES / "printed" / f"{name}.json").read_bytes())


def assert_keeps_values(now, released, path="$"):
    if isinstance(released, dict):
        assert isinstance(now, dict), path
        for key, value in released.items():
            assert key in now, f"{path}.{key} is gone"
            if key in _PROSE and value:
                assert isinstance(now[key], str) and now[key], f"{path}.{key}"
            else:
                assert_keeps_values(now[key], value, f"{path}.{key}")
    elif isinstance(released, list):
        assert isinstance(now, list) and len(now) == len(released), path
        for index, pair in enumerate(zip(now, released, strict=True)):
            assert_keeps_values(*pair, f"{path}[{index}]")
    elif isinstance(released, float):
        # A geometric mean's last digit depends on the C library.
        assert type(now) in (int, float) and abs(now - released) <= 1e-12 * abs(released), path
    else:
        assert (now, type(now)) == (released, type(released)), path


def assert_keeps_keys(now, released):
    """For output that holds times and seeds: the same keys at every depth, with the same JSON types."""
    # The harness has no version to report when it is run from a checkout that was never installed.
    lost = {key for key in _keys(released) - _keys(now) if ".versions.kernel-harness" not in key}
    assert sorted(lost) == []


def _keys(value, path="$"):
    found = {path}
    if isinstance(value, dict):
        return found.union(*(_keys(item, f"{path}.{key}") for key, item in value.items()))
    if isinstance(value, list):
        return found.union([f"{path}: list"], *(_keys(item, f"{path}[]") for item in value))
    if value is not None:
        found.add(f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}")
    return found
