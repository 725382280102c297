"""A small KernelBench problem as text, and replies to it."""

PROBLEM = """\
import torch
import torch.nn as nn

class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.bias = nn.Parameter(torch.randn(width))

    def forward(self, x):
        return 2 * x + self.bias

rows = 8
width = 16

def get_inputs():
    return [torch.randn(rows, width)]

def get_init_inputs():
    return [width]
"""
KERNEL = """\
import torch
import triton
import triton.language as tl

@triton.jit
def kernel(x, bias, out, size, columns):
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    inside = at < size
    tl.store(out + at, 2 * tl.load(x + at, mask=inside) + tl.load(bias + at % columns), mask=inside)
"""
MODEL = """\
class ModelNew(torch.nn.Module):
    def __init__(self, columns):
        super().__init__()
        self.bias = torch.nn.Parameter(torch.randn(columns))

    def forward(self, x):
        out = torch.empty_like(x)
        kernel[(triton.cdiv(x.numel(), 256),)](x, self.bias, out, x.numel(), width)
        return out
"""
RIGHT = f"{KERNEL}\n{MODEL}"
WRONG = RIGHT.replace("2 * tl.load", "3 * tl.load")
NO_KERNEL = "class ModelNew(Model):\n    pass\n"


def fenced(code, language="python"):
    return f"```{language}\n{code}```"
