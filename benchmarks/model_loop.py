"""The calls that take any model round the loop: capture, write, verify, submit and apply."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import psutil
import torch
import transformers

import harness
from benchmarks.running import REPO
from harness.host.devices import resolve_device
from harness.judge.timing.gpu_lock import GpuLock

_THREADS = ThreadPoolExecutor(16)
# Each family's model class, and the sizes that make it small enough for a CPU.
FAMILIES: dict[str, tuple[str, dict[str, Any]]] = {
    "vit": (
        "ViTModel",
        {"hidden_size": 48, "intermediate_size": 96, "num_hidden_layers": 1, "image_size": 64},
    ),
    "resnet": ("ResNetModel", {"embedding_size": 16, "hidden_sizes": [64], "depths": [1]}),
}


def say(text: object) -> None:
    print(f"[{time.time() - psutil.Process().create_time():3.0f} s] {text}", flush=True)


def gpu_lock(device: torch.device) -> GpuLock:
    """The judges' own lock, so that nothing else runs while one of them, or we, take a time."""
    return GpuLock(resolve_device(str(device)).gpu_uuid, lambda: None)


def kh(*words: object) -> None:
    command = [sys.executable, "-m", "harness", *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=REPO)
    say(f"kh {words[0]} {words[1]}\n{done.stdout}{done.stderr if done.returncode else ''}")


def start_judging(
    model: torch.nn.Module,
    run: Callable[[], Any],
    root: Path,
    entries: Mapping[str, Path],
    functions: Iterable[Any] = (),
    *,
    verify: bool,
) -> list[Future[None]]:
    """Writes a problem for each candidate in `entries`, or else for the top one, and submits side by side."""
    with gpu_lock(device := next(model.parameters()).device).exclusive():
        with harness.capture(model, functions) as found:
            run()
        model.zero_grad()
        say(f"Captured a {type(model).__name__}.")
        say(f"Its ranking:\n{(ranking := str(found))}")
    place, started = ("--root", root, "--device", device), []
    for candidate in entries or ranking.splitlines()[1].split()[:1]:
        name = entries[candidate].stem if entries else "top"
        folder = found.write(candidate, root / "problems" / name)
        say(f"Wrote {candidate} as {name}.")
        files = [entries[candidate]] if entries else []
        # Only a timed entry can be applied. A CPU cannot time Triton, so the model's own code stands in.
        if not files or device.type == "cpu":
            source = (folder / "reference.py").read_text().partition("_compiled")[0]
            files.append(root / f"{name}_reference.py")
            files[-1].write_text(f"{source}def custom_kernel(data):\n    return reference(*data)\n")
        commands = [("submit", name, it, "--author", "maintainers") for it in files]
        started += [_THREADS.submit(kh, *it, *place) for it in [*commands, *[("verify", name)] * verify]]
    torch.cuda.empty_cache()
    return started


def relative_error(got: Iterable[torch.Tensor], right: Iterable[torch.Tensor]) -> float:
    """The rms of the error over all the tensors, as a share of their own rms."""
    norms = [[(mine - true).norm().item(), true.norm().item()] for mine, true in zip(got, right, strict=True)]
    error, size = torch.tensor(norms).norm(dim=0).tolist()
    return float(error / size)


def try_family(family: str, device: str, root: Path, verify: bool) -> None:
    """ViT-Base or ResNet-50, on 64 images. It only tries the calls, so the entry is the model's own code."""
    (kind, small), on_gpu = FAMILIES[family], device != "cpu"
    build, dtype = getattr(transformers, kind), torch.bfloat16 if on_gpu else torch.float32
    with torch.device(device):
        model = build(build.config_class(**({} if on_gpu else small))).to(dtype).eval()
        images = torch.randn((64, 3, 224, 224) if on_gpu else (2, 3, 64, 64), dtype=dtype)
    with torch.no_grad():
        for it in start_judging(model, lambda: model(images), root, {}, verify=verify):
            it.result()
        expected, applied = model(images).last_hidden_state, harness.apply(model, root)
        error = relative_error([model(images).last_hidden_state.float()], [expected.float()])
    say(f"{kind}: {applied} The output moved by {error:.1e} of its rms.")
