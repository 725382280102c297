"""Small problems of our own in KernelBench's format, and entries for them."""

import textwrap


def model(output, init="pass", name="ModelNew", arguments="x, indices=None", before="pass"):
    """As an entry it imports nothing, and leans on the problem's namespace as KernelBench allows."""
    return textwrap.dedent(f"""
        class {name}(nn.Module):
            def __init__(self, scale):
                super().__init__()
                {init}

            def forward(self, {arguments}):
                {before}
                return {output}
    """)


def write_model(
    root, output, init="pass", inputs="torch.rand(8, WIDTH)", level=1, header="", scale="2.0", **parts
):
    path = root / f"level{level}" / "7_Tiny.py"
    path.parent.mkdir(parents=True, exist_ok=True)
    functions = (
        f"\ndef get_inputs():\n    return [{inputs}]\n\ndef get_init_inputs():\n    return [{scale}]\n"
    )
    imports = "import torch\nimport torch.nn as nn\nimport torch.nn.functional as F\nWIDTH = 16\n"
    path.write_text(f"{imports}{header}{model(output, init, 'Model', **parts)}{functions}")
    return path


def weaknesses(result):
    return " ".join(finding.message for finding in result.findings if finding.rule == "weak-problem")
