import torch
from torch import Tensor


def reference(x: Tensor, k: int) -> tuple[Tensor, Tensor]:
    values, indices = torch.topk(x, k)
    return values, indices


def check(inputs: tuple[Tensor, int], got: tuple[Tensor, Tensor], expected: tuple[Tensor, Tensor]) -> bool:
    (x, _), (values, indices), (largest, _) = inputs, got, expected
    _require(values == largest, "values are not the row's largest, in descending order")
    _require((indices >= 0) & (indices < x.size(1)), "indices lie outside the row")
    _require(x.gather(1, indices) == values, "indices do not point at their values")
    ordered, places = indices.sort(stable=True)
    is_first = torch.ones_like(indices, dtype=torch.bool).scatter(1, places[:, 1:], ordered.diff() != 0)
    _require(is_first, "indices repeat an earlier one of their row")
    return True


def _require(holds: Tensor, fault: str) -> None:
    wrong = (~holds).nonzero()
    assert len(wrong) == 0, f"{len(wrong)} of {holds.numel()} {fault}; the first is at {wrong[0].tolist()}"


def bytes_read(x: Tensor, k: int) -> int:
    return x.nbytes


def bytes_written(x: Tensor, k: int) -> int:
    return len(x) * k * (x.itemsize + torch.int64.itemsize)
