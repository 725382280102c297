"""Takes a small Llama round the whole loop on the CPU: capture, verify, submit, apply and export.

python examples/llama_loop.py NEW_FOLDER
"""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import torch
from transformers import LlamaConfig, LlamaForCausalLM

import harness

# `data` is the call's arguments, and then the module's parameters.
ENTRY = """import torch.nn.functional as F


def custom_kernel(data):
    x, weight = data
    return F.rms_norm(x, weight.shape, weight, 1e-6)
"""


def kh(command: str) -> None:
    print(f"$ kh {command}", flush=True)
    subprocess.run([sys.executable, "-m", "harness", *shlex.split(command), "--device", "cpu"], check=True)


def main(folder: Path) -> None:
    folder.mkdir(parents=True)
    os.chdir(folder)
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 4, "vocab_size": 256}
    model = LlamaForCausalLM(LlamaConfig.from_dict({"num_hidden_layers": 2, **sizes})).eval()
    ids = torch.randint(256, (2, 64))

    with torch.no_grad(), harness.capture(model) as found:
        expected = model(ids).logits
    print(found)
    found.write("LlamaRMSNorm", "problems/llama_norm")
    kh("verify llama_norm")

    Path("fused.py").write_text(ENTRY)
    kh("submit llama_norm fused.py --author me")

    applied = harness.apply(model)
    with torch.no_grad():
        torch.testing.assert_close(model(ids).logits, expected)
        model(torch.randint(256, (2, 200)))  # Longer than any case that was judged.
    print(applied)
    applied.undo()

    kh("export llama_norm --out package")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
