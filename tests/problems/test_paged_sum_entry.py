"""The paths of our paged_kv_sum entry that only batches far larger than the problem's cases take."""

import pytest
from support import REPO

SOURCE = (REPO / "submissions/paged_kv_sum/maintainers/triton_split.py").read_text()


@pytest.mark.parametrize("limits", ["1 << 17, 2", "1, 1024"], ids=["several tiles", "no room for flags"])
def test_it_is_right_past_the_bounds_of_its_workspace(judge, device, limits):
    cramped = SOURCE.replace("MOST_SPLITS = 1 << 17, 1024", f"MOST_SPLITS = {limits}")
    assert cramped != SOURCE
    result = judge(cramped, "paged_kv_sum", device)
    assert result.accepted, result.message
