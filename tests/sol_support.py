"""Small problems and solutions of our own, in the formats of SOL-ExecBench and FlashInfer-Bench."""

import json

RANDOM = {"type": "random"}
REFERENCE = "import torch\n\ndef run(x, scale):\n    return scale * x\n"


def tensor(*shape, dtype="float32", **more):
    return {"shape": list(shape), "dtype": dtype, **more}


def definition(**changes):
    return {
        "name": "007_scale_rows",
        "description": "Scale each row.",
        "axes": {
            "rows": {"type": "var"},
            "half": {"type": "const", "value": 50},
            "width": {"type": "expr", "expression": "2 * half"},
        },
        "inputs": {"x": tensor("rows", "width"), "scale": {"shape": None, "dtype": "float32"}},
        "outputs": {"y": tensor("rows", "width")},
        "reference": REFERENCE,
    } | changes


def workload(rows=10, scale=3.0, x=RANDOM, **tolerance):
    inputs = {"x": x, "scale": {"type": "scalar", "value": scale}}
    return {"uuid": "u", "axes": {"rows": rows}, "inputs": inputs, "tolerance": tolerance}


def write_sol(folder, *workloads, **changes):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "definition.json").write_text(json.dumps(definition(**changes)))
    (folder / "workload.jsonl").write_text("".join(f"{json.dumps(it)}\n" for it in workloads or [workload()]))
    return folder


def write_trace_set(root, *workloads, **changes):
    """The file of workloads also holds one of another definition."""
    described = definition(op_type="scale") | changes
    path, lines = root / "definitions/scale/rows.json", root / "workloads/scale/all.jsonl"
    traces = [{"definition": described["name"], "workload": it} for it in workloads or [workload()]]
    traces.append({"definition": described["name"] + "_v2", "workload": {"axes": {}, "inputs": {}}})
    for file, text in ((path, json.dumps(described)), (lines, "\n".join(map(json.dumps, traces)))):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    return path


def write_safetensors(path, key, values):
    """`values` is a NumPy array of float32. Another tensor comes first, so its offset is not zero."""
    header = json.dumps(
        {
            "__metadata__": {"by": "a test"},
            "other": {"dtype": "I8", "shape": [3], "data_offsets": [0, 3]},
            key: {"dtype": "F32", "shape": values.shape, "data_offsets": [3, 3 + values.nbytes]},
        }
    ).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(len(header).to_bytes(8, "little") + header + b"abc" + values.tobytes())


def write_solution(path, sources, entry_point="kernel.py::run", **spec):
    """`sources` is the text of kernel.py, or texts by their paths. None leaves out a source's content."""
    sources = {"kernel.py": sources} if isinstance(sources, str) else sources
    languages = {} if "language" in spec else {"languages": ["pytorch"]}
    solution = {
        "name": "ours",
        "definition": "007_scale_rows",
        "author": "a test",
        "spec": {**languages, "target_hardware": ["LOCAL"], "entry_point": entry_point, **spec},
        "sources": [{"path": name} | ({} if it is None else {"content": it}) for name, it in sources.items()],
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(solution))
    return path
