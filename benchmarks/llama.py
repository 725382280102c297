"""Take a Llama round the loop with the entries of examples/llama_entries, and time it beside its peers."""

import contextlib
import copy
import functools
import itertools
import multiprocessing
import operator
import statistics
import tempfile
import time
import timeit
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import click
import torch
from transformers import AutoModelForCausalLM, LlamaConfig
from transformers.models.llama import modeling_llama

import harness
from benchmarks.model_loop import FAMILIES, gpu_lock, relative_error, say, start_judging, try_family
from benchmarks.running import REPO
from harness.cli.options import device_option
from harness.core.score import median_interval
from harness.host.devices import resolve_device

STEPS = ("ours", "liger", "compile", *FAMILIES, "verify")
MODES = ("forward", "training")
ENTRIES = {
    "LlamaMLP": REPO / "examples/llama_entries/llama_mlp.py",
    "LlamaRMSNorm": REPO / "examples/llama_entries/llama_norm.py",
    "apply_rotary_pos_emb": REPO / "examples/llama_entries/llama_rotary.py",
}
_SIZES = (
    "num_hidden_layers",
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "num_key_value_heads",
)
_LARGE = dict(zip(_SIZES, (16, 2048, 8192, 32, 8), strict=True)) | {"vocab_size": 128256}
_SMALL = dict(zip(_SIZES, (1, 64, 128, 4, 2), strict=True)) | {"vocab_size": 256}
# Multiples of six, so that three ways run in each order equally often.
_ROUNDS = {"forward": 48, "training": 24}
Way = Callable[..., Any]


class Figures(NamedTuple):
    times_ms: list[float]
    error: float
    """Of the logits or of all the gradients, against the same weights in float32."""


def llama(device: str, **sizes: int) -> tuple[Any, torch.Tensor]:
    """The model and its batch. Every process gets the same ones."""
    on_gpu = device != "cpu"
    config = LlamaConfig.from_dict((_LARGE if on_gpu else _SMALL) | sizes | {"use_cache": False})
    torch.manual_seed(0)
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16 if on_gpu else torch.float32)
        return model, torch.randint(config.vocab_size, (4, 2048) if on_gpu else (2, 24))


def step(way: Way, ids: torch.Tensor, mode: str) -> Any:
    with torch.set_grad_enabled(mode == "training"):
        return way(ids, labels=ids).loss.backward() if mode == "training" else way(ids).logits


def patched(model: Any, patch: Callable[[Any], Any]) -> tuple[Way, Any]:
    """A twin with the same weights, and what `patch` returned. Its rotary function is in only for a call."""
    twin = copy.deepcopy(model, {id(it): it for it in model.parameters()})
    with_rotary = functools.partial(mock.patch.object, modeling_llama, "apply_rotary_pos_emb")
    with with_rotary(modeling_llama.apply_rotary_pos_emb):
        returned, rotary = patch(twin), modeling_llama.apply_rotary_pos_emb
    return with_rotary(rotary)(twin.__call__), returned


def ours(root: Path, ids: torch.Tensor, model: Any) -> Any:
    with gpu_lock(ids.device).exclusive():
        tried = harness.apply(model, root, example_inputs=(ids,))
    say(f"Given an example:\n{tried}")
    tried.undo()
    applied, x = harness.apply(model, root), model.model.embed_tokens(ids)
    for name, module in (("llama_norm", model.model.norm), ("llama_mlp", model.model.layers[0].mlp)):
        with mock.patch.object(kernel := applied.kernels[name], "entry", lambda *data: None):
            time_us = 1e3 * min(timeit.repeat(functools.partial(module.forward, x), number=1000))
        say(f"A call of {name} takes {time_us:.1f} us on the host with an entry that does nothing.")
        kernel.hits = 0
    return applied


def liger(model: Any) -> None:
    from liger_kernel.transformers import apply_liger_kernel_to_llama

    apply_liger_kernel_to_llama(fused_linear_cross_entropy=False, model=model)


def in_float32(model: Any, ids: torch.Tensor, mode: str) -> list[torch.Tensor]:
    """Each sequence's logits, or each gradient. It takes one sequence at a time, to save memory."""
    wide = copy.deepcopy(model).float()
    wide.gradient_checkpointing_enable()
    logits = [step(wide, it[None], mode) for it in ids]
    return [it[0] for it in logits] if mode == "forward" else [it.grad / len(ids) for it in wide.parameters()]


def measure(model: Any, ids: torch.Tensor, ways: Mapping[str, Way], mode: str) -> dict[str, Figures]:
    figures, wait = {}, torch.get_device_module(ids.device).synchronize
    with gpu_lock(ids.device).exclusive():
        right = in_float32(model, ids, mode)
        for name, way in ways.items():
            logits = step(way, ids, mode)
            got = logits if mode == "forward" else (it.grad for it in model.parameters())
            figures[name] = Figures([], relative_error(got, right))
            model.zero_grad()
        del right, logits, got
        # The ways take turns, since a GPU slows down as it warms up.
        for order in itertools.islice(itertools.cycle(itertools.permutations(ways)), _ROUNDS[mode]):
            for name in order:
                wait(ids.device)
                started = time.perf_counter()
                step(ways[name], ids, mode)
                wait(ids.device)
                figures[name].times_ms.append(1e3 * (time.perf_counter() - started))
                model.zero_grad()
        torch.cuda.empty_cache()
    for name, it in figures.items():
        say(f"{name}, {mode}: {statistics.median(it.times_ms):.2f} ms, with an error of {it.error:.2e}")
    if {"liger", "ours"} <= figures.keys():
        ratios = list(map(operator.truediv, figures["ours"].times_ms, figures["liger"].times_ms))
        ratio, (low, high) = statistics.median(ratios), median_interval(ratios)
        say(f"ours / liger, {mode}: {ratio:.4f}, with a 95% interval of {low:.4f} to {high:.4f}")
    return figures


@functools.cache
def _compiled(device: str, mode: str) -> tuple[Any, torch.Tensor, Way]:
    model, ids = llama(device)
    step(way := torch.compile(model), ids, mode)
    model.zero_grad()
    torch.cuda.empty_cache()
    say(f"Compiled the whole model for {mode}.")
    return model, ids, way


def compile_ahead(device: str, mode: str) -> None:
    _compiled(device, mode)


def measure_compiled(device: str, mode: str) -> dict[str, Figures]:
    model, ids, way = _compiled(device, mode)
    return measure(model, ids, {"torch.compile": way}, mode)


def table(figures: Mapping[str, Mapping[str, Figures]]) -> str:
    lines = ["| | Forward, ms | Speed-up | Logits' error | Training step, ms | Speed-up | Gradients' error |"]
    lines.append("|---|--:|--:|--:|--:|--:|--:|")
    for name in figures[MODES[0]]:
        cells = [name]
        for ways in figures.values():
            time_ms, eager_ms = (statistics.median(ways[it].times_ms) for it in (name, "eager"))
            cells += [f"{time_ms:.1f}", f"{eager_ms / time_ms:.2f}x", f"{ways[name].error:.2%}"]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def run(
    steps: Collection[str], device: str, root: Path, new_process: Callable[[], ProcessPoolExecutor]
) -> None:
    """Whatever compiles runs side by side. Only then is anything timed."""
    compilers = {mode: new_process() for mode in MODES if "compile" in steps}
    pending = [it.submit(compile_ahead, device, mode) for mode, it in compilers.items()]
    others = {name: new_process() for name in FAMILIES if name in steps}
    for it in others.values():
        it.submit(say, "Imported torch and transformers.")
    model, ids = llama(device)
    ways, applied, verify = {"eager": model}, None, "verify" in steps
    if "ours" in steps:
        train, functions = lambda: step(model, ids, "training"), [modeling_llama.apply_rotary_pos_emb]
        pending += start_judging(model, train, root / "llama", ENTRIES, functions, verify=verify)
    families = [it.submit(try_family, name, device, root / name, verify) for name, it in others.items()]
    if "liger" in steps:
        # One layer is enough to compile its kernels.
        slim, tokens = llama(device, num_hidden_layers=1, vocab_size=256)
        step(patched(slim, liger)[0], tokens, "training")
        ways["liger"] = patched(model, liger)[0]
    for future in pending:
        future.result()
    if "ours" in steps:
        ways["ours"], applied = patched(model, functools.partial(ours, root / "llama", ids))
    figures = {mode: measure(model, ids, ways, mode) for mode in MODES}
    say(applied or "Nothing was applied.")
    for mode, it in compilers.items():
        figures[mode] |= it.submit(measure_compiled, device, mode).result()
    say(f"On {resolve_device(device).name}:\n{table(figures)}")
    for future in families:
        future.result()


@click.command(
    help=__doc__ + " On a CPU, every model is tiny. Liger needs a GPU, and `pip install liger-kernel`."
)
@click.argument("steps", nargs=-1, type=click.Choice(STEPS))
@click.option("--keep", type=click.Path(path_type=Path), help="A new folder in which to keep the workspaces.")
@device_option
def main(steps: tuple[str, ...], keep: Path | None, device: str) -> None:
    if not resolve_device(device).is_gpu:
        device, steps = "cpu", steps or tuple(it for it in STEPS if it != "liger")
    with contextlib.ExitStack() as stack:

        def new_process() -> ProcessPoolExecutor:
            return stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))

        root = keep.resolve() if keep else Path(stack.enter_context(tempfile.TemporaryDirectory()))
        run(steps or STEPS, "cuda" if device == "auto" else device, root, new_process)


if __name__ == "__main__":
    main()
